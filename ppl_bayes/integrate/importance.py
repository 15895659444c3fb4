"""Integrates a density by importance sampling, with randomised quasi-Monte Carlo points.

    Z_s = mean over i of  f(x_si) / q(x_si),   x_si = the i-th point of scramble s, sent through q

The scrambles are independent and each is unbiased, so their spread is the standard error. It cannot
show mass that q never reaches; the proposal's audit and Pareto's k are there for that.

Owen (1997), "Scrambled net variance for integrals of smooth functions".
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import scipy
from scipy import special

from ppl_bayes.base.arrays import LogValues, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.workers import in_threads, single_threaded_blas
from ppl_bayes.integrate.landscape import Landscape
from ppl_bayes.integrate.nodes import Rule, WeightedNodes
from ppl_bayes.integrate.proposal import NoProposalError, Proposal
from ppl_bayes.integrate.weights import efficiency, has_heavy_tail

TYPICAL_EVALUATIONS = 2**17
_SCRAMBLES = 16  # with fewer, the standard error is itself too uncertain
_LEAST_POINTS, _FIRST_POINTS, _MOST_POINTS = 2**8, 2**10, 2**15  # of one scramble
_DEAR = 10**4  # nodes for one point, from which the least are tried first
_WORK = 2e10  # nodes, beyond which the points are not doubled: under a minute
_LEAST_EFFECTIVE = 400  # for a standard error of .05
_LARGEST_WEIGHT = 1e-3  # of their sum: a fifth of the standard error that is aimed at
_ATTEMPTS = 3
_MANY_POINTS = 8 * _FIRST_POINTS  # of one scramble: they cost more than fitting again


class ImportanceSample(WeightedNodes):
    """An outer integral. ``error`` is the largest standard error of log Z, and of a mean in SDs."""

    target = 0.005

    def __init__(
        self,
        landscape: Landscape,
        names: str,
        hints: Points,
        seed: int,
        n_jobs: int,
        advance: Callable[[float], None],
    ) -> None:
        self.size, self._n_jobs = len(landscape.warped), n_jobs
        rng, self.is_proved = np.random.default_rng(seed), landscape.is_log_concave
        try:
            self._proposal = Proposal(landscape, rng, self.target**-2, hints)
            points, logs = self._trusted_sample(rng, advance)
        except NoProposalError as cause:
            raise IntractableModelError(
                f"Importance sampling over {names} cannot be trusted: {cause}. Use pb.sample, and "
                "pb.calibrate to check it."
            ) from None
        self.peaks, weights = self._proposal.peaks, special.softmax(logs)
        self._nodes = points[:, weights > 1e-14], weights[weights > 1e-14]
        self.n_points, self.effective_size = len(logs), efficiency(logs) * len(logs)

    def _trusted_sample(
        self, rng: np.random.Generator, advance: Callable[[float], None]
    ) -> tuple[Points, LogValues]:
        for attempt in itertools.count(1):
            if self._proposal.doubt:
                raise NoProposalError(self._proposal.doubt)
            points, logs = self._draw(rng, advance, may_refit=attempt == 1)
            if (fault := self._fault(points, logs)) is None:
                break
            if attempt == _ATTEMPTS:
                raise NoProposalError(fault)
            self._proposal.learn(points, logs)
        return points, logs

    def _draw(
        self, rng: np.random.Generator, advance: Callable[[float], None], *, may_refit: bool
    ) -> tuple[Points, LogValues]:
        """Double the points until the error is small enough, or the work too much.

        If that would take many, the proposal has a gap, which is cheaper to cover than to outnumber.
        """
        proposal, cost = self._proposal, self._proposal.landscape.cost
        first = _LEAST_POINTS if cost > _DEAR else _FIRST_POINTS
        engines = [scipy.stats.qmc.Sobol(self.size + 2, rng=each) for each in rng.spawn(_SCRAMBLES)]
        points, logs = np.zeros((_SCRAMBLES, self.size, 0)), np.zeros((_SCRAMBLES, 0))

        @np.errstate(all="ignore")
        def more(engine: "scipy.stats.qmc.Sobol") -> tuple[Points, LogValues]:
            new = proposal.mixture.from_cube(
                engine.random(engine.num_generated or first).T + 2.0**-31
            )
            return new, proposal.log_weights(new)

        while True:
            with single_threaded_blas():
                new_points, new_logs = map(np.array, zip(*in_threads(more, engines, self._n_jobs)))
            advance(new_logs.size * cost)
            points, logs = np.dstack([points, new_points]), np.hstack([logs, new_logs])
            self._estimate(points, logs)
            needed = logs.shape[1] * (self.error / self.target) ** 2
            if may_refit and needed > max(_MANY_POINTS, logs.shape[1]):
                proposal.learn(np.hstack(list(points)), logs.ravel())
                return self._draw(rng, advance, may_refit=False)
            if (
                self.error <= self.target
                or logs.shape[1] >= _MOST_POINTS
                or 2 * logs.size * cost > _WORK
            ):
                return np.hstack(list(points)), logs.ravel()

    @np.errstate(all="ignore")
    def _estimate(self, points: Points, logs: LogValues) -> None:
        """``points`` is ``(scrambles, dimensions, points)``, and ``logs`` has their log weights."""
        self.log_mass = float(special.logsumexp(logs) - np.log(logs.size))
        weights = np.exp(logs - self.log_mass) / logs.shape[1]
        gaps = points - np.einsum("sdn,sn->d", points, weights)[:, None] / _SCRAMBLES
        sds = np.sqrt(np.einsum("sdn,sn->d", gaps**2, weights) / _SCRAMBLES)
        runs = np.column_stack([weights.sum(axis=1), np.einsum("sdn,sn->sd", gaps, weights) / sds])
        self.error = float(runs.std(axis=0, ddof=1).max() / np.sqrt(_SCRAMBLES))

    def _fault(self, points: Points, logs: LogValues) -> str | None:
        if (effective := efficiency(logs) * len(logs)) < _LEAST_EFFECTIVE:
            return f"{len(logs):,} points are worth only {effective:.0f} independent draws"
        weights = special.softmax(logs)
        if has_heavy_tail(weights, _LARGEST_WEIGHT):
            return "a few points carry too much of the weight, as Pareto's k is above 0.7"
        if self._proposal.reaches_the_edge(points, weights):
            raise NoProposalError(
                "the posterior does not fall off in its tails, and may be improper"
            )
        return None

    @property
    def rule(self) -> Rule:
        return self._nodes

    def rules(self) -> Iterator[Rule]:
        yield self._nodes

    @np.errstate(all="ignore")
    def sample(self, count: int, rng: np.random.Generator) -> Points:
        """By systematic resampling, from so many points that few are drawn twice."""
        points, weights = self._nodes
        if (more := int(min(count / self.effective_size - 1, 4) * self.n_points)) > 0:
            fresh = self._proposal.mixture.draw(more, rng)
            own = np.exp(self._proposal.log_weights(fresh) - self.log_mass) / self.n_points
            points, weights = np.hstack([points, fresh]), np.append(weights, own)
        order = rng.permutation(len(weights))
        cumulative = np.cumsum(weights[order])
        levels = (np.arange(count) + rng.random()) / count * cumulative[-1]
        return points[:, rng.permutation(order[np.searchsorted(cumulative[:-1], levels)])]
