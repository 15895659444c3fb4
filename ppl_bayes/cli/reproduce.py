"""``ppl-bayes reproduce``."""

import contextlib
import inspect
import posixpath
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs

from ppl_bayes.base.arguments import as_names, require_choice
from ppl_bayes.base.words import plural
from ppl_bayes.cli import output
from ppl_bayes.cli.pages import embedded, report_view, write_page
from ppl_bayes.files.saved import groups_of, report_groups, write_groups
from ppl_bayes.scenarios.catalogue import NAMES, load_scenario
from ppl_bayes.scenarios.run import ScenarioRun, run_scenario, worst

ALPHA = 0.01
_MOST_WORKERS = 4  # each holds PyMC in memory, and two slow scenarios set the time anyway
# These compile NUTS. Starting them first keeps every worker busy to the end.
_SLOWEST = ("probability_learner", "gaussian_regression")


def run(names: list[str], out: Path, seed: int, n_jobs: int, *, as_json: bool) -> tuple[str, str]:
    for name in names:
        require_choice("scenario", name, NAMES)
    names = as_names(names or NAMES)
    output.make_folder(out)
    workers, started, done = (
        min(effective_n_jobs(n_jobs), len(names), _MOST_WORKERS),
        time.monotonic(),
        {},
    )
    print(
        f"Running {plural(len(names), 'scenario')}. The first run also compiles the samplers.",
        file=sys.stderr,
    )
    jobs = [
        delayed(_one)(name, seed, ALPHA / len(names))
        for name in sorted(names, key=lambda name: name not in _SLOWEST)
    ]
    for section in Parallel(workers, return_as="generator_unordered", batch_size=1)(jobs):
        write_groups(section.pop("groups"), "report", out / f"{section['name']}.nc")
        done[section["name"]] = section
        step = f"[{len(done)}/{len(names)}, {time.monotonic() - started:.0f} s]"
        print(f"{step} {section['name']}: {section['verdict']}", file=sys.stderr)
    sections = [done[name] for name in names]
    claims = pd.concat([section["claims"] for section in sections], ignore_index=True)
    verdict = worst([section["verdict"] for section in sections])
    output.write_csv(claims, out / "claims.csv")
    write_page(
        "reproduce.html",
        out / "index.html",
        sections=sections,
        claims=claims,
        seed=seed,
        alpha=ALPHA,
    )
    if as_json:
        verdicts = {section["name"]: section["verdict"] for section in sections}
        return output.as_json(
            {"verdict": verdict, "scenarios": verdicts, "claims": claims}
        ), verdict
    return f"{_table(sections)}\n\nVerdict: {verdict}. The report is {out / 'index.html'}", verdict


def _one(name: str, seed: int, alpha: float) -> dict[str, Any]:
    """A scenario's section of the page, and its draws: a worker may be on another machine."""
    matplotlib.use("Agg")
    with contextlib.redirect_stdout(sys.stderr):
        result = run_scenario(load_scenario(name), seed, alpha, n_jobs=1)
        scenario = result.scenario
        return {
            "name": name,
            "groups": _groups(result),
            "title": scenario.title,
            "question": scenario.question,
            "slips": scenario.slips,
            "verdict": result.verdict,
            "claims": result.claims,
            "source": inspect.getsource(import_module(f"ppl_bayes.models.{name}")),
            "image": embedded(result.figure()),
            "variants": [
                {key: getattr(each, key) for key in ("name", "description", "verdict", "reasons")}
                | {"check": each.report and report_view(each.report)}
                for each in result.variants
            ],
        }


def _groups(result: ScenarioRun) -> dict[str, Any]:
    """The first variant is at the root, where ArviZ looks; the others are under ``variants``."""
    groups: dict[str, Any] = {}
    for place, each in enumerate(result.variants):
        if each.draws is not None:
            prefix = f"variants/{each.name}/" if place else ""
            own = report_groups(each.report) if each.report else groups_of(each.draws)
            groups |= {posixpath.normpath(prefix + key): x for key, x in own.items()}
    return groups


def _table(sections: list[dict[str, Any]]) -> str:
    rows: list[list[str] | None] = []
    for section in sections:
        rows.append([section["name"].upper(), "", "", "", "", ""])
        for claim in section["claims"].itertuples():
            numbers = (
                output.number(claim.exact),
                output.number(claim.sampled, 4),
                output.number(claim.mcse, 2),
            )
            rows.append([claim.claim, claim.printed, *numbers, claim.verdict])
        rows += [
            [f"Draws: {x['description']}", "", "", "", "", x["verdict"]]
            for x in section["variants"]
        ]
        rows.append(None)
    columns = ["claim", "printed", "exact", "sampled", "mcse", "verdict"]
    return output.as_table(columns, rows, numeric=columns[2:5])
