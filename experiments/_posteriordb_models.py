"""The models of posteriordb (Magnusson and others 2025) in PyMC, by their names there."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

Data = dict[str, Any]
log = np.log


def centre(x: Any) -> Any:
    return x - x.mean()


def scale(x: Any) -> Any:
    return centre(x) / x.std(ddof=1)


def crossed(a: Any, b: Any) -> Any:
    return [a, b, a * b]


def linear(y: Any, columns: list[Any], sigma: Any = pm.HalfFlat) -> None:
    x = np.column_stack([np.ones(len(y)), *columns])
    pm.Normal("y", x @ pm.Flat("beta", shape=x.shape[1]), sigma("sigma"), observed=y)


def logistic(y: Any, columns: list[Any]) -> None:
    x = np.column_stack(columns)
    pm.Bernoulli("y", logit_p=pm.Flat("alpha") + x @ pm.Flat("beta", shape=x.shape[1]), observed=y)


def kid(d: Data, columns: list[Any]) -> None:
    linear(d["kid_score"], columns, partial(pm.HalfCauchy, beta=2.5))


def shrub(d: Data, *names: str) -> None:
    area = d["diam1"] * d["diam2"]
    d = d | {"area": area, "volume": area * d["canopy_height"], "shape": d["diam1"] / d["diam2"]}
    linear(log(d["weight"]), [d[name] if name == "group" else log(d[name]) for name in names])


def nes(d: Data) -> None:
    ages = [d["age_discrete"] == age for age in (2, 3, 4)]
    linear(
        d["partyid7"], [d["real_ideo"], d["race_adj"], *ages, d["educ1"], d["gender"], d["income"]]
    )


def blr(d: Data) -> None:
    pm.Normal(
        "y", d["X"] @ pm.Normal("beta", 0, 10, shape=5), pm.HalfNormal("sigma", 10), observed=d["y"]
    )


def kilpisjarvi(d: Data) -> None:
    alpha, beta = (
        pm.Normal("alpha", d["pmualpha"], d["psalpha"]),
        pm.Normal("beta", d["pmubeta"], d["psbeta"]),
    )
    pm.Normal("y", alpha + beta * d["x"], pm.HalfFlat("sigma"), observed=d["y"])


def radon_pooled(d: Data) -> None:
    mean = pm.Normal("alpha", 0, 10) + pm.Normal("beta", 0, 10) * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=d["log_radon"])


def eight_schools_noncentered(d: Data) -> None:
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("offset", shape=8)
    pm.Normal("y", pm.Deterministic("theta", theta), d["sigma"], observed=d["y"])


def autoregression(d: Data) -> None:
    lags = np.column_stack([d["y"][5 - k : -k] for k in range(1, 6)])
    mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d["y"][5:])


def arma11(d: Data) -> None:
    y, mu, phi, theta = (
        d["y"],
        pm.Normal("mu", 0, 10),
        pm.Normal("phi", 0, 2),
        pm.Normal("theta", 0, 2),
    )
    surprise = y - mu - phi * pt.concatenate([mu[None], y[:-1]])
    errors = pytensor.scan(
        lambda s, e, t: s - t * e, surprise, pt.zeros(()), theta, return_updates=False
    )
    pm.Potential("y", pm.logp(pm.Normal.dist(0, pm.HalfCauchy("sigma", 2.5)), errors).sum())


def garch11(d: Data) -> None:
    y, mu, alpha0 = d["y"], pm.Flat("mu"), pm.HalfFlat("alpha0")
    shares = pm.Dirichlet("shares", np.ones(3))  # flat on alpha1 + beta1 < 1
    alpha1, beta1 = pm.Deterministic("alpha1", shares[0]), pm.Deterministic("beta1", shares[1])
    first, pushes = pt.as_tensor(np.float64(0.25)), alpha0 + alpha1 * (y[:-1] - mu) ** 2
    rest = pytensor.scan(
        lambda push, v, b: push + b * v, pushes, first, beta1, return_updates=False
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], rest])), observed=y)


def ascending(name: str, mean: Any, sd: Any, positive: bool = False) -> Any:
    x = pm.Normal(name, mean, sd, shape=2, initval=[0.5, 3.0])
    pm.Potential(
        f"{name}_order",
        pt.switch((x[0] < x[1]) & (x[0] > (0 if positive else -np.inf)), 0, -np.inf),
    )
    return x


def low_dim_gauss_mix(d: Data) -> None:
    mu = pm.Normal(
        "mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1]
    )
    theta = pm.Beta("theta", 5, 5)
    pm.NormalMixture(
        "y",
        pt.stack([theta, 1 - theta]),
        mu,
        sigma=pm.HalfNormal("sigma", 2, shape=2),
        observed=d["y"],
    )


def hidden_states(steps: int, alpha: Any) -> Any:
    moves = pt.stack([pm.Dirichlet("theta1", alpha[0]), pm.Dirichlet("theta2", alpha[1])])
    state = pm.Bernoulli("state", 0.5, shape=steps)
    pm.Potential("chain", pt.log(moves[state[:-1], state[1:]]).sum())
    return state


def hmm_example(d: Data) -> None:
    pm.Normal(
        "y",
        ascending("mu", [3, 10], 1, True)[hidden_states(100, np.ones((2, 2)))],
        1,
        observed=d["y"],
    )


def hmm_drive(d: Data, *, exponential: bool) -> None:
    state = hidden_states(416, d["alpha"])
    for name, rate in (("u", "phi"), ("v", "lambda")):
        each = ascending(rate, [0, 3], 1, exponential)[state]
        if exponential:
            pm.Exponential(name, each, observed=d[name])
        else:
            pm.Normal(name, each, 0.1, observed=d[name])


def kernel(d: Data) -> Any:
    gaps = (d["x"][:, None] - d["x"]) ** 2
    return pm.HalfNormal("alpha", 2) ** 2 * pt.exp(-gaps / (2 * pm.Gamma("rho", 25, 4) ** 2))


def gp_regr(d: Data) -> None:
    pm.MvNormal(
        "y", np.zeros(11), cov=kernel(d) + pm.HalfNormal("sigma", 1) * np.eye(11), observed=d["y"]
    )


def gp_pois_regr(d: Data) -> None:
    f = pt.linalg.cholesky(kernel(d) + 1e-10 * np.eye(11)) @ pm.Normal("white", shape=11)
    pm.Poisson("k", pt.exp(pm.Deterministic("f", f)), observed=d["k"])


def captures(d: Data) -> None:
    z = pm.Bernoulli("z", pm.Uniform("omega", 0, 1), shape=237)
    pm.Bernoulli("y", z[:, None] * pm.Uniform("p", 0, 1), observed=d["y"])


def dogs(d: Data, *, logit: bool) -> None:
    shocks = d["y"].cumsum(1) - d["y"]
    avoided = np.arange(25) - shocks
    if logit:
        beta = pm.Normal("beta", 0, 100, shape=3)
        pm.Bernoulli("y", logit_p=beta[0] + beta[1] * avoided + beta[2] * shocks, observed=d["y"])
    else:
        pm.Bernoulli(
            "y", pm.Uniform("a", 0, 1) ** shocks * pm.Uniform("b", 0, 1) ** avoided, observed=d["y"]
        )


def wells_dist(d: Data) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Bernoulli("y", logit_p=beta[0] + beta[1] * d["dist"], observed=d["switched"])


SIZES = ["diam1", "diam2", "canopy_height", "total_height", "density", "group"]
MODELS = {
    "earn_height": lambda d: linear(d["earn"], [d["height"]]),
    "log10earn_height": lambda d: linear(np.log10(d["earn"]), [d["height"]]),
    "logearn_height": lambda d: linear(log(d["earn"]), [d["height"]]),
    "logearn_height_male": lambda d: linear(log(d["earn"]), [d["height"], d["male"]]),
    "logearn_interaction": lambda d: linear(log(d["earn"]), crossed(d["height"], d["male"])),
    "logearn_interaction_z": lambda d: linear(
        log(d["earn"]), crossed(scale(d["height"]), d["male"])
    ),
    "logearn_logheight_male": lambda d: linear(log(d["earn"]), [log(d["height"]), d["male"]]),
    "kidscore_momhs": lambda d: kid(d, [d["mom_hs"]]),
    "kidscore_momiq": lambda d: kid(d, [d["mom_iq"]]),
    "kidscore_momhsiq": lambda d: kid(d, [d["mom_hs"], d["mom_iq"]]),
    "kidscore_interaction": lambda d: kid(d, crossed(d["mom_hs"], d["mom_iq"])),
    "kidscore_interaction_c": lambda d: linear(
        d["kid_score"], crossed(centre(d["mom_hs"]), centre(d["mom_iq"]))
    ),
    "kidscore_interaction_c2": lambda d: linear(
        d["kid_score"], crossed(d["mom_hs"] - 0.5, d["mom_iq"] - 100)
    ),
    "kidscore_interaction_z": lambda d: linear(
        d["kid_score"], crossed(scale(d["mom_hs"]) / 2, scale(d["mom_iq"]) / 2)
    ),
    "kidscore_mom_work": lambda d: linear(
        d["kid_score"], [d["mom_work"] == work for work in (2, 3, 4)]
    ),
    "mesquite": lambda d: linear(d["weight"], [d[name] for name in SIZES]),
    "logmesquite": lambda d: shrub(d, *SIZES),
    "logmesquite_logvolume": lambda d: shrub(d, "volume"),
    "logmesquite_logva": lambda d: shrub(d, "volume", "area", "group"),
    "logmesquite_logvas": lambda d: shrub(
        d, "volume", "area", "shape", "total_height", "density", "group"
    ),
    "logmesquite_logvash": lambda d: shrub(d, "volume", "area", "shape", "total_height", "group"),
    "sesame_one_pred_a": lambda d: linear(d["watched"], [d["encouraged"]]),
    "nes_logit_model": lambda d: logistic(d["vote"], [d["income"]]),
    "wells_dist100_model": lambda d: logistic(d["switched"], [d["dist"] / 100]),
    "wells_dist100ars_model": lambda d: logistic(d["switched"], [d["dist"] / 100, d["arsenic"]]),
    "wells_interaction_c_model": lambda d: logistic(
        d["switched"], crossed(centre(d["dist"]) / 100, centre(d["arsenic"]))
    ),
    "hmm_drive_0": partial(hmm_drive, exponential=True),
    "hmm_drive_1": partial(hmm_drive, exponential=False),
    "dogs": partial(dogs, logit=True),
    "dogs_hierarchical": partial(dogs, logit=False),
    "arK": autoregression,
    "M0_model": captures,
} | {
    build.__name__: build
    for build in (
        nes,
        blr,
        kilpisjarvi,
        radon_pooled,
        eight_schools_noncentered,
        arma11,
        garch11,
        low_dim_gauss_mix,
        hmm_example,
        gp_regr,
        gp_pois_regr,
        wells_dist,
    )
}
