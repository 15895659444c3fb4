"""Priors, tables, boundaries and ties of the concept learner, against plain sums over listed rules."""

import itertools
from collections import defaultdict

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose

import ppl_bayes as pb
from ppl_bayes.learners import DNF, ConceptClassifier

X = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain"], "air": ["warm", "cold", "warm", "cold"]})
Y = np.array([1, 1, 0, 1])
RULES = {"sunny": lambda t: t["sky"] == "sun", "cold": lambda t: t["air"] == "cold"}


def holds(rule, table):
    """Reads a rule's words, so it owes nothing to the slots."""
    words = rule.replace("always", "True").replace("never", "False").replace(" = ", " == ")
    names = {value: value for value in ("sun", "rain", "warm", "cold")}
    return np.array([eval(words, names, row) for row in table.to_dict("records")])


@pytest.mark.parametrize(
    "prior",
    [
        {"sunny": 3, "cold": 1},
        pd.Series({"cold": 0.25, "sunny": 0.75}),
        [6, 2],
        lambda x: 2 * len(x) - 7,
    ],
)
def test_own_weights_give_bayes_rule(prior):
    table = ConceptClassifier(RULES, noise=0.1, prior=prior).fit(X, Y).hypotheses()
    assert table["rule"].tolist() == ["sunny", "cold"]
    assert_allclose(table[["prior", "probability"]], [[0.75, 0.75], [0.25, 0.25]])
    assert_allclose(table["likelihood"], 0.9**3 * 0.1)
    assert_allclose(table["prior_bits"], [np.log2(4 / 3), 2])
    assert_allclose(2 ** -table["likelihood_bits"], table["likelihood"])


@pytest.mark.parametrize("space", ["conjunctions", "disjunctions", "dnf"])
def test_a_function_weighs_each_rule_once_and_is_saved_as_its_weights(space, tmp_path):
    asked = []

    def weight(rule):
        asked.append(rule)
        return len(rule) * ("cold" not in rule or "sun" in rule)

    fit = ConceptClassifier(space, noise=0.2, prior=weight).fit(X, Y)
    rules = list(asked)
    assert (
        len(set(rules)) == len(rules) == {"conjunctions": 10, "disjunctions": 9, "dnf": 46}[space]
    )
    chances = np.where([holds(rule, X) for rule in rules], 0.8, 0.2)
    prior = np.array(list(map(weight, rules)))
    joint = prior / prior.sum() * np.where(Y, chances, 1 - chances).prod(axis=1)
    assert_allclose([fit.log_evidence_, fit.posterior_.log_evidence], np.log(joint.sum()))
    pb.save(fit, tmp_path / "fit.nc")
    for each in (fit, pb.load(tmp_path / "fit.nc")):
        assert_allclose(each.predict_proba(X)[:, 1], joint @ chances / joint.sum())


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"sunny": 1, "cold": 1, "hot": 1}, "names 'hot'"),
        ({"sunny": 1}, "no weight for 1 rule: 'cold'"),
        ({"sunny": -1, "cold": 1}, "'sunny' the weight -1"),
        (lambda rule: None, "'sunny' the weight None"),
        ([0, 0], "every rule the weight 0"),
        (3, "must be one of"),
    ],
)
def test_a_faulty_prior_is_named(prior, message):
    with pytest.raises(ValueError, match=message):
        ConceptClassifier(RULES, prior=prior).fit(X, Y)


@pytest.mark.parametrize("trial", trials(6, 200))
def test_a_formula_has_the_mass_of_all_its_orderings(trial):
    rng = np.random.default_rng(trial)
    n_terms, noise, is_short = 1 + trial % 3, rng.choice([0, 0.1, 0.3]), trial % 2
    rows = X.iloc[np.append(range(4), rng.integers(4, size=3))]
    labels = rng.permutation([0, 1, rng.integers(2), 0])[rows.index] * (n_terms > 1 or noise > 0)
    labels = labels if labels.any() else (rows["sky"] == "sun").to_numpy(int)
    tests = [["", "sky = rain", "sky = sun"], ["", "air = cold", "air = warm"]]
    terms = {
        f"({' and '.join(filter(None, x)) or 'always'})": 2.0 ** -(1 + 2 * sum(map(bool, x)))
        for x in itertools.product(*tests)
    } | {"": 1.0}
    joint = defaultdict(float)
    for choice in itertools.product(terms, repeat=n_terms):
        formula = frozenset(filter(None, choice))
        rule = " or ".join(formula) or "never"
        likelihood = np.where(holds(rule, rows) == labels, 1 - noise, noise).prod()
        joint[formula] += likelihood * np.prod([terms[x] ** is_short for x in choice])
    total = sum(joint.values())
    prior = "description_length" if is_short else "uniform"
    fit = ConceptClassifier(DNF(n_terms), noise=noise, prior=prior).fit(rows, labels)
    table = fit.hypotheses(15)
    formulas = [frozenset(rule.split(" or ")) - {"never"} for rule in table["rule"]]
    assert len(set(formulas)) == len(formulas)
    assert_allclose(table["probability"], [joint[x] / total for x in formulas])
    assert_allclose(table["probability"] * total, sorted(filter(None, joint.values()))[::-1][:15])
    assert_allclose(
        table.eval("prior * likelihood"), table["probability"] * np.exp(fit.log_evidence_)
    )


@pytest.mark.parametrize("trial", trials(12, 600))
def test_boundaries_are_the_extremes_of_the_version_space(trial):
    rng, rules = np.random.default_rng(trial), []
    space = ["thresholds", "intervals", "rectangles", "conjunctions"][trial % 4]
    grid = pd.DataFrame(itertools.product(range(4), range(3)), columns=["u", "v"])
    rows = grid.iloc[rng.integers(12, size=rng.integers(2, 7))]
    options = {"noise": 0.1, "categories": [range(4), range(3)]}
    ConceptClassifier(space, prior=lambda x: rules.append(x) or 1, **options).fit(grid, [0, 1] * 6)
    labels = holds(rng.choice(rules), rows) ^ (rng.random(len(rows)) < 0.05)
    members = {
        x: set(np.flatnonzero(holds(x, grid))) for x in rules if (holds(x, rows) == labels).all()
    }
    fit = ConceptClassifier(space, positive=True, **options).fit(rows, labels)
    assert fit.boundaries() == {
        "S": sorted(x for x, own in members.items() if not any(y < own for y in members.values())),
        "G": sorted(x for x, own in members.items() if not any(y > own for y in members.values())),
    }


def test_the_evolving_posterior_starts_at_the_prior_and_follows_early_leaders():
    rows, labels = X.iloc[[3, 0, 0, 0]], [1, 1, 1, 1]
    rules = RULES | {"costs $1 or $2": lambda t: t["air"] == "none"}
    fit = ConceptClassifier(rules, noise=0.1, prior=[1, 2, 7]).fit(rows, labels)
    table = fit.posterior_by_row(1, from_prior=True)
    assert table.columns[2:].tolist() == ["sunny", "costs $1 or $2", "cold"]
    joint = np.cumprod([[0.1, 0.7, 0.2], [0.1, 0.1, 0.9], *[[0.9, 0.1, 0.1]] * 3], axis=0)
    assert_allclose(table.iloc[:, 2:], joint / joint.sum(axis=1, keepdims=True))
    assert_allclose(table["log_evidence"], np.log(joint.sum(axis=1)), atol=1e-12)
    assert table["version_space_size"].to_dict() == {0: 3, 1: 1, 2: 0, 3: 0, 4: 0}
    figure = fit.plot_posterior_by_row(1).viz["figure"].item()
    assert_allclose([line.get_ydata() for line in figure.axes[0].lines], table.iloc[:, 2:].T)
    figure.canvas.draw()
    plt.close(figure)


@pytest.mark.parametrize("space", ["conjunctions", "dnf"])
def test_the_last_step_of_the_evolution_is_the_posterior(space):
    fit = ConceptClassifier(space, prior="description_length").fit(X, Y)
    table, best = fit.posterior_by_row(3, from_prior=True), fit.hypotheses(3)
    assert_allclose(table.iloc[[0, -1], 2:5], best[["prior", "probability"]].T)
    assert table["version_space_size"][0] == fit.n_hypotheses_


def test_positive_examples_need_an_instance_space():
    rows = [[4, 4], [5, 6], [6, 5]]
    with pytest.raises(ValueError, match="sizes.*`x1`.*`categories`"):
        ConceptClassifier("rectangles", categories={0: range(10)}).fit(rows, [True] * 3)
    fit = ConceptClassifier("rectangles", categories=[range(10)] * 2).fit(rows, [True] * 3)
    with pytest.raises(ValueError, match="`x0` is 100 .* from 0 to 9"):
        fit.predict([[100, 5]])
    assert fit.predict_proba([[9, 9]])[0, 1] < 0.01
    assert_allclose(fit.hypotheses(1)["likelihood"], 9.0**-3)


def test_an_example_has_likelihood_one_over_the_size_of_its_concept():
    rules = {"even": lambda t: t["x0"] % 2 == 0, "small": lambda t: t["x0"] < 5}
    fit = ConceptClassifier(rules, categories=[range(20)]).fit([[2], [4]], [1, 1])
    assert_allclose(fit.hypotheses()["likelihood"], [1 / 25, 1 / 100])
    assert_allclose([fit.log_evidence_, fit.posterior_.log_evidence], np.log(0.025))


@pytest.mark.parametrize("rule", ["map", "ml", "optimal"])
@pytest.mark.parametrize("inference", ["exact", "mcmc"])
def test_ties_are_those_of_the_decision_rules(rule, inference, seed):
    """Three rules fit: sun, warm, and both. So the mixed days split them two to one."""
    options = {"noise": 0, "rule": rule, "inference": inference, "random_state": seed}
    fit = ConceptClassifier(**options).fit(X.iloc[[0, 3]], [1, 0])
    split = rule != "optimal"
    assert fit.decide(X)["tied"].tolist() == [False, split, split, False]
    assert fit.decide(X, loss=[[0, 1], [2, 0]])["tied"].tolist() == [False, True, True, False]
