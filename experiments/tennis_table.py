"""What nine noisy rows say of a hot day, under three readings."""

from _scenario import main

main("tennis_table")
