"""Comparisons that marginals cannot see, made against independent draws from the exact posterior."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import hadamard

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.streams import stream
from ppl_bayes.base.words import listing
from ppl_bayes.checking.comparisons import Comparison
from ppl_bayes.checking.marginals import Element, just_above

_WORKED_OUT = 12  # of each kind: the rest have a share of alpha, but are too ordinary to use it
_MAX_PAIRED, _MAX_TRIPLED = 2000, 30
_STATES = 40
_MAX_PATTERNS, _MAX_DEPTH = 256, 6  # of all elements together; halvings of each one's range


def joint_comparisons(elements: list[Element]) -> list[Comparison]:
    """Their weights add up to at most 3."""
    varying = [each for each in elements if np.ptp(each.exact_draws) > 0]
    if len(varying) < 2:
        return []
    return [*_sides(varying[:_MAX_PAIRED]), *_common_states(varying)]


def _against(row: str, what: str, series: Array, exact_draws: Array, weight: float) -> Comparison:
    return Comparison(
        row, what, series, exact_draws.mean(), weight, reference_draws=len(exact_draws)
    )


def _sides(elements: list[Element]) -> Iterator[Comparison]:
    """Cut each element near its median, and compare how often two or three fall on like sides."""
    cuts = []
    for each in elements:
        median = np.quantile(each.exact_draws, 0.5, method="inverted_cdf")
        ends = just_above(median), -just_above(-median)
        cuts.append(min(ends, key=lambda cut: abs((each.exact_draws <= cut).mean() - 0.5)))
    ours = np.array([np.where(e.draws > cut, 1, -1) for e, cut in zip(elements, cuts)], np.float32)
    theirs = np.array(
        [np.where(e.exact_draws > c, 1, -1) for e, c in zip(elements, cuts)], np.float32
    )
    flat = ours.reshape(len(ours), -1)
    for size in (2, 3) if 3 <= len(elements) <= _MAX_TRIPLED else (2,):
        sampled, exact = (
            (x @ x.T if size == 2 else np.array([(x * row) @ x.T for row in x])) / x.shape[1]
            for x in (flat, theirs)
        )
        surprise = np.abs(sampled - exact) / np.sqrt(1 - exact**2 + 4 / flat.shape[1])
        index = np.indices(surprise.shape, sparse=True)
        for first, second in itertools.pairwise(index):
            surprise = np.where(first < second, surprise, -1)
        n_sets = math.comb(len(elements), size)
        for place in np.argsort(-surprise, axis=None)[: min(_WORKED_OUT, n_sets)]:
            members = list(np.unravel_index(place, surprise.shape))
            names = [elements[i].row for i in members]
            what = f"P({names[0]} and {names[1]} are both high or both low)"
            if size == 3:
                what = f"P(an odd number of {', '.join(names)} are high)"
            series, exact_draws = ours[members].prod(axis=0) > 0, theirs[members].prod(axis=0) > 0
            yield _against("joint: dependence", what, series, exact_draws, 1 / n_sets)


def pattern_comparisons(elements: list[Element]) -> list[Comparison]:
    """Dependence beyond the medians. Their weights add up to at most 1.

    Each element is cut into 2^depth equally likely cells. Two elements' law on that grid is fixed
    by the means of the products of their Walsh functions, which are chequered patterns of signs.
    Zhang (2019), "BET on independence".
    """
    fine = (
        x
        for x in elements
        if np.ptp(x.exact_draws) > 0
        and (x.probabilities is None or np.count_nonzero(x.probabilities) > 2)
    )
    chosen = list(itertools.islice(fine, _MAX_PATTERNS // 3))
    if len(chosen) < 2:
        return []
    n_cells = 2 ** min(int(np.log2(_MAX_PATTERNS / len(chosen) + 1)), _MAX_DEPTH)
    walsh, levels = hadamard(n_cells, np.float32)[1:], np.arange(1, n_cells) / n_cells
    cuts = [just_above(np.quantile(x.exact_draws, levels, method="inverted_cdf")) for x in chosen]
    ours = np.concatenate([walsh[:, np.searchsorted(c, x.draws)] for x, c in zip(chosen, cuts)])
    theirs = np.concatenate(
        [walsh[:, np.searchsorted(c, x.exact_draws)] for x, c in zip(chosen, cuts)]
    )
    flat, owner = ours.reshape(len(ours), -1), np.arange(len(ours)) // len(walsh)
    sampled, exact = (x @ x.T / x.shape[1] for x in (flat, theirs))
    surprise = np.abs(sampled - exact) / np.sqrt(1 - exact**2 + 4 / flat.shape[1])
    first, second = np.nonzero(owner[:, None] < owner)
    worst = np.argsort(-surprise[first, second])[:_WORKED_OUT]
    return [
        _against(
            "joint: fine dependence",
            f"P({chosen[owner[i]].row} and {chosen[owner[j]].row} fall on the dark squares "
            "of a chequered pattern)",
            ours[i] == ours[j],
            theirs[i] == theirs[j],
            1 / len(first),
        )
        for i, j in zip(first[worst], second[worst])
    ]


def _common_states(elements: list[Element]) -> Iterator[Comparison]:
    discrete = [each for each in elements if each.probabilities is not None]
    if len(discrete) < 2:
        return
    # Small whole weights keep the keys exact, so that equal states get equal keys.
    weights = stream("state keys").integers(1, 2**30, len(discrete)).astype(float)
    ours = sum(w * each.draws for w, each in zip(weights, discrete))
    theirs = np.asarray(sum(w * each.exact_draws for w, each in zip(weights, discrete)))
    # States are chosen on one part of the reference and measured on the rest, to avoid bias.
    choosing = len(theirs) // 5
    keys, first, counts = np.unique(theirs[:choosing], return_index=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[: min(_STATES, (counts > 2).sum())]
    for key, place in zip(keys[common], first[common]):
        state = listing((f"{each.row} = {each.exact_draws[place]:g}" for each in discrete), 6)
        series = np.asarray(ours == key)
        yield _against(
            "joint: states", f"P({state})", series, theirs[choosing:] == key, 1 / len(common)
        )


def density_comparisons(ours: Array, theirs: Array) -> list[Comparison]:
    """The log density sums up a whole state in one number. The weights add up to at most 1."""
    cuts = np.quantile(theirs, [0.05, 0.25, 0.5, 0.75, 0.95], method="inverted_cdf")
    cuts = np.unique(cuts + 1e-7 * (1 + np.abs(cuts)))  # clear of states that tie but for rounding
    return [
        _against(
            "joint: log density", f"P(log density <= {cut:.4g})", ours <= cut, theirs <= cut, 0.2
        )
        for cut in cuts
    ]


def unvisited_mass(visited: Array, of_exact_draws: Array, ess: float) -> tuple[float, float, float]:
    """The mass never visited, what to expect of ``ess`` independent draws, and a p-value.

    The arguments are the probabilities of the distinct visited states and of reference draws. The
    p-value is the concentration bound of McAllester and Ortiz (2003) on the missing mass.
    """
    missing = max(1 - visited.sum(), 0.0)
    expected = float(np.mean((1 - np.minimum(of_exact_draws, 1)) ** ess))
    size = 1 / (1 / ess + 1 / len(of_exact_draws))
    return missing, expected, math.exp(-size * max(missing - expected, 0) ** 2)
