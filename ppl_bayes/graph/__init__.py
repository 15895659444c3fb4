"""Reads a PyMC model into scalar expressions."""
