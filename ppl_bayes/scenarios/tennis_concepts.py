"""The claims and the picture for ``models/tennis_concepts.py``."""

import math
from collections.abc import Iterator
from functools import partial

import xarray as xr
from matplotlib.figure import Figure

import ppl_bayes as pb
from ppl_bayes.models.tennis_concepts import COLD, HOT, HYPOTHESES, NO, YES, model
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import labelled_bars, panels


def _share(number: int, draws: xr.Dataset) -> xr.DataArray:
    return (draws["h"] == number).mean()


def claims() -> Iterator[Claim]:
    exact = pb.exact_posterior(model())
    yield Claim("P(D)", math.exp(exact.log_evidence or 0), 1 / 4, "1/4", from_evidence=lambda p: p)
    for number, name in enumerate(HYPOTHESES):
        truth = int(name == "when hot")
        yield Claim(
            f"P(h{number} | D): play {name}",
            exact.probability({"h": name}),
            truth,
            str(truth),
            estimate=partial(_share, number),
        )
    yield Claim("The MAP hypothesis's number", exact.map()["h"], 2)
    yield Claim("The ML hypothesis's number, the same under this uniform prior", exact.ml()["h"], 2)


def figure() -> Figure:
    fig, grid = panels(3, sharey=True)
    rows, titles = (
        ((HOT, YES), (COLD, NO)),
        ("Before any data", "After Hot, Yes", "After Cold, No as well"),
    )
    for count, (axes, title) in enumerate(zip(grid, titles)):
        labelled_bars(axes, list(HYPOTHESES), pb.exact_posterior(model(rows[:count])).marginal("h"))
        axes.set(title=title, xlabel="hypothesis: play ...")
    grid[0].set_ylabel("P(h | D)")
    return fig


SCENARIO = Scenario(
    "tennis_concepts",
    "Four hypotheses about tennis",
    "There are four rules from Hot or Cold to Yes or No. We see play on a hot day, and none on a "
    "cold one. With no noise, what is left of each rule?",
    {"two_days": Variant(model, "Two noise-free days")},
    claims,
    figure,
)
