"""Two dice that add up to seven. Neither can change alone, so stock PyMC never moves."""

import numpy as np
import pymc as pm

with pm.Model() as model:
    dice = pm.DiscreteUniform("dice", 1, 6, shape=2, initval=[3, 4])
    pm.Potential("seven", pm.math.switch(pm.math.eq(dice.sum(), 7), 0, -np.inf))
