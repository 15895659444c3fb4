"""The MAP, ML, Bayes-optimal and Gibbs rules; losses and thresholds."""
