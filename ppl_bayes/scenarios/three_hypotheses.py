"""The claims and the picture for ``models/three_hypotheses.py``."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREEN, ORANGE, RED
from ppl_bayes.models.three_hypotheses import model
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import labelled_bars, panels

reordered = partial(model, posterior=(0.3, 0.4, 0.3), votes=(0, 1, 0))


def _errors(exact: pb.Posterior) -> list[float]:
    """Of the optimal, Gibbs and MAP rules, if the truth is drawn from the posterior."""
    truth = exact.marginal("label").values
    optimal, best = (
        int(pb.predict(exact, "label", rule=rule).labels) for rule in ("optimal", "map")
    )
    drawn = float(pb.predict(exact, "label", rule="gibbs").mean)
    return [1 - truth[optimal], drawn * truth[0] + (1 - drawn) * truth[1], 1 - truth[best]]


def claims() -> Iterator[Claim]:
    for variant, build, order in (
        ("first", model, ".4, .3, .3"),
        ("second", reordered, ".3, .4, .3"),
    ):
        exact = pb.exact_posterior(build())
        claim = partial(Claim, variant=variant)
        yield claim(
            f"P(positive), with posteriors {order}",
            exact.probability({"label": 1}),
            0.4,
            ".4",
            estimate=lambda d: d["label"].mean(),
        )
        yield claim(
            f"P(negative), with posteriors {order}",
            exact.probability({"label": 0}),
            0.6,
            ".6",
            estimate=lambda d: 1 - d["label"].mean(),
        )
        yield claim(
            f"The MAP hypothesis's label (1 is positive), with {order}",
            int(pb.predict(exact, "label", rule="map").labels),
            1,
            "positive",
        )
        yield claim(
            f"The Bayes-optimal label (0 is negative), with {order}",
            int(pb.predict(exact, "label").labels),
            0,
            "negative",
            estimate=lambda d: d["label"].mean() > 0.5,
        )
    optimal, gibbs, best = _errors(pb.exact_posterior(model()))
    yield Claim(
        "Expected error of the optimal rule", optimal, 0.4, estimate=lambda d: d["label"].mean()
    )
    yield Claim(
        "Expected error of the Gibbs rule", gibbs, 0.48, estimate=lambda d: 2 * d["label"].var()
    )
    yield Claim(
        "Expected error of the MAP rule", best, 0.6, estimate=lambda d: 1 - d["label"].mean()
    )


def figure() -> Figure:
    fig, (left, middle, right) = panels(3)
    exact = pb.exact_posterior(model())
    labelled_bars(
        left,
        ["h1\npositive", "h2\nnegative", "h3\nnegative"],
        exact.marginal("h"),
        [RED, BLUE, BLUE],
    )
    left.set(title="The best hypothesis says positive", ylabel="P(h | D)")
    labelled_bars(middle, ["negative", "positive"], exact.marginal("label"), [BLUE, RED])
    middle.set(title="The best label is negative", ylabel="P(label | D)")
    labelled_bars(right, ["optimal", "Gibbs", "MAP"], _errors(exact), [GREEN, ORANGE, RED])
    right.set(title="What each rule costs", ylabel="expected error")
    return fig


SCENARIO = Scenario(
    "three_hypotheses",
    "The best hypothesis is not the best prediction",
    "Three hypotheses have posteriors .4, .3 and .3. Only the most probable calls a new instance "
    "positive. What should we call it?",
    {
        "first": Variant(model, "Posteriors .4, .3, .3"),
        "second": Variant(reordered, "Posteriors .3, .4, .3"),
    },
    claims,
    figure,
)
