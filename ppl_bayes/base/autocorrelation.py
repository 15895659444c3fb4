"""How many correlated draws are worth one independent draw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

_APART_CHANCE = 0.005  # that independent chains' means are taken to differ


def autocorrelation_times(series: NDArray[Any], among: int = 1) -> NDArray[Any]:
    """Geyer's initial monotone estimate for ``(series, chains, draws)``; NaN for a constant.

    Chains are centred together, so that chains which disagree count as slow. A time is never
    below 1, and is exactly 1 where independent draws would look the same: estimating it there
    would only add noise to every test. Where the slowest ``among`` many series is wanted, the
    chains' means must be further apart to count.
    """
    n_series, n_chains, n_draws = series.shape
    times = np.empty(n_series)
    step = max(1, 2**21 // (n_chains * n_draws))
    for start in range(0, n_series, step):
        part = series[start : start + step].astype(float)
        constant = np.ptp(part, axis=(1, 2)) == 0
        part -= part.mean(axis=(1, 2), keepdims=True)
        part /= np.where(constant, 1, np.abs(part).max(axis=(1, 2)))[:, None, None]
        times[start : start + step] = np.where(constant, np.nan, _times(part, among))
    return times


def _times(centred: NDArray[Any], among: int) -> NDArray[Any]:
    _, n_chains, n_draws = centred.shape
    if n_draws < 4:
        return np.full(len(centred), float(n_draws))
    length = fft.next_fast_len(2 * n_draws, real=True)
    power = (np.abs(fft.rfft(centred, length)) ** 2).sum(axis=1)
    covariance = fft.irfft(power, length)[:, : n_draws - n_draws % 2]
    correlation = covariance / np.maximum(covariance[:, :1], 1e-300)
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    times = 2 * np.maximum(pairs, 0).sum(axis=1) - 1
    noise = 1 / np.sqrt(n_chains * n_draws)
    independent = (correlation[:, 1] < 3 * noise) & (times < 1 + min(20 * noise, 0.4))
    times = np.where(independent, 1.0, np.maximum(times, 1.0))
    if n_chains == 1:
        return times
    # Particles from SMC look independent in sequence, yet each chain's share one error.
    between = (
        n_draws
        * centred.mean(axis=2).var(axis=1, ddof=1)
        / np.maximum(centred.var(axis=(1, 2)), 1e-300)
    )
    apart = independent & (
        between > special.chdtri(n_chains - 1, _APART_CHANCE / among) / (n_chains - 1)
    )
    return np.where(apart, np.minimum(between, n_draws), times)
