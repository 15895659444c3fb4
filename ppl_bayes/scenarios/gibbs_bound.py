"""The claims and the picture for ``models/gibbs_bound.py``."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ppl_bayes as pb
from ppl_bayes.base.colours import GREEN, GREY, ORANGE, RED
from ppl_bayes.models.gibbs_bound import model, two_hypotheses
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import labelled_bars, panels


def _errors(p: Any) -> Any:
    """Of the optimal and Gibbs rules, where the label is 1 with probability ``p``."""
    return np.array([np.minimum(p, 1 - p).mean(), (2 * p * (1 - p)).mean()])


def _expected_errors(seen_at: tuple[int, ...]) -> Any:
    """Averaged over targets from the prior, their training labels, and all instances."""
    exact, total = pb.exact_posterior(model(seen_at=seen_at)), np.zeros(2)
    for labels in itertools.product((0, 1), repeat=len(seen_at)):
        learned = exact.given({"seen": np.array(labels, int)})
        total += exact.probability({"seen": np.array(labels, int)}) * _errors(
            learned.mean("chance").values
        )
    return total


def _sampled_errors(draws: xr.Dataset) -> Any:
    data_set, chances = (
        (draws["seen"].values @ [1, 2]).ravel(),
        draws["chance"].values.reshape(-1, 12),
    )
    return sum(
        (data_set == d).mean() * _errors(chances[data_set == d].mean(axis=0)) for d in set(data_set)
    )


def _by_plain_sums() -> Any:
    chance, total = np.where(np.arange(12) >= np.arange(13)[:, None], 0.95, 0.05), np.zeros(2)
    for labels in itertools.product((0, 1), repeat=2):
        joint = np.where(labels, chance[:, [3, 8]], 1 - chance[:, [3, 8]]).prod(axis=1) / 13
        total += joint.sum() * _errors(joint @ chance / joint.sum())
    return total


def _breaks() -> dict[str, tuple[float, float]]:
    """Optimal and Gibbs errors on one instance, under the theorem's conditions and without them."""

    def against(truth: float, exact: pb.Posterior, positive: float) -> tuple[float, float]:
        return abs(int(pb.predict(exact, "label").labels) - truth), positive * (1 - truth) + (
            1 - positive
        ) * truth

    soft, hard = (pb.exact_posterior(two_hypotheses(chances=(p, 0.0))) for p in (0.51, 1.0))
    truth = soft.probability({"label": 1})
    votes = [int(pb.predict(soft.given({"h": h}), "label").labels) for h in (0, 1)]
    drawn, guessed = (float(pb.predict(each, "label", rule="gibbs").mean) for each in (soft, hard))
    return {
        "label drawn": against(truth, soft, drawn),
        "most likely label": against(truth, soft, float(soft.marginal("h").values @ votes)),
        "wrong prior": against(0.01, hard, guessed),
        "fixed target": against(0.0, hard, guessed),
    }


def claims() -> Iterator[Claim]:
    (optimal, gibbs), reference = _expected_errors((3, 8)), _by_plain_sums()
    yield Claim(
        "E[Bayes error], over thresholds from the prior",
        optimal,
        reference[0],
        estimate=lambda d: _sampled_errors(d)[0],
    )
    yield Claim(
        "E[Gibbs error], over thresholds from the prior",
        gibbs,
        reference[1],
        estimate=lambda d: _sampled_errors(d)[1],
    )
    yield Claim(
        "Their ratio",
        gibbs / optimal,
        reference[1] / reference[0],
        "at most 2",
        estimate=lambda d: np.divide(*_sampled_errors(d)[::-1]),
    )
    breaks, variant = _breaks(), "two_hypotheses"
    yield Claim(
        "Bayes error, with .1 on P(+) = .51 and .9 on P(+) = 0",
        breaks["label drawn"][0],
        0.051,
        variant=variant,
        estimate=lambda d: d["label"].mean(),
    )
    yield Claim(
        "Gibbs error there, drawing the label",
        breaks["label drawn"][1],
        2 * 0.051 * 0.949,
        variant=variant,
        estimate=lambda d: 2 * d["label"].var(),
    )
    yield Claim(
        "Gibbs error there, taking the most likely label",
        breaks["most likely label"][1],
        0.1408,
        variant=variant,
        estimate=lambda d: (share := (d["h"] == 0).mean()) + d["label"].mean() * (1 - 2 * share),
    )
    yield Claim(
        "Gibbs over Bayes error, believing .1 where the truth is .01",
        np.divide(*breaks["wrong prior"][::-1]),
        10.8,
    )
    yield Claim(
        "Gibbs error on a fixed target, on which Bayes never errs",
        breaks["fixed target"][1] - breaks["fixed target"][0],
        0.1,
    )


def figure() -> Figure:
    fig, (left, middle, right) = panels(3)
    p = np.linspace(0, 1, 201)
    order = (6, 3, 9, 1, 10, 4, 7)
    for axes, x, (optimal, gibbs) in (
        (left, p, np.transpose([_errors(each) for each in p])),
        (middle, np.arange(8), np.transpose([_expected_errors(order[:n]) for n in range(8)])),
    ):
        axes.plot(x, 2 * optimal, "--", color=GREY, label="twice Bayes")
        axes.plot(x, gibbs, color=ORANGE, label="Gibbs")
        axes.plot(x, optimal, color=GREEN, label="Bayes-optimal")
        axes.set_ylim(0, None)
    left.set(title="On one instance", xlabel="P(positive | D)", ylabel="expected error")
    middle.set(title="Averaged over thresholds", xlabel="training examples")
    middle.legend(frameon=False)
    ratios = {name.replace(" label", "\nlabel"): g / b for name, (b, g) in _breaks().items() if b}
    labelled_bars(right, list(ratios), ratios.values(), [GREEN, RED, RED])
    right.axhline(2, color=GREY, linestyle="--", zorder=0)
    right.set(title="Two ways to break the bound", ylabel="Gibbs error / Bayes error")
    return fig


SCENARIO = Scenario(
    "gibbs_bound",
    "The price of one random hypothesis",
    "Averaging over all hypotheses is costly. The Gibbs classifier draws just one from the posterior "
    "for each instance. How much worse can that be?",
    {
        "thresholds": Variant(model, "Thresholds and their training labels, drawn from the prior"),
        "two_hypotheses": Variant(two_hypotheses, "Two probabilistic hypotheses"),
    },
    claims,
    figure,
)
