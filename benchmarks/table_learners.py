"""The learners' own solvers against scikit-learn, the general enumeration and least squares."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import arviz as az
import numpy as np
import pymc as pm
from _common import best_of, timed
from scipy.special import expit
from scipy.stats import zscore
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import BayesianRidge
from sklearn.naive_bayes import CategoricalNB

import ppl_bayes as pb
from ppl_bayes.learners import (
    ConceptClassifier,
    GaussianRegressor,
    NaiveBayesClassifier,
    ProbabilityClassifier,
)

rng = np.random.default_rng(0)


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def a_million_rows(name: str, ours: Callable, peer: type, X: np.ndarray, y: np.ndarray) -> None:
    def run(kind: Callable, rows: int) -> Callable[[], object]:
        return lambda: kind().fit(X[:rows], y[:rows]).predict(X[:rows])

    small, large, theirs = (
        best_of(3, run(*each)) for each in ((ours, 10**5), (ours, 10**6), (peer, 10**6))
    )
    memory = peak_bytes(run(ours, 10**6)) / peak_bytes(run(ours, 10**5))
    print(
        f"{name}, fit and predict: {large:.2f} s; {peer.__name__} {theirs:.2f} s; ratio {large / theirs:.2f}"
    )
    print(
        f"  ten times the rows: {large / small:.1f} times the time, {memory:.1f} times the memory"
    )


def concepts(space: str, attributes: int, left_out: int = 0) -> None:
    X = (rng.random((50, attributes)) < 0.6).astype(int)
    y = X[:, :2].all(axis=1) ^ (rng.random(50) < 0.1)
    learner = ConceptClassifier(space, noise=0.1)
    ours, model = best_of(3, lambda: learner.fit(X, y)), learner.model_
    # The enumeration is timed on the slice of states in which the first few attributes are fixed.
    part = pm.observe(model, dict.fromkeys(model.free_RVs[:left_out], 0)) if left_out else model
    general = timed(lambda: pb.exact_posterior(part, method="enumeration"))[0] * 3**left_out
    print(
        f"{learner.n_hypotheses_:,} {space}: {ours:.2f} s; "
        f"enumeration {general:.1f} s; {general / ours:.0f} times faster"
    )


def subsets() -> None:
    X = rng.normal(size=(100, 20))
    y, some = X[:, 0] + rng.normal(size=100), rng.random((3000, 20)) < 0.5
    ours = best_of(3, lambda: GaussianRegressor(prior="g", select=True).fit(X, y))
    loop = timed(lambda: [np.linalg.lstsq(X[:, each], y) for each in some])[0] * 2**20 / len(some)
    print(
        f"2^20 subsets: {ours:.2f} s; least squares for each {loop:.0f} s; {loop / ours:.0f} times faster"
    )


def logistic() -> None:
    """The peer is PyMC's NUTS on the learner's own model, on all cores and with its code compiled."""
    X, y = load_breast_cancer(return_X_y=True)
    fit = ProbabilityClassifier(random_state=0, progressbar=False)
    ours, chances = timed(lambda: fit.fit(X, y).predict_proba(X)[:, 1])
    options = {"model": fit.model_, "chains": 4, "cores": 2, "random_seed": 0, "quiet": True}
    pm.sample(5, tune=5, compute_convergence_checks=False, **options)
    theirs, draws = timed(lambda: pm.sample(**options))
    engine = timed(lambda: pb.sample(fit.model_, random_seed=0, quiet=True))[0]
    weights = draws["posterior"]["layer_1"].to_numpy().reshape(-1, X.shape[1] + 1)
    expected = expit(weights[:, :1] + weights[:, 1:] @ zscore(X).T).mean(axis=0)
    sizes = [float(az.ess(each)["layer_1"].min()) for each in (fit.draws_, draws)]
    print(
        f"Logistic, breast cancer: {ours:.1f} s; pb.sample {engine:.1f} s; NUTS {theirs:.1f} s; "
        f"{theirs / ours:.0f} times faster; "
        f"least ESS {sizes[0]:.0f} and {sizes[1]:.0f}; largest gap {np.abs(chances - expected).max():.3f}"
    )


if __name__ == "__main__":
    codes, numbers = rng.integers(5, size=(10**6, 10)), rng.normal(size=(10**6, 10))
    a_million_rows(
        "Naive Bayes",
        partial(NaiveBayesClassifier, categories=[range(5)] * 10),
        CategoricalNB,
        codes,
        (codes[:, 0] + rng.integers(2, size=10**6)) % 3,
    )
    a_million_rows(
        "Regression",
        GaussianRegressor,
        BayesianRidge,
        numbers,
        numbers.sum(axis=1) + rng.normal(size=10**6),
    )
    concepts("monotone", 24)
    subsets()
    logistic()
    concepts("conjunctions", 15, left_out=2)
