"""The posterior over trees: summed exactly, or as the trees that MCMC visited."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.base.ties import ties_for_best
from ppl_bayes.learners.beliefs import Belief, Fitted, Sampled
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.trees import model
from ppl_bayes.learners.trees.average import Average, Forest
from ppl_bayes.learners.trees.node import Node
from ppl_bayes.learners.trees.problem import Problem

type Pick = Callable[[Probabilities], int]


class _TreeFit(Fitted, Protocol):
    @property
    def _problem(self) -> Problem: ...


class Grown(NamedTuple):
    root: Node
    kind: int  # the place of its concentration
    log_joint: float


class TreeBelief(Belief[_TreeFit]):
    name_of_best: str

    @abstractmethod
    def best(self) -> tuple[Grown, int]:
        """The MAP tree, and how many tie for that."""

    @abstractmethod
    def draw(self, pick: Pick) -> Grown: ...

    def of_tree(self, root: Node, concentration: float, cells: Cells) -> Probabilities:
        problem = self.fit._problem
        return problem.probabilities(root, concentration, problem.attributes.values(cells))

    @abstractmethod
    def concentration_shares(self) -> Probabilities: ...

    @abstractmethod
    def inclusion(self) -> Probabilities:
        """The probability that the tree splits on each column."""


class ExactTrees(TreeBelief):
    name_of_best = "MAP tree"

    def __init__(self, fit: _TreeFit) -> None:
        super().__init__(fit)
        self._averages: dict[bool, Average] = {}

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.fit._problem, self.fit.n_jobs, progressbar=self.fit.progressbar)

    def average(self, rule: str) -> Average:
        """MAP and ML share one place, as the budget of memory assumes."""
        place = rule == "optimal"
        if place not in self._averages or self._averages[place].rule != rule:
            self._averages.pop(place, None)
            self._averages[place] = Average(self._forest, rule)
        return self._averages[place]

    def probabilities(self, cells: Cells, rule: str) -> Probabilities:
        return self.average(rule).probabilities(self.fit._problem.attributes.values(cells))

    def _grown(self, rule: str, pick: Pick) -> Grown:
        choose, kind = self.average(rule).chooser(pick)
        root, *logs = self.fit._problem.grow(choose, kind)
        return Grown(root, kind, sum(logs))

    def best(self) -> tuple[Grown, int]:
        first = self._grown("map", lambda chances: int(np.flatnonzero(chances)[0]))
        return first, round(math.exp(min(self.average("map").log_mass, 700)))

    def draw(self, pick: Pick) -> Grown:
        return self._grown("optimal", pick)

    def concentration_shares(self) -> Probabilities:
        return self.average("optimal").concentration_shares

    def inclusion(self) -> Probabilities:
        return self.average("optimal").inclusion


class SampledTrees(TreeBelief, Sampled[_TreeFit]):
    name_of_best = "Best tree of the draws"

    @cached_property
    def _visits(self) -> tuple[pd.DataFrame, Indices]:
        """The distinct trees among the draws, and which of them each draw is."""
        problem = self.fit._problem
        names = [*model.place_names(model.depth_of(problem)), "concentration"]
        states = np.column_stack([self.fit._drawn(name) for name in names])
        distinct, which, counts = np.unique(states, axis=0, return_inverse=True, return_counts=True)
        grown = [problem.grow(model.chooser(problem, state), state[-1]) for state in distinct]
        trees = pd.DataFrame(grown, columns=["root", "log_prior", "ml"])
        trees = trees.assign(map=trees["log_prior"] + trees["ml"], kind=distinct[:, -1])
        return trees.assign(share=counts / counts.sum()), which.ravel()

    @property
    def _trees(self) -> pd.DataFrame:
        return self._visits[0]

    def _tied(self, rule: str) -> pd.DataFrame:
        return self._trees[ties_for_best(self._trees[rule].to_numpy())]

    def _under_each(self, trees: pd.DataFrame, cells: Cells) -> list[Probabilities]:
        problem = self.fit._problem
        values = problem.attributes.values(cells)
        return [
            problem.probabilities(root, problem.concentrations[kind], values)
            for root, kind in zip(trees["root"], trees["kind"])
        ]

    def by_draw(self, cells: Cells) -> Floats:
        return np.array(self._under_each(self._trees, cells))[self._visits[1]]

    def rivals(self, cells: Cells, rule: str) -> list[Probabilities]:
        return [] if rule == "optimal" else self._under_each(self._tied(rule), cells)

    def of_best(self, cells: Cells, rule: str) -> Probabilities:
        return np.mean(self.rivals(cells, rule), axis=0)

    def best(self) -> tuple[Grown, int]:
        tied = self._tied("map")
        return Grown(*tied.iloc[0][["root", "kind", "map"]]), len(tied)

    def draw(self, pick: Pick) -> Grown:
        drawn = self._trees.iloc[pick(self._trees["share"].to_numpy())]
        return Grown(*drawn[["root", "kind", "map"]])

    def concentration_shares(self) -> Probabilities:
        n_kinds = len(self.fit._problem.concentrations)
        return np.bincount(self._trees["kind"], self._trees["share"], n_kinds)

    def inclusion(self) -> Probabilities:
        shares, column_of = np.zeros(len(self.fit.columns_)), self.fit._problem.attributes.column_of
        for root, share in zip(self._trees["root"], self._trees["share"]):
            shares[column_of[[node.split for _, node in root.walk() if node.sides]]] += share
        return shares
