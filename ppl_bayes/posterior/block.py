"""Solves a model by way of its nearly Gaussian block. Each node is then a whole state."""

import numpy as np

from ppl_bayes.collapse.block.proposal import BlockProposal
from ppl_bayes.collapse.block.sample import BlockSample, require_room
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.split import Split
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.averaged import AveragedSolver
from ppl_bayes.posterior.solution import Solution


def solve_by_block(
    coordinates: Unconstrained, limits: Limits, rng: np.random.Generator
) -> Solution:
    """Raises ``IntractableModelError``, whose message is a clause."""
    density = coordinates.density
    require_room(len(coordinates.slots))
    (proposal := BlockProposal(coordinates, limits.n_jobs)).fit(rng)
    nodes = BlockSample(proposal, rng, progressbar=limits.progressbar)
    domains = Domains.between(density.low, density.high, density.discrete)
    split = Split(tuple(range(density.n_sites)), nodes.size)
    collapsed = Collapser(coordinates, split, limits).collapse(domains)
    return Solution(
        collapsed.coordinates, collapsed, nodes, AveragedSolver(collapsed, nodes), domains, domains
    )
