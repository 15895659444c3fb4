"""Reads a PyMC model onto a tape, and verifies the reading against PyTensor."""
