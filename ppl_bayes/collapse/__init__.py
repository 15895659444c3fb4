"""Sums and integrates variables out of a model, and plans which go by which method."""
