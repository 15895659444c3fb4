"""The posterior over concepts, exact or sampled, for a listed space and for all functions."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.base.ties import ties_for_best
from ppl_bayes.learners.beliefs import Belief, Fitted, Sampled
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.spaces import EMPTY

_DISSENT = 1e-11  # a smaller share of the votes is rounding: one hypothesis in 10^10 has more


class _ConceptFit(Fitted, Protocol):
    @property
    def _problem(self) -> Any: ...


class ConceptBelief(Belief[_ConceptFit]):
    def __init__(self, fit: _ConceptFit) -> None:
        super().__init__(fit)
        self.problem: Any = fit._problem

    @abstractmethod
    def vote(self, cells: Cells, rule: str) -> tuple[Probabilities, float]:
        """P(a positive label) for each row, and the noise rate to expect."""

    @property
    def rules(self) -> Any:
        """What gives the words, the prior and the fit of this belief's choices."""
        return self.problem

    def noise(self) -> float:
        """Its posterior mean."""
        return float(self.fit._arrays["noise"])

    def by_class(self, chance: Probabilities) -> Probabilities:
        both = np.stack([1 - chance, chance], axis=-1)
        return both if self.fit._arrays["positive"] else both[..., ::-1]

    def probabilities(self, cells: Cells, rule: str) -> Probabilities:
        return self.by_class(self.vote(cells, rule)[0])

    def rivals(self, cells: Cells, rule: str) -> list[Probabilities]:
        if rule == "optimal":
            return []
        chance, rate = self.vote(cells, rule)
        return [
            self.by_class(np.where(chance > rate + _DISSENT, 1 - rate, rate)),
            self.by_class(np.where(chance < 1 - rate - _DISSENT, rate, 1 - rate)),
        ]


class SampledConceptBelief(Sampled[_ConceptFit], ConceptBelief):
    def _rates(self) -> Floats:
        """The noise rate in each draw."""
        if self.problem.noise is None:
            return self.fit._drawn("noise")
        return np.full(np.prod(self._layout), self.problem.noise)

    def noise(self) -> float:
        return float(self._rates().mean())

    def of_best(self, cells: Cells, rule: str) -> Probabilities:
        return self.by_class(self.vote(cells, rule)[0])


class ExactRules(ConceptBelief):
    def vote(self, cells: Cells, rule: str) -> tuple[Probabilities, float]:
        return self.problem.chance_of_positive(cells, self.fit._arrays["best"][0], rule)

    def ranking(self, count: int) -> tuple[Indices, Probabilities]:
        """The best hypotheses, with their posterior probabilities."""
        arrays = self.fit._arrays
        choices, scores = self.problem.ranking(arrays, count)
        return choices, np.exp(scores - arrays["log_evidence"])

    def draws(self, count: int, rng: np.random.Generator) -> Indices:
        return rng.permutation(self.problem.at_levels(np.sort(rng.random(count)), self.fit._arrays))


class SampledRules(SampledConceptBelief):
    @cached_property
    def _visits(self) -> tuple[Indices, Indices]:
        """The distinct choices of tests among the draws, and which of them each draw is."""
        problem, drawn = self.problem, self.fit._drawn
        choices = np.column_stack([drawn(problem.variable(i)) for i in range(len(problem.slots))])
        if problem.space.has_empty_concept:
            choices[drawn("empty") == 1] = EMPTY
        distinct, which = np.unique(choices, axis=0, return_inverse=True)
        return distinct, which.ravel()

    def draws(self, count: int, rng: np.random.Generator) -> Indices:
        choices, which = self._visits
        return choices[rng.choice(which, count)]

    def ranking(self, count: int) -> tuple[Indices, Probabilities]:
        choices, which = self._visits
        distinct, counts = np.unique(
            self.problem.canonical(choices)[which], axis=0, return_counts=True
        )
        return distinct, counts / counts.sum()

    def _under_each(self, choices: Indices, cells: Cells) -> tuple[Probabilities, Floats]:
        rates = self.problem.fit_of(choices).rates[:, None]
        return rates + (1 - 2 * rates) * self.problem.chances(choices, cells), rates

    def by_draw(self, cells: Cells) -> Floats:
        choices, which = self._visits
        return self.by_class(self._under_each(choices, cells)[0][which])

    def vote(self, cells: Cells, rule: str) -> tuple[Probabilities, float]:
        choices = self._visits[0]
        tied = ties_for_best(self.problem.scores(choices, with_prior=rule != "ml"))
        chances, rates = self._under_each(choices[tied], cells)
        return chances.mean(axis=0), float(rates.mean())


class ExactFunctions(ConceptBelief):
    def vote(self, cells: Cells, rule: str) -> tuple[Probabilities, float]:
        return self.problem.chance_of_positive(cells, rule)


class SampledFunctions(SampledConceptBelief, ExactFunctions):
    def by_draw(self, cells: Cells) -> Floats:
        rates = self._rates()[:, None]
        chances = np.where(self.fit._drawn("output"), 1 - rates, rates)
        return self.by_class(0.5 + (chances - 0.5) @ self.problem.matches(cells).T)
