"""Brute-force Bayesian concept learning, as an estimator."""

import math
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from ppl_bayes.base.arguments import require_choice, require_count
from ppl_bayes.base.arrays import Array, Indices, Probabilities
from ppl_bayes.base.conflicts import smallest_conflict
from ppl_bayes.base.errors import ImpossibleDataError, IntractableModelError, unless_refused
from ppl_bayes.base.ties import STANDARD_ERRORS, ties_for_best
from ppl_bayes.base.words import Count, count_text, listing, numbered
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.columns import Cells, is_unknown
from ppl_bayes.learners.concepts import beliefs, evolution, inputs, priors, spaces
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts.all_functions import AllFunctionsProblem
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.boundaries import boundaries
from ppl_bayes.learners.concepts.grammar import sampler
from ppl_bayes.learners.concepts.grammar.beliefs import ExactFormulas, SampledFormulas
from ppl_bayes.learners.concepts.grammar.cut import Cut, model_draws
from ppl_bayes.learners.concepts.grammar.problem import GrammarProblem
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.grammar.space import RATIONAL_RULES, Grammar
from ppl_bayes.learners.concepts.labels import two_classes
from ppl_bayes.learners.concepts.listed import ListedProblem
from ppl_bayes.learners.concepts.problem import MAX_WORK, Problem
from ppl_bayes.learners.concepts.ranges import RangeProblem
from ppl_bayes.learners.concepts.rectangle_ends import place_ends

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

type _AnySpace = spaces.Space | spaces.AllFunctions | Grammar

NAMED: dict[str, _AnySpace] = {
    "conjunctions": spaces.Conjunctions(),
    "monotone": spaces.Conjunctions(monotone=True),
    "disjunctions": spaces.Disjunctions(),
    "dnf": spaces.DNF(),
    "thresholds": spaces.Thresholds(),
    "intervals": spaces.Intervals(),
    "rectangles": spaces.Rectangles(),
    "all": spaces.AllFunctions(),
    "rational_rules": RATIONAL_RULES,
}
_MAX_ERROR = 0.05  # beyond it chains sit in different modes, and their average means nothing


@dataclass(eq=False, repr=False)
class ConceptClassifier(Classifier):
    """The posterior over a space of yes-or-no concepts.

    Parameters
    ----------
    space : space, str, list, dict or function
        A space such as ``Conjunctions()`` or a ``Grammar``, or its name: "conjunctions", "monotone",
        "disjunctions", "dnf", "thresholds", "intervals", "rectangles", "all" or "rational_rules". Or your
        own hypotheses, as a list or a dict by name of functions from a DataFrame to booleans or chances;
        or a function that makes those from a dict of each column's values.
    noise : float, optional
        The chance that a label is flipped. By default it is integrated out, uniform on [0, 1/2).
    prior : {"uniform", "description_length"}, dict or function
        "description_length" halves a hypothesis's weight for each bit of its description. A dict
        has a weight for each rule, by the words that ``hypotheses()`` shows, and a function takes
        those words. Weights are normalised, and a rule of weight 0 leaves the space.
    positive : optional
        The class that concepts describe. By default one such as "yes" or 1, or else the one
        that they describe better.
    sampling : {"auto", "weak", "strong"}
        "strong" takes the positive rows for draws from the concept, so that smaller concepts gain by the
        size principle. It needs ``categories``. "auto" is strong if every row is positive.
    categories, inference, rule, random_state, n_jobs, progressbar
        As for every learner. "auto" is exact if the space can be walked in about half a minute.

    Examples
    --------
    >>> X = pd.DataFrame({"sky": ["sun", "sun", "rain"], "air": ["warm", "cold", "warm"]})
    >>> fit = ConceptClassifier(noise=0).fit(X, ["yes", "yes", "no"])
    >>> fit.hypotheses()[["rule", "prior", "likelihood", "probability"]]
            rule  prior  likelihood  probability
    0  sky = sun    0.1         1.0          1.0
    """

    _has_numbers = False
    _derived = (*Classifier._derived, "_problem", "_attributes")

    space: Any = "conjunctions"
    _: KW_ONLY
    noise: float | None = None
    prior: Any = "uniform"
    positive: Any = None
    sampling: str = "auto"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.classifier_tags.poor_score = False, True
        return tags

    @property
    def _space(self) -> _AnySpace:
        if isinstance(self.space, str):
            require_choice("space", self.space, list(NAMED))
            return NAMED[self.space]
        return (
            self.space if isinstance(self.space, _AnySpace.__value__) else spaces.Listed(self.space)
        )

    def _start(self, X: Any, y: Any, counts: Any) -> tuple[pd.DataFrame, Any]:
        frame, y = super()._start(X, y, counts)
        self._row_names = frame.index
        return frame, y

    def _cells(self, X: Any) -> Cells:
        check_is_fitted(self)
        frame = self._frame(X, reset=False)
        return inputs.new_cells(self._space, self._attributes, frame, needs_sizes=self._is_strong)

    @cached_property
    def _attributes(self) -> list[Attribute]:
        """Examples that are drawn from a concept do not tell how common each value is."""
        found = []
        for place, (column, codes) in enumerate(zip(self.columns_, self._arrays["cells"])):
            counts = np.bincount(codes[codes >= 0], minlength=column.size)
            shares = None if self._is_strong or not counts.any() else counts / counts.sum()
            found.append(
                Attribute(
                    **vars(column), frequencies=shares, ends=self._arrays.get(f"ends_{place}")
                )
            )
        return found

    @property
    def _is_strong(self) -> bool:
        if self.sampling != "auto":
            return self.sampling == "strong"
        has_sizes = all(column.declared for column in self.columns_)
        is_listed = not isinstance(self._space, spaces.AllFunctions)
        return bool(is_listed and self._arrays["labels"].all() and (has_sizes or not self.noise))

    @cached_property
    def _belief(self) -> Any:
        check_is_fitted(self)
        if isinstance(self._space, Grammar):
            return (ExactFormulas if self.inference_ == "exact" else SampledFormulas)(self)
        exact, sampled = (
            (beliefs.ExactRules, beliefs.SampledRules)
            if isinstance(self._problem, Problem)
            else (beliefs.ExactFunctions, beliefs.SampledFunctions)
        )
        return (exact if self.inference_ == "exact" else sampled)(self)

    @cached_property
    def _problem(self) -> Problem | AllFunctionsProblem:
        return self._problem_of(slice(None))

    def _problem_of(self, rows: Array | slice, *, listed: bool = False) -> Any:
        """Only a ``listed`` problem has a PyMC model."""
        cells, labels = list(self._arrays["cells"][:, rows]), self._arrays["labels"][rows] > 0
        space, noise = self._space, noises.read_noise(self.noise)
        if isinstance(space, spaces.AllFunctions):
            return AllFunctionsProblem(self._attributes, cells, labels, noise)
        if isinstance(space, Grammar) and listed:
            space = Cut(Productions(space, self._attributes))
        if "prior_weights" in self._arrays and isinstance(space, spaces.Space):
            space = priors.Weighted(space, self._arrays["prior_weights"])
        if self._is_strong and noise is None and self._arrays["labels"].all():
            noise = 0.0  # examples alone are taken to be true ones
        given = self._attributes, cells, labels, noise, self._is_strong
        if isinstance(space, Grammar):
            return GrammarProblem(space, *given)
        weighs_bits, listed = self._prior_name != "uniform", listed or self.inference_ == "mcmc"
        if (
            isinstance(space, spaces.Thresholds | spaces.Intervals)
            and space.cuts is None
            and not listed
        ):
            return RangeProblem(
                *given, two_sided=isinstance(space, spaces.Intervals), weighs_bits=weighs_bits
            )
        return ListedProblem(space, *given, weighs_bits=weighs_bits)

    @property
    def _prior_name(self) -> str:
        return self.prior if isinstance(self.prior, str) else "given"

    def _read_prior(self) -> None:
        if isinstance(self.prior, str):
            require_choice("prior", self.prior, priors.NAMED_PRIORS)
        if isinstance(space := self._space, Grammar):
            if self._prior_name != "uniform":
                raise ValueError("A grammar's weights are its prior, so it takes no `prior`.")
        elif isinstance(space, spaces.AllFunctions):
            if self._prior_name != "uniform":
                raise ValueError('The space of all functions takes only prior="uniform".')
        elif not isinstance(self.prior, str):
            self._arrays["prior_weights"] = priors.read_weights(self.prior, space, self._attributes)

    def _stored_params(self) -> dict[str, Any]:
        """A prior is stored as its weights, since a function is code."""
        params, space = super()._stored_params(), self._space
        if "prior_weights" in self._arrays and isinstance(space, spaces.Space):
            rules = priors.all_rules(space, space.slots(self._attributes))[1]
            params["prior"] = dict(zip(rules, self._arrays["prior_weights"].tolist()))
        return params

    def _fit(self, cells: Cells, y: Any) -> None:
        require_choice("sampling", self.sampling, ("auto", "weak", "strong"))
        if self.sampling == "strong" and isinstance(self._space, spaces.AllFunctions):
            raise ValueError('The space of all functions takes only sampling="weak".')
        codes, names = self._read_classes(y, len(cells[0])), self.__dict__.pop("_row_names")
        seen = self.classes_[codes]
        self.classes_, positive = two_classes(self.classes_, self.positive)
        start, tried = self._arrays | {"cells": np.array(cells)}, []
        for place in (0, 1) if positive is None else (positive,):
            labels = (seen == self.classes_[place]).astype(np.int8)
            self._forget()
            self._arrays = start | {"labels": labels, "positive": np.array(place)}
            inputs.require_sound_columns(
                self._space, self.columns_, len(labels), needs_sizes=self._is_strong
            )
            if self.noise == 0 and not isinstance(
                self._space, spaces.Listed
            ):  # whose rules may be unsure
                inputs.require_no_clash(start["cells"], labels > 0, names)
            self._place_ends()
            self._read_prior()
            self._solve(needs_evidence=positive is None)
            tried.append(self._arrays)
        if positive is None:
            self._choose_class(tried)
        if self._arrays.get("log_evidence") == -np.inf:
            raise ImpossibleDataError(
                f"No hypothesis of this space fits {numbered('row', names[self._conflict()])} without "
                + " ".join(["noise. Allow noise, or use a richer space.", *self._coarseness])
            )

    def _solve(self, *, needs_evidence: bool = False) -> None:
        problem = self._problem
        if isinstance(problem, GrammarProblem):
            self._arrays |= self._solve_grammar(problem, needs_evidence=needs_evidence)
            return
        if self.inference == "mcmc" or (
            self.inference == "auto" and getattr(problem, "work", 0) > MAX_WORK
        ):
            self.inference_ = "mcmc"
            self._forget()
            return
        if isinstance(problem, Problem):
            problem.require_exact()
        self._arrays |= problem.solve()

    def _solve_grammar(self, problem: GrammarProblem, *, needs_evidence: bool) -> dict[str, Array]:
        """Whether the sum's error is small enough shows only once it is done."""
        if self.inference == "exact":
            return problem.solve()
        if self.inference_ == "exact" and (solved := unless_refused(problem.solve)):
            return solved
        if needs_evidence:
            raise self._which_class()
        self.inference_ = "mcmc"
        visits, error = self._sample_formulas(problem)
        if error > _MAX_ERROR:
            raise IntractableModelError(
                f"The chains of formulas did not settle: a prediction's standard error is up to {error:.2f}, "
                f"and the limit is {_MAX_ERROR}. Use a grammar that says the concept more briefly."
            )
        return visits._asdict() | {"error": np.array(error)}

    def _sample_formulas(self, problem: GrammarProblem, **cut: int) -> tuple[sampler.Visits, float]:
        seed = int(self._arrays["seed"])
        return sampler.sample(
            problem, seed, n_jobs=self.n_jobs, progressbar=self.progressbar, **cut
        )

    @property
    def _predicts_from_draws(self) -> bool:
        return self.inference_ == "mcmc" and not isinstance(self._space, Grammar)

    def _sample(self) -> xr.DataTree:
        """A grammar's own sampler is held to the depth of its model, where ``check`` can judge it."""
        if not isinstance(problem := self._problem, GrammarProblem):
            return super()._sample()
        listed = self._problem_of(slice(None), listed=True)
        drawn = self._sample_formulas(problem, max_depth=listed.space.depth)[0]
        return model_draws(problem, listed, drawn, np.random.default_rng(int(self._arrays["seed"])))

    def _which_class(self) -> ValueError:
        return ValueError(
            f"Say which class the concepts describe, {' or '.join(self._class_names)}, with "
            "`positive` or --positive."
        )

    def _choose_class(self, tried: list[dict[str, Array]]) -> None:
        """By the evidence. That always ties in a space which holds the opposite of each concept."""
        evidences = np.array([each.get("log_evidence", np.nan) for each in tried], float)
        margin = STANDARD_ERRORS * sum(float(each.get("error", 0)) for each in tried)
        has_opposites = isinstance(self._space, spaces.Thresholds | spaces.AllFunctions)
        is_clear = not np.isnan(evidences).any() and (
            evidences.max() == -np.inf or not ties_for_best(evidences, margin).all()
        )
        if not (is_clear or (has_opposites and "prior_weights" not in self._arrays)):
            raise self._which_class()
        self._forget()
        self._arrays = tried[int(evidences.argmax()) if is_clear else 1]

    def _place_ends(self) -> None:
        space, arrays = self._space, self._arrays
        if (
            isinstance(space, spaces.Rectangles)
            and space.cuts is None
            and isinstance(self.prior, str)
        ):
            rows, count = (
                (list(arrays["cells"]), arrays["labels"] > 0),
                space.n_cuts(len(self.columns_)),
            )
            ends = place_ends(
                self._attributes,
                *rows,
                count,
                positive_only=self._is_strong and bool(rows[1].all()),
            )
            arrays |= {f"ends_{place}": each for place, each in ends.items()}
            self._forget()

    @property
    def _coarseness(self) -> list[str]:
        """A sentence, if the space lacks some of the ranges that the values allow."""
        names = [name for slot in getattr(self._problem, "slots", ()) for name in slot.coarse]
        text = (
            f"Ranges of {listing(names)} can end at only some of the values; `cuts` sets how many."
        )
        if any(column.ends is not None for column in self._attributes):
            text += (
                " The labels placed them, so the sums are exact only for the space with these ends."
            )
        return [text] if names else []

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
        return self._problem_of(slice(None), listed=True).model()

    def _listed(self, what: str) -> Problem:
        check_is_fitted(self)
        if not isinstance(problem := self._problem, Problem):
            raise ValueError(f"The space of all functions is never listed, so it has no {what}.")
        return problem

    def _ranking(self, k: int) -> tuple[Indices, Probabilities]:
        require_count("k", k)
        choices, shares = self._belief.ranking(k)
        order = np.argsort(-shares.round(12), kind="stable")[:k]
        return choices[order], shares[order]

    def hypotheses(self, k: int = 10) -> pd.DataFrame:
        """The ``k`` most probable hypotheses, as rules in the table's own words.

        ``probability`` is the posterior P(h | D), ``prior`` is P(h) and ``likelihood`` is P(D | h).
        ``prior_bits`` and ``likelihood_bits`` are their -log2: the lengths of the best codes for
        the rule, and for the data given the rule. The MAP rule has the least sum of the two.
        """
        self._listed("list of hypotheses")
        problem = self._belief.rules
        choices, shares = self._ranking(k)
        fit = problem.fit_of(choices)
        logs = {"prior": problem.log_priors(choices), "likelihood": fit.log_likelihoods}
        return pd.DataFrame(
            {
                "rule": map(problem.rule, choices),
                "probability": shares,
                "errors": fit.errors,
                **{name: np.exp(each) for name, each in logs.items()},
                **{f"{name}_bits": -each / math.log(2) + 0.0 for name, each in logs.items()},
            }
        )

    def sample_hypotheses(self, n: int = 1, *, random_state: Any = None) -> list[str]:
        """Rules from the posterior, as the Gibbs algorithm draws one; under MCMC, from its draws."""
        require_count("n", n)
        self._listed("rules to draw")
        problem = self._belief.rules
        rng = self._rng() if random_state is None else np.random.default_rng(random_state)
        choices, which = np.unique(
            problem.canonical(self._belief.draws(n, rng)), axis=0, return_inverse=True
        )
        return np.array(list(map(problem.rule, choices)), object)[which].tolist()

    @property
    def error_(self) -> float | None:
        """Of a grammar's probabilities: a bound, or a standard error under MCMC or ``concentration``."""
        check_is_fitted(self)
        if "error" in self._arrays:
            return float(self._arrays["error"])
        return 0.0 if self.inference_ == "exact" else None

    @property
    def n_hypotheses_(self) -> float:
        """The size of the space: a whole number, or infinity for a recursive grammar."""
        check_is_fitted(self)
        if isinstance(problem := self._problem, GrammarProblem):
            return Count(count) if (count := problem.productions.n_formulas) else math.inf
        return (
            Count(problem.n_hypotheses)
            if isinstance(problem, Problem)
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
        size = self._arrays.get("version_space_size")
        return None if size is None else int(size)

    def boundaries(self) -> dict[str, list[str]]:
        """The version space's most specific ("S") and most general ("G") rules, whatever the prior.

        For conjunctions, thresholds, intervals and rectangles.
        """
        problem, space = self._listed("boundaries"), self._space
        if isinstance(space, Grammar):
            raise ValueError("S and G are not worked out for a grammar.")
        if is_unknown(self._arrays["cells"]).any():
            raise ValueError("S and G are worked out only for rows with no missing value.")
        if isinstance(problem, RangeProblem):
            return dict(zip("SG", problem.boundaries()))
        if isinstance(space, spaces.Space) and "prior_weights" in self._arrays:
            rows = problem.cells, problem.labels
            problem = ListedProblem(space, self._attributes, *rows, 0.0, False, weighs_bits=False)
        return dict(zip("SG", boundaries(cast(ListedProblem, problem))))

    def posterior_by_row(self, k: int = 5, *, from_prior: bool = False) -> pd.DataFrame:
        """After each row: the log evidence, the version space's size, and the final best ``k`` rules.

        With ``from_prior``, the table starts at row 0, and also follows each rule that leads at
        some step. Where several tie for the lead, one stands for them all.
        """
        problem = self._listed("list of hypotheses")
        if isinstance(problem, GrammarProblem) and self.inference_ != "exact":
            raise IntractableModelError(
                "A grammar's posterior after each row needs an exact fit. Fit the first rows alone."
            )

        after = (
            problem.by_row()
            if isinstance(problem, GrammarProblem)
            else lambda count: self._problem_of(slice(count))
        )
        return evolution.posterior_by_row(
            after, problem.n_rows, self._ranking(k)[0], from_prior=from_prior
        )

    def plot_posterior_by_row(self, k: int = 5) -> "PlotCollection":
        """Draw ``posterior_by_row(k, from_prior=True)``, with at most ten rules."""
        return evolution.plot_by_row(self.posterior_by_row(k, from_prior=True))

    @property
    def _inference_words(self) -> str:
        is_estimate = self.inference_ == "exact" and getattr(self._space, "concentration", None)
        return "exact sums over estimated weights" if is_estimate else super()._inference_words

    def _describe(self) -> list[str]:
        problem = self._problem
        lines = [f"The concept is the class {self._class_names[int(self._arrays['positive'])]}."]
        lines.append(
            "Sampling: strong. The positive rows count as draws from the concept, so small ones gain."
            if self._is_strong
            else "Sampling: weak. The rows were chosen without regard to the concept."
        )
        lines.append(noises.describe(problem.noise, self._belief.noise()))
        if isinstance(problem, AllFunctionsProblem):
            seen = f"{len(problem.counts):,} of {count_text(problem.n_instances)}"
            return [
                *lines,
                f"All Boolean functions: the rows cover {seen} instances. Every other is a tie at 1/2.",
            ]
        prior = self._prior_name.replace("_", "-")
        if isinstance(problem, GrammarProblem):
            lines += problem.describe(
                float(self._arrays["error"]), is_sampled=self.inference_ == "mcmc"
            )
        else:
            lines.append(f"Hypotheses: {count_text(problem.n_hypotheses)}, under a {prior} prior.")
        lines += self._coarseness
        if size := self.version_space_size_:
            lines.append(f"Version space: {size:,}.")
            with suppress(ValueError):  # the space has no boundaries, or G is too long to list
                lines += [f"{name}: {listing(rules)}" for name, rules in self.boundaries().items()]
        elif size == 0:
            lines.append("No hypothesis fits every row.")
        best = self.hypotheses()[["probability", "prior_bits", "likelihood_bits", "errors", "rule"]]
        return [
            *lines,
            "",
            "probability  rule bits  data bits  errors  rule",
            *("{:11.4f}  {:9.2f}  {:9.2f}  {:6,}  {}".format(*row) for row in best.values),
        ]


def _power_of_two(exponent: int) -> int:
    if exponent > 10**6:
        raise IntractableModelError(
            f"That count is 2^{count_text(exponent)}, which is too long to write out."
        )
    return Count(2**exponent)
