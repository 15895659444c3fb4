"""What every study has: its options, published against reproduced, and the files that it writes."""

import argparse
import hashlib
import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from _data import fetch
from _runner import Rows, run_replicates, versions
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_bayes.base import colours
from ppl_bayes.files.atomic import replacing, write_text

RULE_COLOURS = {
    name: colours.RULE_COLOURS.get(name.lower(), colours.GREY)
    for name in ("optimal", "Gibbs", "MAP", "consistent")
}
_SURE = 3  # standard errors


@dataclass(frozen=True)
class Finding:
    """A reproduced value with its Monte Carlo error, and the range that a source allows it."""

    quantity: str
    value: float
    error: float = 0.0
    published: str = ""
    allowed: tuple[float, float] | None = None
    holds: bool | None = None  # where that is already known

    @property
    def allowed_text(self) -> str:
        return "{:.6g} to {:.6g}".format(*self.allowed) if self.allowed else ""

    @property
    def outcome(self) -> str:
        if self.holds is not None:
            return "reproduces" if self.holds else "DOES NOT REPRODUCE"
        if self.allowed is None:
            return "nothing to compare"
        outside = max(self.allowed[0] - self.value, self.value - self.allowed[1])
        if outside > _SURE * self.error:
            return "DOES NOT REPRODUCE"
        return "reproduces" if outside <= -self.error else "too noisy to tell"


def near(value: float, tolerance: float, source: str = "") -> dict[str, Any]:
    """The fields ``published`` and ``allowed`` of a finding."""
    text = f"{value:.6g}" + (f" ({source})" if source else "")
    return {"published": text, "allowed": (value - tolerance, value + tolerance)}


def mean_and_error(values: Any) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / math.sqrt(len(values)))


def ratio_and_error(top: Any, bottom: Any) -> tuple[float, float]:
    """Of two means over the same replicates, by the delta method."""
    ratio = float(np.mean(top) / np.mean(bottom))
    return ratio, mean_and_error(top - ratio * bottom)[1] / float(np.mean(bottom))


def panels(
    rows: int, columns: int, width: float = 3.7, **options: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width * columns, 3.3 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def curve(axes: Axes, rows: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """The mean over replicates, in a band of two standard errors."""
    mean, error = rows.groupby(x)[y].mean(), rows.groupby(x)[y].sem()
    (line,) = axes.plot(mean, **{"marker": "o", "markersize": 3} | style)
    axes.fill_between(
        mean.index, mean - 2 * error, mean + 2 * error, color=line.get_color(), alpha=0.2, lw=0
    )


class Study:
    def __init__(self, script: str, description: str, files: Sequence[str]) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--quick", action="store_true", help="a small run, with larger errors")
        parser.add_argument("--seed", type=int, default=1)
        parser.add_argument(
            "--jobs", type=int, default=-1, help="processes; by default, one a core"
        )
        parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
        parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
        needed = (
            f"a folder to search first for {', '.join(files)}"
            if files
            else "not needed by this study"
        )
        parser.add_argument("--data", type=Path, metavar="DIR", help=needed)
        self.options = parser.parse_args()
        if self.options.seed < 0 or self.options.jobs == 0:
            parser.error("--seed must be at least 0, and --jobs a number of processes or -1.")
        if self.options.data and not self.options.data.is_dir():
            parser.error(f"--data {self.options.data} is not a folder.")
        self.quick: bool = self.options.quick
        self.folder: Path = self.options.out / Path(script).stem
        self._record: dict[str, list[Any]] = {"files": [], "replicates": []}

    def file(self, name: str) -> Path | None:
        """A file anywhere under ``--data``; None if it is not there."""
        if self.options.data is None or not any(self.options.data.rglob(name)):
            print(f"Without {name} under --data, whatever needs it is left out.", file=sys.stderr)
            return None
        return self.required_file(name)

    def required_file(self, name: str) -> Path:
        """From under ``--data``, or else from its public source."""
        found = list(self.options.data.rglob(name)) if self.options.data else []
        if len(found) > 1:
            raise ValueError(
                f"--data {self.options.data} must hold one {name}, and has {len(found)}."
            )
        found = found or [fetch(name)]
        digest = hashlib.sha256(found[0].read_bytes()).hexdigest()
        self._record["files"].append({"name": name, "sha256": digest})
        return found[0]

    def run(
        self,
        function: Callable[..., Rows],
        settings: Sequence[Mapping[str, Any]],
        count: int = 1,
        **data: Any,
    ) -> pd.DataFrame:
        self._record["replicates"].append(
            {"of": function.__name__, "count": count, "settings": settings}
        )
        options = {name: getattr(self.options, name) for name in ("seed", "jobs", "scheduler")}
        return run_replicates(
            function, settings, count, data, store=self.folder / "replicates", **options
        )

    def report(self, table: pd.DataFrame, findings: Sequence[Finding], figure: Figure) -> None:
        comparison = pd.DataFrame(
            [
                (x.quantity, x.published, x.allowed_text, x.value, x.error, x.outcome)
                for x in findings
            ],
            columns=[
                "quantity",
                "published",
                "allowed",
                "reproduced",
                "monte_carlo_error",
                "outcome",
            ],
        )
        settings = {"seed": self.options.seed, "quick": self.quick, "versions": versions()}
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(self.folder / "settings.json", json.dumps(settings | self._record, indent=1))
        for name, each in {"table": table, "comparison": comparison}.items():
            write_text(self.folder / f"{name}.csv", each.to_csv(index=False, lineterminator="\n"))
        for kind in ("png", "pdf"):
            with replacing(self.folder / f"figure.{kind}") as draft:
                figure.savefig(draft, dpi=200)
        digits = {"reproduced": "{:.6g}".format, "monte_carlo_error": "{:.2g}".format}
        print(comparison.to_string(index=False, formatters=digits, na_rep=""))
        print(f"\nThe figure, the tables and the settings are in {self.folder}")


def launch(main: Callable[[Study], None], files: Sequence[str] = ()) -> None:
    """Run the calling script as a study. ``files`` are those that it looks for under ``--data``."""
    script = sys.modules["__main__"]
    try:
        main(Study(script.__file__ or "", script.__doc__ or "", files))
    except (ValueError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
