"""The claims and the picture for ``models/tennis_table.py``."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREEN, ORANGE
from ppl_bayes.models.tennis_table import direct, model, new_day, noise_free
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import labelled_bars, panels


def _three_answers() -> list[float]:
    return [
        float(pb.predict(pb.exact_posterior(model()), "p_yes_given_hot", rule="ml").mean),
        pb.exact_posterior(new_day()).probability({"new_play": "Yes"}),
        float(pb.exact_posterior(direct()).mean("p_yes_given").sel(day="Hot")),
    ]


def claims() -> Iterator[Claim]:
    exact = pb.exact_posterior(model())
    best, (plugged_in, factored, straight) = exact.ml(), _three_answers()
    yield Claim("P(Hot | Yes), by ML", best["p_hot_given"][1], 3 / 5, ".6")
    yield Claim("P(Cold | No), by ML", 1 - best["p_hot_given"][0], 3 / 4, ".75")
    yield Claim("P(Yes), by ML", best["p_yes"], 5 / 9, ".56")
    yield Claim("P(Yes), by MAP under the uniform prior", exact.map()["p_yes"], 5 / 9)
    yield Claim(
        "P(Hot), by ML",
        float(pb.predict(exact, "p_hot", rule="ml").mean),
        4 / 9,
        ".447",
        is_slip=True,
    )
    yield Claim("P(Yes | Hot), by ML", plugged_in, 3 / 4, ".75")
    yield Claim(
        "P(Yes), averaged over the posterior",
        float(exact.mean("p_yes")),
        6 / 11,
        estimate=lambda d: d["p_yes"].mean(),
    )
    yield Claim(
        "P(Yes | Hot), with uniform priors on P(Yes) and the tables",
        factored,
        72 / 107,
        variant="new_day",
        estimate=lambda d: d["new_play"].mean(),
    )
    yield Claim(
        "P(Yes | Hot), with a uniform prior on itself",
        straight,
        2 / 3,
        variant="direct",
        estimate=lambda d: d["p_yes_given"].sel(day="Hot").mean(),
    )
    try:
        evidence = math.exp(pb.exact_posterior(noise_free()).log_evidence or 0)
    except pb.ImpossibleDataError:
        evidence = 0.0
    yield Claim("P(D), if the rows were noise-free", evidence, 0, variant="noise_free")


def figure() -> Figure:
    fig, (left, right) = panels(2)
    exact, levels = pb.exact_posterior(direct()), np.linspace(0, 1, 801)
    for day, colour in (("Cold", BLUE), ("Hot", ORANGE)):
        cuts = exact.quantile("p_yes_given", levels).sel(day=day).values
        heights = np.diff(levels) / np.diff(cuts)
        left.plot([0, *(cuts[1:] + cuts[:-1]) / 2, 1], [0, *heights, 0], color=colour, label=day)
    left.set(
        title="Nine rows leave P(Yes | temperature) wide open",
        xlabel="P(Yes | temperature)",
        ylabel="posterior density",
        ylim=(0, None),
    )
    left.legend(frameon=False)
    names = [
        "frequencies\nplugged in",
        "uniform priors on\nP(Yes) and the tables",
        "uniform prior on\nP(Yes | Hot)",
    ]
    labelled_bars(right, names, _three_answers(), [ORANGE, GREEN, BLUE], digits=4)
    right.set(title='Three answers called "Bayes optimal"', ylabel="P(Yes | Hot)")
    return fig


SCENARIO = Scenario(
    "tennis_table",
    "Nine noisy days of tennis",
    "Tennis was played on three of four hot days, and on two of five cold ones. Today is hot. "
    "How likely is a game?",
    {
        "tables": Variant(model, "Uniform priors on P(Yes) and P(Hot | answer)", "tempered"),
        "new_day": Variant(new_day, "The same, with a new hot day"),
        "direct": Variant(direct, "Uniform priors on P(Yes | temperature)", "tempered"),
        "noise_free": Variant(noise_free, "The rows read as noise-free", is_impossible=True),
    },
    claims,
    figure,
    (
        "P(Hot) is printed as .447. The slide's own two terms add up to .446, and it is 4/9 = .444.",
        'The slides say "Bayes optimal" both for averaging over hypotheses and for plugging in '
        "observed frequencies. The first gives .667 or .673 here, and the second .75.",
    ),
)
