"""Non-reversible parallel tempering: swaps along a ladder, its tuning, and the evidence."""
