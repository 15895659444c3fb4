"""Concepts from a grammar, against expansion, simulation and published values."""

import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from cases import random_grammars as slow
from cases.sweeps import trials
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone
from typer.testing import CliRunner

import ppl_bayes as pb
from ppl_bayes.cli.app import app
from ppl_bayes.learners import ConceptClassifier, Grammar

DNF = {"D": {"C": 7, "C or D": 3}, "C": {"TEST": 7, "TEST and C": 3}}
ANY = {"S": {"TEST": 6, "not S": 1, "S and S": 1, "S or S": 1, "S xor S": 1}}
CUBE = pd.DataFrame(slow.instances((2, 2, 2)), columns=list("abc"))


def bits(*words):
    return pd.DataFrame([list(map(int, word)) for word in words], columns=["f1", "f2", "f3", "f4"])


FIVE_FOUR = (
    bits("0001", "0101", "0100", "0010", "1000", "0011", "1001", "1110", "1111"),
    [1] * 5 + [0] * 4,
)
TRANSFER = bits("0110", "0000", "1010", "1011")


class Case:
    """A grammar that finishes, and rows with repeats, mistakes and perhaps gaps."""

    def __init__(self, rng, concentration=None):
        while True:
            self.rules = slow.random_rules(rng)
            try:
                self.grammar = Grammar(slow.written(self.rules, rng), concentration=concentration)
                break
            except ValueError as error:
                assert "finish" in str(error) or "runs on" in str(error)
        self.sizes = [(2, 2), (3, 2), (2, 2, 2), (5,), (1, 3)][rng.integers(5)]
        self.grid = slow.instances(self.sizes)
        self.holds = np.arange(2 ** len(self.grid))[:, None] >> np.arange(len(self.grid)) & 1
        self.noise = [None, 0.0, 0.01, 0.2][rng.integers(4)]
        self.is_strong = rng.random() < 0.25
        truth = self.holds[slow.simulated(self.rules, self.sizes, rng)]
        self.rows = rng.integers(len(self.grid), size=rng.choice([2, 5, 12, 60]))
        self.y = truth[self.rows] ^ (rng.random(len(self.rows)) < (0.15 if self.noise != 0 else 0))
        self.X = 1.0 * self.grid[self.rows]
        self.X[1:][rng.random(self.X[1:].shape) < rng.choice([0, 0, 0.15])] = np.nan

    def fit(self, **options):
        return ConceptClassifier(
            self.grammar, noise=self.noise, positive=1, categories=[range(x) for x in self.sizes],
            sampling="strong" if self.is_strong else "weak", random_state=0, n_jobs=1, **options,
        ).fit(self.X, self.y)  # fmt: skip

    def likelihoods(self):
        """Of each table; and the same times the chance that each instance is labelled positive."""
        places, weights = np.polynomial.legendre.leggauss(40)
        rates, weights = (
            ((places + 1) / 4, weights / 2) if self.noise is None else ([self.noise], [1])
        )
        if self.noise is None and self.is_strong and self.y.all():
            rates, weights = [0], [1]
        rates, found = np.array(rates)[:, None], np.array(weights, float)[:, None]
        for row, label in zip(self.X, self.y):
            chances, counted = np.ones(len(self.grid)), 1
            for value, column, seen, size in zip(row, self.grid.T, self.X.T, self.sizes):
                shares = [
                    1 / size if self.is_strong else np.mean(seen[seen == seen] == x) for x in column
                ]
                chances *= shares if np.isnan(value) else column == value
                counted *= 1 if np.isnan(value) else size
            says = (self.holds @ chances).round(14)
            if self.is_strong and label:
                found = (
                    found
                    * (rates + (1 - rates) * says / np.maximum(self.holds.mean(axis=1), 1e-9))
                    / counted
                )
            else:
                found = found * (
                    rates + (1 - 2 * rates) * np.maximum(says if label else 1 - says, 0)
                )
        flipped = (found * rates).sum(axis=0)[:, None]
        return found.sum(axis=0), np.where(
            self.holds, found.sum(axis=0)[:, None] - flipped, flipped
        )


@pytest.mark.parametrize("trial", trials(25, 500))
def test_random_grammars_agree_with_expansion_and_simulation(trial, seed):
    case = Case(rng := np.random.default_rng([seed, trial]))
    prior, (likelihoods, positives) = slow.expanded(case.rules, case.sizes), case.likelihoods()
    drawn = [slow.simulated(case.rules, case.sizes, rng) for _ in range(1000)]
    counts = np.bincount(drawn, minlength=len(prior))
    assert (
        min(
            stats.binom.sf(counts - 1, 1000, prior.clip(0, 1)).min(),
            stats.binom.cdf(counts, 1000, prior.clip(0, 1)).min(),
        )
        > 1e-8
    )
    if not prior @ likelihoods:  # a gap is filled only by the values seen
        with pytest.raises(pb.ImpossibleDataError):
            case.fit(inference="exact")
        return
    fit = case.fit(inference="exact")
    assert fit.error_ < 1e-6
    assert_allclose(fit.log_evidence_, np.log(prior @ likelihoods), atol=fit.error_ + 1e-9, rtol=0)
    expected = prior @ positives / (prior @ likelihoods)
    assert_allclose(fit.predict_proba(case.grid)[:, 1], expected, atol=fit.error_ + 1e-9, rtol=0)


@pytest.mark.parametrize("trial", trials(10, 200))
def test_each_concept_is_shown_by_its_likeliest_formula(trial, seed):
    case = Case(rng := np.random.default_rng([seed, trial, 1]))
    case.rows, case.noise, case.is_strong = rng.permutation(len(case.grid)), 0.3, False
    case.X, case.y = 1.0 * case.grid[case.rows], rng.integers(2, size=len(case.grid))
    fit = case.fit(inference="exact")
    prior, best = (slow.expanded(case.rules, case.sizes, x) for x in (np.add, np.maximum))
    problem, posterior = fit._problem, prior * case.likelihoods()[0]
    for (choice,), shown in zip(fit._ranking(5)[0], fit.hypotheses(5).itertuples()):
        derivation = problem._likeliest.find(choice).derivation
        holds = problem.productions.holds(derivation, problem.productions.passes(list(case.grid.T)))
        table = holds @ 2 ** np.arange(len(holds))
        assert_allclose(problem.productions.log_prior(derivation), np.log(best[table]), atol=1e-8)
        assert_allclose(shown.probability, posterior[table] / posterior.sum(), atol=1e-6)
        # The words, read back as a grammar of one formula, mean the same.
        text = shown.rule.replace(" = ", "_").replace("always", "true").replace("never", "false")
        tests = {
            f"x{i}_{x}": lambda t, i=i, x=x: t[f"x{i}"] == x for i in range(3) for x in range(5)
        }
        again = ConceptClassifier(
            Grammar({"S": [text]}, tests=tests), noise=0.1, positive=1, sampling="weak"
        )
        assert ((again.fit(case.X, case.y).predict_proba(case.grid)[:, 1] > 0.5) == holds).all()


@pytest.mark.parametrize("trial", trials(4, 150))
def test_the_sampler_agrees_with_the_sum(trial, seed):
    case = Case(np.random.default_rng([seed, trial, 2]))
    prior, (likelihoods, positives) = slow.expanded(case.rules, case.sizes), case.likelihoods()
    if prior @ likelihoods:
        fit = case.fit(inference="mcmc")
        expected = prior @ positives / (prior @ likelihoods)
        assert_allclose(fit.predict_proba(case.grid)[:, 1], expected, atol=5 * fit.error_ + 2e-3)


@pytest.mark.parametrize("trial", trials(2, 40))
def test_integrated_weights_agree_with_simulation(trial, seed):
    rng = np.random.default_rng([seed, trial, 3])
    case = Case(rng, concentration := rng.choice([1, 2, 10]))
    case.X, case.y, case.noise = case.X[:5], case.y[:5], 0.2
    drawn = [slow.simulated(case.rules, case.sizes, rng, concentration) for _ in range(4000)]
    likelihoods, positives = (each[drawn] for each in case.likelihoods())
    expected = positives.sum(axis=0) / likelihoods.sum()
    noise = (
        np.sqrt(((positives - expected * likelihoods[:, None]) ** 2).sum(axis=0))
        / likelihoods.sum()
    )
    for fit in (case.fit(), case.fit(inference="mcmc")):
        assert (
            abs(fit.predict_proba(case.grid)[:, 1] - expected)
            < 5 * np.hypot(noise, fit.error_) + 2e-3
        ).all()


def test_integrated_weights_state_their_error():
    # Given p for `TEST and C` and q for the value 1, `x = 1` has the chance (1 - p) q / (1 - p q).
    grammar = Grammar({"C": ["TEST", "TEST and C"]}, concentration=1)
    fit = ConceptClassifier(grammar, noise=0).fit([[0], [1]], [0, 1])
    assert 0 < abs(fit.log_evidence_ - math.log(2 - math.pi**2 / 6)) < 4 * fit.error_ < 0.01
    assert "exact inference" not in fit.summary()


@pytest.mark.parametrize(
    ("rules", "evidence", "chances"),
    [(DNF, -6.877219, [0.566200, 0.990824, 0.227975, 0.072650]),
     (ANY, -6.832439, [0.539741, 0.969599, 0.140742, 0.060615])],
)  # fmt: skip
def test_the_five_four_task(rules, evidence, chances):
    fit = ConceptClassifier(Grammar(rules), noise=0.1).fit(*FIVE_FOUR)
    assert_allclose(fit.log_evidence_, evidence, atol=1e-6, rtol=0)
    assert_allclose((fit.predict_proba(TRANSFER)[:, 1] - 0.1) / 0.8, chances, atol=1e-6, rtol=0)


def test_the_integrals_noise_does_not_choose_the_positive_class():
    grammar = Grammar({"F": ["G", "not G"], "G": ["TEST", "TEST and G"]}, concentration=1)
    with pytest.raises(ValueError, match="Say which class"):
        ConceptClassifier(grammar, noise=0.1).fit(CUBE, list("AABABBAB"))


@pytest.mark.parametrize(("inference", "alpha"), [("exact", 0.3), ("mcmc", 0.7)])
def test_very_long_formulas_are_within_the_error(inference, alpha):
    # Both values are among n picks unless all are alike, and each length has its Beta-geometric chance.
    n = np.arange(1, 10**6)
    lengths = np.exp(special.betaln(alpha + 1, alpha + n - 1) - special.betaln(alpha, alpha))
    alike = 2 * np.exp(special.betaln(alpha + n, alpha) - special.betaln(alpha, alpha))
    always = 1 - lengths @ alike - (1 - lengths.sum()) * alike[-1] / 2
    grammar = Grammar({"D": ["TEST", "TEST or D"]}, concentration=alpha)
    learner = ConceptClassifier(
        grammar, noise=0.1, sampling="weak", inference=inference, random_state=0
    )
    fit = learner.fit([["p"], ["q"]], [1, 1])
    expected = 0.81 * always / (0.81 * always + 0.09 * (1 - always))
    assert abs(fit.hypotheses(1)["probability"][0] - expected) < 3 * fit.error_


def test_parity_keeps_its_digits_though_its_prior_is_tiny():
    trees = {"S": [("C", 7), (("or", "C", "S"), 3)], "C": [("TEST", 7), (("and", "TEST", "C"), 3)]}
    prior = slow.expanded(trees, (2, 2, 2))[0b10010110]
    fit = ConceptClassifier(Grammar(DNF), noise=0).fit(CUBE, CUBE.sum(axis=1) % 2)
    assert prior < 1e-10 and fit.inference_ == "exact"
    assert_allclose(fit.log_evidence_, math.log(prior), atol=1e-9, rtol=0)
    assert fit.hypotheses()["rule"].str.count("=").tolist() == [12]


def test_labels_that_no_formula_comes_near_are_still_exact():
    grammar, y = Grammar({"C": ["TEST", "TEST and C"]}), CUBE["a"] | CUBE["b"]
    fit = ConceptClassifier(grammar, noise=0.01).fit(CUBE, y, sample_weight=[500] * 8)
    assert fit.inference_ == "exact" and fit.version_space_size_ == 0
    assert_allclose(fit.hypotheses(2)["probability"], 0.5)
    with pytest.raises(pb.ImpossibleDataError, match="No hypothesis"):
        ConceptClassifier(grammar, noise=0).fit(CUBE, y)


def test_the_four_rules_and_the_ties_of_a_symmetric_task():
    fit = ConceptClassifier(Grammar(DNF), noise=0.1, rule="map", random_state=0).fit(*FIVE_FOUR)
    assert set(fit.hypotheses(2)["rule"]) == {"f1 = 0", "f3 = 0"}
    assert_allclose(fit.predict_proba(TRANSFER)[:, 1], [0.5, 0.9, 0.1, 0.1])
    assert fit.decide(TRANSFER)["tied"].tolist() == [True, False, False, False]
    assert (fit.set_params(rule="ml").predict(FIVE_FOUR[0]) == FIVE_FOUR[1]).all()
    labels = fit.set_params(rule="gibbs").predict(TRANSFER.iloc[[2] * 4000])
    assert abs(labels.mean() - (0.1 + 0.8 * 0.227975)) < 0.03
    shares = pd.Series(fit.sample_hypotheses(4000)).value_counts(normalize=True)
    assert_allclose(shares[["f1 = 0", "f3 = 0"]], fit.hypotheses(2)["probability"], atol=0.03)


def test_the_posterior_after_each_row_is_that_of_the_first_rows():
    (X, y), learner = (
        FIVE_FOUR,
        ConceptClassifier(Grammar(ANY), categories=[[0, 1]] * 4, sampling="weak"),
    )
    table = clone(learner).fit(X, y).posterior_by_row(2, from_prior=True)
    assert table["version_space_size"].tolist() == [2**k for k in range(9, -1, -1)]
    for count in (1, 6, 9):
        assert_allclose(
            table["log_evidence"][count], learner.fit(X[:count], y[:count]).log_evidence_, atol=1e-7
        )


@pytest.mark.parametrize(
    "options", [{"noise": 0.1, "sampling": "strong", "categories": [[0, 1]] * 3}, {}]
)
def test_a_finite_grammar_is_its_own_model(options):
    grammar = Grammar({"S": {"P": 2, "P xor P": 1}, "P": ["TEST", "true"]})
    fit = ConceptClassifier(grammar, **options).fit(CUBE[:6], [1, 1, 0, 1, 0, 0])
    assert fit.n_hypotheses_ == 7 + 49
    assert_allclose(fit.posterior_.log_evidence, fit.log_evidence_, atol=1e-6)
    assert fit.check().verdict == "agrees"


def test_many_rows_are_sampled_and_saved(tmp_path):
    X = pd.DataFrame(slow.instances((3, 2, 3, 2, 2)), columns=list("abcde"))
    y = ((X["a"] == 1) & (X["b"] == 0)) | (X["c"] == 2)
    rows = X.sum(axis=1) % 2 == 0
    fit = ConceptClassifier("rational_rules", random_state=0).fit(X[rows], y[rows])
    assert (fit.inference_, fit.n_hypotheses_) == ("mcmc", math.inf)
    assert (fit.predict(X) == y).all() and fit.hypotheses(1)["errors"][0] == 0
    pb.save(fit, tmp_path / "fit.nc")
    for again in (pb.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(again.predict_proba(X), fit.predict_proba(X))
    with pytest.raises(pb.IntractableModelError, match="36 distinct rows"):
        clone(fit).set_params(inference="exact").fit(X[rows], y[rows])


def test_chains_that_do_not_reach_the_limit_of_error_are_refused(monkeypatch):
    # 4,000 draws leave a standard error near .008.
    monkeypatch.setattr("ppl_bayes.learners.concepts.classifier._MAX_ERROR", 0.001)
    with pytest.raises(pb.IntractableModelError, match="did not settle"):
        ConceptClassifier(Grammar(DNF), noise=0.1, inference="mcmc", random_state=0).fit(*FIVE_FOUR)


def test_own_tests_judge_numbers_that_training_never_saw():
    tests = {"even": lambda t: t["n"] % 2 == 0, "large": lambda t: t["n"] > 50}
    X, new = pd.DataFrame({"n": range(30, 90)}), pd.DataFrame({"n": [2, 1000, 1001]})
    named, picked = (
        ConceptClassifier(Grammar(rules, tests=tests), noise=0).fit(
            X, tests["even"](X) & tests["large"](X)
        )
        for rules in ({"S": ["P", "P and S"], "P": list(tests)}, {"S": ["TEST", "TEST and S"]})
    )
    assert named.predict(new).tolist() == [False, True, False]
    assert_allclose([named.log_evidence_, picked.log_evidence_], math.log(1 / 3))


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [({"S": ["TEST and Q"]}, {}, "`Q`, in a production of `S`, is not defined"),
     ({"S": ["T"], "T": ["not T"]}, {}, "`T` can never finish"),
     ({"S": ["TEST", "S and S"]}, {}, "`S` may never finish"),
     ({"S": {"TEST": 0, "not S": 1}}, {}, "`S` can never finish"),
     (ANY, {"concentration": 1}, "With `concentration`, `S` may never finish"),
     (DNF, {"concentration": 0.05}, "must be at least 0.21"),
     ({"S": ["__import__('os')"]}, {}, "cannot be read from character 11"),
     ({"S": ["TEST or " * 400 + "TEST"]}, {}, "over 1,000 characters"),
     ({"S": {"TEST": -1}}, {}, "not a number from 0 up"),
     ({"S": "TEST"}, {}, "needs a list"),
     ({"TEST": ["true"]}, {}, "cannot name a symbol")],
)  # fmt: skip
def test_a_bad_grammar_is_refused_by_name(rules, options, message):
    with pytest.raises(ValueError, match=message):
        Grammar(rules, **options)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["true", "false", "and", "or", "not", "(", ")"]), max_size=7))
def test_productions_are_read_as_python_reads_them(words):
    text = " ".join(words)
    try:
        # A call or an empty tuple is Python, and no formula.
        assert not any(
            (b == "(" and a in ("true", "false", ")")) or a + b == "()"
            for a, b in itertools.pairwise(words)
        )
        expected = eval(text, {"true": True, "false": False})
    except (SyntaxError, AssertionError):
        with pytest.raises(ValueError, match="cannot be read"):
            Grammar({"S": [text]})
    else:
        fit = ConceptClassifier(Grammar({"S": [text]}), noise=0.1).fit([[0], [1]], [0, 1])
        assert fit.predict([[0]]) == expected


def test_the_command_reads_a_grammar_file(tmp_path):
    FIVE_FOUR[0].assign(y=FIVE_FOUR[1]).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "g.json").write_text(json.dumps(DNF), "utf-8-sig")
    (tmp_path / "g.toml").write_text('D = {C = 7, "C or D" = 3}\n[C]\nTEST = 7\n"TEST and C" = 3\n')
    (tmp_path / "twice.json").write_text('{"S": ["TEST"], "S": ["true"]}')

    def run(name):
        words = ["fit", tmp_path / "t.csv", "--target", "y", "--learner", "concept", "--noise", 0.1]
        return CliRunner().invoke(
            app, list(map(str, [*words, "--grammar", tmp_path / name, "--out", tmp_path / "f.nc"]))
        )

    for name in ("g.json", "g.toml"):
        assert "log evidence -6.8772" in run(name).output
        fit = pb.load(tmp_path / "f.nc")
        assert fit.space == Grammar(DNF)
        assert_allclose(fit.predict_proba(TRANSFER)[0, 1], 0.1 + 0.8 * 0.566200, atol=1e-6)
    (tmp_path / "sorted.json").write_text(json.dumps(DNF, sort_keys=True))
    assert "`D` is never reached" in run("sorted.json").output
    assert "'S' is given twice" in run("twice.json").output
