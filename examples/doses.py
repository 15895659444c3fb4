"""Deaths among five animals at each of four doses, with a logistic curve in the log dose."""

import numpy as np
import pymc as pm

with pm.Model() as model:
    log_odds = pm.Normal("intercept", 0, 2) + pm.HalfNormal("slope", 5) * np.log([0.4, 0.7, 1, 2])
    pm.Binomial("deaths", 5, logit_p=log_odds, observed=[0, 1, 3, 5])
