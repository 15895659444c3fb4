"""Scalar expressions: operations, the tape, ranges and evaluation. Nothing here knows of PyMC."""
