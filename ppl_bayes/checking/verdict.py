"""Runs the tests on some draws, and decides."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_bayes.base.arguments import as_names, require_choice, require_probability
from ppl_bayes.base.errors import IntractableModelError, outcome
from ppl_bayes.base.streams import stream
from ppl_bayes.checking import reasons
from ppl_bayes.checking.identities.verdict import by_identities
from ppl_bayes.checking.memory import remembered
from ppl_bayes.checking.report import Report, r_hat
from ppl_bayes.checking.tests import TESTS
from ppl_bayes.checking.trial import Trial
from ppl_bayes.graph.draws import completed, posterior_group, require_same_data
from ppl_bayes.graph.pymc.bambi_models import is_bambi
from ppl_bayes.graph.pymc.snapshot import Snapshot, resolve_model
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.reference import (
    hints_from,
    missed_share,
    reference_posterior,
    second_opinion,
)
from ppl_bayes.sampling.choice import witness_draws

_SAME_SEARCH = (
    "collapsed",
    "block",
    "exact",
    "importance",
)  # sampling methods, as draws record them
_FROZEN_CHANCE = 1e-4


def check_draws(
    draws: xr.DataTree,
    reference: Posterior | pm.Model | None = None,
    *,
    method: str = "auto",
    var_names: str | Sequence[str] | None = None,
    alpha: float = 0.01,
    tolerance: float = 0.02,
) -> Report:
    """Judge any sampler's draws against the exact posterior, or an estimate of it.

    Parameters
    ----------
    draws : xarray.DataTree
        With a ``posterior`` group, as ``pm.sample`` returns.
    reference : Posterior, pm.Model or bambi.Model, optional
        A model, by default the one in context, is first solved by ``reference_posterior``.
    method : {"auto", "reference", "identities"}
        "identities" tests what right draws must obey, from the density alone. It can refute them,
        but never confirm them. "auto" uses it where there is no reference.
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
    require_choice("method", method, ("auto", "reference", "identities"))
    posterior = posterior_group(draws)
    if not (
        reference is None or isinstance(reference, Posterior | pm.Model) or is_bambi(reference)
    ):
        raise TypeError(
            f"`reference` must be a Posterior or a model, not {type(reference).__name__}."
        )
    source = reference if isinstance(reference, Posterior) else resolve_model(reference)
    snapshot = (
        source.solution.density.snapshot if isinstance(source, Posterior) else Snapshot(source)
    )
    tree = (
        draws.copy() if isinstance(draws, xr.DataTree) and "posterior" in draws.children else None
    )
    tree = tree or xr.DataTree()
    tree["posterior"] = completed(snapshot, posterior)
    require_same_data(snapshot, tree)
    refusals = []
    if method != "identities":
        exact = source
        if not isinstance(source, Posterior):
            exact = outcome(lambda: reference_posterior(source, random_seed=stream("reference")))
        if isinstance(exact, Posterior):
            return _by_reference(exact, tree, var_names, alpha, tolerance)
        if method == "reference":
            raise exact
        refusals = [reasons.no_reference(exact)]
    free = [rv.name for rv in snapshot.free]
    for name in (names := as_names(var_names or free)):
        require_choice("var_names", name, free)
    report = by_identities(snapshot, tree, names, alpha)
    return replace(report, reasons=report.reasons + refusals)


def _by_reference(
    exact: Posterior,
    tree: xr.DataTree,
    var_names: str | Sequence[str] | None,
    alpha: float,
    tolerance: float,
) -> Report:
    posterior = posterior_group(tree)
    names = as_names(var_names or exact.solution.density.variables)
    report, needed = _judge(Trial(exact, posterior, names, tolerance), tree, alpha)
    method, suspects = posterior.attrs.get("sampling_method"), posterior
    if report.verdict == "agrees" and exact.coverage == "searched" and method in _SAME_SEARCH:
        witness = remembered(exact, "witness", lambda: _witness(exact))
        if witness is None:
            return replace(report, verdict="inconclusive", reasons=[reasons.UNWITNESSED])
        report, suspects = replace(report, reasons=[*report.reasons, reasons.WITNESSED]), witness[0]
        needed = witness[1]
    if needed != {"reference"}:
        return report
    # Nothing vouches for itself: some draws may have found what the reference did not.
    hints = hints_from(exact.solution.density, suspects)
    second = outcome(lambda: second_opinion(exact, hints, stream("second opinion")))
    if isinstance(second, IntractableModelError):
        return replace(report, verdict="inconclusive", reasons=[reasons.withdrawn(second)])
    if second is None:
        return report
    report = _judge(Trial(second, posterior, names, tolerance), tree, alpha)[0]
    return replace(
        report, reasons=[*report.reasons, reasons.corrected(missed_share(exact, second))]
    )


def _witness(exact: Posterior) -> tuple[xr.Dataset, set[str]] | None:
    """Draws that share neither the collapse nor its search, and what the tests that they fail need."""
    if (draws := witness_draws(exact.solution.coordinates, stream("witness"))) is None:
        return None
    posterior, names = posterior_group(draws), list(exact.solution.density.variables)
    return posterior, _judge(Trial(exact, posterior, names, 0.1), draws, 0.01)[1]


def _judge(trial: Trial, draws: xr.DataTree, alpha: float) -> tuple[Report, set[str]]:
    """Also what the tests that failed have needed."""
    faults = [(test.needs, reason) for test in TESTS for reason in test.faults(trial, alpha)]
    exact, averages, found = trial.exact, trial.averages, [reason for _, reason in faults]
    table, loosest = _table(trial), averages.loc[averages["imprecision"].idxmax()]
    frozen, needed, is_loose = _frozen(trial, table["ess"]), None, loosest.imprecision > 1
    verdict = "disagrees" if faults else "inconclusive" if frozen or is_loose else "agrees"
    found += reasons.frozen(frozen) if frozen else []
    if is_loose and not faults:
        needed = math.ceil(1.25 * trial.layout[1] * loosest.imprecision**2 / 100) * 100
        found.append(reasons.imprecise(loosest, None if frozen else needed, trial.layout[0]))
    if faults or frozen:
        found.append(reasons.advice(draws["posterior"].attrs.get("sampling_method")))
    stuck = table.index.isin([row for rows in frozen.values() for row in rows])
    unsettled = np.where((table.pop("imprecision") > 1) | stuck, "inconclusive", "agrees")
    table["verdict"] = np.where(table["p_adjusted"] < alpha, "disagrees", unsettled)
    rank = table["verdict"].map({"disagrees": 0, "inconclusive": 1, "agrees": 2})
    found = found or [reasons.agreement(len(averages), trial.tolerance)]
    report = Report(
        verdict=verdict,
        reasons=found + [reasons.estimated(exact.error)] * trial.solution.accuracy.is_random,
        table=table.iloc[np.lexsort((-table["score"], rank))].drop(columns="score"),
        draws_needed=needed,
        method=exact.method,
        log_evidence=exact.log_evidence,
        draws=draws,
        exact=trial.stored,
        coverage=exact.coverage,
    )
    return report, {needs for needs, _ in faults}


def _frozen(trial: Trial, ess: pd.Series) -> dict[int, list[str]]:
    """Chains that keep one value of an element, or one whole state, for implausibly long."""
    n_chains, n_draws = trial.layout
    found: dict[int, list[str]] = {}
    still = np.array([np.ptp(each.draws, axis=1) == 0 for each in trial.elements])
    if not still.any() or n_draws == 1:
        return found
    for chain in np.flatnonzero(still.any(axis=0)).tolist():
        same = np.ones(trial.exact_states.shape[1], bool)
        for each in itertools.compress(trial.elements, still[:, chain]):
            here = each.exact_draws == each.draws[chain, 0]
            same &= here
            # The chain's own stillness inflates the pooled time, so that is not what it gets.
            steps = max(ess[each.row] / n_chains, n_draws / 20)
            if here.mean() ** steps < _FROZEN_CHANCE / len(trial.elements):
                found.setdefault(chain, []).append(each.row)
        if still[:, chain].all() and same.mean() ** n_draws < _FROZEN_CHANCE and not still.all():
            varying = [each.row for each, row in zip(trial.elements, still) if not row.all()]
            found.setdefault(chain, varying)
    return found


def _table(trial: Trial) -> pd.DataFrame:
    """The most surprising comparison of each row, beside that row's diagnostics."""
    tests = trial.averages
    rows = tests.groupby("row", sort=False)
    table = tests.loc[rows["score"].idxmax()].set_index("row").rename(columns={"what": "test"})
    table["ess"], table["imprecision"] = rows["ess"].min(), rows["imprecision"].max()
    table["p_adjusted"] = rows["p_adjusted"].min()
    ess = table["ess"].to_dict()
    own = pd.DataFrame(
        [(e.distance, e.noise_floor(ess[e.row]), e.unvisited) for e in trial.elements],
        index=[each.row for each in trial.elements],
        columns=["distance", "noise_floor", "unvisited"],
    )
    own["r_hat"] = r_hat(np.array([each.draws for each in trial.elements]))
    return table.join(own).rename_axis(None)
