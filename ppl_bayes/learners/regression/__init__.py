"""Linear regression under Gaussian noise."""
