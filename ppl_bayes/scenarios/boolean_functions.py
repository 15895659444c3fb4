"""The claims and the picture for ``models/boolean_functions.py``."""

import math
from collections.abc import Iterator
from functools import partial

import xarray as xr
from matplotlib.figure import Figure

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, RED
from ppl_bayes.base.words import plural
from ppl_bayes.models.boolean_functions import ARRIVAL, MAJORITY, model, truth_table
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import panels


def _share_of_ones(row: int, draws: xr.Dataset) -> xr.DataArray:
    return draws["output"][..., row].mean()


def claims() -> Iterator[Claim]:
    for n_inputs in (2, 3, 4):
        size = pb.exact_posterior(truth_table(n_inputs, rows=())).map().n_ties or 0
        yield Claim(
            f"Hypotheses over {n_inputs} inputs",
            size,
            2**2**n_inputs,
            "256" if n_inputs == 3 else "2^(2^n)",
        )
    for k in (1, 3, 5, 8):
        exact, drawn = pb.exact_posterior(model(rows=ARRIVAL[:k])), k == 5
        yield Claim(
            f"Size of the version space after {plural(k, 'row')}",
            int((exact.marginal("h") > 0).sum()),
            2 ** (8 - k),
            estimate=(lambda d: len(set(d["h"].values.flat))) if drawn else None,
        )
        evidence = math.exp(exact.log_evidence or 0)
        yield Claim(
            f"P(D) after {plural(k, 'row')}",
            evidence,
            2.0**-k,
            "|VS| / |H|",
            from_evidence=(lambda p: p) if drawn else None,
        )
    exact = pb.exact_posterior(model())
    yield Claim(
        "P(the target | 5 rows)",
        exact.probability({"h": MAJORITY}),
        1 / 8,
        "1 / |VS|",
        estimate=lambda d: (d["h"] == MAJORITY).mean(),
    )
    yield Claim(
        "P(an inconsistent hypothesis | 5 rows)",
        exact.probability({"h": 0}),
        0,
        "0",
        estimate=lambda d: (d["h"] == 0).mean(),
    )
    yield Claim("Hypotheses tied for MAP after 5 rows", exact.map().n_ties or 0, 8)
    yield Claim("Hypotheses tied for ML after 5 rows", exact.ml().n_ties or 0, 8)
    memorised = sum(MAJORITY & 1 << row for row in ARRIVAL[:5])
    ratio = exact.probability({"h": memorised}) / (exact.map().probability or 0)
    yield Claim(
        "A consistent learner's answer (No on unseen rows), as a share of the MAP's probability",
        ratio,
        1,
        "a MAP hypothesis",
    )
    unseen = pb.predict(pb.exact_posterior(truth_table()), "label", data={"row": list(ARRIVAL[5:])})
    for row, chance in zip(ARRIVAL[5:], unseen.mean.values):
        yield Claim(
            f"P(1) on the unseen row {row:03b}",
            chance,
            1 / 2,
            variant="truth_table",
            estimate=partial(_share_of_ones, row),
        )
    yield Claim("Unseen rows that are exact ties", int(unseen.tied.sum()), 3)


def figure() -> Figure:
    fig, grid = panels(3, 3, sharex=True)
    for k, axes in enumerate(grid):
        mass = pb.exact_posterior(model(rows=ARRIVAL[:k])).marginal("h").values
        axes.vlines(range(256), 0, mass, color=BLUE, linewidth=1.2)
        axes.plot(MAJORITY, mass[MAJORITY], "o", color=RED, markersize=5)
        left = int((mass > 0).sum())
        axes.set_title(f"{k} row{'s' * (k != 1)}: {left} left", fontsize="medium")
        axes.set_yticks([0, mass.max()], ["0", f"1/{left}" if left > 1 else "1"])
        axes.set_ylim(0, (mass.max() ** 0.75) * 1.05)
    fig.supxlabel(
        "hypothesis number (the dot marks the target: the majority function)", fontsize="medium"
    )
    fig.supylabel("P(h | D)", fontsize="medium")
    return fig


SCENARIO = Scenario(
    "boolean_functions",
    "All 256 functions of three inputs",
    "With every Boolean function as a hypothesis, each noise-free row halves the version space. "
    "Does that tell us anything about the rows that we have not seen?",
    {
        "numbered": Variant(model, "One variable that numbers the 256 functions, after five rows"),
        "truth_table": Variant(
            truth_table, "One bit for each row of the truth table, after five rows"
        ),
    },
    claims,
    figure,
    ('In the derivation of 1 / |VS|, the second "if h is inconsistent" should read "consistent".',),
)
