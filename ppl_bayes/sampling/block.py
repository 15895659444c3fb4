"""An importance Markov chain, from independent weighted draws by way of a nearly Gaussian block.

Each draw is repeated a number of times whose mean is proportional to its weight. Repeats stay side by
side, so an effective sample size counts them once. It wastes half as much as Metropolis's rule does.

Andral, Douc, Marival and Robert (2024), "The importance Markov chain".
"""

import numpy as np
import xarray as xr
from scipy import special

from ppl_bayes.base.workers import progress
from ppl_bayes.collapse.block.proposal import BlockProposal
from ppl_bayes.collapse.block.sample import require_trusted
from ppl_bayes.collapse.normalisation import normalisation_of
from ppl_bayes.graph.draws import to_datatree
from ppl_bayes.integrate.weights import efficiency, resampled

_LEAST_OFFERS = 256  # of a chain, from which the weights can be judged
_LEAST_EFFICIENCY = 0.1
_CHEAP_WORK = 1e9  # nodes, up to which chains are thinned, so that fewer draws repeat


def sample_by_block(
    proposal: BlockProposal, chains: int, draws: int, rng: np.random.Generator, *, progressbar: bool
) -> xr.DataTree:
    """Raises ``IntractableModelError``, whose message is a clause, if the weights cannot be trusted."""
    coordinates, density = proposal.coordinates, proposal.coordinates.density
    thin = int(np.clip(_CHEAP_WORK / proposal.cost / (chains * draws), 1, 2))
    length = max(thin * draws, _LEAST_OFFERS)
    kept, all_logs = [], []
    with progress("Sampling", chains * length, show=progressbar) as advance:
        for _ in range(chains):
            batches = []
            for batch in proposal.draw(length, rng):
                batches.append(batch)
                advance(len(batch[1]))
            points, logs = map(np.hstack, zip(*batches))
            kept.append(points[:, resampled(special.softmax(logs), draws, rng)])
            all_logs.append(logs)
            require_trusted(logs := np.hstack(all_logs), _LEAST_EFFICIENCY * len(logs) / 2)
    states = coordinates.inside_supports(coordinates.to_natural(np.hstack(kept)))
    states = states.reshape(-1, chains, draws)
    stats = {"is_repeat": np.diff(states, prepend=np.nan).any(axis=0) == 0}
    tree = to_datatree(density, states, {"sampling_method": "block"}, stats)
    error = np.sqrt(max(1 / efficiency(logs) - 1, 0) / len(logs))
    evidence = normalisation_of(coordinates).attrs(
        special.logsumexp(logs) - np.log(len(logs)), error
    )
    tree["sample_stats"].attrs.update(evidence, steps_per_draw=thin)
    return tree
