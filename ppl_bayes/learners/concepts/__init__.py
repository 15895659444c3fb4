"""Concept learning over hypothesis spaces."""
