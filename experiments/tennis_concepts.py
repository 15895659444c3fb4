"""Four hypotheses, as two rows arrive."""

from _scenario import main

main("tennis_concepts")
