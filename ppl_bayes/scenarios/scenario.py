"""A scenario, and the claims that the lectures make about it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

from ppl_bayes.base.arguments import require_choice


@dataclass(frozen=True)
class Claim:
    """A value computed from the model, beside the slides' figure and an independent reference."""

    text: str
    exact: float
    reference: float
    printed: str = ""
    digits: int | None = None  # decimals, where the reference is rounded
    is_slip: bool = False
    variant: str | None = None  # whose draws estimate it; by default the first
    estimate: Callable[[xr.Dataset], Any] | None = None  # a statistic of those draws
    from_evidence: Callable[[float], float] | None = None  # or of the sampler's estimate of P(D)

    @property
    def holds(self) -> bool:
        allowed = 1e-9 if self.digits is None else 0.5 * 10.0**-self.digits
        return math.isclose(float(self.exact), self.reference, rel_tol=1e-9, abs_tol=allowed)

    @property
    def verdict(self) -> str:
        return "disagrees" if not self.holds else "slip" if self.is_slip else "agrees"


@dataclass(frozen=True)
class Variant:
    build: Callable[..., pm.Model]
    description: str
    # Tempering needs no compiling for each model, which PyMC's NUTS spends up to a minute on.
    sampler: str = "auto"
    is_impossible: bool = False
    # With no exact reference, these predictions are diagnosed instead.
    diagnosed: str | None = None


@dataclass(frozen=True, repr=False)
class Scenario:
    """A question from the lectures, as one or more PyMC models.

    Attributes
    ----------
    name, title, question : str
    slips : tuple of str
        Where the slides are mistaken.
    """

    name: str
    title: str
    question: str
    _variants: Mapping[str, Variant]
    _claims: Callable[[], Iterable[Claim]]
    _figure: Callable[..., Figure]
    slips: tuple[str, ...] = ()

    @property
    def variants(self) -> tuple[str, ...]:
        """The names of its models; the first is the default."""
        return tuple(self._variants)

    def model(self, variant: str | None = None, **parameters: Any) -> pm.Model:
        """Build a variant's model. The parameters are those of its function in ``models/``."""
        require_choice("variant", variant or self.variants[0], self.variants)
        return self._variants[variant or self.variants[0]].build(**parameters)

    def claims(self) -> pd.DataFrame:
        """Each claim as the slides print it, as the model gives it, and by an independent formula."""
        rows = [(c.text, c.printed, float(c.exact), c.reference, c.verdict) for c in self._claims()]
        return pd.DataFrame(rows, columns=["claim", "printed", "exact", "reference", "verdict"])

    def plot(self) -> Figure:
        """The scenario's picture."""
        return self._figure()

    def __repr__(self) -> str:
        return f"Scenario({self.name!r}, variants={self.variants})"
