"""Bayes' rule with whole models as the hypotheses:  P(M | D) = P(M) P(D | M) / sum of the same.

Kass and Raftery (1995), "Bayes factors".
"""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.errors import ImpossibleDataError, IntractableModelError
from ppl_bayes.base.words import listing
from ppl_bayes.graph.pymc.distributions import is_custom, lacks_its_constant
from ppl_bayes.graph.pymc.measures import Measure
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.reference import reference_posterior

_SEED = 1995  # so that equal calls give equal tables
_PRIOR_DRAWS = 200  # of which a transform that cuts the prior is all but sure to rule one out


def compare(
    models: Mapping[str, Posterior | pm.Model], *, prior: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """Weigh models of the same data against each other by their evidence.

    Parameters
    ----------
    models : dict
        From a name to a ``pm.Model``, which ``reference_posterior`` solves, or to a ``Posterior``.
    prior : dict, optional
        A weight for each name; by default all are equal.

    Returns
    -------
    pandas.DataFrame
        By name, the most probable first: ``log_evidence``, its ``error``, ``probability``, and
        ``log_bayes_factor`` against the model with the highest evidence.

    Raises
    ------
    ValueError
        If the models' observed data differ, or a prior does not add up to one.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 10, 0.5, observed=9)
    >>> with pm.Model() as bent:
    ...     _ = pm.Binomial("heads", 10, pm.Uniform("p"), observed=9)
    >>> compare({"fair": fair, "bent": bent})["probability"].round(3).to_dict()
    {'bent': 0.903, 'fair': 0.097}
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("`models` must be a dict from names to models, with at least one entry.")
    log_prior = _log_prior(list(models), prior)
    _require_same_data({name: _Data.of(name, each) for name, each in models.items()})
    table = pd.DataFrame(
        [_evidence(name, each) for name, each in models.items()],
        list(models),
        ["log_evidence", "error"],
    )
    if (scores := table["log_evidence"] + log_prior).max() == -np.inf:
        raise ImpossibleDataError(
            "The data have probability zero under every model that has a prior weight."
        )
    table["probability"] = special.softmax(scores.to_numpy())
    table["log_bayes_factor"] = table["log_evidence"] - table["log_evidence"].max()
    return table.iloc[np.argsort(-scores.to_numpy(), kind="stable")]


def _log_prior(names: list[str], prior: Mapping[str, float] | None) -> Floats:
    given: Any = dict.fromkeys(names, 1) if prior is None else prior
    if not hasattr(given, "keys") or set(given.keys()) != set(names):
        raise ValueError(
            f"`prior` must be a dict with a weight for each of {listing(names)}, and no other."
        )
    weights = np.array([given[name] for name in names], float)
    if not (np.isfinite(weights).all() and weights.min() >= 0 < weights.sum()):
        raise ValueError(
            f"The weights in `prior` must be at least 0, and not all 0; not {given!r}."
        )
    return np.log(weights, out=np.full(len(names), -np.inf), where=weights > 0)


def _evidence(name: str, source: Posterior | pm.Model) -> tuple[float, float]:
    if isinstance(source, pm.Model) and not source.free_RVs:
        value = float(source.compile_logp()({}))
        if not value < np.inf:
            raise ValueError(f"The log density of {name!r} is undefined (NaN or +inf).")
        return value, 0.0
    try:
        solved = (
            source
            if isinstance(source, Posterior)
            else reference_posterior(source, random_seed=_SEED)
        )
    except ImpossibleDataError:
        return -np.inf, 0.0
    except IntractableModelError as failure:
        raise IntractableModelError(
            f"The evidence of {name!r} is out of reach. {failure}"
        ) from None
    assert solved.log_evidence is not None
    return solved.log_evidence, solved.error


@dataclass(frozen=True)
class _Data:
    """What a model gives a probability to."""

    values: dict[str, Floats]  # flat
    n_by_measure: Counter[Measure]

    @classmethod
    def of(cls, name: str, source: Posterior | pm.Model) -> "_Data":
        if not isinstance(source, Posterior | pm.Model):
            raise TypeError(
                f"{name!r} must be a pm.Model or a Posterior, not {type(source).__name__}."
            )
        if isinstance(source, pm.Model) and not source.free_RVs:
            snapshot = Snapshot(source)
        else:
            coordinates = (
                read_model(source)[1]
                if isinstance(source, pm.Model)
                else source.solution.coordinates
            )
            _require_normalised_prior(name, coordinates)
            snapshot = coordinates.density.snapshot
        if unscaled := [f"`{x.name}`" for x in snapshot.values if lacks_its_constant(x)]:
            raise ValueError(
                f"{name!r} has no evidence, since PyMC leaves a constant out of the density of "
                f"{listing(unscaled)}. Write it as an MvNormal."
            )
        if own := [
            f"`{x.name}`"
            for x in snapshot.values
            if is_custom(x) and isinstance(x.owner.op, RandomVariable)
        ]:
            warnings.warn(
                f"The evidence of {name!r} takes the density of {listing(own)} as you wrote it. If that "
                "does not add up to one, the comparison is unfair.",
                UserWarning,
                stacklevel=3,
            )
        if snapshot.potentials:
            warnings.warn(
                f"The evidence of {name!r} counts {listing(f'`{x.name}`' for x in snapshot.potentials)} as "
                "data. If a Potential restricts the prior, or lacks its constant, the comparison is unfair.",
                UserWarning,
                stacklevel=3,
            )
        known = snapshot.constants()
        values = {rv.name: np.ravel(known[rv]).astype(float) for rv in snapshot.observed}
        sizes = (Counter({snapshot.measure(rv): values[rv.name].size}) for rv in snapshot.observed)
        return cls(values, sum(sizes, Counter[Measure]()))

    def is_like(self, other: "_Data") -> bool:
        """Names do not matter, and nor does the order where one model splits the rows otherwise."""
        ours, theirs = list(self.values.values()), list(other.values.values())
        if self.values.keys() == other.values.keys():
            theirs = [other.values[name] for name in self.values]
        first, second = np.concatenate([[], *ours]), np.concatenate([[], *theirs])
        if len(ours) != len(theirs) or (
            len(ours) > 1 and self.values.keys() != other.values.keys()
        ):
            first, second = np.sort(first), np.sort(second)
        return first.shape == second.shape and np.allclose(first, second, 1e-12, 0)

    def __str__(self) -> str:
        return listing(f"{len(x):,} of `{name}`" for name, x in self.values.items()) or "nothing"


def _require_normalised_prior(name: str, coordinates: Unconstrained) -> None:
    density, rng = coordinates.density, np.random.default_rng(0)
    if flat := [x.sites.flat[0] for x in density.variables.values() if x.is_flat]:
        raise ValueError(
            f"{name!r} has no evidence, since the prior of {density.names(flat)} is "
            "improper. Use a proper prior."
        )
    if not coordinates.restricted:
        return
    drawn = [density.state_of(density.snapshot.prior_draw(rng)) for _ in range(_PRIOR_DRAWS)]
    if cut := coordinates.ruled_out(np.transpose(drawn)):
        raise ValueError(
            f"In {name!r}, the transform of {listing(f'`{x}`' for x in cut)} cuts off part "
            "of the prior, which "
            "then adds up to less than one. Remove the transform: the evidence covers every labelling."
        )


def _require_same_data(data: Mapping[str, _Data]) -> None:
    (first, ours), *others = data.items()
    for name, theirs in others:
        if not ours.is_like(theirs):
            raise ValueError(
                f"{first!r} and {name!r} observe different data ({ours}, against {theirs}), so their "
                "evidences cannot be compared. Observe the same values, on the same scale, in both."
            )
        if ours.n_by_measure != theirs.n_by_measure:
            warnings.warn(
                f"Of {first!r} and {name!r}, one gives some data a probability and the other a density. "
                "The result then depends on the data's units: it is fair only if they were rounded to "
                "whole numbers, and the density is wide.",
                UserWarning,
                stacklevel=3,
            )
