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
from ppl_bayes.base.words import Count, count_text, listing
from ppl_bayes.collapse.discrete.solver import pick
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.columns import MISSING
from ppl_bayes.learners.trees import budget, model
from ppl_bayes.learners.trees.attributes import Attributes, find_cuts
from ppl_bayes.learners.trees.beliefs import ExactTrees, Grown, SampledTrees
from ppl_bayes.learners.trees.node import Node
from ppl_bayes.learners.trees.problem import Problem
from ppl_bayes.learners.trees.tree import Tree

_MAX_BINS = 128
_NO_LIMIT = -1  # in a saved fit


@dataclass(kw_only=True, eq=False, repr=False)
class TreeClassifier(Classifier):
    """The exact posterior over all binary decision trees, up to a depth.

    A split sets one category against the rest, or cuts a binned number. A missing value is a value
    of its own. The sum over trees is the dynamic programme of Nijssen (2008).

    Parameters
    ----------
    max_depth : "auto", int or None
        The most splits on a path; None is no limit. "auto" is the greatest depth that fits 3 GB and
        about twenty seconds, by counting cells and not by timing. A depth beyond that is refused.
    split_probability : float
        The prior chance that a node splits, shared equally among its valid splits.
    concentration : float or sequence of floats
        Of each class in the leaves' Dirichlet prior. Several are averaged by their evidence.
    bins : int
        The most bins of a numeric column, at its quantiles. A column of at most 20 whole numbers
        that are small or repeat is categorical.
    categories, inference, rule, random_state, n_jobs, progressbar
        As for every learner. "mcmc" needs a ``max_depth`` of at most 4.

    Examples
    --------
    >>> X = pd.DataFrame({"hall": ["on", "on", "off", "off"] * 5, "stairs": ["on", "off"] * 10})
    >>> fit = TreeClassifier().fit(X, np.where(X["hall"] == X["stairs"], "dark", "lit"))
    >>> fit.n_trees_, fit.map_tree_.n_leaves, fit.predict(X[:2]).tolist()
    (9, 4, ['dark', 'lit'])
    """

    _numbers = "measured"
    _derived = (*Classifier._derived, "_problem", "map_tree_")
    _exact, _sampled = ExactTrees, SampledTrees

    max_depth: int | str | None = "auto"
    split_probability: float = 0.5
    concentration: Any = (0.01, 0.1, 1.0)
    bins: int = 12

    def _read_options(self) -> tuple[int | str | None, Array]:
        require_probability("split_probability", self.split_probability)
        require_count("bins", self.bins, 2)
        if self.bins > _MAX_BINS:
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

    def _fit(self, cells: list[Array], y: Any) -> None:
        wanted, alphas = self._read_options()
        labels = self._read_classes(y, len(cells[0]))
        numeric = [place for place, column in enumerate(self.columns_) if column.values is None]
        cuts = {place: find_cuts(cells[place], self.bins) for place in numeric}
        lost = [np.isnan(x) if place in cuts else x == MISSING for place, x in enumerate(cells)]
        attributes = Attributes(self.columns_, cuts, np.any(lost, axis=1))
        if self.inference_ == "mcmc":
            depth = wanted if isinstance(wanted, int) else None
            depth = None if depth is None or depth >= budget.greatest_depth(attributes) else depth
        else:
            counts = np.bincount(labels, minlength=len(self.classes_))
            depth = budget.choose_depth(attributes, wanted, counts, len(alphas))
            if wanted == "auto" and depth is not None and 2**depth < np.count_nonzero(counts):
                warnings.warn(
                    f"The budget allows only depth {depth}, whose {2**depth} leaves cannot tell "
                    f"{np.count_nonzero(counts)} classes apart. Fewer columns or bins allow more.",
                    UserWarning,
                    stacklevel=3,
                )
        self._arrays |= {f"cuts_{place}": each for place, each in cuts.items()} | {
            "has_missing": attributes.has_missing.astype(np.int8),
            "values": attributes.values(cells),
            "labels": labels,
            "depth": np.array(_NO_LIMIT if depth is None else depth),
            "split_probability": np.array(float(self.split_probability)),
            "concentrations": alphas,
        }
        if self.inference_ == "exact":
            evidence = self._belief.average("optimal").log_mass - math.log(len(alphas))
            self._arrays["log_evidence"] = np.array(evidence)

    @cached_property
    def _problem(self) -> Problem:
        check_is_fitted(self)
        arrays = self._arrays
        cuts = {i: arrays[f"cuts_{i}"] for i, c in enumerate(self.columns_) if c.values is None}
        return Problem(
            Attributes(self.columns_, cuts, arrays["has_missing"] > 0),
            arrays["values"].astype(np.int32),
            arrays["labels"],
            len(self.classes_),
            None if arrays["depth"] == _NO_LIMIT else int(arrays["depth"]),
            float(arrays["split_probability"]),
            arrays["concentrations"].astype(float),
        )

    def _build_model(self) -> pm.Model:
        return model.build_model(self._problem)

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
        values = self._problem.attributes.values(self._cells(X))
        return self._problem.probabilities(root, concentration, values)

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

    @property
    def max_depth_(self) -> int | None:
        """The depth limit in force; None if every tree is averaged."""
        return self._problem.depth

    @property
    def n_trees_(self) -> int:
        """How many trees are averaged."""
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
        cuts = self._problem.attributes.cuts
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
