"""The nearly Gaussian block: many variables with a Gaussian prior, under any smooth likelihood."""
