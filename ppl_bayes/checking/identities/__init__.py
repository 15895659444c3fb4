"""A check that needs no reference: right draws obey identities of the density alone."""
