"""Label noise: none, a given rate, or a rate that is uniform on [0, 1/2) and integrated out."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy import special, stats

from ppl_bayes.base.arrays import Array


def read_noise(noise: Any) -> float | None:
    if noise is None:
        return None
    if isinstance(noise, str) or not 0 <= noise < 0.5:
        raise ValueError(
            f"`noise` must be at least 0 and below 0.5, or None to integrate it out; not {noise!r}."
        )
    return float(noise)


def _log_integrals(n_rows: int) -> Array:
    """Of e^k (1 - e)^(n - k) over [0, 1/2] for each k, by a binomial tail, which cannot underflow."""
    k = np.arange(n_rows + 1)
    tails = np.logaddexp.accumulate(stats.binom.logpmf(k[::-1] + 1, n_rows + 1, 0.5))[::-1]
    return tails + special.betaln(k + 1, n_rows - k + 1)


def by_errors(n_rows: int, noise: float | None) -> tuple[Array, Array]:
    """For a hypothesis with 0, 1, ... errors: its log likelihood, and the noise rate to expect."""
    errors = np.arange(n_rows + 1)
    if noise is not None:
        return special.xlogy(errors, noise) + special.xlog1py(n_rows - errors, -noise), np.full(
            n_rows + 1, noise
        )
    integrals = _log_integrals(n_rows)
    return integrals + np.log(2), np.exp(_log_integrals(n_rows + 1)[1:] - integrals)


@cache
def nodes(n_rows: int, noise: float | None) -> tuple[Array, Array]:
    """Noise rates and their log weights. The likelihood is a polynomial, for which n / 2 + 2 are exact.

    Its peak is never narrower than that of n coin flips, so 4 sqrt(n) + 20 resolve it to rounding.
    """
    if noise is not None:
        return np.array([noise]), np.zeros(1)
    places, weights = special.roots_legendre(min(n_rows // 2 + 2, 4 * math.isqrt(n_rows) + 20))
    return (places + 1) / 4, np.log(weights / 2)


class Agreement(NamedTuple):
    """Of some hypotheses with the labels."""

    errors: Array  # (hypotheses, labels), on the rows of which all are sure
    totals: Array  # of those rows, by label
    right: Array  # (hypotheses, other rows): the chance of agreeing
    labels: Array  # of those other rows
    repeats: Array


@np.errstate(divide="ignore", invalid="ignore")
def by_chances(found: Agreement, noise: float | None, shares: Array | None) -> tuple[Array, Array]:
    """As ``by_errors``. With each concept's share of the instances, positive rows are drawn from it,
    except that an outlier is drawn from them all; their likelihood is then relative to an outlier's.
    """
    errors, hits, is_seen = found.errors, found.totals - found.errors, found.repeats > 0
    total, moment = np.full((2, len(errors)), -np.inf)
    for rate, weight in zip(*nodes(int(found.totals.sum() + found.repeats.sum()), noise)):
        gains = np.full((len(errors), 2), 1 - 2 * rate)
        if shares is not None:
            gains[:, 1] = np.where(shares > 0, (1 - rate) / shares, 0)
        logs = (
            weight
            + special.xlogy(errors.sum(axis=1), rate)
            + special.xlogy(hits, rate + gains).sum(axis=1)
        )
        unsure = gains[:, 1 * found.labels[is_seen]] * found.right[:, is_seen]
        logs += np.log(rate + unsure) @ found.repeats[is_seen]
        total, moment = np.logaddexp(total, logs), np.logaddexp(moment, logs + np.log(rate))
    return total, np.nan_to_num(np.exp(moment - total))


def observe_labels(
    says: Any, labels: Array, noise: float | None, sizes: tuple[Any, float] | None = None
) -> None:
    """Inside a model: each label is what the hypothesis says, flipped at the noise rate.

    Under strong sampling, ``sizes`` has the concept's share of the instances, and the log of their number.
    """
    rate = pm.Uniform("noise", 0, 0.5) if noise is None else noise
    chance = rate + (1 - 2 * rate) * says
    if sizes is None:
        pm.Bernoulli("label", chance, observed=labels.astype(int))
        return
    drawn = (rate + (1 - rate) * says / pm.math.switch(sizes[0] > 0, sizes[0], 1)) * math.exp(
        -sizes[1]
    )
    # Rounding can put a chance above 1.
    pm.Bernoulli(
        "drawn",
        pm.math.switch(labels, pm.math.minimum(drawn, 1), chance),
        observed=labels.astype(int),
    )


def describe(noise: float | None, expected: float) -> str:
    if noise is None:
        return f"Noise: integrated out, uniform on [0, 1/2); its posterior mean is {expected:.3g}."
    return f"Noise: {noise:g}." if noise else "Noise: none."
