"""The verdict's reasons, in plain words, the worst first."""

import math

import pandas as pd

from ppl_bayes.base.words import listing, plural

_SHOWN = 4
WITNESSED = "These draws came from the same search. A short tempered run led to no further mass."
UNWITNESSED = (
    "The draws match the reference, but both came from one search for peaks, which can miss one. "
    'This model is too slow for a quick tempered run to confirm it: check draws of method="tempered".'
)


def kind_of(method: str) -> str:
    """What to call a posterior of this method. An estimate is never called exact."""
    return "reference" if method == "importance" else "exact"


def method_text(method: str) -> str:
    return "importance sampling" if method == "importance" else method.replace("_", " ")


def no_reference(cause: Exception) -> str:
    return (
        f"There is no reference to hold the draws against. {str(cause).split('. ')[0].rstrip('.')}."
    )


def estimated(error: float) -> str:
    return (
        "This model has no exact answer. The reference is an estimate by importance sampling, "
        f"whose standard error of {error:.1g} the tests allow for."
    )


def corrected(missed: float) -> str:
    return (
        f"The draws led to {missed:.2g} of the posterior's mass that the first reference had missed, "
        "so that was computed again. Do not rely on its other answers."
    )


def withdrawn(cause: Exception) -> str:
    return (
        "The draws differ from the reference, but it did not survive a second look from where "
        f"they stand. {cause}"
    )


def outlying(row: str, value: float) -> str:
    return f"A draw has {row} = {value:.4g}, which is too far out in the tail to be chance."


def inconsistent(name: str, share: float) -> str:
    return f"In {share:.0%} of the draws, `{name}` is not what the model computes from the free variables."


def impossible(count: int, total: int, owners: list[str]) -> str:
    return (
        f"{count:,} of {total:,} draws have probability zero: {listing(f'`{x}`' for x in owners)} "
        "rules them out. A sampler that starts at an impossible state may never leave it."
    )


def errors(failed: pd.DataFrame, kind: str) -> list[str]:
    worst = failed.sort_values("score", ascending=False).drop_duplicates("row")
    # One wrong marginal upsets many joint tests, which then add nothing.
    worst = worst.sort_values("row", key=lambda rows: rows.str.startswith("joint: "), kind="stable")
    found = []
    for test in worst.head(_SHOWN).itertuples():
        text = f"{test.what[0].upper()}{test.what[1:]} is {test.sampled:.4g} in the draws, "
        text += f"but {'about ' * (test.exact_se > 0)}{test.exact:.4g} in the {kind} posterior"
        if test.sampled in (0, 1) and test.what.startswith("P("):
            text += f": no draw ever visits {abs(test.sampled - test.exact):.3g} of the mass."
        else:
            text += (
                f" ({abs(test.z):.1f} Monte Carlo standard errors)."
                if math.isfinite(test.z)
                else "."
            )
        found.append(text)
    if len(worst) > _SHOWN:
        found.append(f"{len(worst) - _SHOWN:,} more rows of the table disagree.")
    return found


def unvisited(row: str, missing: float, expected: float) -> str:
    return (
        f"The {row} that no draw visits hold {missing:.3g} of the posterior, "
        f"where about {expected:.3g} would be normal."
    )


def empty_stretch(row: str, low: float, high: float, mass: float) -> str:
    where = f"between {low:.4g} and {high:.4g}"
    where = (
        f"below {high:.4g}"
        if low == -math.inf
        else f"above {low:.4g}"
        if high == math.inf
        else where
    )
    return f"No draw has {row} {where}, where the posterior has about {mass:.2g} of its mass."


def frozen(chains: dict[int, list[str]]) -> list[str]:
    rows = dict.fromkeys(row for names in chains.values() for row in names)
    which = (
        f"Chain {listing(chains)} never moves"
        if len(chains) == 1
        else f"Chains {listing(chains)} never move"
    )
    return [f"{which} in {listing(rows, 4)}, which should vary. A frozen chain shows no precision."]


def imprecise(test: pd.Series, needed: int | None, chains: int) -> str:
    text = (
        f"The draws are too few or too correlated to judge: {test.what} has a Monte Carlo standard "
        f"error of {test.mcse:.2g}, above the {test.mcse / test.imprecision:.2g} allowed "
        f"(effective sample size {test.ess:,.0f})."
    )
    if needed is None:
        return text
    where = "the chain" if chains == 1 else f"each of {chains} chains"
    return f"{text} About {needed:,} draws in {where} would settle it."


def advice(method: str | None) -> str:
    if method == "tempered":
        return "Try more `tune` and `draws`, or use independent draws from Posterior.sample."
    return (
        'Try pb.sample(model, method="tempered"), which crosses constraints and valleys, or use '
        "independent draws from Posterior.sample."
    )


def agreement(n_tests: int, tolerance: float) -> str:
    return (
        f"Monte Carlo noise explains every difference in {plural(n_tests, 'comparison')}, and the "
        f"draws are precise to the tolerance of {tolerance:g}."
    )
