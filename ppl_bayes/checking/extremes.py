"""Draws that lie too far out to be chance, and stretches with no draw, which shares do not show.

For the posterior density f, any other density g and any t, Markov's inequality gives

    P(f(X) < t g(X)) <= t

Here g is a product of heavy-tailed laws, placed by the reference. For an element on its own there
is Chebyshev's P(|X - mean| >= k sd) <= 1 / k^2. Neither assumes anything about f's tails.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from ppl_bayes.base.arrays import LogValues, States
from ppl_bayes.checking.marginals import Element, just_above
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.posterior.solution import Solution

_SUSPECTS, _PLACING = 16, 256  # draws of the lowest density; reference draws that place g
_FREEDOM = 4
_MARGIN = 2.0  # nats, for a reference's error and the rounding of a density


def by_chebyshev(elements: Sequence[Element]) -> tuple[str, float, float]:
    """The element with the furthest draw, that draw, and a bound on the chance of any so far."""
    found = [("", np.nan, 1.0)]
    for each in (x for x in elements if x.sd > 0):
        value = each.draws.flat[np.abs(each.draws - each.mean).argmax()]
        sds = max(abs(value - each.mean) - 1e-6 * abs(each.mean), each.sd) / each.sd
        found.append((each.row, value, len(elements) * each.draws.size / sds / sds))
    return min(found, key=lambda x: x[2])


def emptiest_stretch(
    element: Element, ess: float, worth: float
) -> tuple[float, float, float, float]:
    """The ends and mass of the weightiest gap between draws, and a bound on the chance of any such.

    Merged in order, n draws and N exact ones put the next r of those in one gap with probability
    (N / (N + n))^r. The exact ones are ``worth`` only so many if they are resampled.
    """
    ends, exact = (
        np.concatenate([[-np.inf], np.unique(element.draws), [np.inf]]),
        np.sort(element.exact_draws),
    )
    with np.errstate(invalid="ignore"):
        low, high = np.fmax(just_above(ends[:-1]), -np.inf), np.fmin(-just_above(-ends[1:]), np.inf)
    masses = (np.searchsorted(exact, high) - np.searchsorted(exact, low, "right")) / len(exact)
    # A sticky chain may reach a far region more seldom than its effective size suggests.
    n, size = ess * np.clip(ess / element.draws.size, 0.2, 1), min(len(exact), worth / 2)
    gap, n_gaps = masses.argmax(), len(masses)
    return (
        ends[gap],
        ends[gap + 1],
        masses[gap],
        n_gaps * (1 + n / size) ** (-size * max(masses[gap], 0)),
    )


@np.errstate(all="ignore")
def by_density(
    solution: Solution, states: States, log_densities: LogValues, exact_draws: States
) -> tuple[str, float, float]:
    """The same, from whole states and their unnormalised log densities."""
    coordinates, density = solution.coordinates, solution.density
    suspects = np.argsort(log_densities)[:_SUSPECTS]
    points, placing = (
        coordinates.from_natural(x) for x in (states[:, suspects], exact_draws[:, :_PLACING])
    )
    low, centre, high = np.quantile(
        np.nan_to_num(placing), [0.16, 0.5, 0.84], axis=1, method="nearest"
    )[..., None]
    is_whole, scale = (
        (coordinates.slots < density.n_sites)[:, None],
        np.maximum((high - low) / 2, 1e-300),
    )
    gaps = np.abs(points - centre)
    # Over the whole numbers, 1 / (2 (k + 1)^2 (k + 2)) adds up to under a half.
    shares = (points[..., None] == placing[:, None, :32]).mean(axis=-1)
    whole = np.log(shares / 2 + 0.5 / ((gaps + 1) ** 2 * (gaps + 2)))
    log_g = np.where(is_whole, whole, stats.t.logpdf(gaps, _FREEDOM, scale=scale)).sum(axis=0)
    jacobians = Program(coordinates.tape, coordinates.jacobians, coordinates.slots).total(points)
    log_ratios = log_densities[suspects] + jacobians - solution.log_mass - log_g
    log_ratios = np.where(np.isfinite(log_ratios), log_ratios, np.inf)  # on a bound, by rounding
    state = states[:, suspects[log_ratios.argmin()]]
    low, centre, high = np.quantile(exact_draws[:, :_PLACING], [0.02, 0.5, 0.98], axis=1)
    site = int((np.abs(state - centre) / (high - low + density.discrete + 1e-300)).argmax())
    return (
        density.site_name(site),
        state[site],
        states.shape[1] * float(np.exp(log_ratios.min() + _MARGIN)),
    )
