"""Likelihood against posterior after a positive test, and after more of them."""

from _scenario import main

main("cancer_test")
