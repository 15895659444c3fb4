"""The most probable and the most likely states."""
