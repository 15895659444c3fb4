"""Takes one scenario from its models to a verdict on every claim."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import ppl_bayes as pb
from ppl_bayes.base.words import plural
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant

_BLOCKS = 20
_MAX_R_HAT, _MIN_ESS = 1.02, 400
_SEVERITY = ("agrees", "slip", "inconclusive", "disagrees")


@dataclass(frozen=True)
class VariantRun:
    name: str
    description: str
    verdict: str  # a report's, or "no reference" for one whose predictions look converged
    reasons: list[str]
    draws: xr.DataTree | None = None
    report: pb.Report | None = None


@dataclass(frozen=True)
class ScenarioRun:
    scenario: Scenario
    variants: list[VariantRun]
    claims: pd.DataFrame

    @property
    def verdict(self) -> str:
        verdict = worst([*self.claims["verdict"], *(each.verdict for each in self.variants)])
        return "agrees" if verdict == "slip" else verdict

    def figure(self) -> Figure:
        """The scenario's picture, from this run's draws where it needs any."""
        unchecked = [each.draws for each in self.variants if each.draws and not each.report]
        return self.scenario._figure(*unchecked)


def worst(verdicts: list[str]) -> str:
    return max((x for x in verdicts if x in _SEVERITY), key=_SEVERITY.index, default="agrees")


def run_scenario(scenario: Scenario, seed: int, alpha: float, n_jobs: int = -1) -> ScenarioRun:
    """Half of ``alpha`` goes to the checks of the draws, and half to the sampled claims."""
    share = alpha / 2 / len(scenario.variants)
    runs = {
        name: _run_variant(
            name,
            variant,
            np.random.default_rng([seed, *f"{scenario.name}/{name}".encode()]),
            share,
            n_jobs,
        )
        for name, variant in scenario._variants.items()
    }
    claims = list(scenario._claims())
    share = alpha / 2 / max(1, sum(bool(c.estimate or c.from_evidence) for c in claims))
    rows = [_row(claim, runs[claim.variant or scenario.variants[0]], share) for claim in claims]
    table = pd.DataFrame(rows, columns=["claim", "printed", "exact", "sampled", "mcse", "verdict"])
    table.insert(0, "scenario", scenario.name)
    return ScenarioRun(scenario, list(runs.values()), table)


def _run_variant(
    name: str, variant: Variant, rng: np.random.Generator, alpha: float, n_jobs: int
) -> VariantRun:
    model = variant.build()
    options: dict[str, Any] = {"random_seed": rng, "n_jobs": n_jobs, "quiet": True}
    if variant.is_impossible:
        refusals = [
            _refusal(lambda: pb.exact_posterior(model)),
            _refusal(lambda: pb.sample(model, **options)),
        ]
        verdict = "agrees" if all(refusals) else "disagrees"
        return VariantRun(
            name, variant.description, verdict, [x or "It was not refused." for x in refusals]
        )
    if variant.diagnosed:
        draws = pb.sample(model, method=variant.sampler, draws=750, tune=400, **options)
        return VariantRun(name, variant.description, *_diagnosis(draws, variant.diagnosed), draws)
    draws = pb.sample(model, method=variant.sampler, **options)
    report = pb.check_draws(draws, model, alpha=alpha)
    return VariantRun(name, variant.description, report.verdict, report.reasons, draws, report)


def _refusal(attempt: Callable[[], object]) -> str | None:
    try:
        attempt()
    except pb.ImpossibleDataError as error:
        return str(error)
    return None


def _diagnosis(draws: xr.DataTree, name: str) -> tuple[str, list[str]]:
    from arviz_stats import ess, rhat  # slow to import

    r_hat, size = (
        float(rhat(draws, var_names=name)[name].max()),
        float(ess(draws, var_names=name)[name].min()),
    )
    reasons = [
        "This model has no exact reference, so nothing here proves its draws right.",
        f"Its predictions have an R-hat of at most {r_hat:.3f} and an effective sample size of at least "
        f"{size:,.0f}, with "
        f"{plural(int(draws['sample_stats']['diverging'].sum()), 'divergent transition')}.",
    ]
    return "no reference" if r_hat < _MAX_R_HAT and size > _MIN_ESS else "inconclusive", reasons


def _row(claim: Claim, run: VariantRun, alpha: float) -> tuple[Any, ...]:
    exact, verdict = float(claim.exact), claim.verdict
    sampled = mcse = math.nan
    if run.draws is not None and (claim.estimate or claim.from_evidence):
        sampled, mcse, freedom = _estimate(claim, run.draws)
        explained = abs(sampled - exact) <= stats.t.isf(alpha / 2, freedom) * mcse + 1e-9
        verdict = worst([verdict, run.verdict, "agrees" if explained else "disagrees"])
    return claim.text, claim.printed, exact, sampled, mcse, verdict


def _estimate(claim: Claim, draws: xr.DataTree) -> tuple[float, float, int]:
    """The claim from draws alone, its Monte Carlo standard error, and that error's degrees of freedom."""
    posterior = draws["posterior"].to_dataset()
    if claim.from_evidence:
        attrs = draws["sample_stats"].attrs
        value, moved = (
            claim.from_evidence(math.exp(attrs["log_evidence"] + x))
            for x in (0, attrs["log_evidence_se"])
        )
        return value, abs(moved - value), posterior.sizes["chain"] - 1
    assert claim.estimate is not None
    # A jackknife over long blocks of draws suits any smooth statistic, and allows for autocorrelation.
    blocks = np.array_split(np.arange(posterior.sizes["draw"]), _BLOCKS)
    without = [float(claim.estimate(posterior.drop_isel(draw=block))) for block in blocks]
    return float(claim.estimate(posterior)), math.sqrt((_BLOCKS - 1) * np.var(without)), _BLOCKS - 1
