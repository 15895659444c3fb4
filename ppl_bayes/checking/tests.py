"""The tests of a verdict. Each takes a trial and alpha, and returns its reasons to disagree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ppl_bayes.checking import extremes, joint, reasons
from ppl_bayes.checking.possible import mismatched_share
from ppl_bayes.checking.trial import Trial

_UNVISITED, _STRETCHES, _EXTREMES = (
    0.008,
    0.007,
    0.005,
)  # shares of alpha; the averages have the rest
_ROUNDED_SHARE = 0.005  # of the draws, in which rounding may tip a Deterministic that jumps


@dataclass(frozen=True)
class Test:
    """A fault that the model alone shows stands even if the reference is wrong."""

    needs: Literal["model", "reference"]
    faults: Callable[[Trial, float], list[str]]


def _impossible_draws(trial: Trial, alpha: float) -> list[str]:
    if not (found := trial.impossible):
        return []
    count = int(np.logical_or.reduce(list(found.values())).sum())
    return [reasons.impossible(count, math.prod(trial.layout), list(found))]


def _inconsistent_deterministics(trial: Trial, alpha: float) -> list[str]:
    if trial.states is None or trial.impossible:
        return []
    shares = {
        name: mismatched_share(trial.density, name, x.reshape(len(x), -1), trial.states)
        for name, x in trial.draws.items()
        if name not in trial.density.variables
    }
    return [reasons.inconsistent(name, x) for name, x in shares.items() if x > _ROUNDED_SHARE]


def _wrong_averages(trial: Trial, alpha: float) -> list[str]:
    failed = trial.averages[trial.averages["p_adjusted"] < alpha]
    return reasons.errors(failed, reasons.kind_of(trial.exact.method))


def _unvisited_states(trial: Trial, alpha: float) -> list[str]:
    if trial.states is None or not (trial.log_densities and trial.density.discrete.all()):
        return []
    (ours, theirs), first = trial.log_densities, np.unique(trial.states, True, axis=1)[1]
    visited, drawn = (
        np.exp(np.minimum(x - trial.solution.log_mass, 0)) for x in (ours[first], theirs)
    )
    missing, expected, p_value = joint.unvisited_mass(visited, drawn, trial.averages["ess"].min())
    return [reasons.unvisited("states", missing, expected)] if p_value < alpha * _UNVISITED else []


def _empty_stretches(trial: Trial, alpha: float) -> list[str]:
    """A mode that no draw visits may lie between any two quantiles."""
    ess, worth = trial.averages.groupby("row")["ess"].min(), trial.solution.accuracy.effective_size
    found = [(x.row, *extremes.emptiest_stretch(x, ess[x.row], worth)) for x in trial.elements]
    row, low, high, mass, p_value = min(found, key=lambda each: each[-1])
    is_empty = p_value * len(found) < alpha * _STRETCHES
    return [reasons.empty_stretch(row, low, high, mass)] if is_empty else []


def _outlying_draws(trial: Trial, alpha: float) -> list[str]:
    furthest = [extremes.by_chebyshev(trial.elements)]
    if trial.log_densities and trial.states is not None:
        ours = trial.log_densities[0]
        furthest.append(extremes.by_density(trial.solution, trial.states, ours, trial.exact_states))
    row, value, p_value = min(furthest, key=lambda each: each[2])
    is_outlying = p_value < alpha * _EXTREMES / 2 and not trial.impossible
    return [reasons.outlying(row, value)] if is_outlying else []


TESTS = [
    Test("model", _impossible_draws),
    Test("model", _inconsistent_deterministics),
    Test("reference", _wrong_averages),
    Test("reference", _unvisited_states),
    Test("reference", _empty_stretches),
    Test("reference", _outlying_draws),
]
