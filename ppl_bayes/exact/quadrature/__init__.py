"""Numerical integration over up to three continuous dimensions."""
