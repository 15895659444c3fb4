"""The search for the peaks of a density."""
