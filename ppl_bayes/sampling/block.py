"""Metropolis with independent offers of the whole state, made by way of a nearly Gaussian block.

An offer with the weight w' replaces a state with the weight w with probability min(1, w' / w). The weights
are noisy, but unbiased, so the chain's law is the posterior (Andrieu and Roberts 2009).
"""

import numpy as np
import xarray as xr
from scipy import special

from ppl_bayes.base.workers import progress
from ppl_bayes.collapse.block.proposal import BlockProposal
from ppl_bayes.collapse.block.sample import require_trusted
from ppl_bayes.collapse.normalisation import normalisation_of
from ppl_bayes.graph.draws import add_log_likelihood, to_datatree
from ppl_bayes.integrate.weights import efficiency
from ppl_bayes.sampling.collapsed.independence import metropolis_path

_BURN_IN = 25  # offers: a chain forgets its start once it accepts one
_LEAST_OFFERS = 512  # from which the weights can be judged
_LEAST_EFFICIENCY = 0.1
_CHEAP_WORK = 1e9  # nodes, up to which chains are thinned, so that fewer draws repeat


def sample_by_block(
    proposal: BlockProposal, chains: int, draws: int, rng: np.random.Generator, *, progressbar: bool
) -> xr.DataTree:
    """Raises ``IntractableModelError``, whose message is a clause, if the weights cannot be trusted."""
    coordinates, density = proposal.coordinates, proposal.coordinates.density
    thin = int(np.clip(_CHEAP_WORK / proposal.cost / (chains * draws), 1, 4))
    length = max(_BURN_IN + thin * draws, _LEAST_OFFERS // chains)
    kept, accepted, all_logs = [], [], []
    with progress("Sampling", chains * length, show=progressbar) as advance:
        for _ in range(chains):
            batches = []
            for batch in proposal.draw(length, rng):
                batches.append(batch)
                advance(len(batch[1]))
            points, logs = map(np.hstack, zip(*batches))
            path = metropolis_path(int(logs[:_BURN_IN].argmax()), np.arange(len(logs)), logs, rng)
            kept.append(points[:, path[::-thin][:draws][::-1]])
            is_accepted = np.equal(path, np.arange(len(logs)))[-draws * thin :]
            accepted.append(is_accepted.reshape(draws, thin).mean(axis=1))
            all_logs.append(logs)
            require_trusted(logs := np.hstack(all_logs), _LEAST_EFFICIENCY * len(logs) / 2)
    states = coordinates.inside_supports(coordinates.to_natural(np.hstack(kept)))
    states = states.reshape(-1, chains, draws)
    stats = {"acceptance_rate": np.array(accepted)}
    tree = to_datatree(density, states, {"sampling_method": "block"}, stats)
    error = np.sqrt(max(1 / efficiency(logs) - 1, 0) / len(logs))
    evidence = normalisation_of(coordinates).attrs(
        special.logsumexp(logs) - np.log(len(logs)), error
    )
    tree["sample_stats"].attrs.update(evidence, steps_per_draw=thin)
    add_log_likelihood(tree, density, states)
    return tree
