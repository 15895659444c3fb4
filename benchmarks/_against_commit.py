"""Our side of the benchmarks, against an earlier commit's package in the same run.

    python benchmarks/_against_commit.py COMMIT [part of a name ...]

The two alternate in fresh processes, and each keeps its best time, so compiling is left out.
"""

import gc
import subprocess
import sys
import tarfile
import tempfile
import warnings
from functools import partial

import applied
import enumeration
import latent
import long_data
import networks
import numpy as np
import samplers
from _common import NETWORKS, ROOT, in_fresh_process, timed
from cases import applied_cases, kinds

import ppl_bayes as pb
from ppl_bayes import learners

REPEATS = 2


def sampled(model: object) -> float:
    return timed(lambda: pb.sample(model, random_seed=1, n_jobs=1, progressbar=False))[0]


def questions(name: str) -> float:
    """Of the kind of model, with all that both commits answer exactly."""
    model = kinds.KINDS[name].model()

    def ask() -> None:
        exact, x = pb.exact_posterior(model), model["x"]
        exact.summary(), exact.hdi("x"), exact.mean(x**2), exact.sample(10_000, random_seed=1)
        if "hyperprior" not in name:
            exact.map(), exact.probability(x[1] > x[0]), exact.quantile(x[1] - x[0], 0.1)

    return timed(ask)[0]


def verdict(name: str) -> float:
    exact = pb.reference_posterior(applied_cases.CASES[name]()[0], random_seed=1)
    draws = exact.sample(random_seed=1)
    return timed(lambda: pb.check_draws(draws, exact))[0]


def fitted(name: str, rows: int, **options: object) -> float:
    X = np.random.default_rng(0).normal(size=(rows, 8)).round(1)
    y = X[:, 0] + X[:, 1] * X[:, 2]
    y, learner = y if "Regressor" in name else y > 0, getattr(learners, name)(**options)
    predict = getattr(learner, "predict_interval", learner.predict)
    return timed(lambda: (learner.fit(X, y), predict(X[:2000])))[0]


SAMPLED = ("schools_centred", "tumour_rates", "hospital_logits", *latent.BUGS)
ARMS = [f"{x}{form}" for x in ("Beta", "Gamma", "Normal") for form in ("", ", hyperprior")]
WORK = {
    **{f"summary of {x}": partial(applied.exact, x) for x in applied_cases.CASES},
    **{f"sampling {x}": lambda x=x: sampled(latent.case(x)[0]) for x in SAMPLED},
    **{f"questions on {x}": partial(questions, x) for x in [*ARMS, "Pareto, chosen prior"]},
    **{f"verdict on {x}": partial(verdict, x) for x in ("tumour_rates", "site_occupancy")},
    "tempering": lambda: sampled(samplers.build(next(iter(samplers.hard_cases())))),
    "enumeration": partial(enumeration.enumerate_all, 0.5),
    "cancer test": partial(enumeration.cancer, "ours"),
    "long regression": partial(long_data.solve, 10**6),
    "long chain": partial(networks.chain, 3000),
    **{f"network {x}": partial(networks.first_call, x) for x in ("alarm",) * NETWORKS.is_dir()},
    "naive Bayes": partial(fitted, "NaiveBayesClassifier", 10**5),
    "subsets": partial(fitted, "GaussianRegressor", 100, select=True),
    "logistic fit": partial(fitted, "ProbabilityClassifier", 500, progressbar=False),
    "trees": partial(fitted, "TreeClassifier", 200, max_depth=2),
}


def run(name: str) -> tuple[float, str]:
    warnings.simplefilter("ignore")
    gc.freeze()  # or a full collection of what was imported lands in one side's short timing
    return WORK[name](), pb.__file__


if __name__ == "__main__":
    commit, *wanted = sys.argv[1:]
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.Popen(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE)
        tarfile.open(fileobj=archive.stdout, mode="r|").extractall(folder, filter="data")  # noqa: SIM115
        print(f"| Work | {commit}, s | Now, s | Ratio |")
        for name in (x for x in WORK if not wanted or any(part in x for part in wanted)):
            times = np.empty((REPEATS, 2))
            for turn, side in np.ndindex(times.shape):
                place = (folder, str(ROOT))[side]
                (times[turn, side], file), _ = in_fresh_process(
                    run, name, PYTHONPATH=place, PYTHONSAFEPATH="1"
                )
                if not file.startswith(place):
                    raise RuntimeError(f"{file} was timed in place of the package in {place}.")
            before, now = times.min(axis=0)
            ratios.append(now / before)
            print(f"| {name} | {before:.2f} | {now:.2f} | {now / before:.2f} |", flush=True)
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.2f}, most {max(ratios):.2f}")
