"""Gathers the comparisons, shares alpha among them, and decides."""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_bayes.base.arguments import as_names, require_probability
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.checking import extremes, joint, reasons
from ppl_bayes.checking.comparisons import Comparison, evaluate
from ppl_bayes.checking.marginals import Element, elements_of, has_atoms
from ppl_bayes.checking.memory import remembered
from ppl_bayes.checking.possible import impossible_terms, mismatched_share, unrounded
from ppl_bayes.checking.report import Report
from ppl_bayes.graph.draws import posterior_group, read_draws, read_states
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.reference import (
    hints_from,
    missed_share,
    reference_posterior,
    second_opinion,
)

# Shares of alpha. The marginals' is fixed, so that their power does not depend on the joint tests.
_MARGINALS, _JOINT, _PATTERNS, _UNVISITED, _EXTREMES = 0.72, 0.24, 0.02, 0.015, 0.005
_REFERENCE_SEED = 20_221_130
_FROZEN_CHANCE = 1e-4
_ROUNDED_SHARE = 0.005  # of the draws, in which rounding may tip a Deterministic that jumps


def check_draws(
    draws: xr.DataTree,
    reference: Posterior | pm.Model | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    alpha: float = 0.01,
    tolerance: float = 0.02,
) -> Report:
    """Judge any sampler's draws against the exact posterior, or an estimate of it.

    Parameters
    ----------
    draws : xarray.DataTree
        With a ``posterior`` group, as ``pm.sample`` returns.
    reference : Posterior or pm.Model, optional
        A model, by default the one in context, is first solved by ``reference_posterior``.
    var_names : str or list of str, optional
        Free variables or Deterministics to check; by default all free variables.
    alpha : float
        The chance that right draws get "disagrees", shared over all tests.
    tolerance : float
        The largest Monte Carlo standard error that "agrees" accepts for a probability or a quantile
        level. A mean may have 2.5 times this, in posterior SDs.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     _ = pm.Bernoulli("coins", 0.5, shape=2)
    >>> draws = reference_posterior(model).sample(random_seed=1)
    >>> draws.posterior["coins"][..., 1] = draws.posterior["coins"][..., 0].values
    >>> check_draws(draws, model).verdict
    'disagrees'
    """
    for name, value in (("alpha", alpha), ("tolerance", tolerance)):
        require_probability(name, value)
    posterior = posterior_group(draws)
    if not (reference is None or isinstance(reference, Posterior | pm.Model)):
        raise TypeError(
            f"`reference` must be a Posterior or a pm.Model, not {type(reference).__name__}."
        )
    exact = (
        reference
        if isinstance(reference, Posterior)
        else reference_posterior(reference, random_seed=_REFERENCE_SEED)
    )
    assert isinstance(exact, Posterior)
    tree = draws if isinstance(draws, xr.DataTree) and "posterior" in draws.children else None
    tree = tree or xr.DataTree.from_dict({"posterior": posterior})
    names = as_names(var_names or exact.solution.density.variables)
    check = _Check(exact, posterior, names)
    report = check.report(tree, alpha, tolerance)
    if report.verdict != "disagrees" or check.is_beyond_doubt:
        return report
    # Nothing vouches for itself: the draws may have found what the reference did not.
    try:
        second = second_opinion(exact, hints_from(check.density, posterior), _REFERENCE_SEED + 1)
    except IntractableModelError as failure:
        return replace(report, verdict="inconclusive", reasons=[reasons.withdrawn(failure)])
    if second is None:
        return report
    report = _Check(second, posterior, names).report(tree, alpha, tolerance)
    return replace(
        report, reasons=[*report.reasons, reasons.corrected(missed_share(exact, second))]
    )


class _Check:
    def __init__(self, exact: Posterior, posterior: xr.Dataset, names: list[str]) -> None:
        self.exact, self.density = exact, exact.solution.density
        density = self.density
        draws = {name: read_draws(density, posterior, name) for name in names}
        self.layout = posterior.sizes["chain"], posterior.sizes["draw"]
        count = min(max(40_000, 5 * math.prod(self.layout)), max(2000, 10**7 // density.n_sites))
        self.reference = remembered(
            exact,
            ("reference", count),
            lambda: exact.solution.sample(count, np.random.default_rng(_REFERENCE_SEED)),
        )
        self.elements: list[Element] = []
        self.stored: dict[str, xr.Dataset] = {}
        for name, values in draws.items():
            finite = np.nan_to_num(values, nan=-1e100, posinf=1e100, neginf=-1e100)
            reference = _rounded(values_of(density, name, self.reference), posterior[name].dtype)
            elements, self.stored[name] = elements_of(exact, name, finite, reference)
            self.elements += elements
        self.states = None
        if all(name in posterior for name in density.variables):
            self.states = read_states(density, posterior).reshape(density.n_sites, -1)
            types = [
                posterior[x].dtype for x in density.variables if posterior[x].dtype.kind == "f"
            ]
            self.dtype = min([np.dtype(float), *types], key=lambda each: each.itemsize)
            if self.dtype != float:
                self.states = unrounded(
                    exact.solution.coordinates, self.states, np.finfo(self.dtype)
                )
        self.is_whole = set(names) >= set(density.variables)
        self.impossible = self._impossible()
        self.inconsistent = self._inconsistent(draws)

    @property
    def is_beyond_doubt(self) -> bool:
        """Whether the model itself, with no reference, shows the draws to be wrong."""
        return bool(self.impossible or self.inconsistent)

    def _inconsistent(self, draws: dict[str, Array]) -> list[str]:
        if self.states is None or self.impossible:
            return []
        shares = {
            name: mismatched_share(self.density, name, x.reshape(len(x), -1), self.states)
            for name, x in draws.items()
            if name not in self.density.variables
        }
        return [reasons.inconsistent(name, x) for name, x in shares.items() if x > _ROUNDED_SHARE]

    def _impossible(self) -> dict[str, Array]:
        solution = self.exact.solution
        found = {} if self.states is None else impossible_terms(solution.coordinates, self.states)
        if self.states is not None and solution.given_sites:
            sites = sorted(solution.given_sites)
            if (
                other := (self.states[sites] != solution.domains.low[sites, None]).any(axis=0)
            ).any():
                found["given"] = other
        for each in self.elements if not found and self.exact.error == 0 else []:
            if each.outside.any():
                found[each.row] = each.outside.ravel()
        return found

    @cached_property
    def _log_densities(self) -> tuple[Array, Array] | None:
        """Of the draws and of the reference draws, if whole states are being checked."""
        if not self.is_whole or self.states is None or self.impossible:
            return None
        total, key = self.density.program.total, ("log density", self.reference.shape[1])
        return total(self.states), remembered(self.exact, key, lambda: total(self.reference))

    def _comparisons(self) -> list[Comparison]:
        solution = self.exact.solution
        marginal = [c for each in self.elements for c in each.comparisons]
        units = sum(each.alpha_units for each in self.elements)
        together = joint.joint_comparisons(self.elements)
        if self._log_densities and self.density.n_sites > 1:
            ours, theirs = self._log_densities
            real = _rounded(self.reference[~self.density.discrete], self.dtype)
            if not any(has_atoms(x, solution.accuracy.is_random) for x in real):
                together += joint.density_comparisons(ours.reshape(self.layout), theirs)
        found = _scaled(marginal, _MARGINALS / units) + _scaled(together, _JOINT / 4)
        found += _scaled(joint.pattern_comparisons(self.elements), _PATTERNS)
        if not solution.accuracy.is_random:
            return found
        # The weights are most uneven in the tails, and one draw of each inner variable adds noise.
        worth = min(solution.accuracy.effective_size, self.exact.error**-2) / 2
        return [replace(x, reference_draws=1 / (1 / x.reference_draws + 1 / worth)) for x in found]

    def _faults(self, tests: pd.DataFrame, alpha: float) -> list[str]:
        """The reasons to disagree."""
        found = []
        if self.impossible:
            count = int(np.logical_or.reduce(list(self.impossible.values())).sum())
            found.append(reasons.impossible(count, math.prod(self.layout), list(self.impossible)))
        found += self.inconsistent
        found += reasons.errors(
            tests[tests["p_adjusted"] < alpha], reasons.kind_of(self.exact.method)
        )
        furthest = [extremes.by_chebyshev(self.elements)]
        if self._log_densities and self.states is not None:
            ours, theirs = self._log_densities
            furthest.append(
                extremes.by_density(self.exact.solution, self.states, ours, self.reference)
            )
            if self.density.discrete.all():
                missing, expected, p_value = self._unvisited(ours, theirs, tests["ess"].min())
                if p_value < alpha * _UNVISITED:
                    found.append(reasons.unvisited("states", missing, expected))
        row, value, p_value = min(furthest, key=lambda each: each[2])
        if p_value < alpha * _EXTREMES / 2 and not self.impossible:
            found.append(reasons.outlying(row, value))
        return found

    def report(self, draws: xr.DataTree, alpha: float, tolerance: float) -> Report:
        tests = evaluate(self._comparisons(), tolerance)
        table, found = self._table(tests), self._faults(tests, alpha)
        frozen, needed = self._frozen(table["ess"]), None
        loosest = tests.loc[tests["imprecision"].idxmax()]
        verdict = (
            "disagrees"
            if found
            else "inconclusive"
            if frozen or loosest.imprecision > 1
            else "agrees"
        )
        found += reasons.frozen(frozen) if frozen else []
        if verdict == "inconclusive" and loosest.imprecision > 1:
            wanted = 1.25 * self.layout[1] * loosest.imprecision**2
            needed = math.ceil(wanted / 100) * 100
            found.append(reasons.imprecise(loosest, None if frozen else needed, self.layout[0]))
        if verdict == "disagrees" or frozen:
            found.append(reasons.advice(draws["posterior"].attrs.get("sampling_method")))
        stuck = table.index.isin([row for rows in frozen.values() for row in rows])
        unsettled = np.where((table.pop("imprecision") > 1) | stuck, "inconclusive", "agrees")
        table["verdict"] = np.where(table["p_adjusted"] < alpha, "disagrees", unsettled)
        rank = table["verdict"].map({"disagrees": 0, "inconclusive": 1, "agrees": 2})
        table = table.iloc[np.lexsort((-table.pop("score"), rank))]
        found = found or [reasons.agreement(len(tests), tolerance)]
        found += [reasons.estimated(self.exact.error)] * self.exact.solution.accuracy.is_random
        return Report(
            verdict=verdict,
            reasons=found,
            table=table,
            draws_needed=needed,
            method=self.exact.method,
            log_evidence=self.exact.log_evidence,
            draws=draws,
            exact=self.stored,
        )

    def _unvisited(self, ours: Array, theirs: Array, ess: float) -> tuple[float, float, float]:
        assert self.states is not None
        first = np.unique(self.states, axis=1, return_index=True)[1]
        total = self.exact.solution.log_mass
        visited, drawn = (np.exp(np.minimum(x - total, 0)) for x in (ours[first], theirs))
        return joint.unvisited_mass(visited, drawn, ess)

    def _frozen(self, ess: pd.Series) -> dict[int, list[str]]:
        """Chains that keep one value of an element, or one whole state, for implausibly long."""
        n_chains, n_draws = self.layout
        found: dict[int, list[str]] = {}
        still = np.array([np.ptp(each.draws, axis=1) == 0 for each in self.elements])
        if not still.any() or n_draws == 1:
            return found
        for chain in np.flatnonzero(still.any(axis=0)).tolist():
            same = np.ones(self.reference.shape[1], bool)
            for each in itertools.compress(self.elements, still[:, chain]):
                here = each.reference == each.draws[chain, 0]
                same &= here
                # The chain's own stillness inflates the pooled time, so that is not what it gets.
                steps = max(ess[each.row] / n_chains, n_draws / 20)
                if here.mean() ** steps < _FROZEN_CHANCE / len(self.elements):
                    found.setdefault(chain, []).append(each.row)
            if (
                still[:, chain].all()
                and same.mean() ** n_draws < _FROZEN_CHANCE
                and not still.all()
            ):
                varying = [each.row for each, row in zip(self.elements, still) if not row.all()]
                found.setdefault(chain, varying)
        return found

    def _table(self, tests: pd.DataFrame) -> pd.DataFrame:
        """The most surprising comparison of each row, beside that row's diagnostics."""
        rows = tests.groupby("row", sort=False)
        table = tests.loc[rows["score"].idxmax()].set_index("row").rename(columns={"what": "test"})
        table["ess"], table["imprecision"] = rows["ess"].min(), rows["imprecision"].max()
        table["p_adjusted"] = rows["p_adjusted"].min()
        ess = table["ess"].to_dict()
        own = pd.DataFrame(
            [(e.distance, e.noise_floor(ess[e.row]), e.unvisited) for e in self.elements],
            index=[each.row for each in self.elements],
            columns=["distance", "noise_floor", "unvisited"],
        )
        own["r_hat"] = _r_hat(np.array([each.draws for each in self.elements]))
        return table.join(own).rename_axis(None)


def _rounded(values: Array, dtype: np.dtype) -> Array:
    """As draws of that type would hold them."""
    with np.errstate(over="ignore"):
        return (
            values.astype(dtype).astype(float) if dtype.kind == values.dtype.kind == "f" else values
        )


def _scaled(comparisons: list[Comparison], factor: float) -> list[Comparison]:
    return [replace(each, weight=each.weight * factor) for each in comparisons]


def _r_hat(draws: Array) -> Array:
    from arviz_stats.base import array_stats  # slow to import

    if draws.shape[1] < 2 or draws.shape[2] < 4:
        return np.full(len(draws), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a constant has none
        return np.asarray(array_stats.rhat(draws, chain_axis=1, draw_axis=2))
