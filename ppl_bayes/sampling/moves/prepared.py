"""A model made ready for the compiled moves."""

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Points
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.sampling.moves.flat_model import FlatModel
from ppl_bayes.sampling.moves.hottest import fit_hottest
from ppl_bayes.sampling.moves.schedule import Schedule

_MAX_VALUES = 2**28  # 2 GB: each replica keeps a double for every node


class PreparedModel:
    """The hottest rung, the flat arrays and the moves. ``prior_draws`` are ``(draws, coordinates)``."""

    def __init__(self, coordinates: Unconstrained, prior_draws: Floats) -> None:
        self.coordinates = coordinates
        self.hottest = fit_hottest(coordinates, prior_draws)
        self.flat = FlatModel(coordinates, self.hottest)
        self.schedule = Schedule(self.flat)
        self.target = self.flat.target()  # only now, since the schedule adds its blocks' reaches
        self.most_replicas = max(_MAX_VALUES // len(self.flat.program.nodes), 1)

    def log_density(self, points: Points) -> LogValues:
        """The untempered log density, with its Jacobian, at ``(coordinates, lanes)``; never NaN."""
        total = self.flat.program.total(points) + self.flat.log_constant
        for factor in self.flat.factors:
            total += factor.table[
                tuple((points[i] - self.hottest.low[i]).astype(int) for i in factor.scope)
            ]
        return np.where(total < np.inf, total, -np.inf)
