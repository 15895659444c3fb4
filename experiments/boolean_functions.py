"""The posterior over 256 functions, concentrating row by row."""

from _scenario import main

main("boolean_functions")
