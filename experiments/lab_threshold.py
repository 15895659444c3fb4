"""The cut with both of its errors, the ROC curve, and the best cut for each prevalence."""

from _scenario import main

main("lab_threshold")
