"""Averages a conjugate regression over subsets of its columns: all of them, or by MCMC.

Both work on a QR of [predictors, target] over the prior's rows, since sums of squares would lose half of
the digits. Taking the first predictor strikes out the first row and column of R. Leaving it out strikes
out the column, and rotations make the rest triangular again.

Smith and Bremner (1989), "All possible subset regressions using the QR decomposition".
"""

from functools import lru_cache

import numpy as np
from scipy.special import softmax

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.learners.regression.conjugate import Regression

MAX_EXACT = 22  # columns of one predictor each
_DEPENDENT = 1e-13  # a pivot this small, against its column, marks a subset that repeats itself


def widest_first(column_of: Indices) -> list[Indices]:
    """The predictors of each column. In this order, the many small subproblems are the cheapest."""
    return sorted(
        (np.flatnonzero(column_of == x) for x in np.unique(column_of)), key=len, reverse=True
    )


def is_exact(column_of: Indices) -> bool:
    """Whether the subproblems of all steps are no larger than those of ``MAX_EXACT`` plain columns."""
    widths = [len(each) for each in widest_first(column_of)]
    sizes = [2 ** (k + 1) * (sum(widths[k + 1 :]) + 1) ** 2 for k in range(len(widths))]
    return len(widths) <= MAX_EXACT and max(sizes, default=0) <= 2 ** (MAX_EXACT + 2)


def _without_first(uppers: Floats) -> Floats:
    rest = uppers[:, 1:].copy()
    for k in range(rest.shape[1]):
        length = np.hypot(rest[k, k], rest[k + 1, k])
        cos, sin = (
            np.where(length > 0, x / np.maximum(length, 1e-300), y)
            for x, y in zip(rest[k : k + 2, k], (1, 0))
        )
        one, other = rest[k : k + 2, k:]
        rest[k, k:], rest[k + 1, k:] = cos * one + sin * other, cos * other - sin * one
    return rest[:-1]


def all_subsets(regression: Regression, columns: list[Indices]) -> tuple[Floats, Floats]:
    """Log scores, by subset number with bit ``j`` for ``columns[j]``; and the averaged weights."""
    order = np.concatenate([np.zeros(0, int), *columns])
    # The subsets lie along the last axis. Each step decides one column, and doubles them.
    uppers, log_dets, rows = regression.upper(order)[:, :, None], np.zeros(1), []
    least = iter(_DEPENDENT * np.linalg.norm(uppers[:, :, 0], axis=0))
    for own in columns:
        without, taken, solved = uppers, log_dets, []
        for predictor in own:
            is_sound = np.abs(uppers[0, 0]) > next(least)
            pivot = np.where(is_sound, uppers[0, 0], 1)
            solved.append(uppers[0, 1:] / pivot * is_sound)
            taken = np.where(is_sound, taken + regression.log_ratios(predictor, pivot), np.inf)
            uppers, without = uppers[1:, 1:], _without_first(without)
        uppers, log_dets = np.concatenate([without, uppers], axis=2), np.append(log_dets, taken)
        rows.append(solved)
    scores = regression.score(log_dets, uppers[0, 0] ** 2)
    # Back-substitution is linear, so weighted sums of solutions can be passed up the same tree.
    weights, sums = softmax(scores), np.zeros((0, len(scores)))
    for solved in reversed(rows):
        (left_out, kept), (others, own_sums) = np.split(weights, 2), np.split(sums, 2, axis=1)
        for row in reversed(solved):
            own_sums = np.vstack([kept * row[-1] - (row[:-1] * own_sums).sum(axis=0), own_sums])
        weights, sums = left_out + kept, own_sums + np.pad(others, ((len(solved), 0), (0, 0)))
    return scores, sums[np.argsort(order), 0]


def inclusion_probabilities(weights: Floats) -> Floats:
    found = []
    while len(weights) > 1:
        without, with_it = np.split(weights, 2)
        found.append(with_it.sum())
        weights = without + with_it
    return np.array(found[::-1])


@np.errstate(divide="ignore", invalid="ignore")
def _gains(regression: Regression, upper: Floats, columns: list[Indices], is_used: Mask) -> Floats:
    """Of the log score, if each column alone joins or leaves the subset."""
    used = np.concatenate([np.zeros(0, int), *(columns[k] for k in np.flatnonzero(is_used))])
    basis, own = np.linalg.qr(upper[:, used])
    rest, inverse = upper - basis @ (basis.T @ upper), np.zeros((len(upper) - 1, len(used)))
    inverse[used] = np.linalg.inv(own)
    residual, mean = rest[:, -1], inverse @ (upper[:, -1] @ basis)
    # For one predictor, what is new in it or its standard error; for several, those given the ones before.
    is_in, least = (
        np.isin(np.arange(len(inverse)), used),
        _DEPENDENT * np.linalg.norm(upper[:, :-1], axis=0),
    )
    lengths = np.where(is_in, np.linalg.norm(inverse, axis=1), np.linalg.norm(rest[:, :-1], axis=0))
    firsts = np.array([each[0] for each in columns])
    parts = rest[:, firsts] * (residual @ rest[:, firsts]) / lengths[firsts] ** 2
    squares = np.where(
        is_used,
        residual @ residual + (mean / lengths)[firsts] ** 2,
        ((residual[:, None] - parts) ** 2).sum(axis=0),
    )
    for k, each in ((k, each) for k, each in enumerate(columns) if len(each) > 1):
        directions, root = np.linalg.qr(inverse[each].T if is_used[k] else rest[:, each])
        lengths[each] = np.abs(np.diag(root))
        if is_used[k]:
            squares[k] = residual @ residual + (np.linalg.solve(root.T, mean[each]) ** 2).sum()
        else:
            squares[k] = ((residual - directions @ (residual @ directions)) ** 2).sum()
    logs = regression.log_ratios(np.arange(len(lengths)), np.where(is_in, 1 / lengths, lengths))
    changes = np.where(is_in, -logs, np.where(lengths > least, logs, np.inf))[
        np.concatenate(columns)
    ]
    changes = np.add.reduceat(changes, np.cumsum([0, *map(len, columns[:-1])]))
    found = regression.score(changes, squares) - regression.score(np.zeros(1), residual @ residual)
    return np.where(np.isnan(found), -np.inf, found)


def _pairs(upper: Floats, columns: list[Indices]) -> tuple[Indices, Floats]:
    """All pairs of columns, and running chances: half even, and half by how alike the two are."""
    firsts, pairs = (
        upper[:, [each[0] for each in columns]],
        np.array(np.triu_indices(len(columns), 1)),
    )
    firsts = firsts / np.maximum(np.linalg.norm(firsts, axis=0), 1e-300)
    alike = (firsts.T @ firsts)[*pairs] ** 4 + 1e-12
    levels = np.cumsum(alike / alike.sum() + 1 / max(len(alike), 1))
    return pairs, levels / levels[-1:]


def sample_subsets(
    regression: Regression, columns: list[Indices], shape: tuple[int, int], rng: np.random.Generator
) -> Mask:
    """``(chains * draws, predictors)``, by Gibbs sweeps with the weights integrated out, and flips of two."""
    (n_chains, draws), count = shape, len(regression.variances)
    upper, found = regression.upper(np.arange(count)), np.zeros((*shape, count), bool)

    @lru_cache(2**22 // max(len(columns), 64))
    def gains(subset: bytes) -> Floats:
        return _gains(regression, upper, columns, np.frombuffer(subset, bool))

    def sweep(is_used: Mask) -> None:
        for k, need in enumerate(rng.logistic(size=len(columns))):
            is_used[k] ^= gains(is_used.tobytes())[k] > need
        # Two columns that stand in for each other, or that help only by their difference, move together.
        for pair in (
            np.searchsorted(pair_levels, rng.random(1 + len(columns) // 8))
            if len(columns) > 1
            else ()
        ):
            trial, gain = is_used.copy(), 0.0
            for k in sorted(pairs[:, pair], key=lambda k: not is_used[k]):
                gain += gains(trial.tobytes())[k] if gain > -np.inf else 0
                trial[k] ^= True
            is_used[:] = trial if gain > -rng.exponential() else is_used

    def spread(is_used: Mask) -> Mask:
        return np.repeat(is_used, list(map(len, columns)))[np.argsort(np.concatenate(columns))]

    if not columns:
        return found.reshape(n_chains * draws, 0)
    pairs, pair_levels = _pairs(upper, columns)
    states = np.zeros((n_chains, len(columns)), bool)
    for is_used, share in zip(states, np.linspace(1, 0, n_chains)):  # from all columns to none
        for k in np.flatnonzero(rng.random(len(columns)) < share):
            is_used[k] = gains(is_used.tobytes())[k] > -np.inf
        for _ in range(draws // 4):
            sweep(is_used)
    # A chain that is stuck at a far worse peak would else count as much as the others.
    chances = softmax([regression.component(spread(x))[1] for x in states])
    for chain, is_used in enumerate(states[rng.choice(n_chains, n_chains, p=chances)]):
        for draw in range(draws):
            sweep(is_used)
            found[chain, draw] = spread(is_used)
    return found.reshape(n_chains * draws, count)
