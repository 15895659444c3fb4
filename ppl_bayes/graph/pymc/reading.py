"""``read_model``: reads a model, chooses the states at which to verify it, and does so."""

import math
from functools import partial

import numpy as np
import pymc as pm

from ppl_bayes.base.arrays import Floats, Points
from ppl_bayes.base.streams import stream
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.missing import refuse_missing_numbers
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.pymc.verify import verify_probes, verify_supports, verify_terms

# PyTensor takes about 50 microseconds for one owner in one state, or for this many of its numbers.
_NUMBERS_PER_OWNER = 2000
_EXHAUSTIVE_WORK = 4096  # owners times states, up to which every state is verified
_SAMPLED_WORK = 512
_MAX_SAMPLED = 32


def read_model(model: pm.Model | None) -> tuple[Density, Unconstrained]:
    """Read a model, and raise if the reading differs from PyMC's."""
    return read_snapshot(Snapshot(model))


def read_snapshot(snapshot: Snapshot) -> tuple[Density, Unconstrained]:
    refuse_missing_numbers(snapshot)
    density = Density(snapshot)
    coordinates = Unconstrained(density)
    rng = stream("probes")
    points = _probe_points(coordinates, rng)
    drawn = density.state_of(density.snapshot.prior_draw(rng))
    drawn = np.clip(drawn, density.low, density.high)
    density.probes = np.column_stack([drawn, coordinates.to_natural(points)])
    verify_probes(density, density.program, partial(verify_terms, density))
    verify_supports(density)
    coordinates.verify(points)
    return density, coordinates


def _probe_points(coordinates: Unconstrained, rng: np.random.Generator) -> Points:
    """Every state of a small discrete model; else random ones, and both ends of every range."""
    density = coordinates.density
    low, high = density.low[density.discrete], density.high[density.discrete]
    low = np.where(np.isfinite(low), low, np.minimum(high, 0) - 10)
    high = np.where(np.isfinite(high), high, low + 20)
    n_numbers = sum(getattr(x, "size", 1) for x in density.constants.values())
    work = len(density.owner_list) + (n_numbers + density.tape.size) // _NUMBERS_PER_OWNER
    sizes = (high - low + 1).astype(int)
    if len(sizes) < 20 and math.prod(sizes.tolist()) * work <= _EXHAUSTIVE_WORK:
        whole: Floats = low[:, None] + np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    else:
        whole = np.zeros((len(sizes), 0))
    count = int(np.clip(_SAMPLED_WORK // work, 1, _MAX_SAMPLED))
    if not whole.size or not density.discrete.all():
        drawn = rng.integers(low, high + 1, (count, len(low))).T
        whole = np.hstack([whole, drawn, np.column_stack([low, high])[:, : 2 * (count > 1)]])
    n_real, n_lanes = len(coordinates.slots) - len(low), whole.shape[1]
    # Tiny coefficients keep a likelihood from saturating, whatever the scale of its predictors.
    spreads = np.resize([1.0, 0.003, 2.5, 0.3], n_lanes)
    return np.vstack([whole, spreads * rng.standard_normal((n_real, n_lanes))])
