"""How long a model with no reference takes to be refused, against compiling its density once.

Both are in CPU seconds, in one process whose code is loaded. PyTensor's caches are as it finds them.
"""

import time
import warnings

import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

import ppl_bayes as pb

ROWS, COLUMNS, STEPS = 5000, 300, 100_000


def small_network(rng: np.random.Generator) -> None:
    hidden = pm.math.tanh(rng.normal(size=(500, 10)) @ pm.Normal("inner", shape=(10, 10)))
    pm.Bernoulli("y", logit_p=hidden @ pm.Normal("outer", shape=10), observed=rng.random(500) < 0.5)


def twelve_normals(rng: np.random.Generator) -> None:
    means, sds = pm.Normal("means", 0, 5, shape=12), pm.HalfNormal("sds", shape=12)
    pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(12)), means, sds, observed=rng.normal(size=1000)
    )


def ising_grid(rng: np.random.Generator) -> None:
    spins = 2 * pm.Bernoulli("up", 0.5, shape=(40, 40)) - 1
    pm.Potential("bonds", 0.4 * (spins[1:] * spins[:-1] + (spins[:, 1:] * spins[:, :-1]).T).sum())


def robust_lasso(rng: np.random.Generator) -> None:
    mean = rng.normal(size=(ROWS, COLUMNS)) @ pm.Laplace("beta", 0, 1, shape=COLUMNS)
    pm.StudentT("y", 4, mu=mean, sigma=pm.HalfNormal("noise"), observed=rng.normal(size=ROWS))


def horseshoe(rng: np.random.Generator) -> None:
    beta = pm.Normal("unit", shape=COLUMNS) * pm.HalfCauchy("scales", 1, shape=COLUMNS)
    mean = rng.normal(size=(ROWS, COLUMNS)) @ beta
    pm.Normal("y", mean, pm.HalfNormal("noise"), observed=rng.normal(size=ROWS))


def random_walk(rng: np.random.Generator) -> None:
    step, start = pm.HalfNormal("step"), pm.Normal.dist()
    level = pm.GaussianRandomWalk("level", 0, step, init_dist=start, shape=STEPS)
    pm.Poisson("y", pm.math.exp(level), observed=rng.poisson(2, STEPS))


def running_sum(rng: np.random.Generator) -> None:
    level = pm.HalfNormal("step") * pm.Normal("pushes", shape=STEPS).cumsum()
    pm.Poisson("y", pm.math.exp(level), observed=rng.poisson(2, STEPS))


CASES = [
    small_network,
    twelve_normals,
    ising_grid,
    robust_lasso,
    horseshoe,
    random_walk,
    running_sum,
]


def seconds_to_refuse(model: pm.Model) -> float:
    start = time.process_time()
    try:
        pb.reference_posterior(model, n_jobs=1, progressbar=False)
    except pb.IntractableModelError:
        return time.process_time() - start
    raise RuntimeError("The model was solved.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    print("| Case | Refusal, s | `compile_logp` and a call, s |")
    for number, case in enumerate([small_network, *CASES]):  # the first loads both sides' code
        with pm.Model() as model:
            case(np.random.default_rng(0))
        ours, point, start = seconds_to_refuse(model), model.initial_point(), time.process_time()
        model.compile_logp()(point)
        if number:
            print(
                f"| `{case.__name__}` | {ours:.1f} | {time.process_time() - start:.1f} |",
                flush=True,
            )
