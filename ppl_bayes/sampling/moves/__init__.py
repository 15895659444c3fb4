"""The local moves, each of which leaves one tempered density invariant, and the arrays they read."""
