"""The one place that decides whether a model has an evidence, and supplies its constant.

    P(data) = M / Z,   M = integral of the density over the free variables,
                       Z = the same integral, with the data integrated out too

Z is one if each variable's density adds up to one. A transform such as ``ordered`` keeps only part
of a prior, and PyMC does not rescale it. Where Z has no closed form, it is the integral of those
priors and of their ancestors' priors, by the same engine as M. Potentials count as data.
"""

from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_bayes.base.errors import IntractableModelError, outcome, unless_refused
from ppl_bayes.base.streams import stream
from ppl_bayes.base.words import listing
from ppl_bayes.collapse.collapser import Collapser, with_best_split
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.funnels import with_split_for_sampling
from ppl_bayes.collapse.integrators import QUADRATURE, Integrator, importance_sampling
from ppl_bayes.collapse.own_densities import normalising_measures
from ppl_bayes.collapse.refining import Cuts, refine
from ppl_bayes.collapse.split import fewest_dimensions
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.constants import known_log_total, unproved_parts
from ppl_bayes.graph.pymc.measures import Measure
from ppl_bayes.graph.pymc.reading import read_snapshot
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.cubature import GOOD_ENOUGH, MAX_ERROR
from ppl_bayes.integrate.nodes import Accuracy

_MAX_ERROR = 0.01  # a sample that stops short of this is seeing a total that grows with it
_LIMITS = Limits(10**7, 1, False)
# These have no finite integral, or lack a term that depends on their parameters.
_HOPELESS = {
    "Flat": "the prior of {} is improper. Use a proper one",
    "HalfFlat": "the prior of {} is improper. Use a proper one",
    "ICAR": "PyMC leaves a constant out of the density of {}. Write it as an MvNormal",
    "MinibatchRandomVariable": "`total_size` raises the density of {} to a power. Remove it",
}


@dataclass(frozen=True)
class Normalisation:
    """log Z and its accuracy; or else the ``fault`` for which there is no evidence.

    ``measures`` has the observed variables whose densities were tested by numbers, with the ways in which
    each adds up to one.
    """

    log_total: float = 0.0
    accuracy: Accuracy = field(default_factory=Accuracy)
    fault: str | None = None
    measures: dict[Variable, set[Measure]] = field(default_factory=dict)

    def log_evidence(self, log_mass: float) -> float | None:
        return None if self.fault else log_mass - self.log_total

    def attrs(self, log_mass: float, error: float | None) -> dict[str, float]:
        """What a sampler records of its estimate of log M."""
        if self.fault:
            return {}
        found = {"log_evidence": float(log_mass - self.log_total)}
        if error is not None:
            found["log_evidence_se"] = float(np.hypot(error, self.accuracy.error))
        return found


_known: WeakKeyDictionary[Snapshot, Normalisation] = WeakKeyDictionary()


def normalisation_of(coordinates: Unconstrained) -> Normalisation:
    """It is worked out once for each reading of a model."""
    if (snapshot := coordinates.density.snapshot) not in _known:
        _known[snapshot] = _normalisation(coordinates)
    return _known[snapshot]


def _normalisation(coordinates: Unconstrained) -> Normalisation:
    density, snapshot = coordinates.density, coordinates.density.snapshot
    totals = {rv: known_log_total(coordinates, rv) for rv in snapshot.values}
    unknown, measures = [rv for rv, total in totals.items() if total is None], {}
    for rv in unknown:
        for fault in filter(None, map(_HOPELESS.get, unproved_parts(snapshot, rv))):
            return Normalisation(fault=fault.format(f"`{rv.name}`"))
    for rv in (x for x in unknown if x in snapshot.observed):
        if not (measure := normalising_measures(density, rv)):
            return Normalisation(
                fault=f"the density of `{rv.name}` cannot be shown to add up to one over the possible "
                "data. Include its constants, or build it from PyMC's distributions with `dist=`"
            )
        totals[rv], measures[rv] = 0.0, measure
    priors = [rv for rv in unknown if rv not in measures]
    integrated = set(ancestors(priors)).intersection(snapshot.values)
    rest = sum(total or 0.0 for rv, total in totals.items() if rv not in integrated)
    if not priors:
        return Normalisation(rest, measures=measures)
    found = outcome(lambda: _integral(snapshot, integrated))
    if isinstance(found, IntractableModelError) or not (
        np.isfinite(found[0]) and found[1].error < _MAX_ERROR
    ):
        return Normalisation(
            fault=f"the prior of {listing(f'`{x.name}`' for x in priors)} need not add up to one as it "
            "is written or transformed, and its total is infinite or out of reach. Use a distribution "
            "that has the constraint built in, such as Truncated, ZeroSumNormal or Dirichlet"
        )
    return Normalisation(rest + found[0], found[1], measures=measures)


def _integral(snapshot: Snapshot, variables: set[Variable]) -> tuple[float, Accuracy]:
    """Of the joint prior of some variables that include their own ancestors."""
    if variables.intersection(snapshot.observed):
        raise IntractableModelError("The prior depends on data.")
    density, coordinates = read_snapshot(snapshot.of_only(variables))
    if np.isinf(density.high - density.low)[density.discrete].any():
        raise IntractableModelError("A count has no end.")
    domains = Domains.between(density.low, density.high, density.discrete)

    def by(integrator: Integrator, collapser: Collapser) -> tuple[float, Accuracy]:
        collapser = integrator.guarding(collapser)
        nodes, error = refine(collapser, Cuts(domains), integrator.nodes, GOOD_ENOUGH, MAX_ERROR)
        return nodes.log_mass, nodes.accuracy + Accuracy(estimated=error)

    if len(coordinates.slots) - density.discrete.sum() <= QUADRATURE.max_dimensions:
        return with_best_split(coordinates, _LIMITS, fewest_dimensions, partial(by, QUADRATURE))
    exactly = partial(with_best_split, coordinates, _LIMITS, fewest_dimensions)
    if found := unless_refused(lambda: exactly(partial(by, QUADRATURE))):
        return found
    sampling = importance_sampling(np.zeros((density.n_sites, 0)), stream("prior total"))
    return with_split_for_sampling(coordinates, _LIMITS, partial(by, sampling))
