"""Stein's identities:  E[dg/dx_j + g * dlog p/dx_j] = 0  for any smooth and bounded g.

With g = 1 they test the centre, with g like x_j the spread, and with g like x_k the dependence. A shift
of one variable upsets the scores of all that it is correlated with. Multiplied by the draws'
covariance, the mean scores are minus the shifts themselves, and so name the variable.

Srinivasan, Sutton, Drovandi and South (2024), "The polynomial Stein discrepancy for assessing moment
convergence".
"""

import numpy as np
import pandas as pd
from scipy import special

from ppl_bayes.base.arrays import Floats, Points
from ppl_bayes.checking.identities.means import Means

CENTRE, SPREAD, TAIL, PAIR, SCORE = "centre", "spread", "lower tail", "dependence", "score"
_LINEAR = 2.5  # SDs, within which a test function is about linear
_PAIRS, _MOST_PAIRED = 100, 2000  # those of the largest means are tested; coordinates
_KINDS = 5


def stein_tests(
    points: Points, slopes: Floats, layout: tuple[int, int], alpha: float
) -> pd.DataFrame:
    """A row for each test, of the coordinate ``place`` and any ``other``.

    ``caught`` is the mean at which it would have failed: for the centre, a shift in SDs.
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
    series = {
        CENTRE: -shifts / x.shape[1],
        SCORE: scores,
        SPREAD: 1 - (linear / _LINEAR) ** 2 + linear * scores,
        TAIL: tail * (scores - 3 * (1 - tail)),
    }
    found = []
    for kind, values in series.items():
        means = Means(values.reshape(size, *layout))
        caught = means.caught(alpha / (_KINDS * size))
        found.append(
            means.table(_KINDS * size).assign(test=kind, place=range(size), other=-1, caught=caught)
        )
    if size > 1:
        some = np.argsort(-np.abs(found[2]["z"].to_numpy()))[:_MOST_PAIRED]
        a, b = linear[some], scores[some]
        sizes = np.abs(b @ a.T) / np.sqrt(b**2 @ (a**2).T + 1e-300)
        np.fill_diagonal(sizes, -1)
        best = np.argsort(-sizes, axis=None)[: min(_PAIRS, size * (size - 1))]
        place, other = (some[each] for each in np.divmod(best, len(some)))
        means = Means((scores[place] * linear[other]).reshape(-1, *layout))
        found.append(
            means.table(_KINDS * size * (size - 1)).assign(test=PAIR, place=place, other=other)
        )
    return pd.concat(found, ignore_index=True)
