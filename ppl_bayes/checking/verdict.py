"""Gathers the comparisons, shares alpha among them, and decides."""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_bayes.arrays import Array
from ppl_bayes.checking import joint, reasons
from ppl_bayes.checking.comparisons import Comparison, evaluate
from ppl_bayes.checking.marginals import Element, elements_of, has_piles
from ppl_bayes.checking.memory import remembered
from ppl_bayes.checking.possible import impossible_terms
from ppl_bayes.checking.report import Report
from ppl_bayes.exact.posterior import ExactPosterior
from ppl_bayes.exact.solve import exact_posterior
from ppl_bayes.graph.draws import posterior_group, read_draws, read_states
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.posterior import Posterior
from ppl_bayes.runtime import as_names, require_probability

# Shares of alpha. The marginals' is fixed, so that their power does not depend on the joint tests.
_MARGINALS, _JOINT, _UNVISITED = 0.72, 0.24, 0.04
_REFERENCE_SEED = 20_221_130
_FROZEN_CHANCE = 1e-4


def check_draws(
    draws: xr.DataTree,
    reference: Posterior | pm.Model | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    alpha: float = 0.01,
    tolerance: float = 0.02,
) -> Report:
    """Judge any sampler's draws against the exact posterior.

    Parameters
    ----------
    draws : xarray.DataTree
        With a ``posterior`` group, as ``pm.sample`` returns.
    reference : Posterior or pm.Model, optional
        A model, by default the one in context, is first solved by ``exact_posterior``.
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
    >>> draws = exact_posterior(model).sample(random_seed=1)
    >>> draws.posterior["coins"][..., 1] = draws.posterior["coins"][..., 0].values
    >>> check_draws(draws, model).verdict
    'disagrees'
    """
    for name, value in (("alpha", alpha), ("tolerance", tolerance)):
        require_probability(name, value)
    posterior = posterior_group(draws)
    if not (reference is None or isinstance(reference, ExactPosterior | pm.Model)):
        raise TypeError(
            f"`reference` must be a Posterior or a pm.Model, not {type(reference).__name__}."
        )
    exact = reference if isinstance(reference, ExactPosterior) else exact_posterior(reference)
    assert isinstance(exact, ExactPosterior)
    tree = draws if isinstance(draws, xr.DataTree) and "posterior" in draws.children else None
    check = _Check(exact, posterior, as_names(var_names or exact.solution.density.variables))
    return check.report(tree or xr.DataTree.from_dict({"posterior": posterior}), alpha, tolerance)


class _Check:
    def __init__(self, exact: ExactPosterior, posterior: xr.Dataset, names: list[str]) -> None:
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
            reference = values_of(density, name, self.reference)
            elements, self.stored[name] = elements_of(exact, name, finite, reference)
            self.elements += elements
        self.states = None
        if all(name in posterior for name in density.variables):
            self.states = read_states(density, posterior).reshape(density.n_sites, -1)
        self.is_whole = set(names) >= set(density.variables)

    def _impossible(self) -> dict[str, Array]:
        found = {} if self.states is None else impossible_terms(self.density, self.states)
        solution = self.exact.solution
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

    def report(self, draws: xr.DataTree, alpha: float, tolerance: float) -> Report:
        impossible = self._impossible()
        marginal = [c for each in self.elements for c in each.comparisons]
        units = sum(each.alpha_units for each in self.elements)
        together = joint.joint_comparisons(self.elements)
        log_densities = None
        if self.is_whole and self.states is not None and not impossible:
            total, key = self.density.program.total, ("log density", self.reference.shape[1])
            theirs = remembered(self.exact, key, lambda: total(self.reference))
            log_densities = ours, theirs = total(self.states), theirs
            rounded = any(map(has_piles, self.reference[~self.density.discrete]))
            if self.density.n_sites > 1 and not rounded:
                together += joint.density_comparisons(ours.reshape(self.layout), theirs)
        tests = evaluate(
            _scaled(marginal, _MARGINALS / units) + _scaled(together, _JOINT / 4), tolerance
        )
        table = self._table(tests)
        found = []
        if impossible:
            count = int(np.logical_or.reduce(list(impossible.values())).sum())
            found.append(reasons.impossible(count, math.prod(self.layout), list(impossible)))
        found += reasons.errors(tests[tests["p_adjusted"] < alpha])
        if log_densities is not None and self.density.discrete.all():
            missing, expected, p_value = self._unvisited(ours, theirs, tests["ess"].min())
            if p_value < alpha * _UNVISITED:
                found.append(reasons.unvisited("states", missing, expected))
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
        return Report(
            verdict=verdict,
            reasons=found or [reasons.agreement(len(tests), tolerance)],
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
        total = self.exact.solution.solver.log_total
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


def _scaled(comparisons: list[Comparison], factor: float) -> list[Comparison]:
    return [replace(each, weight=each.weight * factor) for each in comparisons]


def _r_hat(draws: Array) -> Array:
    from arviz_stats.base import array_stats  # slow to import

    if draws.shape[1] < 2 or draws.shape[2] < 4:
        return np.full(len(draws), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a constant has none
        return np.asarray(array_stats.rhat(draws, chain_axis=1, draw_axis=2))
