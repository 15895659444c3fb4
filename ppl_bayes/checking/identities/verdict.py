"""The verdict of the identities, which can refute draws but never confirm them."""

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.gradient import NullTypeGradError

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.labels import Labels
from ppl_bayes.base.words import listing, plural
from ppl_bayes.checking.identities import stein
from ppl_bayes.checking.identities.balance import CONDITIONAL, balance_tests
from ppl_bayes.checking.identities.scores import Scores
from ppl_bayes.checking.report import IDENTITIES, Report, r_hat
from ppl_bayes.graph.draws import posterior_group, shaped_draws
from ppl_bayes.graph.pymc.reading import read_snapshot
from ppl_bayes.graph.pymc.snapshot import Snapshot

_SHOWN, _LINES, _SUSPECTS = 4, 12, 3
_LEAST_DRAWS = 20
_R_HATS = 100  # of the worst elements, since their ranks would take as long as all the tests
_FAULTS = {
    stein.CENTRE: ("lie too low", "lie too high"),
    stein.SCORE: ("lie too high, given the rest", "lie too low, given the rest"),
    stein.SPREAD: ("are too widely spread, given the rest", "are too narrow, given the rest"),
    stein.MARGINAL: ("are too widely spread", "are too narrow"),
    stein.TAIL: ("have the wrong lower tail",) * 2,
    stein.PAIR: ("depend wrongly on those of {other}",) * 2,
    CONDITIONAL: ("do not follow its law given the rest",) * 2,
}
_COLUMNS = [
    "test",
    "exact",
    "exact_se",
    "sampled",
    "mcse",
    "z",
    "ess",
    "p_adjusted",
    "r_hat",
    "verdict",
]


def by_identities(snapshot: Snapshot, tree: xr.DataTree, names: list[str], alpha: float) -> Report:
    """``names`` are the free variables to report on."""
    labels, posterior = Labels(snapshot.dims, snapshot.coords), posterior_group(tree)
    layout = posterior.sizes["chain"], posterior.sizes["draw"]
    if layout[0] * layout[1] < _LEAST_DRAWS:
        raise ValueError(f"The identities need at least {_LEAST_DRAWS} draws.")
    draws = {}
    for rv in snapshot.free:
        flat = shaped_draws(labels, posterior, rv.name, shape := snapshot.shape(rv))
        draws[rv] = flat.reshape(len(flat), -1).T.reshape(-1, *shape)
    try:
        scores = Scores(snapshot, draws)
    except (NotImplementedError, NullTypeGradError) as error:
        raise IntractableModelError(
            f"The identities need a gradient, which PyTensor lacks: {error}"
        ) from None
    found, notes, tests = _impossible(scores), _divergences(tree), []
    has_discrete = len(scores.places) < len(draws)
    share = 1 / (has_discrete + bool(scores.places))
    if scores.places and not found:
        tests.append(_continuous(scores, labels, layout, alpha * share, notes))
    if has_discrete and not found:
        density = read_snapshot(snapshot)[0]
        states = np.vstack([x.reshape(len(x), -1).T for x in draws.values()])
        each = balance_tests(density, states, layout)
        is_free = density.discrete & (density.low < density.high)
        if len(stuck := np.setdiff1d(np.flatnonzero(is_free), each.get("place", []))):
            notes.append(
                f"Not checked, since no small step is possible: {density.names(stuck.tolist())}."
            )
        if len(each):
            sites = each["place"].to_numpy()
            tests.append(each.assign(
                row=[density.site_name(x) for x in sites],
                name=[x.name for x in density.variable_of[sites]],
                r_hat=r_hat(states[sites].reshape(-1, *layout)),
            ))  # fmt: skip
    table = pd.concat(
        [x for x in tests if len(x)] or [pd.DataFrame(columns=[*_COLUMNS, "row", "name", "caught"])]
    )
    table = table[table["name"].isin(names)].assign(exact=0.0, exact_se=0.0)
    table["p_adjusted"] = np.fmin(table["p_adjusted"].astype(float) / share, 1)
    table["verdict"] = np.where(
        is_wrong := table["p_adjusted"] < alpha, "disagrees", "inconclusive"
    )
    # The centre's test names the variable at fault, where a score may only be that of its neighbour.
    rank = is_wrong * (1 + (table["test"] != stein.SCORE))
    table = table.iloc[np.lexsort((-table["z"].abs().to_numpy(float), -rank.to_numpy(int)))]
    found = found or _faults(table[table["verdict"] == "disagrees"])
    shown = table.drop_duplicates("row").assign(test=lambda x: x["row"] + ": " + x["test"])
    return Report(
        verdict="disagrees" if found else "inconclusive",
        reasons=(found or _sound(table)) + notes,
        table=shown.set_index("row").rename_axis(None)[_COLUMNS],
        draws_needed=None,
        method=IDENTITIES,
        log_evidence=None,
        draws=tree,
        exact={},
    )


def _impossible(scores: Scores) -> list[str]:
    """A draw that is rounded onto a bound has no finite coordinate, and is not to blame."""
    count = int(
        (
            np.isnan(scores.points).any(axis=0)
            | (scores.logs == -np.inf) & np.isfinite(scores.points).all(axis=0)
        ).sum()
    )
    return [
        f"{count:,} of {len(scores.logs):,} draws have probability zero under the model."
    ] * bool(count)


def _divergences(tree: xr.DataTree) -> list[str]:
    stats = tree.children.get("sample_stats", xr.DataTree())
    count = int(stats["diverging"].sum()) if "diverging" in stats else 0
    return [
        f"The sampler reported {plural(count, 'divergence')}. It may have missed a narrow region, such as "
        "a funnel's neck, which these tests seldom notice."
    ] * bool(count)


def _continuous(
    scores: Scores, labels: Labels, layout: tuple[int, int], alpha: float, notes: list[str]
) -> pd.DataFrame:
    """Variables whose density has an edge obey no such identity, so they are left out, with a note."""
    names, rows = [], []
    for rv, shape in scores.shapes.items():
        names += [rv.name] * len(scores.places[rv])
        rows += labels.elements(scores.names[rv], shape)
    owners, rows_of = np.array(names), np.array(rows, object)
    is_kept = np.isfinite(scores.slopes).all(axis=1) & np.isfinite(scores.points).all(axis=1)
    is_kept, examined = ~np.isin(owners, owners[~is_kept]), False
    while (kept := np.flatnonzero(is_kept)).size:
        table = stein.stein_tests(scores.points[kept], scores.slopes[kept], layout, alpha)
        table["other"], table["place"] = rows_of[kept[table["other"]]], kept[table["place"]]
        table["name"], table["row"] = owners[table["place"]], rows_of[table["place"]]
        if examined or not (table["p_adjusted"] < alpha).any():
            break
        examined, own = True, table[table["test"] != stein.CENTRE]
        suspects = own.sort_values("z", key=abs, ascending=False).drop_duplicates("place")
        for place in suspects.groupby("name").head(_SUSPECTS)["place"]:
            if is_kept[place] and scores.has_edge(place, _spread_lanes(scores.points[place])):
                is_kept &= owners != owners[place]
        if is_kept.sum() == len(kept):
            break
    if (
        left := listing(f"`{x}`" for x in dict.fromkeys(owners[~is_kept]))
        if not is_kept.all()
        else ""
    ):
        notes.append(f"Not checked, since the density jumps or has no finite gradient: {left}.")
    if not kept.size:
        return pd.DataFrame()
    worst = (
        table.sort_values("z", key=abs)["place"].drop_duplicates(keep="last").to_numpy()[-_R_HATS:]
    )
    found = np.full(len(scores.points), np.nan)
    found[worst] = r_hat(scores.points[worst].reshape(-1, *layout))
    return table.assign(r_hat=found[table["place"]])


def _spread_lanes(values: Floats) -> list[int]:
    return np.argsort(values)[np.linspace(0, len(values) - 1, _LINES).astype(int)].tolist()


def _faults(failed: pd.DataFrame) -> list[str]:
    if (failed["test"] == stein.CENTRE).any():
        failed = failed[failed["test"] == stein.CENTRE]  # a shift upsets its neighbours' tests too
    failed, found = failed.drop_duplicates("row"), []
    for test in failed.head(_SHOWN).itertuples():
        fault = _FAULTS[test.test][int(test.z > 0)].format(other=test.other)
        fault += f", by roughly {abs(test.sampled):.2g} SD" * (test.test == stein.CENTRE)
        found.append(f"The draws of {test.row} {fault} ({abs(test.z):.1f} standard errors).")
    return found + [f"{plural(len(failed) - _SHOWN, 'more element')} failed too."] * (
        len(failed) > _SHOWN
    )


def _sound(table: pd.DataFrame) -> list[str]:
    found = [
        f"None of {plural(len(table), 'identity test')} failed. That cannot confirm the draws, since "
        "those that miss a separate mode would pass too."
    ]
    if len(centres := table[table["test"] == stein.CENTRE]):
        narrow = min(table.loc[table["test"] == stein.SPREAD, "caught"].median(), 1)
        weakest = centres.iloc[centres["caught"].argmax()]
        found.append(
            f"In one typical element they would have caught a shift of {centres['caught'].median():.2g} "
            f"SD, or draws {narrow:.0%} too narrow. In {weakest.row}, only one of {weakest.caught:.2g} SD."
        )
    return found
