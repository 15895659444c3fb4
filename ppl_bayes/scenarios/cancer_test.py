"""The claims and the picture for ``models/cancer_test.py``."""

import math
from collections.abc import Iterator

from matplotlib.figure import Figure

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, RED
from ppl_bayes.models.cancer_test import model
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import labelled_bars, panels


def claims() -> Iterator[Claim]:
    exact = pb.exact_posterior(model())
    evidence = math.exp(exact.log_evidence or 0)
    healthy, ill = exact.marginal("cancer").values
    yield Claim("P(+ | cancer) P(cancer)", ill * evidence, 0.00784, ".0078")
    yield Claim("P(+ | no cancer) P(no cancer)", healthy * evidence, 0.02976, ".0298")
    yield Claim("P(+), their sum", evidence, 0.0376, from_evidence=lambda p: p)
    yield Claim("P(cancer | +)", ill, 49 / 235, ".21", estimate=lambda d: d["cancer"].mean())
    yield Claim(
        "P(no cancer | +)", healthy, 186 / 235, ".79", estimate=lambda d: 1 - d["cancer"].mean()
    )
    yield Claim(
        "The MAP hypothesis (0 is no cancer)",
        exact.map()["cancer"],
        0,
        "no cancer",
        estimate=lambda d: d["cancer"].mean() > 0.5,
    )
    yield Claim("The ML hypothesis (1 is cancer)", exact.ml()["cancer"], 1)
    uniform = pb.exact_posterior(model(prior=0.5))
    yield Claim("Under a uniform prior, MAP is ML (1 is cancer)", uniform.map()["cancer"], 1)


def figure() -> Figure:
    fig, (left, middle, right) = panels(3)
    exact, names = pb.exact_posterior(model()), ["no cancer", "cancer"]
    likelihoods = [math.exp(pb.exact_posterior(model(prior=p)).log_evidence or 0) for p in (0, 1)]
    labelled_bars(left, names, likelihoods, [BLUE, RED])
    left.set(title="Likelihood: ML says cancer", ylabel="P(+ | h)")
    labelled_bars(middle, names, exact.marginal("cancer"), [BLUE, RED])
    middle.set(title="Posterior: MAP says no cancer", ylabel="P(h | +)")
    chances = [pb.exact_posterior(model(results=(1,) * n)).mean("cancer") for n in range(4)]
    labelled_bars(right, list("0123"), chances, RED)
    right.set(
        title="A second positive test would turn it",
        xlabel="independent positive tests",
        ylabel="P(cancer | tests)",
    )
    return fig


SCENARIO = Scenario(
    "cancer_test",
    "A positive test for a rare cancer",
    "Eight people in a thousand have a cancer. A test finds 98% of them, and wrongly flags 3% of "
    "the rest. A patient tests positive: what should we believe?",
    {"one_test": Variant(model, "One positive test")},
    claims,
    figure,
)
