"""The claims and the picture for ``models/gaussian_regression.py``."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREY, RED
from ppl_bayes.models.gaussian_regression import examples, model, unknown_noise
from ppl_bayes.scenarios.scenario import Claim, Scenario, Variant
from ppl_bayes.scenarios.style import panels


def claims() -> Iterator[Claim]:
    x, d = examples(12, 0.8)
    design = np.column_stack([np.ones(12), x])
    least_squares = np.linalg.lstsq(design, d)[0]
    known, unknown = pb.exact_posterior(model()), pb.exact_posterior(unknown_noise())
    for place, name in enumerate(("intercept", "slope")):
        yield Claim(f"The ML {name}", known.ml()["w"][place], least_squares[place], "least squares")
    yield Claim(
        "The ML slope, with the noise unknown",
        unknown.ml()["w"][1],
        least_squares[1],
        "least squares",
    )
    yield Claim(
        "The MAP slope, under a uniform prior",
        pb.exact_posterior(model(prior_sd=None)).map()["w"][1],
        least_squares[1],
    )
    covariance = np.linalg.inv(design.T @ design / 0.8**2 + np.eye(2) / 4)
    mean = covariance @ design.T @ d / 0.8**2
    yield Claim(
        "Gaussian posterior mean of the slope",
        known.mean("w").values[1],
        mean[1],
        estimate=lambda d: d["w"][..., 1].mean(),
    )
    yield Claim(
        "Gaussian posterior SD of the slope",
        known.sd("w").values[1],
        covariance[1, 1] ** 0.5,
        estimate=lambda d: d["w"][..., 1].std(),
    )
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 4)
    mean = covariance @ design.T @ d
    shape, rate = 2 + 12 / 2, 1 + (d @ d - mean @ design.T @ d) / 2
    yield Claim(
        "Student-t 90% quantile of the slope",
        unknown.quantile("w", 0.9).values[1],
        stats.t.ppf(0.9, 2 * shape, mean[1], np.sqrt(covariance[1, 1] * rate / shape)),
        variant="unknown_noise",
        estimate=lambda d: np.quantile(d["w"][..., 1], 0.9),
    )
    yield Claim(
        "Posterior mean of the noise variance",
        float(unknown.mean("variance")),
        rate / (shape - 1),
        variant="unknown_noise",
        estimate=lambda d: d["variance"].mean(),
    )


def figure() -> Figure:
    fig, grid = panels(2, sharey=True)
    (x, d), new = examples(12, 0.8), {"x": np.linspace(-1.6, 1.6, 41)}
    for axes, build, title in zip(
        grid, (model, unknown_noise), ("Known noise: Gaussian", "Unknown noise: Student-t")
    ):
        exact = pb.exact_posterior(build())
        for name, alpha, label in (
            ("d", 0.13, "89% for a new point"),
            ("line", 0.3, "89% for the line"),
        ):
            prediction = pb.predict(exact, name, data=new)
            axes.fill_between(
                new["x"],
                *prediction.interval(0.89).values.T,
                color=BLUE,
                alpha=alpha,
                linewidth=0,
                label=label,
            )
        axes.plot(new["x"], prediction.mean, color=BLUE, label="posterior mean")
        axes.plot(
            new["x"],
            pb.predict(exact, "line", data=new, rule="ml").mean,
            "--",
            color=RED,
            label="ML: least squares",
        )
        axes.vlines(x, d, pb.predict(exact, "line", rule="ml").mean, color=GREY, linewidth=1)
        axes.plot(x, d, "ko", markersize=4)
        axes.set(title=title, xlabel="x")
    grid[0].set_ylabel("d")
    grid[0].legend(frameon=False, loc="upper left")
    return fig


SCENARIO = Scenario(
    "gaussian_regression",
    "Why least squares?",
    "A real-valued target is seen through independent Gaussian noise of one variance. Which line "
    "makes the data most likely, and how sure can we be of it?",
    {
        "known_noise": Variant(model, "The noise is known"),
        "unknown_noise": Variant(unknown_noise, "The noise is learned", "tempered"),
    },
    claims,
    figure,
)
