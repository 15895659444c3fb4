"""Comparisons of each element's own distribution."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError, unless_refused
from ppl_bayes.checking.comparisons import Comparison
from ppl_bayes.checking.memory import remembered
from ppl_bayes.posterior.laws import choice as laws
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.queries import events

LEVELS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
_FEW_VALUES, _BINS = 20, 25
_STORED_DRAWS = 20_000


@dataclass(frozen=True)
class Element:
    """One scalar of a checked quantity. A comparison's weight is still relative to the others'."""

    row: str
    draws: Array  # (chains, draws)
    exact_draws: Array  # independent draws from the exact posterior
    comparisons: list[Comparison]
    distance: float  # total variation, or Kolmogorov
    probabilities: Array | None = None
    unvisited: float = np.nan
    outside: Array = field(default_factory=lambda: np.zeros(0, bool))  # draws of no listed value
    mean: float = np.nan
    sd: float = np.nan

    @property
    def alpha_units(self) -> float:
        """The weights of all its comparisons, also of those too ordinary to be worked out."""
        many = self.probabilities is not None and np.count_nonzero(self.probabilities) > _FEW_VALUES
        return _FEW_VALUES if many else len(self.comparisons)

    def noise_floor(self, ess: float) -> float:
        """The distance to expect of that many independent draws."""
        p = self.probabilities
        if p is None:
            return 0.87 * np.sqrt(1 / ess + 1 / len(self.exact_draws))
        return float(np.minimum(np.sqrt(p * np.abs(1 - p) / (2 * np.pi * ess)), p).sum())


def elements_of(
    exact: Posterior, name: str, draws: Array, exact_draws: Array
) -> tuple[list[Element], xr.Dataset]:
    """A quantity's elements, and the part of the exact answer that a report keeps."""
    solution = exact.solution.branch()
    quantity, labels = events.defined_quantity(solution, name), solution.density.labels
    shape = quantity.nodes.shape
    rows, flat = (
        labels.elements(name, shape),
        exact_draws.reshape(len(exact_draws), -1).T.astype(float),
    )
    error = (
        0.0 if solution.accuracy.is_random else exact.error
    )  # an estimate's is noise, and counted so
    try:
        values, table = events.table(solution, quantity)
    except ValueError:  # continuous, or a function of too many sites to tabulate
        pass
    else:
        if not quantity.discrete:  # another program's rounding must not make a new value
            nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, draws)]
            draws = np.where(np.isclose(draws, nearest, 1e-6, 1e-12), nearest, draws)
        elements = [
            _discrete(*each, values, lambda value: labels.state(name, value), error)
            for each in zip(rows, draws, flat, table)
        ]
        return elements, xr.Dataset({"probability": exact.marginal(name)})

    def attempt(ask: Callable[..., Array], *levels: Array) -> Array:
        with suppress(IntractableModelError):  # then the reference draws stand in, far tail or not
            return ask(solution, quantity.nodes, *levels)
        return np.full((*map(len, levels), *shape), np.nan)

    def law() -> tuple[Array, Array, Array]:
        if (rows := unless_refused(lambda: laws.summary(solution, quantity.nodes, LEVELS))) is None:
            return attempt(laws.mean), attempt(laws.sd), attempt(laws.quantile, LEVELS)
        return rows[0, ...], rows[1, ...], rows[2:]

    means, sds, cuts = remembered(exact, ("law", name), law)
    slack = error + (0 if exact.error == 0 and name in solution.density.variables else 2e-4)
    # Where single values have mass of their own, a quantile overshoots its level.
    usable = [
        np.where(has_atoms(x, solution.accuracy.is_random), np.nan, own)
        for x, own in zip(flat, cuts.reshape(len(LEVELS), -1).T)
    ]
    truths = zip(means.ravel(), sds.ravel(), usable)
    elements = [
        _continuous(*each, *truth, slack) for each, truth in zip(zip(rows, draws, flat), truths)
    ]
    stored = {
        "mean": labels.array(name, means),
        "sd": labels.array(name, sds),
        "quantiles": labels.array(name, cuts, ["level"]).assign_coords(level=LEVELS),
        "draws": labels.array(
            name, exact_draws[: max(_STORED_DRAWS // max(len(rows) // 10, 1), 1000)], ["exact_draw"]
        ),
    }
    return elements, xr.Dataset(stored)


def _discrete(
    row: str,
    draws: Array,
    exact_draws: Array,
    p: Array,
    values: Array,
    word: Callable[[float], str],
    slack: float,
) -> Element:
    place = np.minimum(np.searchsorted(values, draws), len(values) - 1)
    counts = np.bincount(place[values[place] == draws], minlength=len(values))
    possible = np.flatnonzero(p)
    cuts: list[int] = []
    if len(possible) <= _FEW_VALUES:
        chosen = possible[-1:] if len(possible) <= 2 else possible
        weights = np.ones(len(p))
    else:
        # Every value has a share of alpha, but only those that could use it are worked out.
        surprise = np.abs(counts - p * draws.size) / np.sqrt(p * draws.size + 1)
        chosen = np.union1d(np.argsort(-p)[:10], possible[np.argsort(-surprise[possible])[:10]])
        weights = 10 * p + 5 / len(possible)
        cuts = np.unique(np.searchsorted(np.cumsum(p), np.arange(1, 10) / 10)).tolist()

    def compare(event: str, series: Array, exact: float, weight: float) -> Comparison:
        # A state may be named after its variable, as "cancer" and "no cancer" are.
        state = event.removeprefix("= ")
        what = state if state in (row, f"no {row}", f"not {row}") else f"{row} {event}"
        return Comparison(row, f"P({what})", series, min(exact, 1), weight, slack=slack + 1e-12)

    comparisons = [
        compare(f"= {word(values[i])}", draws == values[i], p[i], weights[i]) for i in chosen
    ]
    comparisons += [
        compare(f"<= {word(values[i])}", draws <= values[i], p[: i + 1].sum(), 0.5) for i in cuts
    ]
    distance = np.maximum(p - counts / draws.size, 0).sum()
    return Element(
        row,
        draws,
        exact_draws,
        comparisons,
        distance,
        p,
        p[counts == 0].sum(),
        values[place] != draws,
    )


def _continuous(
    row: str, draws: Array, exact_draws: Array, mean: float, sd: float, cuts: Array, slack: float
) -> Element:
    known, ours, theirs = np.isfinite(cuts).all(), np.sort(draws, None), np.sort(exact_draws)
    cuts = cuts if known else _cuts_at(theirs, LEVELS)

    def between(low: float, high: float, level: float) -> Comparison:
        what = f"P({low:.4g} < {row} <= {high:.4g})" if low > -np.inf else f"P({row} <= {high:.4g})"
        inside = (draws > low) & (draws <= high)
        if known:
            return Comparison(row, what, inside, level, 1, slack=slack)
        share = np.diff(_below(theirs, np.array([low, high]))).item()
        return Comparison(row, what, inside, share, 1, reference_draws=len(exact_draws))

    comparisons = [between(-np.inf, cut, level) for cut, level in zip(cuts, LEVELS)]
    comparisons += [between(cuts[i], cuts[-1 - i], 1 - 2 * LEVELS[i]) for i in (1, 2)]
    # Every bin has a share of alpha, but only those that could use it are worked out.
    edges = _cuts_at(theirs, np.arange(1, _BINS) / _BINS)
    sampled, shares = (np.diff(_below(x, edges)) for x in (ours, theirs))
    if share := shares[place := np.abs(sampled - shares).argmax()]:
        low, high = edges[place : place + 2]
        what, inside = f"P({low:.4g} < {row} <= {high:.4g})", (draws > low) & (draws <= high)
        comparisons.append(Comparison(row, what, inside, share, 1 / _BINS, None, len(exact_draws)))
    # If these many exact draws have not found most of the variance, no run's mean is Gaussian yet.
    if sd > 0 and _kurtosis(exact_draws, mean, sd) < 30 and exact_draws.std() > 0.8 * sd:
        comparisons.append(
            Comparison(row, f"the mean of {row}", draws, mean, 1, sd, slack=slack * sd)
        )
    distance = float(np.abs(_below(ours, ours) - _below(theirs, ours)).max())
    return Element(row, draws, exact_draws, comparisons, distance, mean=mean, sd=sd)


def _below(ordered: Array, places: Array) -> Array:
    """The share of some sorted draws at or below each place."""
    return np.searchsorted(ordered, places, "right") / len(ordered)


def _cuts_at(ordered: Array, levels: Array) -> Array:
    return just_above(ordered[np.ceil(levels * len(ordered)).astype(int) - 1])


def has_atoms(exact_draws: Array, is_resampled: bool) -> bool:
    """Whether single values have mass of their own: truly, or by rounding next to a bound."""
    least = max(len(exact_draws) // 200, 3) if is_resampled else 3
    return bool(np.unique(exact_draws, return_counts=True)[1].max() >= least)


def just_above(cuts: Array) -> Array:
    """Clear of an atom, which another program may have rounded a little differently."""
    return cuts + 1e-11 * np.abs(cuts) + 1e-200


def _kurtosis(sample: Array, mean: float, sd: float) -> float:
    return float(np.mean(np.square(((sample - mean) / sd) ** 2)))
