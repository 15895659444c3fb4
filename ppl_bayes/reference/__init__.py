"""Posteriors with a standard error, by importance sampling over the outer variables."""
