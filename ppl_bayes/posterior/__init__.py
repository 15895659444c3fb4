"""Solves a model, and answers questions about its posterior."""
