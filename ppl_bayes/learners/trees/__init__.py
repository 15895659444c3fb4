"""The exact average over all decision trees."""
