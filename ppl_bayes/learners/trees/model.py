"""Trees of bounded depth as a PyMC model, with one variable for each place that can split."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.graph.pymc.constants import declare_normalised
from ppl_bayes.learners.rows import distinct_rows
from ppl_bayes.learners.trees.budget import greatest_depth
from ppl_bayes.learners.trees.problem import Chooser, Problem

MAX_DEPTH = 4
_MAX_SIZE = 20_000  # leaves times distinct rows and values


def depth_of(problem: Problem) -> int:
    return greatest_depth(problem.attributes) if problem.depth is None else problem.depth


def place_names(depth: int) -> list[str]:
    """Breadth first: ``split`` at the root, then ``split_y`` where it passes and ``split_n``, ..."""
    paths = (f"{place:b}"[1:].replace("0", "y").replace("1", "n") for place in range(1, 2**depth))
    return [f"split_{path}".rstrip("_") for path in paths]


def options(problem: Problem) -> list[int]:
    """The splits that a variable's values 1, 2, ... stand for. Value 0 is no split."""
    return problem.attributes.splits(problem.attributes.root)


def chooser(problem: Problem, state: Array) -> Chooser:
    """The tree in one draw of all the places."""
    splits = options(problem)

    def choose(place: int, _: list[int]) -> tuple[int, int, int] | None:
        return (splits[state[place] - 1], 2 * place + 1, 2 * place + 2) if state[place] else None

    return choose


def build_model(problem: Problem, *, by_rows: bool) -> pm.Model:
    """The leaves' class probabilities are integrated out, so the labels are Dirichlet-categorical.

    With ``by_rows``, the prior is that of the search: splits must divide a node's own rows.
    """
    depth, n_values = depth_of(problem), int(problem.attributes.starts[-1])
    rows, row_of = distinct_rows(problem.values)
    if depth > MAX_DEPTH or 2**depth * (len(rows) + n_values) > _MAX_SIZE:
        raise IntractableModelError(
            f"The PyMC model would have depth {depth} over {len(rows):,} distinct rows. It takes a depth "
            f"up to {MAX_DEPTH}, and up to {_MAX_SIZE:,} leaves times rows. Use max_depth=2, say."
        )
    with pm.Model(model=None) as model:
        leaves, alphas = (
            (_add_row_splits if by_rows else _add_splits)(problem, rows),
            problem.concentrations,
        )
        model.add_coord("concentration_states", [f"{alpha:g}" for alpha in alphas])
        kind = pm.Categorical("concentration", np.ones(len(alphas)) / len(alphas))
        _add_labels(problem, leaves, row_of, pt.as_tensor(alphas)[kind])
    return model


def _add_splits(problem: Problem, rows: Array) -> Any:
    """Inside a model. Returns whether each of the distinct rows is in each leaf: ``(leaves, rows)``."""
    attributes, depth, splits = problem.attributes, depth_of(problem), options(problem)
    values, columns = np.arange(attributes.starts[-1]), attributes.column_of[splits]
    own = attributes.column_of == columns[:, None]
    passing = own & np.reshape([attributes.passes(s, values) for s in splits], own.shape).astype(
        bool
    )
    failing = own & ~passing
    # Where two categories are left, both their splits make one division, and the first stands for it.
    earlier = own & (values < np.array(splits)[:, None]) & ~attributes.is_ordered[columns, None]
    # "No split" sends every row to the first side, and leaves no value on either, which ends the tree.
    sides = [np.vstack([np.zeros(len(values)), ~lost]) for lost in (failing, passing)]
    row_passes = np.vstack(
        [np.ones(len(rows)), passing[np.arange(len(splits)), rows[:, columns]].T]
    )
    states = ["no split", *map(attributes.words, splits)]

    cells, members = [pt.ones(len(values))], [pt.ones(len(rows))]
    for place, name in enumerate(place_names(depth)):
        n_yes, n_no, n_earlier = (
            pt.dot(1.0 * x, cells[place]) for x in (passing, failing, earlier)
        )
        valid = ((n_yes > 0) & (n_no > 0) & ~(pt.eq(n_no, 1) & (n_earlier > 0))).astype("float64")
        going_on = problem.split_probability * valid / pt.maximum(valid.sum(), 1)
        stopping = 1 - problem.split_probability * pt.minimum(valid.sum(), 1)
        pm.modelcontext(None).add_coord(f"{name}_states", states)
        choice = pm.Categorical(name, pt.concatenate([stopping[None], going_on]))
        cells += [cells[place] * pt.as_tensor(side)[choice] for side in sides]
        passes = pt.as_tensor(row_passes)[choice]
        members += [members[place] * passes, members[place] * (1 - passes)]
    return pt.stack(members[-(2**depth) :])


def _add_row_splits(problem: Problem, rows: Array) -> Any:
    """As ``_add_splits``. Value v + 1 is the split at v."""
    attributes, depth = problem.attributes, depth_of(problem)
    splits, columns = np.arange(attributes.starts[-1]), attributes.column_of
    passing = np.array([attributes.passes(s, rows[:, columns[s]]) for s in splits], float)
    masses = np.where(attributes.is_ordered[columns], np.diff(problem.marks, append=0), 1)
    is_own = 1.0 * (np.arange(len(attributes.sizes))[:, None] == columns)
    members = [pt.ones(len(rows))]
    is_open = [pt.as_tensor(1.0)]
    for place, name in enumerate(place_names(depth)):
        valid = (pt.dot(passing, members[place]) > 0) & (pt.dot(1 - passing, members[place]) > 0)
        totals = pt.dot(is_own, weights := valid * masses * is_open[place])
        going_on = (
            problem.split_probability
            * weights
            / pt.maximum(totals[columns] * (totals > 0).sum(), 1e-300)
        )
        stopping = 1 - problem.split_probability * (totals.sum() > 0).astype("float64")
        choice = pm.Categorical(name, pt.concatenate([stopping[None], going_on]))
        passes = pt.as_tensor(np.vstack([np.ones(len(rows)), passing]))[choice]
        members += [members[place] * passes, members[place] * (1 - passes)]
        is_open += [(choice > 0).astype("float64")] * 2
    return pt.stack(members[-(2**depth) :])


def _add_labels(problem: Problem, leaves: Any, row_of: Array, concentration: Any) -> None:
    """Inside a model. ``row_of`` says which of the distinct rows each training row is."""
    n_classes = problem.n_classes

    def log_likelihood(labels: Any, leaves: Any, _: Any, alpha: Any) -> Any:
        is_class = pt.eq(labels[:, None], np.arange(n_classes)).astype("float64")
        counts = leaves @ pt.zeros((row_of.max() + 1, n_classes))[row_of].inc(is_class)
        rising = (pt.gammaln(counts + alpha) - pt.gammaln(alpha)).sum()
        prior = n_classes * alpha
        return rising - (pt.gammaln(counts.sum(axis=1) + prior) - pt.gammaln(prior)).sum()

    label = pm.CustomDist(
        "label",
        leaves,
        row_of,
        concentration,
        logp=log_likelihood,
        signature="(leaves,distinct),(rows),()->(rows)",
        dtype="int64",
        observed=problem.labels,
    )
    declare_normalised(
        label
    )  # a Dirichlet-multinomial in each leaf, over labellings too many to sum
