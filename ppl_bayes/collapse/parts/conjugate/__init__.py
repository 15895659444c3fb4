"""Integrals in closed form, with one file for each conjugate family."""
