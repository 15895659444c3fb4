"""Integrates inner continuous sites out, for a whole batch of outer values at once."""
