"""The commands' arguments. Their work is imported on demand, so that `--help` answers at once."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Exact posteriors of PyMC models, draws that are right, and a verdict on any draws.",
    epilog='Exit status: 0 success or "agrees", 1 "disagrees", 2 bad input or a refusal, 3 "inconclusive".',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_STATUS = {"agrees": 0, "disagrees": 1, "inconclusive": 3}

Sampler = StrEnum("Sampler", ["auto", "tempered", "nuts", "pymc"])
ExactMethod = StrEnum(
    "ExactMethod", ["auto", "enumeration", "elimination", "closed_form", "quadrature", "mixed"]
)
Target = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="FILE.py[:NAME], with a pm.Model or a function that returns one (default name: model); "
        "or FILE.bif.",
    ),
]
Given = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=STATE", help="A value to condition on. Repeat it for more."),
]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the samplers.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _one_line(label: str, message: object) -> None:
    print(f"{label}: {' '.join(str(message).split())}", file=sys.stderr)


@contextlib.contextmanager
def _working() -> Iterator[None]:
    """Keep standard output for the result, and give a refusal one line instead of a traceback."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        _one_line("Warning", message)

    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except (ValueError, OSError) as error:
            _one_line("Error", error)
            raise typer.Exit(2) from None


def _finish(work: Callable[[], tuple[str, str]]) -> None:
    with _working():
        text, verdict = work()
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
    as_json: Json = False,
) -> None:
    """Solve, sample and check the lectures' scenarios, and write a report."""
    from ppl_bayes.cli.reproduce import run

    _finish(lambda: run(scenarios or [], out, seed, as_json=as_json))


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
    as_json: Json = False,
) -> None:
    """Hold draws from your own model against its exact posterior."""
    from ppl_bayes.cli.check import run

    _finish(
        lambda: run(
            target,
            draws,
            sampler.value,
            exact_method.value,
            given or [],
            out,
            seed,
            as_json=as_json,
        )
    )


@app.command()
def query(target: Target, given: Given = None, as_json: Json = False) -> None:
    """Print exact marginals, P(evidence) and the most probable explanation."""
    from ppl_bayes.cli.query import run

    _finish(lambda: (run(target, given or [], as_json=as_json), "agrees"))


def main() -> None:
    try:
        app()
    except Exception:
        # Python's own status for a crash is 1, which scripts would read as "disagrees".
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
