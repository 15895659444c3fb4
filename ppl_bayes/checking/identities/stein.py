"""Stein's identities:  E[dg/dx_j + g * dlog p/dx_j] = 0  for any smooth and bounded g.

With g = 1 they test the centre, with g like x_j the spread, and with g like x_k the dependence. A shift
of one variable upsets the scores of all that it is correlated with. Multiplied by the draws'
covariance, the mean scores are minus the shifts themselves, and so name the variable. In the same
way they test its marginal spread, of which the spread given the rest says little in a hierarchy.

Srinivasan, Sutton, Drovandi and South (2024), "The polynomial Stein discrepancy for assessing moment
convergence".
"""

import numpy as np
import pandas as pd
from scipy import special

from ppl_bayes.base.arrays import Floats, Points
from ppl_bayes.checking.identities.means import Means

CENTRE, SPREAD, TAIL, PAIR, SCORE = "centre", "spread", "lower tail", "dependence", "score"
MARGINAL = "marginal spread"
_LINEAR = 2.5  # SDs, within which a test function is about linear
_PAIRS, _MOST_PAIRED = 100, 2000  # those of the largest means are tested; coordinates
_KINDS = 6


def stein_tests(
    points: Points, slopes: Floats, layout: tuple[int, int], alpha: float
) -> pd.DataFrame:
    """A row for each test, of the coordinate ``place`` and any ``other``.

    ``caught`` is the mean at which it would have failed: for the centre, as a shift in SDs, and for the
    spread, as the share by which that coordinate is too narrow.
    """
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=1, keepdims=True)
    unit = np.where(high > low, (high - low) / 2, points.std(axis=1, keepdims=True))
    unit = np.where(unit > 0, unit, 1)
    x, scores, size = (points - middle) / unit, slopes * unit, len(points)
    linear = _LINEAR * np.tanh(x / _LINEAR)
    tail = special.expit(-3 * (x - np.quantile(x, 0.08, axis=1, keepdims=True)))
    centred = linear - linear.mean(axis=1, keepdims=True)
    centred /= np.maximum(centred.std(axis=1, keepdims=True), 1e-300)
    shifts = np.linalg.multi_dot([centred, centred.T, scores])
    levelling = 1 - (linear / _LINEAR) ** 2
    series = {
        CENTRE: -shifts / x.shape[1],
        SCORE: scores,
        SPREAD: levelling + linear * scores,
        MARGINAL: _marginal_spreads(linear, levelling, scores, centred, layout),
        TAIL: tail * (scores - 3 * (1 - tail)),
    }
    found = []
    for kind, values in series.items():
        means = Means(values.reshape(size, *layout))
        caught = means.caught(alpha / (_KINDS * size))
        if kind == SPREAD:  # narrowing by d multiplies the density by 1 + d (1 + x * score)
            caught /= np.maximum((values * (1 + x * scores)).mean(axis=1), 1e-9)
        found.append(
            means.table(_KINDS * size).assign(test=kind, place=range(size), other=-1, caught=caught)
        )
    if size > 1:
        some = np.argsort(-np.abs(found[2]["z"].to_numpy()))[:_MOST_PAIRED]
        a, b = (
            each[some].astype(np.float32)
            for each in (linear, scores / (np.abs(scores).max(axis=1, keepdims=True) + 1e-300))
        )
        sizes = np.abs(b @ a.T) / np.sqrt(b**2 @ (a**2).T + 1e-30)
        np.fill_diagonal(sizes, -1)
        best = np.argpartition(-sizes, count := min(_PAIRS, size * (size - 1)), axis=None)[:count]
        place, other = (some[each] for each in np.divmod(best, len(some)))
        means = Means((scores[place] * linear[other]).reshape(-1, *layout))
        found.append(
            means.table(_KINDS * size * (size - 1)).assign(test=PAIR, place=place, other=other)
        )
    return pd.concat(found, ignore_index=True)


def _marginal_spreads(
    linear: Floats, levelling: Floats, scores: Floats, centred: Floats, layout: tuple[int, int]
) -> Floats:
    """Each half of the run takes its covariance from the other, whose errors are not its own."""
    found, is_early = np.empty(scores.shape), np.arange(scores.shape[1]) % layout[1] < layout[1] / 2
    for own in (is_early, ~is_early):
        other = centred[:, ~own] / np.sqrt(max(int((~own).sum()), 1))
        along = np.linalg.multi_dot([other, other.T, scores[:, own]])
        found[:, own] = (other**2).sum(axis=1, keepdims=True) * levelling[:, own] + linear[
            :, own
        ] * along
    return found
