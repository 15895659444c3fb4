"""Brute-force Bayesian concept learning, as an estimator."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.utils.validation import check_is_fitted

from ppl_bayes.arrays import Array
from ppl_bayes.conflicts import smallest_conflict
from ppl_bayes.errors import ImpossibleDataError, IntractableModelError
from ppl_bayes.learners.base import Classifier
from ppl_bayes.learners.columns import Column, encode
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts import spaces
from ppl_bayes.learners.concepts.all_functions import AllFunctionsProblem
from ppl_bayes.learners.concepts.boundaries import boundaries
from ppl_bayes.learners.concepts.labels import two_classes
from ppl_bayes.learners.concepts.listed import EMPTY, MAX_WORK, ListedProblem
from ppl_bayes.learners.rows import sum_by_row
from ppl_bayes.runtime import Count, count_text, listing, require_choice, require_count

PRIORS = ("uniform", "description_length")


class ConceptClassifier(Classifier):
    """The posterior over a space of yes-or-no concepts.

    Parameters
    ----------
    space : space, str, list, dict or function
        A space such as ``Conjunctions()``, or its name: "conjunctions", "monotone", "disjunctions",
        "dnf", "thresholds", "intervals", "rectangles" or "all". Or your own hypotheses, as a list or
        a dict by name of functions from a DataFrame to booleans; or a function that makes those from
        a dict of each column's values.
    noise : float, optional
        The chance that a label is flipped. By default it is integrated out, uniform on [0, 1/2).
    prior : {"uniform", "description_length"}
        The latter halves a hypothesis's weight for each bit of its description.
    positive : optional
        The class that concepts describe. By default one such as "yes" or 1, or else the last.
        If every example has it, they are taken as noise-free draws from the concept, and smaller
        concepts gain by the size principle.
    categories, inference, rule, random_state, n_jobs, progressbar
        As for every learner. "auto" is exact if the space can be walked in about half a minute.

    Examples
    --------
    >>> X = pd.DataFrame({"sky": ["sun", "sun", "rain"], "air": ["warm", "cold", "warm"]})
    >>> ConceptClassifier(noise=0).fit(X, ["yes", "yes", "no"]).hypotheses()
            rule  probability  errors
    0  sky = sun          1.0       0
    """

    _numbers = "none"
    _derived = (*Classifier._derived, "_problem")

    def __init__(
        self,
        space: Any = "conjunctions",
        *,
        noise: float | None = None,
        prior: str = "uniform",
        positive: Any = None,
        categories: Any = None,
        inference: str = "auto",
        rule: str = "optimal",
        random_state: Any = None,
        n_jobs: int = -1,
        progressbar: bool = True,
    ) -> None:
        self.space = space
        self.noise = noise
        self.prior = prior
        self.positive = positive
        self.categories = categories
        self.inference = inference
        self.rule = rule
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progressbar = progressbar

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class, tags.classifier_tags.poor_score = False, True
        return tags

    @property
    def _space(self) -> spaces.Space | spaces.AllFunctions:
        if isinstance(self.space, str):
            require_choice("space", self.space, list(spaces.NAMED))
            return spaces.NAMED[self.space]
        return (
            self.space
            if isinstance(self.space, spaces.Space | spaces.AllFunctions)
            else spaces.Listed(self.space)
        )

    def _start(self, X: Any, y: Any) -> pd.DataFrame:
        frame = super()._start(X, y)
        self._row_names = frame.index
        return frame

    def _cells(self, X: Any) -> list[Array]:
        """Ranges and users' functions can judge a number that training never saw."""
        check_is_fitted(self)
        if not isinstance(self._space, (*spaces.NUMERIC_SPACES, spaces.Listed)):
            return super()._cells(X)

        def as_read(column: Column) -> Column:
            is_real = any(isinstance(value, float) for value in column.values or ())
            return (
                replace(column, values=None)
                if is_real
                or isinstance(self._space, spaces.NUMERIC_SPACES)
                or (
                    not column.declared and all(type(value) is int for value in column.values or ())
                )
                else column
            )

        return encode(list(map(as_read, self.columns_)), self._frame(X, reset=False))

    @cached_property
    def _problem(self) -> ListedProblem | AllFunctionsProblem:
        return self._problem_of(slice(None))

    def _problem_of(self, rows: Array | slice) -> ListedProblem | AllFunctionsProblem:
        cells, labels = list(self._arrays["cells"][:, rows]), self._arrays["labels"][rows] > 0
        space, noise = self._space, noises.read_noise(self.noise)
        if isinstance(space, spaces.AllFunctions):
            if self.prior != "uniform":
                raise ValueError('The space of all functions takes only prior="uniform".')
            return AllFunctionsProblem(self.columns_, cells, labels, noise)
        if self._arrays["labels"].all() and not noise:
            return ListedProblem(space, self.columns_, cells, None, 0.0, self.prior)
        return ListedProblem(space, self.columns_, cells, labels, noise, self.prior)

    def _fit(self, cells: list[Array], y: Any) -> None:
        require_choice("prior", self.prior, PRIORS)
        codes = self._read_classes(y, len(cells[0]))
        seen = self.classes_[codes]
        self.classes_, positive = two_classes(self.classes_, self.positive)
        labels, self._arrays["positive"] = seen == self.classes_[positive], np.array(positive)
        self._arrays.update(cells=np.array(cells), labels=labels.astype(np.int8))
        names, problem = self.__dict__.pop("_row_names"), self._problem
        if self.noise == 0:
            _, counts, group = sum_by_row(
                self._arrays["cells"].T, np.column_stack([~labels, labels])
            )
            if len(clashes := np.flatnonzero(counts.min(axis=1))):
                rows = [
                    names[((group == clashes[0]) & (labels == x)).argmax()] for x in (True, False)
                ]
                raise ImpossibleDataError(
                    f"Rows {rows[0]} and {rows[1]} have the same attributes but different labels, which "
                    f"noise=0 forbids ({len(clashes):,} such clash(es) in all). Allow noise, or correct them."
                )
        if isinstance(problem, ListedProblem):
            if self.inference == "auto" and problem.work > MAX_WORK:
                self.inference_ = "mcmc"
            if self.inference_ == "exact":
                problem.require_exact()
        if self.inference_ == "exact":
            self._arrays |= problem.solve()
            if self._arrays["log_evidence"] == -np.inf:
                raise ImpossibleDataError(
                    f"No hypothesis of this space fits row(s) {listing(names[self._conflict()])} without "
                    "noise. Allow noise, or use a richer space."
                )

    def _conflict(self) -> list[int]:
        """Rows that no hypothesis fits together, none of which can be spared."""

        def fits(rows: list[int]) -> bool:
            if not rows:
                return True
            problem = self._problem_of(np.array(rows))
            return bool(
                getattr(problem, "work", 0) > MAX_WORK / 100
                or problem.solve()["log_evidence"] > -np.inf
            )

        return smallest_conflict(int(self._arrays["n_rows"]), fits, 50)

    def _build_model(self) -> pm.Model:
        return self._problem.model()

    def _visited(self, problem: ListedProblem) -> tuple[Array, Array]:
        """The distinct hypotheses among the draws, and their shares."""
        choices = np.column_stack(
            [self._drawn(problem.variable(i)) for i in range(len(problem.slots))]
        )
        if problem.space.has_empty_concept:
            choices[self._drawn("empty") == 1] = EMPTY
        distinct, counts = np.unique(choices, axis=0, return_counts=True)
        return distinct, counts / counts.sum()

    def _probabilities(self, cells: list[Array], rule: str) -> Array:
        problem, exact = self._problem, self.inference_ == "exact"
        if isinstance(problem, AllFunctionsProblem):
            draws = None
            if not exact:
                outputs = self._drawn("output")
                draws = (
                    outputs,
                    self._drawn("noise")
                    if self.noise is None
                    else np.full(len(outputs), self.noise),
                )
            chance = problem.chance_of_positive(cells, rule, draws)
        elif exact:
            chance = problem.chance_of_positive(cells, self._arrays, rule)
        else:
            choices, shares = self._visited(problem)
            scores, errors = problem.scores(choices, with_prior=rule != "ml")
            shares = shares if rule == "optimal" else np.isclose(scores, scores.max(), 1e-10, 1e-10)
            shares, rates = shares / shares.sum(), problem.rates[errors]
            chance = shares @ rates + (shares * (1 - 2 * rates)) @ problem.says(choices, cells)
        return np.column_stack([1 - chance, chance])[:, :: 1 if self._arrays["positive"] else -1]

    def _listed(self, what: str) -> ListedProblem:
        check_is_fitted(self)
        if not isinstance(problem := self._problem, ListedProblem):
            raise ValueError(f"The space of all functions is never listed, so it has no {what}.")
        return problem

    def hypotheses(self, k: int = 10) -> pd.DataFrame:
        """The ``k`` most probable hypotheses, at most 100, as rules in the table's own words."""
        require_count("k", k)
        problem = self._listed("list of hypotheses")
        if self.inference_ == "exact":
            choices, shares = (
                self._arrays["best"],
                np.exp(self._arrays["best_scores"] - self._arrays["log_evidence"]),
            )
        else:
            choices, shares = self._visited(problem)
        order = np.argsort(-shares.round(12), kind="stable")[: min(k, 100)]
        errors = problem.scores(choices[order], with_prior=True)[1]
        return pd.DataFrame(
            {
                "rule": map(problem.rule, choices[order]),
                "probability": shares[order],
                "errors": errors,
            }
        )

    @property
    def n_hypotheses_(self) -> int:
        """The size of the space."""
        check_is_fitted(self)
        problem = self._problem
        return (
            Count(problem.n_hypotheses)
            if isinstance(problem, ListedProblem)
            else _power_of_two(problem.n_instances)
        )

    @property
    def version_space_size_(self) -> int | None:
        """How many hypotheses fit every row; None under MCMC."""
        check_is_fitted(self)
        if isinstance(problem := self._problem, AllFunctionsProblem):
            return (
                0
                if problem.counts.min(axis=1).any()
                else _power_of_two(problem.n_instances - len(problem.counts))
            )
        return int(self._arrays["version_space_size"]) if self.inference_ == "exact" else None

    def boundaries(self) -> dict[str, list[str]]:
        """The version space's most specific ("S") and most general ("G") conjunctions."""
        problem = self._listed("boundaries")
        if not isinstance(problem.space, spaces.Conjunctions):
            raise ValueError("Only a space of conjunctions has its S and G boundaries worked out.")
        return dict(zip("SG", boundaries(problem)))

    def posterior_by_row(self, k: int = 5) -> pd.DataFrame:
        """After each row: the log evidence, the version space's size, and the final best ``k``."""
        whole = self._listed("list of hypotheses")
        if (
            self.inference_ != "exact"
            or (whole.n_hypotheses + 10**5) * whole.n_rows * (1 + whole.n_rows // 128) > MAX_WORK
        ):
            raise IntractableModelError(
                "The posterior after each row takes one exact fit for each row, which is too much here. "
                "Fit the first rows alone."
            )
        best, rows = self._arrays["best"][:k], []
        for count in range(1, whole.n_rows + 1):
            problem = self._problem_of(slice(count))
            assert isinstance(problem, ListedProblem)
            solved = problem.solve()
            shares = np.exp(problem.scores(best, with_prior=True)[0] - solved["log_evidence"])
            rows.append([float(solved["log_evidence"]), int(solved["version_space_size"]), *shares])
        names = ["log_evidence", "version_space_size", *map(whole.rule, best)]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="rows"), names)

    def _describe(self) -> list[str]:
        problem, arrays = self._problem, self._arrays
        lines = [f"The concept is the class {self._class_names[int(arrays['positive'])]}."]
        if isinstance(problem, ListedProblem) and problem.positive_only:
            lines.append(
                "Every example is positive, so they count as noise-free draws from the concept."
            )
        else:
            rate = (
                arrays["noise"]
                if "noise" in arrays
                else self._drawn("noise").mean()
                if self.noise is None
                else 0
            )
            lines.append(noises.describe(problem.noise, float(rate)))
        if isinstance(problem, AllFunctionsProblem):
            seen = f"{len(problem.counts):,} of {count_text(problem.n_instances)}"
            return [
                *lines,
                f"All Boolean functions: the rows cover {seen} instances. Every other is a tie at 1/2.",
            ]
        lines.append(
            f"Hypotheses: {count_text(problem.n_hypotheses)}, under a {self.prior.replace('_', '-')} prior."
        )
        if size := self.version_space_size_:
            lines.append(f"Version space: {size:,}.")
            if isinstance(problem.space, spaces.Conjunctions):
                with suppress(IntractableModelError):  # G can be too long to list
                    lines += [
                        f"{name}: {listing(rules)}" for name, rules in self.boundaries().items()
                    ]
        elif size == 0:
            lines.append("No hypothesis fits every row.")
        best = self.hypotheses()
        return [
            *lines,
            "",
            "probability  errors  rule",
            *(f"{p:11.4f}  {e:6,}  {rule}" for rule, p, e in best.values),
        ]


def _power_of_two(exponent: int) -> int:
    if exponent > 10**6:
        raise IntractableModelError(
            f"That count is 2^{count_text(exponent)}, which is too long to write out."
        )
    return Count(2**exponent)
