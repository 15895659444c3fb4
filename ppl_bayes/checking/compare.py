"""Bayes' rule with whole models as the hypotheses:  P(M | D) = P(M) P(D | M) / sum of the same.

Kass and Raftery (1995), "Bayes factors".
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.errors import ImpossibleDataError, IntractableModelError
from ppl_bayes.base.streams import stream
from ppl_bayes.base.words import listing
from ppl_bayes.checking.events import Event, require_same_event
from ppl_bayes.graph.pymc.bambi_models import is_bambi
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.reference import best_reference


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
        If a model has no evidence, or the evidences are not those of one and the same event.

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
    sources = {name: _read(name, each) for name, each in models.items()}
    require_same_event({name: Event.of(name, each) for name, each in sources.items()})
    table = pd.DataFrame(
        [_evidence(name, each) for name, each in sources.items()],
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


def _evidence(name: str, source: Posterior | Unconstrained) -> tuple[float, float]:
    try:
        solved = (
            source if isinstance(source, Posterior) else best_reference(source, stream("compare"))
        )
    except ImpossibleDataError:
        return -np.inf, 0.0
    except IntractableModelError as failure:
        raise IntractableModelError(
            f"The evidence of {name!r} is out of reach. {failure}"
        ) from None
    return cast(float, solved.log_evidence), solved.error


def _read(name: str, source: Posterior | pm.Model) -> Posterior | Unconstrained:
    if isinstance(source, Posterior):
        return source
    if not (isinstance(source, pm.Model) or is_bambi(source)):
        raise TypeError(f"{name!r} must be a pm.Model or a Posterior, not {type(source).__name__}.")
    try:
        return read_model(source)[1]
    except ValueError as error:
        raise type(error)(f"In {name!r}: {error}") from None
