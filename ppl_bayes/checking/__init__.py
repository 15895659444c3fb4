"""Holds any sampler's draws against an exact posterior."""
