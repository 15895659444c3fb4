"""The two things that a rule can average over: an exact posterior, and a collection of states."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from scipy import stats

from ppl_bayes.arrays import Array
from ppl_bayes.autocorrelation import autocorrelation_times
from ppl_bayes.decisions.targets import Target
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.queries import laws
from ppl_bayes.exact.queries.predictive import normal_quantiles
from ppl_bayes.exact.solution import Solution
from ppl_bayes.ties import ROUNDING

_TIE_IN_MCSE = 3.5
_SIMULATED = 40_000
_SEED = 6  # of simulations that stand in for an integral, so that equal calls give equal results


class Belief(Protocol):
    approximate: bool

    def mean(self, target: Target, nodes: Array) -> Array: ...

    def margin(self, target: Target, contrast: Array) -> Array | float:
        """How near zero ``(chances * contrast).sum(-1)`` may be by numerical or sampling error."""

    def states(self, count: int, rng: np.random.Generator) -> Array: ...

    def predictive_mean(self, target: Target) -> Array: ...

    def quantiles(self, target: Target, levels: Array) -> Array: ...


class States:
    """Equally weighted ``(sites, chains, draws)``: MCMC draws, or the hypotheses that a rule chose."""

    def __init__(self, states: Array, *, are_draws: bool, approximate: bool = True) -> None:
        self._flat, self._layout = states.reshape(len(states), -1), states.shape[1:]
        self._are_draws, self.approximate = are_draws, approximate

    def _parts(self, count: int, width: int = 1) -> Iterator[slice]:
        step = max(1, 2**22 // (self._flat.shape[1] * width))
        return (slice(start, start + step) for start in range(0, max(count, 1), step))

    def mean(self, target: Target, nodes: Array) -> Array:
        parts = self._parts(len(nodes), nodes[:1].size or 1)
        return np.concatenate([target.evaluate(nodes[part], self._flat).mean(-1) for part in parts])

    def margin(self, target: Target, contrast: Array) -> Array | float:
        if not self._are_draws:
            return ROUNDING
        errors = []
        for part in self._parts(*contrast.shape):
            series = np.einsum(
                "ic,icl->il", contrast[part], target.evaluate(target.chances[part], self._flat)
            )
            times = np.nan_to_num(autocorrelation_times(series.reshape(-1, *self._layout)))
            errors.append(series.std(axis=1) * np.sqrt(times / series.shape[1]))
        return _TIE_IN_MCSE * np.concatenate(errors) + ROUNDING

    def states(self, count: int, rng: np.random.Generator) -> Array:
        return self._flat[:, rng.integers(self._flat.shape[1], size=count)]

    def _simulated(self, target: Target) -> Iterator[Array]:
        repeats = -(-_SIMULATED // self._flat.shape[1]) if target.is_fresh else 1
        states, rng = np.tile(self._flat, repeats), np.random.default_rng(_SEED)
        return (target.draw(part, states, rng) for part in self._parts(target.size, repeats))

    def predictive_mean(self, target: Target) -> Array:
        if target.centre is not None:
            return self.mean(target, target.centre)
        self.approximate = True
        return np.concatenate([values.mean(axis=1) for values in self._simulated(target)])

    def quantiles(self, target: Target, levels: Array) -> Array:
        if target.noise is not None and target.centre is not None and self._flat.shape[1] == 1:
            centre, noise = (self.mean(target, nodes) for nodes in (target.centre, target.noise))
            return stats.norm.ppf(levels[:, None], centre, noise)
        found = [
            np.quantile(x, levels, axis=1, method="inverted_cdf") for x in self._simulated(target)
        ]
        return np.hstack(found)


class Exact:
    def __init__(self, solution: Solution) -> None:
        self._solution, self.approximate = solution, solution.is_estimate

    def mean(self, target: Target, nodes: Array) -> Array:
        return laws.mean(self._solution, nodes)

    def margin(self, target: Target, contrast: Array) -> Array | float:
        solution = self._solution
        error = solution.quadrature_error + solution.truncation_error + 1e-9 * bool(solution.blocks)
        error *= _TIE_IN_MCSE / 2 if solution.is_estimate else 1  # a chance's SD is at most a half
        return (ROUNDING + error) * np.abs(contrast).sum(axis=1)

    def states(self, count: int, rng: np.random.Generator) -> Array:
        return self._solution.sample(count, rng)

    def _as_states(self) -> States:
        return States(
            self.states(_SIMULATED, np.random.default_rng(_SEED))[:, None], are_draws=True
        )

    def predictive_mean(self, target: Target) -> Array:
        if target.centre is not None:
            return self.mean(target, target.centre)
        self.approximate = True
        return self._as_states().predictive_mean(target)

    def quantiles(self, target: Target, levels: Array) -> Array:
        if not target.is_fresh:
            return laws.quantile(self._solution, target.used, levels)
        if target.noise is not None and target.centre is not None:
            return normal_quantiles(self._solution, target.centre, target.noise, levels)
        raise IntractableModelError(
            f"The predictive interval of `{target.name}` has no exact form. Predict from "
            "independent draws instead: predict(exact.sample(10_000), ..., model=model)."
        )
