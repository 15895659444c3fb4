"""A numeric column's law in each class: a table over its atoms and "any other", and a Gaussian for those.

    P(x | class) = table[atom]  or  table[other] * Normal(x; mean, variance)

An atom is a value that most rows share, such as a fee of zero. The Gaussian has a Normal-Inverse-Gamma
prior: Gelman et al. (2013), "Bayesian Data Analysis", section 3.3.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import gammaln

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.learners.columns import MISSING, is_constant

_ROUNDING = 1e-24  # of the column's variance
_WEIGHT, SHAPE, _VARIANCE_SHARE = (
    0.01,
    1.0,
    0.1,
)  # of the prior, which is centred on the whole column


def find_atoms(numbers: Floats) -> Floats:
    """Each has over half of the rows that the ones before it leave. The last two values are atoms too."""
    if is_constant(numbers):
        return numbers[:1]
    atoms = []
    while (is_middle := numbers == np.median(numbers)).mean() > 0.5 and not is_middle.all():
        atoms.append(numbers[is_middle][0])
        numbers = numbers[~is_middle]
    ends = np.unique([numbers.min(), numbers.max()])
    return np.sort(np.append(atoms, ends if np.isin(numbers, ends).all() else []))


def atom_codes(numbers: Floats, atoms: Floats, *, has_others: bool) -> Indices:
    """Other numbers come after the atoms; but if training had none, they count as the nearest atom."""
    if not len(atoms):
        return np.where(np.isnan(numbers), MISSING, 0)
    nearest = np.searchsorted(atoms[:-1] / 2 + atoms[1:] / 2, numbers)
    is_other = has_others & ~np.isclose(numbers, atoms[nearest], rtol=1e-12, atol=0)
    is_midway = ~is_other & np.isin(numbers, atoms[:-1] / 2 + atoms[1:] / 2)
    return np.where(np.isnan(numbers) | is_midway, MISSING, np.where(is_other, len(atoms), nearest))


def gaussian_prior(values: Floats, classes: Indices) -> Floats:
    """Its weight and rate. Variances go by the spread within a class, and means by the whole column's."""
    variances = pd.Series(values).groupby(classes).var()
    total = values.var() if len(values) and np.ptp(values) else 1.0
    varying = variances[variances > _ROUNDING * total]
    within = min(stats.gmean(varying), total) if len(varying) else total
    return np.array([_WEIGHT * within / total, _VARIANCE_SHARE * within])


class Gaussians:
    """The posterior of one numeric column's mean and variance in each class."""

    def __init__(self, values: Array, classes: Array, n_classes: int, prior: Floats) -> None:
        self.values, self.classes, self.centre = values, classes, values.mean()
        self.prior_weight, self.prior_rate = prior
        self.count = np.bincount(classes, minlength=n_classes)
        self.average = self.centre + np.bincount(
            classes, values - self.centre, n_classes
        ) / np.maximum(self.count, 1)
        self.squares = np.bincount(classes, (values - self.average[classes]) ** 2, n_classes)
        self.weight, self.shape = self.prior_weight + self.count, SHAPE + self.count / 2
        gap = self.average - self.centre
        self.mean = self.centre + gap * self.count / self.weight
        self.rate = (
            self.prior_rate
            + (self.squares + gap**2 * self.prior_weight * self.count / self.weight) / 2
        )

    def log_evidence(self) -> float:
        logs = (
            gammaln(self.shape)
            - gammaln(SHAPE)
            + SHAPE * np.log(self.prior_rate)
            - self.shape * np.log(self.rate)
        )
        return float(
            (
                logs
                + np.log(self.prior_weight / self.weight) / 2
                - self.count / 2 * np.log(2 * np.pi)
            ).sum()
        )

    def predictive(self, rule: str) -> Any:
        if rule == "optimal":
            return stats.t(
                2 * self.shape, self.mean, np.sqrt(self.rate / self.shape * (1 + 1 / self.weight))
            )
        if rule == "map":
            return stats.norm(self.mean, np.sqrt(self.rate / (self.shape + 1.5)))
        # A class with one distinct value has no ML variance; a floor keeps its density finite.
        return stats.norm(
            self.average,
            np.sqrt(np.maximum(self.squares / np.maximum(self.count, 1), 1e-8 * self.prior_rate)),
        )
