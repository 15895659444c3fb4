"""Concepts as formulas from a probabilistic grammar."""
