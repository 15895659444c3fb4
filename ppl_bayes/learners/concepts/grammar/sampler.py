"""Tempered chains of formulas, run for twice as long each round until their predictions agree."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_bayes.base.arrays import Array, Floats, Indices, Mask
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import STANDARD_ERRORS, sampling_margin
from ppl_bayes.base.workers import in_threads, progress
from ppl_bayes.learners.concepts.grammar import likelihood, subtrees
from ppl_bayes.learners.concepts.grammar.problem import GrammarProblem
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.grammar.space import tail_power
from ppl_bayes.learners.rows import pack

N_CHAINS, N_DRAWS, N_RUNGS = 4, 1000, 12
EDITS = 0.5  # the share of moves that wrap or unwrap
WANTED_ERROR = 0.01  # just above what so many independent draws give
_MAX_STEPS = 2 * 10**11  # additions in all rounds: a minute or two
_STEPS_PER_MOVE, _STEPS_PER_PRODUCTION, _FIRST_THINNING = 300, 40, 4
_N_PROBES = 200  # rows, and as many random instances, whose predictions must agree
_NO_NOISE = 1e-100  # stands for 0, so that hot rungs can pass through formulas that err


class Visits(NamedTuple):
    productions: Indices  # of the distinct derivations, end to end
    lengths: Indices
    visits: Indices  # (chains, draws): which of them

    @property
    def derivations(self) -> list[Indices]:
        return np.split(self.productions, np.cumsum(self.lengths)[:-1])


def visits_of(chains: list[list[Indices]]) -> Visits:
    which, distinct = pd.factorize(
        np.array([x.tobytes().hex() for each in chains for x in each], object)
    )
    found = [np.frombuffer(bytes.fromhex(x), np.int64) for x in distinct]
    return Visits(
        np.concatenate(found), np.array(list(map(len, found))), which.reshape(len(chains), -1)
    )


def truths(productions: Productions, derivations: list[Indices], passes: Mask) -> Mask:
    """``(formulas, rows)``."""
    return np.array([productions.holds(each.tolist(), passes) for each in derivations])


def first_chain(problem: GrammarProblem, labels: likelihood.Labels, n_rungs: int) -> subtrees.Chain:
    """Every rung starts at a formula of the least depth."""
    productions, shallowest = problem.productions, dict[int, list[int]]()
    while 0 not in shallowest:
        known = dict(shallowest)
        for each, (owner, children) in enumerate(zip(productions.owners, productions.children)):
            if owner not in shallowest and all(x in known for x in children):
                shallowest[owner] = [each, *(y for x in children for y in known[x])]
        if any(x >= productions.n_named for x in shallowest.keys() - known.keys()):
            shallowest = known | {x: y for x, y in shallowest.items() if x >= productions.n_named}
    start = shallowest[0]
    _require_short(len(start) > subtrees.MAX_LENGTH / 2)
    derivations = np.zeros((n_rungs + 1, 2 * subtrees.MAX_LENGTH), np.int64)
    derivations[:, : len(start)] = start
    log = likelihood.fits(pack(productions.holds(start, problem.points.passes)[None]), labels)[0][0]
    every = np.ones(n_rungs + 1, int)
    return subtrees.Chain(derivations, len(start) * every, log * every, np.arange(n_rungs + 1))


def first_betas(problem: GrammarProblem) -> Floats:
    """At the hottest, all the labels together weigh about one nat."""
    noise = 0.1 if problem.noise is None else max(problem.noise, _NO_NOISE)
    return np.geomspace(1, 1 / (1 - problem.n_rows * math.log(noise)), N_RUNGS)


def _require_short(is_long: bool) -> None:
    if is_long:
        raise IntractableModelError(
            f"The grammar's formulas come near the sampler's limit of {subtrees.MAX_LENGTH:,} productions. "
            "Give more weight to the productions that end, or raise `concentration`."
        )


def sample(
    problem: GrammarProblem,
    seed: int,
    *,
    max_depth: int = subtrees.MAX_LENGTH,
    n_jobs: int = 1,
    progressbar: bool = False,
) -> tuple[Visits, float]:
    """The last round's draws, and the largest standard error of a prediction."""
    productions, noise = problem.productions, _NO_NOISE if problem.noise == 0 else problem.noise
    labels = likelihood.labels_of(
        problem.points, problem.labels, noise, is_strong=problem.is_strong
    )
    rules = subtrees.rules_of(productions, problem.points.passes, max_depth)
    steps = N_CHAINS * N_DRAWS * N_RUNGS * (_STEPS_PER_MOVE + likelihood.steps_for(labels))
    if (n_rounds := int(math.log2(1 + _MAX_STEPS / (steps * _FIRST_THINNING)))) < 3:
        raise IntractableModelError(
            f"Sampling formulas takes too long on {problem.n_points:,} distinct rows, counting each way to "
            "fill in a gap. Use fewer rows, leave out those with gaps, or give `noise`."
        )
    rng, *streams = np.random.default_rng(seed).spawn(N_CHAINS + 1)
    chains, probes = [first_chain(problem, labels, N_RUNGS) for _ in streams], _probes(problem, rng)
    betas, power = first_betas(problem), min(tail_power(productions.grammar), 1)
    with progress("Sampling formulas", 2**n_rounds - 1, show=progressbar) as advance:
        for number in range(n_rounds):

            def run(
                i: int, number: int = number, betas: Floats = betas
            ) -> tuple[list[Indices], Floats]:
                thinning, refusals = _FIRST_THINNING * 2**number, np.zeros(N_RUNGS - 1)
                draws: list[Indices] = []
                for _ in range(20):  # in parts, which moves the bar and lets Ctrl-C through
                    part = subtrees.advance(
                        rules, labels, chains[i], betas, EDITS, N_DRAWS // 20, thinning, streams[i]
                    )
                    draws, refusals = draws + part[0], refusals + part[1]
                    advance(2**number / N_CHAINS / 20)
                return draws, refusals

            draws, refusals = zip(*in_threads(run, range(N_CHAINS), n_jobs))
            betas = _evened(betas, np.mean(refusals, axis=0))
            if number < 2:
                continue
            found = visits_of(list(draws))
            series = truths(productions, found.derivations, probes).T[:, found.visits]
            error = float(sampling_margin(1.0 * series).max()) / STANDARD_ERRORS
            logs = problem.fit_of_tables(
                pack(truths(productions, found.derivations, problem.points.passes))
            )[0]
            lengths = found.lengths[found.visits]
            # Under a Dirichlet prior lengths have a tail like n^-power, so this much lies past the limit.
            beyond = float(np.mean(lengths > subtrees.MAX_LENGTH / 2)) / (2**power - 1)
            reading = N_CHAINS * N_DRAWS * N_RUNGS * _STEPS_PER_PRODUCTION * lengths.mean()
            is_last = (steps + reading) * _FIRST_THINNING * 2 ** (number + 2) > _MAX_STEPS
            if is_last or (error <= WANTED_ERROR and logs.min() > -np.inf):
                break
    _require_short(beyond > 10 * WANTED_ERROR)
    if logs.min() == -np.inf:
        raise IntractableModelError(
            "The sampler found no formula that fits every row. Any that does is very improbable. Allow noise."
        )
    return found, error + beyond


def _probes(problem: GrammarProblem, rng: np.random.Generator) -> Mask:
    """Formulas that agree on the training rows can still differ on other instances."""
    rows = [rng.integers(max(column.size, 1), size=_N_PROBES) for column in problem.columns]
    own = rng.permutation(problem.points.passes, axis=1)[:, :_N_PROBES]
    return np.unique(np.hstack([own, problem.productions.passes(rows)]), axis=1)


def _evened(betas: Floats, refusals: Array) -> Floats:
    """So that all neighbours refuse to swap equally often."""
    barrier = np.append(0, np.cumsum(refusals + 1e-3))
    return np.exp(np.interp(np.linspace(0, barrier[-1], len(betas)), barrier, np.log(betas)))
