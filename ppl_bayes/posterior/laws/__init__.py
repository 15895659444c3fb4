"""The posterior law of any expression. :mod:`.choice` picks among them."""
