"""The commands' arguments. Their work is imported on demand, so that `--help` answers at once."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_bayes.base.cluster import use_cluster
from ppl_bayes.base.errors import VerificationError

app = typer.Typer(
    help="Exact posteriors of PyMC models, draws that are right, and a verdict on any draws.",
    epilog='Exit status: 0 success or "agrees", 1 "disagrees", 2 bad input or a refusal, 3 "inconclusive".',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_STATUS = {"agrees": 0, "disagrees": 1, "inconclusive": 3}

Sampler = StrEnum("Sampler", ["auto", "collapsed", "tempered", "nuts", "pymc"])
ExactMethod = StrEnum(
    "ExactMethod",
    ["auto", "enumeration", "elimination", "closed_form", "quadrature", "mixed", "nested"],
)
Target = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="FILE.py[:NAME], with a pm.Model or a function that returns one (default name: model); "
        "or a network in BIF, XMLBIF, .xdsl or .net, which may be gzipped.",
    ),
]
Given = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=STATE", help="A value to condition on. Repeat it for more."),
]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the samplers.")]
Jobs = Annotated[int, typer.Option(help="Workers to use; -1 is all. Results do not depend on it.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this running Dask cluster.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Rules = StrEnum("Rules", ["optimal", "gibbs", "map", "ml"])
Rule = Annotated[Rules, typer.Option(help="The decision rule.")]
Inference = StrEnum("Inference", ["auto", "exact", "mcmc"])
LearnerName = StrEnum(
    "LearnerName", ["concept", "naive-bayes", "joint-bayes", "regression", "probability", "tree"]
)
TableFile = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, TSV, .xlsx, Parquet or ARFF.")
]
NoHeader = Annotated[bool, typer.Option("--no-header", help="The columns are then named 1, 2, ...")]
Missing = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TEXT",
        help="What means missing, beside an empty cell. By default NA, ? and the like.",
    ),
]
Marks = StrEnum("Marks", ["point", "comma"])
Decimal = Annotated[
    Marks | None, typer.Option(help="The decimal mark, where the file does not show it.")
]
Totals = StrEnum("Totals", ["keep", "drop"])


def _one_line(label: str, message: object) -> None:
    print(f"{label}: {' '.join(str(message).split())}", file=sys.stderr)


@contextlib.contextmanager
def _working() -> Iterator[None]:
    """Keep standard output for the result, and give a refusal one line instead of a traceback."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        _one_line("Warning", message)

    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = show
        warnings.simplefilter("default", UserWarning)
        try:
            yield
        except (ValueError, OSError, VerificationError) as error:
            _one_line("Error", error)
            raise typer.Exit(2) from None


def _finish(text: str, verdict: str) -> None:
    print(text)
    raise typer.Exit(_STATUS[verdict])


@app.command()
def reproduce(
    scenarios: Annotated[
        list[str] | None, typer.Argument(metavar="[SCENARIO]...", help="By default, all ten.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Folder for index.html, claims.csv and the draws.")
    ] = Path("results"),
    seed: Seed = 1,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Solve, sample and check the lectures' scenarios, and write a report."""
    from ppl_bayes.cli.reproduce import run

    with _working(), use_cluster(scheduler):
        text, verdict = run(scenarios or [], out, seed, jobs, as_json=as_json)
    _finish(text, verdict)


@app.command()
def check(
    target: Target,
    draws: Annotated[
        Path | None, typer.Option(metavar="FILE.nc", help="Check these draws instead of sampling.")
    ] = None,
    sampler: Annotated[Sampler, typer.Option(help='"pymc" is stock pm.sample.')] = Sampler.auto,
    exact_method: Annotated[
        ExactMethod, typer.Option(help="How to find the exact posterior.")
    ] = ExactMethod.auto,
    given: Given = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Folder for index.html, table.csv and report.nc."),
    ] = None,
    seed: Seed = 1,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Hold draws from your own model against its exact or reference posterior."""
    from ppl_bayes.cli.check import run

    with _working(), use_cluster(scheduler):
        methods = sampler.value, exact_method.value
        text, verdict = run(target, draws, *methods, given or [], out, seed, jobs, as_json=as_json)
    _finish(text, verdict)


@app.command()
def calibrate(
    target: Annotated[str, typer.Argument(metavar="FILE", help="FILE.py[:NAME], as for check.")],
    sampler: Annotated[Sampler, typer.Option(help='"pymc" is stock pm.sample.')] = Sampler.auto,
    simulations: Annotated[int, typer.Option(min=1, help="Data sets to simulate and fit.")] = 200,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Folder for index.html and table.csv.")
    ] = None,
    seed: Seed = 1,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Check a sampler on data that your model simulates, where it has no reference."""
    from ppl_bayes.cli.calibrate import run

    with _working(), use_cluster(scheduler):
        text, verdict = run(target, sampler.value, simulations, out, seed, jobs, as_json=as_json)
    _finish(text, verdict)


@app.command()
def query(
    target: Target,
    given: Given = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write index.html there, with a picture.")
    ] = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Print exact marginals, P(evidence) and the most probable explanation."""
    from ppl_bayes.cli.query import run

    with _working(), use_cluster(scheduler):
        text = run(target, given or [], out, jobs, as_json=as_json)
    print(text)


def _learners(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Options of some learners")


@app.command()
def fit(
    table: TableFile,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    learner: Annotated[LearnerName, typer.Option()],
    out: Annotated[Path, typer.Option(metavar="FIT.nc", help="Where to save the fit.")],
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave these out.")
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Read these as categories.")
    ] = None,
    numeric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Read these as numbers, or else name the cell that is none."
        ),
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=a,b,c", help="All of a column's possible values."),
    ] = None,
    no_header: NoHeader = False,
    missing: Missing = None,
    decimal: Decimal = None,
    ignore_case: Annotated[
        bool, typer.Option("--ignore-case", help="Read codes such as AA and Aa as one value.")
    ] = False,
    totals: Annotated[
        Totals | None, typer.Option(help="What to do with rows that may be totals.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also check, cross-validate and write a page."),
    ] = None,
    rule: Rule = Rules.optimal,
    inference: Annotated[Inference, typer.Option()] = Inference.auto,
    seed: Seed = 1,
    jobs: Jobs = -1,
    as_json: Json = False,
    space: Annotated[
        str | None,
        _learners(
            "concept: conjunctions, monotone, disjunctions, dnf, thresholds, intervals, rectangles, "
            "all or rational_rules."
        ),
    ] = None,
    grammar: Annotated[
        Path | None, _learners("concept: a JSON or TOML file of each symbol's productions.")
    ] = None,
    noise: Annotated[
        float | None,
        _learners("concept: the chance of a wrong label. By default it is integrated out."),
    ] = None,
    positive: Annotated[str | None, _learners("concept: the class that concepts describe.")] = None,
    sampling: Annotated[
        str | None, _learners("concept: auto, weak, or strong for the size principle.")
    ] = None,
    terms: Annotated[int | None, _learners("concept: the terms of a DNF.")] = None,
    cuts: Annotated[int | None, _learners("concept: the most cuts in a numeric column.")] = None,
    prior: Annotated[
        str | None,
        _learners("concept: uniform or description-length. regression: adaptive, weak, flat or g."),
    ] = None,
    concentration: Annotated[
        str | None,
        _learners(
            "naive-bayes, joint-bayes, tree, a concept's grammar: of the Dirichlet priors. Trees average "
            "over a list, by default 0.01,0.1,1."
        ),
    ] = None,
    select: Annotated[
        bool | None, _learners("regression: average over subsets of the predictors.")
    ] = None,
    g: Annotated[
        float | None, _learners("regression: of the g-prior. By default, the number of rows.")
    ] = None,
    hidden: Annotated[
        str | None, _learners("probability: the sizes of hidden layers, such as 8 or 8,4.")
    ] = None,
    max_depth: Annotated[
        str | None,
        _learners("tree: a number, none, or auto for the greatest that fits the budget."),
    ] = None,
    split_probability: Annotated[
        float | None, _learners("tree: the prior chance that a node splits. By default 0.5.")
    ] = None,
    bins: Annotated[
        int | None,
        _learners("tree: the most bins of a numeric column. By default any gap may be cut."),
    ] = None,
) -> None:
    """Learn from a table, and save the fit."""
    from ppl_bayes.cli.fit import Reading, run
    from ppl_bayes.files.tables import Notation

    lists = ignore or [], categorical or [], numeric or [], values or []
    reading = Reading(
        target, *lists, not no_header, Notation.of(missing, decimal, ignore_case), totals
    )
    options: dict[str, Any] = {
        "rule": rule.value,
        "inference": inference.value,
        "random_state": seed,
        "prior": prior,
    }
    options |= {"space": space, "noise": noise, "positive": positive, "terms": terms, "cuts": cuts}
    options |= {"concentration": concentration, "select": select, "g": g, "hidden": hidden}
    options |= {"sampling": sampling, "grammar": grammar}
    options |= {
        "max_depth": max_depth,
        "split_probability": split_probability,
        "bins": bins,
        "n_jobs": jobs,
    }
    with _working():
        text = run(table, reading, learner.value, options, out, report, as_json=as_json)
    print(text)


@app.command()
def predict(
    fit: Annotated[Path, typer.Argument(metavar="FIT.nc", help="From `ppl-bayes fit`.")],
    table: TableFile,
    rule: Annotated[Rules | None, typer.Option(help="By default, the fit's.")] = None,
    loss: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table: true classes down, predicted across."),
    ] = None,
    prob: Annotated[
        float | None, typer.Option(help="Of a regression's interval. By default 0.89.")
    ] = None,
    no_header: NoHeader = False,
    missing: Missing = None,
    decimal: Decimal = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="By default, standard output.")
    ] = None,
    seed: Seed = 1,
    jobs: Jobs = -1,
    as_json: Json = False,
) -> None:
    """Predict a table's rows from a fit, as CSV."""
    from ppl_bayes.cli.predict import run
    from ppl_bayes.files.tables import Notation

    with _working():
        options = rule and rule.value, loss, prob, seed, jobs
        text = run(
            fit,
            table,
            *options,
            out,
            header=not no_header,
            notation=Notation.of(missing, decimal),
            as_json=as_json,
        )
    print(text)


def main() -> None:
    # Results hold users' own words, which a pipe's default encoding may lack.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app()
    except Exception:
        # Python's own status for a crash is 1, which scripts would read as "disagrees".
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
