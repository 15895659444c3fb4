"""Simulation-based calibration, for models that have no reference."""
