"""The ways to integrate groups of continuous sites out. :mod:`.methods` lists them."""
