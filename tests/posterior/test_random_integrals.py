"""No random model may be wrong beyond its stated error, and few may be refused."""

import time

import numpy as np
import pymc as pm
import pytest
from cases import random_hierarchies, random_integrals
from cases.sweeps import trials

import ppl_bayes as pb


def first(array):
    return float(array.values.flat[0])


def sweep(kinds, numbers, seed, faults_of):
    """Each fault that ``faults_of(model, what the case returned)`` finds, and each refusal."""
    wrong, refused, slowest = [], [], (0, "")
    for number in numbers:
        build = kinds[number % len(kinds)]
        with pm.Model() as model:
            reference = build(np.random.default_rng([seed, number]))
        name, start = f"{build.__name__} {number}", time.process_time()
        try:
            wrong += [f"{name}: {fault}" for fault in faults_of(model, reference)]
        except pb.IntractableModelError as refusal:
            refused.append(f"{name}: {refusal}")
        slowest = max(slowest, (time.process_time() - start, name))
    print(
        f"{len(numbers)} models, {len(wrong)} wrong, {len(refused)} refused; slowest {slowest}",
        *refused,
        sep="\n",
    )
    assert not wrong, "\n".join(wrong)
    assert len(refused) <= 0.02 * len(numbers) + 0.9, "\n".join(refused)


def faults_against_a_grid(model, solve):
    exact = pb.exact_posterior(model, method="quadrature")
    with np.errstate(all="ignore"):
        rough, truth = np.array(solve(5)), np.array(solve(7))
        if abs(truth[0] - exact.log_evidence) > exact.error + abs(truth[0] - rough[0]):
            rough, truth = (
                np.array(solve(10)),
                np.array(solve(16)),
            )  # the grid may be the one at fault
    evidence, mean, sd = truth
    doubt = np.abs(rough - truth) + 1e-11 * (1 + np.abs(truth))
    if not abs(exact.log_evidence - evidence) <= exact.error + doubt[0]:
        yield f"log evidence {exact.log_evidence} +- {exact.error:.1e}, not {evidence} +- {doubt[0]:.1e}"
    if not abs(first(exact.mean("x")) - mean) <= (30 * exact.error + 1e-4) * sd + doubt[1]:
        yield f"mean {first(exact.mean('x'))}, not {mean} +- {doubt[1]:.1e} with SD {sd}"


def test_one_to_three_dimensions(seed):
    sweep(
        random_integrals.KINDS,
        trials(len(random_integrals.KINDS), 1000),
        seed,
        faults_against_a_grid,
    )


def faults_against_a_collapse_by_hand(model, reference):
    exact = pb.exact_posterior(model, method="nested")
    evidence, laws = random_hierarchies.integrate(*reference)
    if not abs(exact.log_evidence - evidence) <= exact.error + 2e-6:
        yield f"log evidence {exact.log_evidence} +- {exact.error:.1e}, not {evidence}"
    draws = exact.sample(500, random_seed=0).posterior
    for name, (mean, sd) in laws.items():
        row = exact.summary(var_names=name).iloc[0]
        if not np.allclose([row["mean"], row["sd"]], [mean, sd], 0, 1e-4 * sd + 1e-9):
            yield f"{name} is {row['mean']} +- {row['sd']}, not {mean} +- {sd}"
        own = draws[name].values.reshape(2000, -1)[:, 0]
        if abs(own.mean() - mean) > 5 * sd / np.sqrt(2000) + 1e-3:
            yield f"the draws of {name} have a mean of {own.mean()}, not {mean}"
        for level, end in ((0.055, row["eti89_lb"]), (0.945, row["eti89_ub"])):
            if not (own < end).mean() - 0.026 < level < (own <= end).mean() + 0.026:  # 5 SEs
                yield f"{(own <= end).mean()} of the draws of {name} are below its {level} quantile"


@pytest.mark.filterwarnings("ignore:The draws have no `log_likelihood`")
def test_inner_variables(seed):
    sweep(
        random_hierarchies.KINDS,
        trials(len(random_hierarchies.KINDS), 300),
        seed,
        faults_against_a_collapse_by_hand,
    )
