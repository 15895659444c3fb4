"""The claims and the picture for ``models/class_tables.py``."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import betaln, gammaln

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREY, ORANGE
from ppl_bayes.models.class_tables import examples, model, naive
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import panels


def _class_chances(share: Any, table: Any, *, is_naive: bool) -> Any:
    """P(class 1 | each cell). The two posteriors are independent, so their means are enough."""
    table = np.asarray(table)
    if is_naive:
        bits = np.arange(2 ** table.shape[1])[:, None] >> np.arange(table.shape[1])[::-1] & 1
        table = np.where(bits, table[:, None], 1 - table[:, None]).prod(axis=-1)
    joint = table * [[1 - float(share)], [float(share)]]
    return joint[1] / joint.sum(axis=0)


def _exact_chances(exact: pb.Posterior, *, is_naive: bool) -> Any:
    return _class_chances(exact.mean("share"), exact.mean("table"), is_naive=is_naive)


def _sampled_chance(cell: int, draws: xr.Dataset, *, is_naive: bool) -> Any:
    means = draws.mean(("chain", "draw"))
    return _class_chances(means["share"], means["table"], is_naive=is_naive)[cell]


def claims() -> Iterator[Claim]:
    inputs, classes = examples(3, 30)
    sizes, cell = np.bincount(classes), 0b110
    counts = np.array([np.bincount(inputs[classes == c] @ [4, 2, 1], minlength=8) for c in (0, 1)])
    ones = np.array([inputs[classes == c].sum(axis=0) for c in (0, 1)])
    full, factored = pb.exact_posterior(model()), pb.exact_posterior(naive())
    yield Claim("Entries in the full tables, for 3 inputs", full.mean("table").size, 16, "2 * 2^n")
    yield Claim(
        "Entries in the full tables, for 6 inputs",
        pb.exact_posterior(model(6)).mean("table").size,
        128,
        "2 * 2^n",
    )
    yield Claim(
        "Entries in naive Bayes's tables, for 6 inputs",
        pb.exact_posterior(naive(6)).mean("table").size,
        12,
    )
    yield Claim(
        "Entries that 30 rows leave at zero, by ML",
        int((full.ml()["table"] == 0).sum()),
        (counts == 0).sum(),
    )
    smoothed = (counts + 1) / (sizes[:, None] + 8)
    yield Claim(
        "P(110 | class 1), averaged over the posterior",
        full.mean("table").values[1, cell],
        smoothed[1, cell],
        estimate=lambda d: d["table"][..., 1, cell].mean(),
    )
    yield Claim(
        "P(110 | class 1), by MAP under the uniform prior",
        full.map()["table"][1, cell],
        counts[1, cell] / sizes[1],
    )
    evidence = (
        betaln(*(sizes + 1)) + gammaln(counts + 1).sum() - (gammaln(sizes + 8) - gammaln(8)).sum()
    )
    yield Claim("log P(D), with full tables", full.log_evidence or 0, evidence)
    each = (ones + 1) / (sizes[:, None] + 2)
    for name, exact, chance in (
        ("full", full, smoothed[:, cell]),
        ("naive", factored, each[:, 0] * each[:, 1] * (1 - each[:, 2])),
    ):
        is_naive, joint = name == "naive", chance * (sizes + 1)
        yield Claim(
            f"P(class 1 | 110), with {name} tables",
            _exact_chances(exact, is_naive=is_naive)[cell],
            joint[1] / joint.sum(),
            variant=name,
            estimate=partial(_sampled_chance, cell, is_naive=is_naive),
        )


def figure() -> Figure:
    fig, (left, right) = panels(2)
    exact = pb.exact_posterior(model())
    mean, (low, high) = exact.mean("table"), exact.quantile("table", [0.055, 0.945]).values
    for c, colour in enumerate((BLUE, ORANGE)):
        errors = [mean[c] - low[c], high[c] - mean[c]]
        left.errorbar(
            np.arange(8) + 0.24 * c - 0.12,
            mean[c],
            errors,
            fmt="o",
            color=colour,
            label=f"class {c}",
        )
    left.set_xticks(range(8), mean["cell"].values)
    left.set(
        title="Full tables from 30 rows, with 89% intervals",
        xlabel="inputs",
        ylabel="P(inputs | class)",
    )
    left.legend(frameon=False, loc="upper center")
    n_inputs, sizes = 7, (5, 15, 50, 150, 500, 1500)
    ones = np.bitwise_count(np.arange(2**n_inputs)).astype(int)
    truth = (
        np.array([0.75**agree * 0.25 ** (n_inputs - agree) for agree in (n_inputs - ones, ones)])
        / 2
    )
    for build, colour, name in (
        (model, BLUE, "full tables: 256 entries"),
        (naive, ORANGE, "naive Bayes: 14 entries"),
    ):
        chances = [
            _exact_chances(pb.exact_posterior(build(n_inputs, n)), is_naive=build is naive)
            for n in sizes
        ]
        error = [np.where(p > 0.5, truth[0], truth[1]).sum() for p in chances]
        right.semilogx(sizes, error, "o-", color=colour, label=name)
    right.axhline(truth.min(axis=0).sum(), color=GREY, linestyle="--", label="least possible")
    right.set(
        title="With 7 inputs, full tables need many rows",
        xlabel="training rows",
        ylabel="error rate",
        ylim=(0, None),
    )
    right.legend(frameon=False)
    return fig


SCENARIO = Scenario(
    "class_tables",
    "Class-conditional tables",
    "To classify by P(inputs | class) P(class) we need a table with an entry for every combination "
    "of inputs. How many rows does it take to fill, and what does naive Bayes save?",
    {
        "full": Variant(model, "Full tables over three inputs", "tempered"),
        "naive": Variant(naive, "Naive Bayes on the same rows", "tempered"),
    },
    claims,
    figure,
)
