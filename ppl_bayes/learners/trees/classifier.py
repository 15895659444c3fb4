"""The Bayes-optimal classifier over all decision trees, as an estimator."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.utils.validation import check_is_fitted

from ppl_bayes.base.arguments import require_count, require_probability
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import unless_refused
from ppl_bayes.base.words import Count, count_text, listing
from ppl_bayes.base.workers import progress
from ppl_bayes.collapse.discrete.solver import pick
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.columns import MISSING, Cells, quantile_cuts
from ppl_bayes.learners.trees import budget, model
from ppl_bayes.learners.trees.attributes import Attributes
from ppl_bayes.learners.trees.beliefs import ExactTrees, Grown, SampledTrees
from ppl_bayes.learners.trees.node import Node
from ppl_bayes.learners.trees.problem import Problem
from ppl_bayes.learners.trees.search import find_trees
from ppl_bayes.learners.trees.searched import SearchedTrees
from ppl_bayes.learners.trees.tree import Tree

_USUAL_BINS, _MAX_BINS = 12, 128
# An exact sum is chosen unasked only if it is this deep, and can make leaves this small.
_LEAST_DEPTH, _ROWS_PER_LEAF = 5, 16
_NO_LIMIT = -1  # in a saved fit


@dataclass(kw_only=True, eq=False, repr=False)
class TreeClassifier(Classifier):
    """The average over binary decision trees, each weighted by its posterior.

    A split sets one category against the rest, or cuts a number. A missing value is a value of its
    own. Where all trees can be summed, by the dynamic programme of Nijssen (2008), ``inference_`` is
    "exact". Elsewhere it is "approximate": the sum over those that a search finds.

    Parameters
    ----------
    max_depth : "auto", int or None
        The most splits on a path; None is no limit. For an exact sum, "auto" is the greatest depth that
        fits 3 GB and about twenty seconds, by counting cells, and a depth beyond that is refused.
    split_probability : float
        The prior chance that a node splits, shared equally among its valid splits.
    concentration : float or sequence of floats
        Of each class in the leaves' Dirichlet prior. Several are averaged by their evidence.
    bins : int, optional
        The most bins of a numeric column, at its quantiles, for an exact sum. By default a cut may lie
        in any gap; but if that is too much for ``inference="exact"`` or ``"mcmc"``, they take 12.
    categories, inference, rule, random_state, n_jobs, progressbar
        As for every learner. "mcmc" needs a ``max_depth`` of at most 4.

    Examples
    --------
    >>> X = pd.DataFrame({"hall": ["on", "on", "off", "off"] * 5, "stairs": ["on", "off"] * 10})
    >>> fit = TreeClassifier().fit(X, np.where(X["hall"] == X["stairs"], "dark", "lit"))
    >>> fit.n_trees_, fit.map_tree_.n_leaves, fit.predict(X[:2]).tolist()
    (9, 4, ['dark', 'lit'])
    """

    _derived = (*Classifier._derived, "_problem", "map_tree_")

    max_depth: int | str | None = "auto"
    split_probability: float = 0.5
    concentration: Any = (0.01, 0.1, 1.0)
    bins: int | None = None

    def _read_options(self) -> tuple[int | str | None, Array]:
        require_probability("split_probability", self.split_probability)
        require_count("bins", 2 if self.bins is None else self.bins, 2)
        if self.bins and self.bins > _MAX_BINS:
            raise ValueError(f"`bins` can be at most {_MAX_BINS}, not {self.bins:,}.")
        alphas = np.atleast_1d(self.concentration)
        if not (alphas.ndim == 1 and len(alphas) and alphas.dtype.kind in "iuf") or not (
            (alphas >= 1e-9) & (alphas <= 1e4)
        ).all():  # fmt: skip
            raise ValueError(
                "`concentration` must be one or more numbers from 1e-9 to 10,000, "
                f"not {self.concentration!r}."
            )
        depth = self.max_depth
        if isinstance(depth, Integral) and not isinstance(depth, bool) and int(depth) >= 0:
            depth = int(depth)
        elif depth not in ("auto", None):
            raise ValueError(f'`max_depth` must be "auto", None or a whole number, not {depth!r}.')
        return depth, np.unique(alphas.astype(float))

    def _binned(self, cells: Cells, bins: int) -> Attributes:
        gaps = {
            i: quantile_cuts(cells[i], bins)
            for i, c in enumerate(self.columns_)
            if c.values is None
        }
        lost = [np.isnan(x) if place in gaps else x == MISSING for place, x in enumerate(cells)]
        return Attributes(self.columns_, gaps, np.any(lost, axis=1))

    def _plan(
        self, cells: Cells, wanted: int | str | None, counts: Array, n_kinds: int
    ) -> tuple[Attributes, int | None]:
        """The splits and the depth. It sets ``inference_`` if the trees must be searched."""
        limit = wanted if isinstance(wanted, int) else None
        if self.inference_ == "mcmc":
            attributes = self._binned(cells, self.bins or _USUAL_BINS)
            return attributes, None if limit is None or limit >= budget.greatest_depth(
                attributes
            ) else limit
        if self.bins is None:
            whole = self._binned(cells, len(cells[0]))
            is_short = all(len(gaps) < _MAX_BINS for gaps in whole.gaps.values())
            found = (
                unless_refused(lambda: [budget.choose_depth(whole, wanted, counts, n_kinds)])
                if is_short
                else None
            )
            enough = max(_LEAST_DEPTH, math.log2(counts.sum() / _ROWS_PER_LEAF))
            if found and (found[0] is None or found[0] == limit or found[0] >= enough):
                return whole, found[0]
            if self.inference == "auto":
                self.inference_ = "approximate"
                return whole, limit
        attributes = self._binned(cells, self.bins or _USUAL_BINS)
        depth = budget.choose_depth(attributes, wanted, counts, n_kinds)
        if wanted == "auto" and depth is not None and 2**depth < np.count_nonzero(counts):
            warnings.warn(
                f"The budget allows only depth {depth}, whose {2**depth} leaves cannot tell "
                f"{np.count_nonzero(counts)} classes apart. Fewer columns or bins allow more.",
                UserWarning,
                stacklevel=4,
            )
        return attributes, depth

    def _fit(self, cells: Cells, y: Any) -> None:
        wanted, alphas = self._read_options()
        labels = self._read_classes(y, len(cells[0]))
        attributes, depth = self._plan(
            cells, wanted, np.bincount(labels, minlength=len(self.classes_)), len(alphas)
        )
        self._arrays |= {f"gaps_{place}": each for place, each in attributes.gaps.items()} | {
            "has_missing": attributes.has_missing.astype(np.int8),
            "values": attributes.values(cells).astype(np.int32),
            "labels": labels,
            "depth": np.array(_NO_LIMIT if depth is None else depth),
            "split_probability": np.array(float(self.split_probability)),
            "concentrations": alphas,
        }
        if self.inference_ == "exact":
            evidence = self._belief.average("optimal").log_mass - math.log(len(alphas))
            self._arrays["log_evidence"] = np.array(evidence)
        elif self._is_searched:
            with progress("Searching", 1, show=self.progressbar) as advance:
                self._arrays |= find_trees(self._problem, advance).arrays()

    @property
    def _is_searched(self) -> bool:
        return self.inference_ == "approximate"

    @cached_property
    def _belief(self) -> Any:
        check_is_fitted(self)
        if self._is_searched:
            return SearchedTrees(self)
        return ExactTrees(self) if self.inference_ == "exact" else SampledTrees(self)

    @cached_property
    def _problem(self) -> Problem:
        check_is_fitted(self)
        arrays = self._arrays
        gaps = {i: arrays[f"gaps_{i}"] for i, c in enumerate(self.columns_) if c.values is None}
        return Problem(
            Attributes(self.columns_, gaps, arrays["has_missing"] > 0),
            arrays["values"].astype(np.int32),
            arrays["labels"],
            len(self.classes_),
            None if arrays["depth"] == _NO_LIMIT else int(arrays["depth"]),
            float(arrays["split_probability"]),
            arrays["concentrations"].astype(float),
        )

    def _build_model(self) -> pm.Model:
        return model.build_model(self._problem, by_rows=self._is_searched)

    def _tree(self, grown: Grown, name: str) -> Tree:
        alpha, evidence = float(self._problem.concentrations[grown.kind]), self.log_evidence_
        chance = None if evidence is None else math.exp(grown.log_joint - evidence)
        title = f"{name}, jointly with its concentration {alpha:g}"
        title += "" if chance is None else f": posterior probability {chance:.3g}"
        # A tree outlives a later fit, and should not keep the lattice alive.
        reader = type(self)()
        reader.__dict__.update(self.__getstate__())
        predict = partial(reader._one_tree_probabilities, grown.root, alpha)
        return Tree(alpha, chance, grown.root, tuple(self._class_names), title, predict)

    def _one_tree_probabilities(self, root: Node, concentration: float, X: Any) -> Array:
        return self._belief.of_tree(root, concentration, self._cells(X))

    @cached_property
    def map_tree_(self) -> Tree:
        """The most probable pair of a tree and a concentration. It counts any that tie."""
        grown, n_ties = self._belief.best()
        tree = self._tree(grown, self._belief.name_of_best)
        ties = f" (one of {count_text(n_ties)} that tie)" if n_ties > 1 else ""
        return replace(tree, _title=tree._title + ties, n_ties=n_ties)

    def sample_trees(self, n_trees: int = 1, *, random_state: Any = None) -> list[Tree]:
        """Independent draws from the posterior, each a Gibbs classifier; under MCMC, from its draws."""
        require_count("n_trees", n_trees)
        rng = self._rng() if random_state is None else np.random.default_rng(random_state)

        def draw(chances: Array) -> int:
            return int(pick(chances[None], rng)[0])

        return [
            self._tree(self._belief.draw(draw), "Posterior draw of a tree") for _ in range(n_trees)
        ]

    def sample_hypotheses(self, n: int = 1, *, random_state: Any = None) -> list[str]:
        """``sample_trees``, each in words and without its title."""
        return [
            str(tree).partition("\n")[2] for tree in self.sample_trees(n, random_state=random_state)
        ]

    @property
    def max_depth_(self) -> int | None:
        """The depth limit in force; None if there is none."""
        return self._problem.depth

    @property
    def n_trees_(self) -> int:
        """How many trees are averaged."""
        if self._is_searched:
            return Count(self._belief.graph.n_trees())
        return Count(budget.count_trees(self._problem.attributes, self._problem.depth))

    @property
    def concentration_probabilities_(self) -> pd.Series:
        """P(concentration | D)."""
        return pd.Series(self._belief.concentration_shares(), self._problem.concentrations)

    @property
    def inclusion_probabilities_(self) -> pd.Series:
        """P(the tree splits on a column | D), for each column."""
        return pd.Series(self._belief.inclusion(), [column.name for column in self.columns_])

    def _describe(self) -> list[str]:
        depth = "any depth" if self.max_depth_ is None else f"depth at most {self.max_depth_}"
        if self.max_depth == "auto" and self.max_depth_ is not None:
            depth += ", the greatest that fits the budget"
        alphas = (f"{a:g} ({p:.3f})" for a, p in self.concentration_probabilities_.items())
        used = self.inclusion_probabilities_.to_string(float_format="{:.4f}".format)
        cuts = {} if self._is_searched else self._problem.attributes.cuts
        if self._is_searched:
            depth += ".\nA search found them, by the labels. The sums over them are exact, but omit the rest"
        bins = listing(f"{self.columns_[i].name} ({len(each) + 1})" for i, each in cuts.items())
        return [
            *([f"Bins: {bins}."] if cuts else []),
            f"Trees: {count_text(self.n_trees_)}, of {depth}.",
            f"Concentrations, with their posterior probabilities: {listing(alphas)}.",
            "",
            "P(the tree uses the column)",
            used,
            "",
            str(self.map_tree_),
        ]
