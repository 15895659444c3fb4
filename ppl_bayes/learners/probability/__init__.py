"""Logistic and neural models of a class's probability."""
