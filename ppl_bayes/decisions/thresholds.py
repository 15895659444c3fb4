"""Where to cut a continuous score, so that calling one side positive loses least."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from scipy.optimize import brentq

from ppl_bayes.base.arrays import Array
from ppl_bayes.decisions.losses import loss_matrix
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.posterior.laws.quantiles import by_bisection


@dataclass(frozen=True)
class Threshold:
    """A rule that calls a case positive when its score is above ``cut``, or else below it.

    Attributes
    ----------
    cut : float
        Infinite if it is best to give every case the same label.
    positive_above : bool
    false_positive_rate : float
        P(called positive | negative).
    false_negative_rate : float
        P(called negative | positive).
    expected_loss : float
        Under the label's prior. With the default loss, it is the error rate.
    """

    cut: float
    positive_above: bool
    false_positive_rate: float
    false_negative_rate: float
    expected_loss: float
    _at: Callable[[float, bool], "Threshold"] = field(repr=False, compare=False)

    def at(self, cut: float) -> "Threshold":
        """The same rule with another cut."""
        return self._at(cut, self.positive_above)


def best_threshold(
    model: pm.Model | None = None, *, score: str, label: str, loss: Any = None
) -> Threshold:
    """Find the cut on a continuous score with the least expected loss.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context. Its observed values play no part.
    score : str
        A scalar continuous variable, observed or free, whose only random parent is ``label``.
    label : str
        A free variable with the values 0 (negative) and 1 (positive), and no random parent.
    loss : DataFrame, dict or array, optional
        ``loss[true, predicted]``; by default 0-1 loss.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     ill = pm.Bernoulli("ill", 0.5)
    ...     _ = pm.Normal("reading", 3 * ill, 1, observed=2.0)
    >>> round(best_threshold(model, score="reading", label="ill").cut, 6)
    1.5
    """
    density, _ = read_model(model)
    prior, log_cdf, log_pdf = _two_classes(density, score, label)
    costs = prior[:, None] * loss_matrix(loss, np.arange(2), density.labels.states(label))

    def at(cut: float, positive_above: bool) -> Threshold:
        logs = log_cdf(np.array([cut]))[:, 0] if np.isfinite(cut) else np.full(2, min(cut, 0))
        called = np.column_stack([np.exp(logs), -np.expm1(logs)])[:, :: 1 if positive_above else -1]
        rates = abs(float(called[0, 1])), abs(float(called[1, 0]))
        return Threshold(float(cut), positive_above, *rates, float((costs * called).sum()), at)

    def advantage(cuts: Array) -> Array:
        """Changes sign where the better label does."""
        logs = np.maximum(log_pdf(cuts), -1e300)
        return np.diff(costs, axis=1)[:, 0] @ np.exp(logs - logs.max(axis=0))

    levels = 1 / (1 + np.exp(np.linspace(-34, 34, 681)))
    everywhere = np.full(len(levels), 1e100)

    def quantiles(side: int) -> Array:
        return by_bisection(lambda x: np.exp(log_cdf(x)[side]), levels, -everywhere, everywhere)

    grid = np.union1d(quantiles(0), quantiles(1))
    signs = np.sign(advantage(grid))
    crossings = [
        brentq(
            lambda x: advantage(np.array([x]))[0],
            grid[i],
            grid[i + 1],
            xtol=1e-300,
            maxiter=500,
            disp=False,
        )
        for i in np.flatnonzero(signs[:-1] != signs[1:])
    ]
    options = [at(cut, above) for above in (True, False) for cut in (*crossings, np.inf, -np.inf)]
    return min(options, key=lambda option: option.expected_loss)


def _two_classes(
    density: Density, score: str, label: str
) -> tuple[Array, Callable[[Array], Array], Callable[[Array], Array]]:
    """The label's prior, and the score's log CDF and log density under each label."""
    snapshot, tape = density.snapshot, density.tape

    def parents(rv: Any) -> set[str]:
        return {x.name for x in ancestors(rv.owner.inputs, snapshot.values) if x in snapshot.free}

    variable, rv = density.variables.get(label), snapshot.named.get(score)
    if (
        variable is None
        or variable.sites.shape
        or parents(variable.rv)
        or ((density.low[variable.sites], density.high[variable.sites]) != (0, 1))
    ):
        raise ValueError(
            f"`{label}` must be a free scalar variable with values 0 and 1, and no random parent."
        )
    if (
        rv is None
        or rv not in snapshot.values
        or rv.ndim
        or snapshot.is_discrete(rv)
        or parents(rv) != {label}
    ):
        raise ValueError(
            f"`{score}` must be a continuous scalar variable whose only random parent is `{label}`."
        )
    reader, cut, slot = density.new_reader(), pt.dscalar("cut"), np.array([tape.size])
    reader.bind(cut, tape.inputs(slot, -np.inf, np.inf).reshape(()))

    def under_both(graph: Any) -> Callable[[Array], Array]:
        program = Program(tape, reader.nodes(graph), [int(variable.sites), *slot])
        return lambda cuts: program(
            np.array([np.repeat([0, 1], len(cuts)), np.tile(cuts, 2)])
        ).reshape(2, -1)

    try:
        log_cdf = pm.logcdf(rv, cut, warn_rvs=False)
    except NotImplementedError:
        raise ValueError(f"PyMC has no CDF for the distribution of `{score}`.") from None
    prior = np.exp(
        Program(tape, density.elementwise[variable.rv], variable.sites.ravel())(np.array([[0, 1]]))
    )
    return prior[0], under_both(log_cdf), under_both(pm.logp(rv, cut, warn_rvs=False))
