"""Tests of whether series of draws have the mean zero, when they may be correlated and heavy-tailed.

A rare large value that the run has not met shifts the mean, and leaves no trace in its standard error.
So, as in Bernstein's inequality, a mean counts as z standard errors only if it is

    z * error + z^2 * largest / (3 * effective size)

Maurer and Pontil (2009), "Empirical Bernstein bounds and sample variance penalization".
"""

import numpy as np
import pandas as pd
from scipy import stats

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.autocorrelation import autocorrelation_times


class Means:
    """Of ``(series, chains, draws)``. ``bound`` is a size that a value could have, though none does."""

    def __init__(self, series: Floats, bound: float = 0.0) -> None:
        flat = series.reshape(len(series), -1)
        self.mean = flat.mean(axis=1)
        self.ess = flat.shape[1] / np.nan_to_num(autocorrelation_times(series), nan=1)
        self.error = flat.std(axis=1) / np.sqrt(self.ess)
        self._unseen = np.maximum(np.abs(flat - self.mean[:, None]).max(axis=1), bound) / (
            3 * self.ess
        )
        self._freedom = np.maximum(self.ess / 4, 2)  # the autocorrelation time is itself uncertain

    @np.errstate(all="ignore")
    def table(self, n_tests: float) -> pd.DataFrame:
        root = np.sqrt(self.error**2 + 4 * self._unseen * np.abs(self.mean))
        z = np.nan_to_num(2 * self.mean / (self.error + root))
        z[np.abs(self.mean) < 1e-9] = 0  # rounding
        chance = np.fmin(2 * stats.t.sf(np.abs(z), self._freedom) * n_tests, 1)
        return pd.DataFrame(
            {
                "sampled": self.mean,
                "mcse": self.error,
                "z": z,
                "ess": self.ess,
                "p_adjusted": chance,
            }
        )

    def caught(self, chance: float) -> Floats:
        """The mean that a test at this level would flag 19 times in 20."""
        z = stats.t.isf(chance / 2, self._freedom)
        return (z + 1.645) * self.error + z**2 * self._unseen
