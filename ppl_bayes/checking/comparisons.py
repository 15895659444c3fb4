"""One sampled average against its exact value, in Monte Carlo standard errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.autocorrelation import autocorrelation_times

_MEAN_TOLERANCE = 2.5  # in posterior SDs, for each unit of `tolerance`
_MANY_MOVES = 60  # changes of value, from which a series can tell its own autocorrelation
_FROZEN_DRAWS = 5  # what a chain is taken to be worth when nothing in it ever moves


@dataclass(frozen=True)
class Comparison:
    """The mean of ``series`` should be ``exact``: a probability, unless ``sd`` is given."""

    row: str  # of the report's table
    what: str
    series: Array  # (chains, draws)
    exact: float
    weight: float  # its share of alpha
    sd: float | None = None
    reference_draws: float = np.inf  # if `exact` is itself an average of independent draws
    slack: float = 0.0  # the reference's numerical error


@np.errstate(all="ignore")
def evaluate(comparisons: list[Comparison], tolerance: float) -> pd.DataFrame:
    """One row for each comparison. ``p_adjusted`` is to be held against the whole of alpha."""
    fields = ("row", "what", "weight", "exact", "sd", "reference_draws", "slack")
    table = pd.DataFrame([[getattr(c, f) for f in fields] for c in comparisons], columns=fields)
    exact, sd, outside, slack = (table[x].to_numpy(float) for x in fields[3:])
    sampled, is_mean = np.array([each.series.mean() for each in comparisons]), ~np.isnan(sd)
    cautious_ess, ess, is_estimated = _effective_sizes(comparisons, table["row"].to_numpy())
    spread = np.where(is_mean, sd, np.sqrt(exact * (1 - exact)))
    mcse = spread / np.sqrt(ess)

    gap = np.sign(sampled - exact) * np.maximum(np.abs(sampled - exact) - slack, 0)
    # One draw from a heavy tail moves a mean by many exact SDs, but moves the draws' SD too.
    wider_sd = np.fmax(sd, [each.series.std() if each.sd else 0.0 for each in comparisons])
    of_mean = special.ndtr(-np.abs(gap) / (wider_sd * np.sqrt(1 / cautious_ess + 1 / outside)))
    of_chance = _binomial_tail(sampled, sampled - gap, cautious_ess, outside)
    score = _normal_score(np.where(is_mean, of_mean, of_chance), np.abs(gap) / mcse)
    # An estimated autocorrelation time is itself uncertain, as an estimated variance is.
    tail = np.where(is_estimated, special.stdtr(cautious_ess / 3, -score), special.ndtr(-score))

    z = (sampled - exact) / (spread * np.sqrt(1 / ess + 1 / outside))
    return table[["row", "what", "exact"]].assign(
        exact_se=np.sqrt((spread**2 + np.where(is_mean, 0, 1 / outside)) / outside),
        sampled=sampled,
        mcse=mcse,
        z=np.where(sampled == exact, 0, z),
        score=score,
        p_adjusted=np.minimum(2 * tail / table["weight"], 1),
        ess=ess,
        imprecision=mcse / (tolerance * np.where(is_mean, _MEAN_TOLERANCE * sd, 1)),
    )


def _effective_sizes(comparisons: list[Comparison], rows: Array) -> tuple[Array, Array, Array]:
    """For a test, which errs on the side of slow chains; for precision; and which are estimates.

    Precision is judged by the worst of many series, of which some look slow by chance.
    """
    times, is_estimated = _times(comparisons, rows, 1)
    fair = _times(comparisons, rows, len(rows))[0] if is_estimated.any() else times
    return comparisons[0].series.size / times, comparisons[0].series.size / fair, is_estimated


def _normal_score(tail: Array, errors: Array) -> Array:
    """Of a one-sided tail; where that underflows, the gap in standard errors still ranks it."""
    score = -special.ndtri(np.minimum(tail, 0.5))
    return np.where(np.isfinite(score), score, np.maximum(errors, 40))


def _binomial_tail(sampled: Array, exact: Array, ess: Array, outside: Array) -> Array:
    """The smaller tail at the effective count, which stays right where visits are few."""
    hits = sampled * ess
    tail = _smaller_tail(hits, ess, np.clip(exact, 0, 1))
    # Against reference draws: of all the rarer outcomes in both samples, the share that is ours.
    ours, theirs = (
        np.where(exact > 0.5, 1 - p, p) * n for p, n in ((sampled, ess), (exact, outside))
    )
    share, pooled = ess / (ess + outside), (ours + theirs) / (ess + outside)
    scale = 1 / np.maximum(1 - pooled, 0.5)  # takes a Poisson variance to a binomial one
    between = _smaller_tail(ours * scale, (ours + theirs) * scale, share)
    return np.where(np.isfinite(outside), between, tail)


def _smaller_tail(hits: Array, trials: Array, chance: Array) -> Array:
    above = np.where(hits > 0, special.betainc(hits, trials - hits + 1, chance), 1)
    below = np.where(hits < trials, special.betainc(trials - hits, hits + 1, 1 - chance), 1)
    return np.minimum(above, below)


def _times(comparisons: list[Comparison], rows: Array, among: int) -> tuple[Array, Array]:
    """Autocorrelation times, and which of them are estimates.

    A series that seldom or never changes says little about its own time, so it borrows: from the
    same variable where that moves, else from the run as a whole.
    """
    own = np.concatenate([
        autocorrelation_times(np.array([each.series for each in comparisons[start : start + 256]]), among)
        for start in range(0, len(comparisons), 256)
    ])  # fmt: skip
    moves = np.array([np.count_nonzero(c.series[:, 1:] != c.series[:, :-1]) for c in comparisons])
    n_draws = comparisons[0].series.shape[1]
    moving, mixing = moves > 0, moves >= _MANY_MOVES
    if not moving.any():
        return np.fmax(own, max(n_draws / _FROZEN_DRAWS, 1)), ~np.isnan(own)
    typical = np.median(own[mixing if mixing.any() else moving])
    by_row = pd.Series(np.where(mixing, own, np.nan)).groupby(rows).transform("median")
    times = np.fmax(own, np.where(mixing, 1, by_row.fillna(typical).to_numpy()))
    return times, (times > 1) & ~np.isnan(own)
