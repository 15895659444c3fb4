"""MCMC on the outer variables alone, after which the inner ones are drawn from their conditional laws."""
