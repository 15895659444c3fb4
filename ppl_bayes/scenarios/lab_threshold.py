"""The claims and the picture for ``models/lab_threshold.py``."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREEN, GREY, ORANGE, RED
from ppl_bayes.models.lab_threshold import model
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import panels


def _best(prevalence: float) -> pb.Threshold:
    return pb.best_threshold(model(prevalence), score="reading", label="cancer")


def _lecture_cut(rule: pb.Threshold) -> float:
    return float(
        optimize.brentq(lambda cut: rule.at(cut).false_positive_rate - 0.03, -9, 9, xtol=1e-14)
    )


def _separation() -> float:
    """With unit variances, the log odds rise by the distance between the means for each unit read."""
    chances = [pb.exact_posterior(model(reading=x)).probability({"cancer": 1}) for x in (2, 3)]
    return float(np.diff(special.logit(chances))[0])


def claims() -> Iterator[Claim]:
    rare, even = _best(0.008), _best(0.5)
    cut = _lecture_cut(rare)
    yield Claim("Distance between the class means", _separation(), 3.93454, digits=5)
    yield Claim(
        "False negatives, at the cut with 3% false positives",
        rare.at(cut).false_negative_rate,
        0.02,
        ".02",
    )
    yield Claim("(FP + FN) / 2 at that cut", even.at(cut).expected_loss, 0.025, "(FP + FN) / 2")
    yield Claim("(FP + FN) / 2 at the best cut", even.expected_loss, 0.024576, digits=6)
    yield Claim(
        "Error rate at that cut, at prevalence .008",
        rare.at(cut).expected_loss,
        0.02992,
        "(FP + FN) / 2",
        is_slip=True,
    )
    yield Claim(
        "Error rate at the best cut, at prevalence .008", rare.expected_loss, 0.002532, digits=6
    )
    yield Claim("That best cut, above the healthy mean", rare.cut, 3.19239, digits=5)
    apart = stats.norm.ppf(0.97) + stats.norm.ppf(0.98)
    for variant, prevalence in (("rare", 0.008), ("balanced", 0.5)):
        yield Claim(
            f"P(cancer | reading 3), at prevalence {prevalence}",
            pb.exact_posterior(model(prevalence)).probability({"cancer": 1}),
            special.expit(special.logit(prevalence) + apart * (3 - apart / 2)),
            variant=variant,
            estimate=lambda d: d["cancer"].mean(),
        )


def figure() -> Figure:
    fig, (left, middle, right) = panels(3, width_ratios=[1.5, 1, 1.2])
    rare, even, x = _best(0.008), _best(0.5), np.linspace(-3.2, 7.2, 261)
    cut, apart = _lecture_cut(rare), _separation()
    for mean, colour, name, wrong in (
        (0, BLUE, "no cancer", x >= cut),
        (apart, RED, "cancer", x <= cut),
    ):
        left.plot(x, stats.norm.pdf(x, mean), color=colour)
        left.text(mean, 0.41, name, color=colour, ha="center")
        left.fill_between(x, stats.norm.pdf(x, mean), where=wrong.tolist(), color=colour, alpha=0.5)
    left.axvline(cut, color="black", linewidth=1)
    arrow = {"arrowstyle": "-", "color": GREY}
    left.annotate("3% false\npositives", (2.2, 0.012), (3.1, 0.06), color=BLUE, arrowprops=arrow)
    left.annotate("2% false\nnegatives", (1.6, 0.012), (-0.9, 0.06), color=RED, arrowprops=arrow)
    left.set(title="The lectures' cut", xlabel="reading", ylabel="density", ylim=(0, 0.45))
    rules = [rare.at(each) for each in x]
    middle.plot(
        [r.false_positive_rate for r in rules],
        [1 - r.false_negative_rate for r in rules],
        color=GREY,
    )
    for rule, colour, name in (
        (rare.at(cut), "black", "the lectures' cut"),
        (rare, GREEN, "best at prevalence .008"),
    ):
        middle.plot(
            rule.false_positive_rate, 1 - rule.false_negative_rate, "o", color=colour, label=name
        )
    middle.set(
        title="ROC curve",
        xlabel="false-positive rate",
        ylabel="true-positive rate",
        xlim=(-0.01, 0.2),
        ylim=(0.6, 1.01),
    )
    middle.legend(loc="lower right", frameon=False)
    for best, colour, name in (
        (even, ORANGE, "equally likely classes"),
        (rare, GREEN, "prevalence .008"),
    ):
        right.semilogy(x, [best.at(each).expected_loss for each in x], color=colour, label=name)
        right.plot(best.cut, best.expected_loss, "o", color=colour)
    right.axvline(cut, color="black", linewidth=1)
    right.set(
        title="The best cut depends on prevalence",
        xlabel="cut",
        ylabel="error rate",
        xlim=(0, 6),
        ylim=(1e-3, 4),
    )
    right.legend(loc="upper right", frameon=False, fontsize="small")
    return fig


SCENARIO = Scenario(
    "lab_threshold",
    "Where to cut a continuous test",
    "Behind the positive or negative result is a continuous reading. Moving the cut trades false "
    "positives for false negatives. Where should it be?",
    {
        "rare": Variant(model, "A reading of 3, at prevalence .008"),
        "balanced": Variant(
            partial(model, prevalence=0.5), "A reading of 3, with equally likely classes"
        ),
    },
    claims,
    figure,
    (
        "The slides call (FP + FN) / 2 the error rate. "
        "It is that only when the two classes are equally likely.",
    ),
)
