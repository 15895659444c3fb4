"""One run of a sampler beside its reference: all that the tests of a verdict may look at."""

import math
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ppl_bayes.base.arrays import Array, LogValues, States
from ppl_bayes.base.streams import stream
from ppl_bayes.checking import joint
from ppl_bayes.checking.comparisons import Comparison, evaluate
from ppl_bayes.checking.marginals import Element, elements_of, has_atoms
from ppl_bayes.checking.memory import remembered
from ppl_bayes.checking.possible import impossible_terms, unrounded
from ppl_bayes.graph.draws import read_draws, read_states
from ppl_bayes.graph.expressions.kernel import for_lanes
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.posterior.posterior import Posterior

# Shares of alpha. The marginals' is fixed, so that their power does not depend on the joint tests.
_MARGINALS, _JOINT, _PATTERNS = 0.72, 0.24, 0.02
# In nodes. Beyond these, exact draws are twice as many as sampled ones, and half get a log density.
_DRAW_WORK, _DENSITY_WORK = 4e9, 10**8


class Trial:
    """
    Attributes
    ----------
    draws : of each checked quantity, ``(elements, chains, draws)``
    states : ``(sites, all draws)``, if the draws have every free variable
    exact_states : independent draws from the reference, ``(sites, count)``
    stored : what a report keeps of each quantity's exact law
    """

    def __init__(
        self, exact: Posterior, posterior: xr.Dataset, names: list[str], tolerance: float
    ) -> None:
        self.exact, self.solution, self.tolerance = exact, exact.solution, tolerance
        self.density = density = exact.solution.density
        self.draws = {name: read_draws(density, posterior, name) for name in names}
        self.layout = posterior.sizes["chain"], posterior.sizes["draw"]
        n_draws, count = math.prod(self.layout), max(2000, 10**7 // density.n_sites)
        count = min(max(40_000, 5 * n_draws), count)
        if not self.solution.accuracy.is_random:  # marginals are then exact, and need no draws
            count = min(count, max(int(_DRAW_WORK / self.solution.cost_of_draw), 2 * n_draws, 8000))
        rng = stream("exact draws of a verdict")
        self.exact_states = remembered(exact, count, lambda: self.solution.sample(count, rng))
        self.elements: list[Element] = []
        self.stored: dict[str, xr.Dataset] = {}
        for name, values in self.draws.items():
            finite = np.nan_to_num(values, nan=-1e100, posinf=1e100, neginf=-1e100)
            theirs = _rounded(values_of(density, name, self.exact_states), posterior[name].dtype)
            elements, self.stored[name] = elements_of(exact, name, finite, theirs)
            self.elements += elements
        self.states = None
        if all(name in posterior for name in density.variables):
            self.states = read_states(density, posterior).reshape(density.n_sites, -1)
            types = [x for name in density.variables if (x := posterior[name].dtype).kind == "f"]
            self._dtype = min([np.dtype(float), *types], key=lambda each: each.itemsize)
            if self._dtype != np.dtype(float):
                self.states = unrounded(
                    self.solution.coordinates, self.states, np.finfo(self._dtype)
                )
            # A right draw can underflow to an open end of its support, as under a vague Gamma prior.
            moved = self.solution.coordinates.inside_supports(self.states)
            self.states = np.where(np.abs(moved - self.states) <= 1e-300, moved, self.states)

    @cached_property
    @np.errstate(all="ignore")
    def _own_log_densities(self) -> LogValues:
        """Of the states, put within their supports, outside which an index may be unsafe."""
        low, high = self.density.low[:, None], self.density.high[:, None]
        states = np.clip(np.nan_to_num(cast(States, self.states)), low, high)
        return for_lanes(self.density.program, states.shape[1]).total(states)

    @cached_property
    def impossible(self) -> dict[str, Array]:
        """For each term or element that rules some draws out, which those are."""
        found, sites = {}, sorted(self.solution.given_sites)
        if self.states is not None:
            found = impossible_terms(
                self.solution.coordinates, self.states, self._own_log_densities
            )
            other = (self.states[sites] != self.solution.domains.low[sites, None]).any(axis=0)
            found |= {"given": other} if other.any() else {}
        if found or self.exact.error:
            return found
        return {each.row: each.outside.ravel() for each in self.elements if each.outside.any()}

    @cached_property
    def log_densities(self) -> tuple[Array, Array] | None:
        """Of the draws and of the exact draws, if whole states are being checked."""
        if (
            self.states is None
            or self.impossible
            or not self.draws.keys() >= self.density.variables.keys()
        ):
            return None
        program = self.density.program
        theirs = self.exact_states[:, : max(_DENSITY_WORK // program.cost, self.states.shape[1])]
        program, key = for_lanes(program, theirs.shape[1]), ("log density", theirs.shape[1])
        return self._own_log_densities, remembered(self.exact, key, lambda: program.total(theirs))

    @cached_property
    def averages(self) -> pd.DataFrame:
        """Every sampled average against its exact value, as ``evaluate`` lays them out."""
        accuracy, together = self.solution.accuracy, joint.joint_comparisons(self.elements)
        if self.log_densities and self.density.n_sites > 1:
            ours, theirs = self.log_densities
            real = _rounded(self.exact_states[~self.density.discrete], self._dtype)
            if not any(has_atoms(x, accuracy.is_random) for x in real):
                together += joint.density_comparisons(ours.reshape(self.layout), theirs)
        marginal = [x for each in self.elements for x in each.comparisons]
        found = _scaled(marginal, _MARGINALS / sum(each.alpha_units for each in self.elements))
        found += _scaled(together, _JOINT / 4)
        found += _scaled(joint.pattern_comparisons(self.elements), _PATTERNS)
        if accuracy.is_random:
            # The weights are most uneven in the tails, and one draw of each inner variable adds noise.
            worth = min(accuracy.effective_size, accuracy.error**-2) / 2
            found = [
                replace(x, reference_draws=1 / (1 / x.reference_draws + 1 / worth)) for x in found
            ]
        return evaluate(found, self.tolerance)


def _rounded(values: Array, dtype: np.dtype) -> Array:
    """As draws of that type would hold them."""
    with np.errstate(over="ignore"):
        return (
            values.astype(dtype).astype(float) if dtype.kind == values.dtype.kind == "f" else values
        )


def _scaled(comparisons: list[Comparison], factor: float) -> list[Comparison]:
    return [replace(each, weight=each.weight * factor) for each in comparisons]
