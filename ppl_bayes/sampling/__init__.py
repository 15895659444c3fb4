"""MCMC. Nothing here may see the exact engine, or agreement with it would prove nothing."""
