"""Classifiers from class-conditional tables."""
