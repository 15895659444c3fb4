"""What a decision rule says about new instances."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from ppl_bayes.base.arguments import require_probability
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.labels import unused


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The result of ``predict``.

    Attributes
    ----------
    rule : str
    approximate : bool
        Whether it rests on draws, or on a search that started from draws.
    labels : xarray.DataArray
        The rule's answer for each instance. For a real-valued target or a count it is the mean, or
        the Gibbs rule's draw.
    tied : xarray.DataArray
        Where another label is as good, or tied hypotheses give different labels. The label shown
        there is the lowest of them.
    mean : xarray.DataArray
        Of the rule's predictive distribution.
    hypothesis : mapping or None
        The state that the MAP or ML rule used; the first, if several tie.
    """

    rule: str
    approximate: bool
    _probabilities: Callable[[], xr.DataArray | None]
    labels: xr.DataArray
    tied: xr.DataArray
    mean: xr.DataArray
    hypothesis: Mapping[str, Any] | None
    _quantiles: Callable[[Array], Array] = field(repr=False)

    @property
    def probabilities(self) -> xr.DataArray | None:
        """The rule's P(target = value), with ``value`` last. None for a real-valued target.

        A count's are listed until they add up to one, and are None if that takes over 10,000 values.
        """
        return self._probabilities()

    def interval(self, prob: float = 0.89) -> xr.DataArray:
        """The equal-tailed predictive interval, along a last dimension ``ci_bound``."""
        require_probability("prob", prob)
        ends = self._quantiles(np.array([1 - prob, 1 + prob]) / 2)
        dim = unused("ci_bound", self.mean.dims)
        both = self.mean.expand_dims({dim: ["lower", "upper"]})
        return both.copy(data=ends.reshape(both.shape)).transpose(..., dim)

    def __repr__(self) -> str:
        labels = np.array2string(self.labels.to_numpy(), threshold=20, precision=4)
        notes = (
            f", {int(self.tied.sum())} tied" * bool(self.tied.any())
            + ", approximate" * self.approximate
        )
        return f"Prediction(rule={self.rule!r}, labels={labels}{notes})"
