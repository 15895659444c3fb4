"""Exact posteriors: one module for each method, and the planner that chooses among them."""
