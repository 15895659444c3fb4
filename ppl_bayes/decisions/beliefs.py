"""The two things that a rule can average over: an exact posterior, and a collection of states."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy import stats

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import unless_refused
from ppl_bayes.base.streams import stream
from ppl_bayes.base.ties import ROUNDING, STANDARD_ERRORS, sampling_margin
from ppl_bayes.decisions.targets import Target
from ppl_bayes.posterior.laws import choice as laws
from ppl_bayes.posterior.laws.sampled import mixture_moments
from ppl_bayes.posterior.queries import questions
from ppl_bayes.posterior.queries.drawn import BATCHES, warn_of_estimate
from ppl_bayes.posterior.queries.predictive import normal_quantiles
from ppl_bayes.posterior.solution import Solution

_LEAST_SIMULATED, _SIMULATED = 2000, 40_000
_MAX_VALUES = 2**25  # held at once


class Belief(Protocol):
    """``error`` is that of a probability by ``exact_mean``, which unlike ``mean`` never samples."""

    approximate: bool
    error: float

    def mean(self, target: Target, nodes: Array) -> Array: ...

    def exact_mean(self, target: Target, nodes: Array) -> Array: ...

    def mean_of_centre(self, target: Target, nodes: Array) -> Array:
        """As ``mean``, of nodes that may be unbounded: NaN where it may not exist."""

    def margin(self, target: Target, contrast: Array) -> Array | float:
        """How near zero ``(chances * contrast).sum(-1)`` may be by numerical or sampling error."""

    def states(self, count: int, rng: np.random.Generator) -> Array: ...

    def simulated(self, target: Target, ask: Callable[[Array], Array]) -> Array: ...

    def on(self, target: Target) -> "Belief":
        """The same belief, for a branch of the target."""

    def known_quantiles(self, target: Target, levels: Array) -> Array | None:
        """Those that need neither the target's CDF nor new draws of it."""

    def simulated_mean(self, target: Target) -> Array: ...

    def simulated_quantiles(self, target: Target, levels: Array) -> Array: ...


class States:
    """Equally weighted ``(sites, chains, draws)``: MCMC draws, or the hypotheses that a rule chose."""

    error = 0.0

    def __init__(self, states: Array, *, are_draws: bool, approximate: bool = True) -> None:
        self._flat, self._layout = states.reshape(len(states), -1), states.shape[1:]
        self._are_draws, self.approximate = are_draws, approximate

    def _parts(self, count: int, width: int = 1) -> Iterator[slice]:
        step = max(1, 2**22 // (self._flat.shape[1] * width))
        return (slice(start, start + step) for start in range(0, max(count, 1), step))

    def mean(self, target: Target, nodes: Array) -> Array:
        parts = self._parts(len(nodes), nodes[:1].size or 1)
        return np.concatenate([target.evaluate(nodes[part], self._flat).mean(-1) for part in parts])

    exact_mean = mean

    def mean_of_centre(self, target: Target, nodes: Array) -> Array:
        if not self._are_draws:
            return self.mean(target, nodes)
        tape, parts = target.density.tape, self._parts(len(nodes))
        is_bounded = np.isfinite(tape.high[nodes] - tape.low[nodes])
        return np.concatenate(
            [_means(target.evaluate(nodes[x], self._flat), is_bounded[x]) for x in parts]
        )

    def margin(self, target: Target, contrast: Array) -> Array | float:
        if not self._are_draws:
            return ROUNDING
        margins = []
        for part in self._parts(*contrast.shape):
            series = np.einsum(
                "ic,icl->il", contrast[part], target.evaluate(target.chances[part], self._flat)
            )
            margins.append(sampling_margin(series.reshape(-1, *self._layout)))
        return np.concatenate(margins) + ROUNDING

    def states(self, count: int, rng: np.random.Generator) -> Array:
        return self._flat[:, rng.integers(self._flat.shape[1], size=count)]

    def simulated(self, target: Target, ask: Callable[[Array], Array]) -> Array:
        """Ask ``(instances, draws)`` values of the target for an answer with the instances last."""
        states, wanted = self._flat, _SIMULATED
        if quick := target.most_states:
            wanted = int(np.clip(_MAX_VALUES // target.size, _LEAST_SIMULATED, _SIMULATED))
            distinct = np.unique(target.evaluate(target.used, states[:, :quick]), axis=1)
            most = wanted if 8 * distinct.shape[1] < quick else min(wanted, quick)
            states = states[:, :: -(-states.shape[1] // most)]
        repeats = -(-wanted // states.shape[1]) if target.is_fresh else 1
        states, rng = np.repeat(states, repeats, axis=1), stream("predictive noise")
        parts = [slice(None)] if quick else self._parts(target.size, repeats)
        found = np.concatenate([ask(target.draw(part, states, rng)) for part in parts], axis=-1)
        return found[..., target.twins]

    def known_quantiles(self, target: Target, levels: Array) -> Array | None:
        if target.noise is not None and target.centre is not None and self._flat.shape[1] == 1:
            centre, noise = (self.mean(target, nodes) for nodes in (target.centre, target.noise))
            return stats.norm.ppf(levels[:, None], centre, noise)
        return None

    def simulated_mean(self, target: Target) -> Array:
        self.approximate = True
        return self.simulated(target, _means)

    def simulated_quantiles(self, target: Target, levels: Array) -> Array:
        return self.simulated(target, lambda values: _quantiles(values, levels))

    def on(self, target: Target) -> "States":
        return self


def _means(values: Array, is_bounded: Array | bool = False) -> Array:
    """NaN where a few draws outweigh the rest, so that there may be none."""
    weights, is_bounded = (
        np.full(values.shape[1], 1 / values.shape[1]),
        np.broadcast_to(is_bounded, len(values)),
    )
    return mixture_moments(values, np.zeros((len(values), 1)), weights, is_bounded)[0]


def _quantiles(values: Array, levels: Array) -> Array:
    return np.quantile(values, levels, axis=1, method="inverted_cdf")


class Exact:
    """What has no exact form is estimated from the posterior's own draws, with a warning."""

    def __init__(self, solution: Solution) -> None:
        self._solution, self.approximate = solution, solution.accuracy.is_random
        self._standard_error = 0.0
        self.error = 0.0 if self.approximate else solution.accuracy.estimated

    def on(self, target: Target) -> "Exact":
        coordinates = copy(self._solution.coordinates)
        coordinates.density, coordinates.tape = target.density, target.density.tape
        return Exact(replace(self._solution, coordinates=coordinates))

    def exact_mean(self, target: Target, nodes: Array) -> Array:
        return laws.mean(self._solution, nodes)

    def mean(self, target: Target, nodes: Array) -> Array:
        if (found := unless_refused(lambda: self.exact_mean(target, nodes))) is None:
            what = f"The prediction of `{target.name}`"
            found, errors = questions.estimate(self._solution, nodes, what, lambda law: law.mean())
            self.approximate, self._standard_error = True, np.fmax.reduce(errors, None, initial=0)
        elif target.is_latent and np.isnan(found).any():  # an outlier leans on the far tails
            self.approximate = True
            states = self.states(_LEAST_SIMULATED, stream("outlying rows"))
            drawn = States(states[:, None], are_draws=True).mean(target, nodes)
            return np.where(np.isnan(found).any(axis=1, keepdims=True), drawn, found)
        return found

    mean_of_centre = mean

    def margin(self, target: Target, contrast: Array) -> Array | float:
        solution = self._solution
        error = solution.accuracy.error + 1e-9 * bool(solution.collapsed.parts)
        # A chance's SD is at most a half.
        error *= STANDARD_ERRORS / 2 if solution.accuracy.is_random else 1
        error += STANDARD_ERRORS * self._standard_error
        return (ROUNDING + error) * np.abs(contrast).sum(axis=1)

    def states(self, count: int, rng: np.random.Generator) -> Array:
        return self._solution.sample(count, rng)

    def simulated(self, target: Target, ask: Callable[[Array], Array]) -> Array:
        count = np.clip(_MAX_VALUES // (1 + target.density.n_sites), _LEAST_SIMULATED, _SIMULATED)
        states = self.states(int(count), stream("predictive states"))
        return States(states[:, None], are_draws=True).simulated(target, ask)

    def known_quantiles(self, target: Target, levels: Array) -> Array | None:
        solution, what = self._solution, f"The predictive interval of `{target.name}`"
        if not target.is_fresh:
            return questions.of_distribution(
                solution, target.used, what, lambda law: law.quantiles(levels), len(levels)
            )
        if target.noise is None or target.centre is None:
            return None
        return unless_refused(
            partial(normal_quantiles, solution, target.centre, target.noise, levels)
        )

    def simulated_mean(self, target: Target) -> Array:
        self.approximate = True
        return self._estimated(target, "mean", _means)

    def simulated_quantiles(self, target: Target, levels: Array) -> Array:
        return self._estimated(target, "interval", lambda values: _quantiles(values, levels))

    def _estimated(self, target: Target, what: str, ask: Callable[[Array], Array]) -> Array:
        def with_error(values: Array) -> Array:
            batches = [ask(each) for each in np.array_split(values, BATCHES, axis=1)]
            errors = np.ma.masked_invalid(batches).std(axis=0, ddof=1).filled(np.nan) / np.sqrt(
                BATCHES
            )
            return np.stack(np.broadcast_arrays(ask(values), errors, values.shape[1]))

        found, errors, count = self.simulated(target, with_error)
        if np.isfinite(found).any():
            warn_of_estimate(f"The predictive {what} of `{target.name}`", int(count.max()), errors)
        return found
