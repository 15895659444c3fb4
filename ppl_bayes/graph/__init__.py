"""Reads a PyMC model into scalar expressions. Only this package touches PyTensor internals."""
