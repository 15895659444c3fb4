"""The claims and the picture for ``models/probability_learner.py``."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import expit, log_expit, logsumexp, softmax

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, RED
from ppl_bayes.models.probability_learner import doses, model, network, quadrants
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import panels


def _least_cross_entropy(design: Any, labels: Any) -> Any:
    """Newton's method on the cross-entropy, with nothing from the toolkit."""
    w = np.zeros(design.shape[1])
    for _ in range(30):
        p = expit(design @ w)
        w += np.linalg.solve(design.T * (p * (1 - p)) @ design, design.T @ (labels - p))
    return w


def claims() -> Iterator[Claim]:
    x, labels = doses(40)
    design, signs = np.column_stack([np.ones(40), x]), 2 * labels - 1
    exact, minimiser = pb.exact_posterior(model()), _least_cross_entropy(design, labels)
    best = exact.ml()
    for place, name in enumerate(("bias", "slope")):
        yield Claim(f"The ML {name}", best["w"][place], minimiser[place], "least cross-entropy")
    yield Claim(
        "-log P(D | h) at the ML hypothesis",
        -best.log_score,
        -log_expit(signs * (design @ minimiser)).sum(),
        "the cross-entropy",
    )
    # The trapezoid rule converges geometrically on a smooth density that dies away.
    axis, step = np.linspace(-12, 12, 241, retstep=True)
    w = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    scores = (
        log_expit(signs * (w @ design.T)).sum(axis=1) - (w**2).sum(axis=1) / 18 - np.log(18 * np.pi)
    )
    yield Claim(
        "log P(D), by quadrature", exact.log_evidence or 0, logsumexp(scores) + 2 * np.log(step)
    )
    yield Claim(
        "Posterior mean of the slope",
        exact.mean("w").values[1],
        softmax(scores) @ w[:, 1],
        estimate=lambda d: d["w"][..., 1].mean(),
    )
    yield Claim(
        "Bayes-optimal P(d = 1 | x = 1)",
        pb.predict(exact, "d", data={"x": [1.0]}).mean.item(),
        softmax(scores) @ expit(w.sum(axis=1)),
        estimate=lambda d: expit(d["w"].sum("weight")).mean(),
    )


def figure(network_draws: xr.DataTree | None = None) -> Figure:
    fig, (left, right) = panels(2, width_ratios=[1.3, 1])
    (x, labels), new = doses(40), {"x": np.linspace(-2.5, 2.5, 21)}
    exact = pb.exact_posterior(model())
    band = pb.predict(exact.sample(random_seed=0), "p", model=model(), data=new).interval(0.89)
    left.fill_between(
        new["x"], *band.values.T, color=BLUE, alpha=0.2, linewidth=0, label="89% interval"
    )
    left.plot(new["x"], pb.predict(exact, "d", data=new).mean, color=BLUE, label="Bayes-optimal")
    left.plot(
        new["x"],
        pb.predict(exact, "d", data=new, rule="ml").mean,
        "--",
        color=RED,
        label="ML: least cross-entropy",
    )
    left.plot(x, labels, "k|")
    left.set(title="One logistic unit, by quadrature", xlabel="x", ylabel="P(d = 1 | x)")
    left.legend(frameon=False, loc=(0.55, 0.15))
    (points, labels), axis = quadrants(60), np.linspace(-2.2, 2.2, 31)
    draws = network_draws or pb.sample(network(), method="nuts", random_seed=0, quiet=True)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    chances = pb.predict(
        draws.sel(draw=slice(None, None, 5)), "p", model=network(), data={"x": plane}
    ).mean
    shading = right.contourf(
        axis, axis, chances.values.reshape(31, 31), np.linspace(0, 1, 11), cmap="RdBu_r"
    )
    for label, marker in enumerate("os"):
        right.scatter(
            points[labels == label, 0],
            points[labels == label, 1],
            s=22,
            marker=marker,
            color=("white", "black")[label],
            edgecolors="black",
            linewidths=0.7,
        )
    fig.colorbar(shading, label="Bayes-optimal P(d = 1 | x)")
    right.set(
        title="A network, from draws (black: d = 1)", xlabel="x1", ylabel="x2", aspect="equal"
    )
    return fig


SCENARIO = Scenario(
    "probability_learner",
    "Why cross-entropy?",
    "We see only outcomes of 0 and 1, and want the probability behind them. What should a neural "
    "network, or any other learner, minimise to make the data most likely?",
    {
        "logistic": Variant(model, "One logistic unit"),
        "network": Variant(
            network, "A network on classes that no line separates", "nuts", diagnosed="p"
        ),
    },
    claims,
    figure,
)
