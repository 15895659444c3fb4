"""Sums over discrete sites, by enumeration or by variable elimination."""
