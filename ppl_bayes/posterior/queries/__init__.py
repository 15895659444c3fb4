"""Moments, quantiles and maxima of a solved model."""
