"""``predict``: each rule is a belief to average over, and a way to turn that into a label."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppl_bayes.base.arguments import as_names, require_choice
from ppl_bayes.base.arrays import Array, RandomSeed
from ppl_bayes.base.autocorrelation import autocorrelation_times
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.streams import stream
from ppl_bayes.base.ties import least_loss
from ppl_bayes.base.words import listing
from ppl_bayes.collapse.discrete.solver import pick
from ppl_bayes.decisions import hypotheses, real_values
from ppl_bayes.decisions.beliefs import Belief, Exact, States
from ppl_bayes.decisions.counts import CountTable
from ppl_bayes.decisions.losses import loss_matrix
from ppl_bayes.decisions.prediction import Prediction
from ppl_bayes.decisions.targets import Target
from ppl_bayes.graph.draws import posterior_group, read_states, require_same_data, restore_data
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.graph.pymc.reading import read_snapshot
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.posterior.laws.quantiles import of_atoms
from ppl_bayes.posterior.posterior import Posterior

RULES = ("optimal", "gibbs", "map", "ml")
_TYPICAL_STATES = 256


def predict(
    source: Posterior | xr.DataTree,
    var_name: str,
    *,
    model: pm.Model | None = None,
    data: Mapping[str, Any] | None = None,
    rule: str = "optimal",
    hypothesis: str | Sequence[str] | None = None,
    loss: Any = None,
    random_seed: RandomSeed = None,
) -> Prediction:
    """Predict a variable by one of the four decision rules.

    Parameters
    ----------
    source : Posterior or xarray.DataTree
        An exact posterior, or draws from the posterior of ``model``.
    var_name : str
        An observed variable, which is then drawn afresh; a Deterministic; or a free variable.
        With new ``data``, a latent variable that each row has is predicted for the new rows.
    model : pm.Model, optional
        Needed with draws; by default, the model in context. It is not changed.
    data : dict, optional
        New values of ``pm.Data``. The posterior stays the one given the old data. With draws, what
        ``pm.set_data`` has changed since they were made counts as new too.
    rule : {"optimal", "gibbs", "map", "ml"}
        "optimal" averages over the posterior. The Gibbs classifier draws a hypothesis for each
        instance and then its label. The last two use the most probable, or most likely, hypothesis.
    hypothesis : str or list of str, optional
        The free variables that "map" and "ml" maximise over; by default, all but the target.
    loss : DataFrame, dict or array, optional
        ``loss[true, predicted]``, labelled by class or in the classes' order. By default 0-1 loss.
    random_seed : int or numpy.random.Generator, optional
        For the Gibbs rule.

    Examples
    --------
    >>> import ppl_bayes as pb
    >>> with pm.Model() as model:
    ...     h = pm.Categorical("h", [0.4, 0.3, 0.3])
    ...     _ = pm.Deterministic("positive", pm.math.eq(h, 0))
    >>> exact = pb.exact_posterior(model)
    >>> [int(predict(exact, "positive", rule=rule).labels) for rule in ("map", "optimal")]
    [1, 0]
    """
    require_choice("rule", rule, RULES)
    if loss is not None and rule == "gibbs":
        raise ValueError("The Gibbs rule draws its labels, so it cannot take a `loss`.")
    decider = _Decider(source, model, var_name, data)
    return decider.decide(rule, hypothesis, loss, np.random.default_rng(random_seed))


class _Decider:
    def __init__(
        self, source: Any, model: pm.Model | None, name: str, data: Mapping[str, Any] | None
    ):
        self.solution = source.solution.branch() if isinstance(source, Posterior) else None
        self._source, self._has_labels = source, not data
        if self.solution:
            self.coordinates = self.solution.coordinates
        else:
            draws, snapshot = posterior_group(source), Snapshot(model)
            # After pm.set_data, the model's data are new ones, and the posterior is that of the old.
            data = {**restore_data(snapshot, source), **(data or {})}
            density, self.coordinates = read_snapshot(snapshot)
            self.draws = read_states(density, draws)
        self.density, self.name = self.coordinates.density, name
        self.data = {key: np.array(value) for key, value in (data or {}).items()}

    def _posterior(self) -> Belief:
        return Exact(self.solution) if self.solution else States(self.draws, are_draws=True)

    def _typical_states(self) -> Array:
        return self._posterior().states(_TYPICAL_STATES, stream("typical states"))

    def _informed(self) -> set[str]:
        """The variables that a transform restricts, and, of the old rows, those that were given."""
        names = set(self.coordinates.restricted)
        if self.solution and not self.data:
            learned = Program(self.density.tape, np.array(self.solution.learned, int)).slots
            names |= {
                self.density.variable_of[x].name for x in [*self.solution.given_sites, *learned]
            }
        return names

    def _names(self, target: Target, hypothesis: str | Sequence[str] | None) -> list[str]:
        free = list(self.density.variables)
        if hypothesis is None:
            return [name for name in free if name != target.name or not target.is_fresh] or free
        if unknown := [name for name in as_names(hypothesis) if name not in free]:
            raise ValueError(
                f"`hypothesis` names `{unknown[0]}`, but the free variables are {listing(free)}."
            )
        return as_names(hypothesis)

    def _chosen(
        self, target: Target, names: list[str], *, likelihood: bool
    ) -> tuple[Array, list[Belief]]:
        """The best states, and what is believed if each of them is true."""
        density = self.density
        named = np.array([variable.name in names for variable in density.variable_of], bool)
        is_mixture = target.is_latent and named.any() and (named != density.discrete).all()
        approximate = is_mixture or self.solution is None
        if is_mixture:
            best = hypotheses.best_with_discrete_summed(
                self.coordinates, self.solution, self._typical_states(), likelihood=likelihood
            )
        elif self.solution:
            best = hypotheses.exact_best(self.solution, names, likelihood=likelihood)
        else:
            best = self._best_draws(target, named, likelihood=likelihood)
        if named[Program(density.tape, target.used).slots].all():
            return best, [
                States(x[:, None, None], are_draws=False, approximate=approximate) for x in best.T
            ]
        if not density.discrete[named].all():
            raise IntractableModelError(
                f"`{target.name}` depends on variables outside the hypothesis, which cannot be "
                "averaged over given continuous values. Name all that it depends on in `hypothesis`."
            )
        if self.solution:
            low, sites = self.solution.domains.low, np.flatnonzero(named).tolist()
            given = [{site: int(state[site] - low[site]) for site in sites} for state in best.T]
            return best, [Exact(self.solution.given(each, [])) for each in given]
        flat = self.draws.reshape(density.n_sites, -1)
        matching = [flat[:, (flat[named] == state[named, None]).all(axis=0)] for state in best.T]
        return best, [States(states[:, None], are_draws=True) for states in matching]

    def _best_draws(self, target: Target, named: Array, *, likelihood: bool) -> Array:
        density, flat = self.density, self.draws.reshape(self.density.n_sites, -1)
        unborn = np.array(
            [target.is_fresh and v.name == target.name for v in density.variable_of], bool
        )
        if (named | unborn).all():
            left_out = np.array(
                [(unborn & ~named)[list(scope)].any() for scope in density.scopes], bool
            )
            left_out &= not target.is_latent  # those terms hold the old rows' likelihood
            return hypotheses.locally_best(self.coordinates, flat, left_out, likelihood=likelihood)
        if likelihood or not density.discrete[named].all():
            raise IntractableModelError(
                "From draws, only the MAP of discrete variables can have the rest summed out. "
                "Leave `hypothesis` unset, or predict from the exact posterior."
            )
        slowest = np.nan_to_num(autocorrelation_times(self.draws[named]), nan=1).max()
        return hypotheses.most_frequent(flat, named, 1 / slowest)

    def decide(self, rule: str, hypothesis: Any, loss: Any, rng: np.random.Generator) -> Prediction:
        target, chosen = Target(self.density, self.name, self.data, self._informed()), None
        if self._has_labels:  # pm.set_data brings those of the new rows
            target.labels = self.density.labels
        beliefs = [self._posterior()]
        if target.is_latent:
            target.rescale(self._typical_states())
        if len(target.guards) and (beliefs[0].mean(target, target.guards) < 1 - 1e-12).any():
            raise ValueError(
                f"`{self.name}` indexes beyond an array under some possible hypotheses."
            )
        if rule in ("map", "ml"):
            if isinstance(self._source, xr.DataTree):
                require_same_data(self.density.snapshot, self._source)
            names = self._names(target, hypothesis)
            best, beliefs = self._chosen(target, names, likelihood=rule == "ml")
            chosen = {name: values_of(self.density, name, best[:, :1])[0][()] for name in names}

        def labelled(values: Array) -> xr.DataArray:
            return target.labels.array(self.name, values.reshape(target.shape))

        probabilities: Callable[[], xr.DataArray | None]
        quantiles: Callable[[Array], Array]
        if target.values is None:
            if loss is not None:
                raise ValueError(f"`{self.name}` is real-valued, and `loss` is for classes.")
            counts = CountTable(target, beliefs) if target.is_count else None
            each = np.array([real_values.mean(target, belief) for belief in beliefs])
            mean = each.mean(axis=0)
            if not np.isfinite(mean).all():
                each = np.where(np.isfinite(mean), each, real_values.medians(target, beliefs))
            tied = ~np.isclose(each, each[0], 1e-9, 1e-12).all(axis=0)
            labels, quantiles = each.min(axis=0), partial(real_values.interval, target, beliefs)
            probabilities = partial(_count_probabilities, target, counts)
        else:
            values, states = target.values, target.labels.states(self.name)
            chances, place, tied = _classify(target, beliefs, loss_matrix(loss, values, states))
            mean, labels = chances @ values, values[place]
            probabilities = partial(_probabilities, target, values, chances)
            quantiles = partial(_class_quantiles, values, chances)

        if rule == "gibbs":
            labels, tied = _gibbs(target, beliefs[0], rng), np.zeros(target.size, bool)
        self.density.tape.freeze()  # the prediction keeps it, for its intervals
        approximate = any(belief.approximate for belief in beliefs)
        return Prediction(
            rule,
            approximate,
            probabilities,
            labelled(labels),
            labelled(tied),
            labelled(mean),
            chosen,
            quantiles,
        )


def _class_quantiles(values: Array, chances: Array, levels: Array) -> Array:
    return np.array([of_atoms(values, row, levels) for row in chances]).T


def _probabilities(target: Target, values: Array, chances: Array) -> xr.DataArray:
    return target.labels.table(target.name, values, chances.reshape(*target.shape, -1))


def _count_probabilities(target: Target, counts: CountTable | None) -> xr.DataArray | None:
    return _probabilities(target, *counts.table) if counts and counts.table else None


def _classify(target: Target, beliefs: list[Belief], loss: Array) -> tuple[Array, Array, Array]:
    """Mean class probabilities, the lowest class that any belief finds best, and whether it ties."""
    total, good = np.zeros(target.chances.shape), np.zeros(target.chances.shape, bool)
    for belief in beliefs:
        chances = belief.mean(target, target.chances)
        # A chance that is owed to a posterior's far tails alone is NaN; the sum shows if it matters.
        chances = chances if target.is_latent else np.nan_to_num(chances)
        totals = chances.sum(axis=1, keepdims=True) if target.is_latent else np.ones((1, 1))
        with np.errstate(invalid="ignore"):
            chances = chances / totals
        if not (np.isclose(chances.sum(axis=1), 1, atol=1e-3).all() and (chances > -1e-9).all()):
            raise ValueError(
                f"The probabilities of `{target.name}` are invalid for some of these inputs."
            )
        chances = np.maximum(chances, 0) / np.maximum(chances, 0).sum(axis=1, keepdims=True)
        good |= least_loss(chances, loss, partial(_margin, target, belief, totals[:, 0]))
        total += chances
    return total / len(beliefs), good.argmax(axis=1), good.sum(axis=1) > 1


def _margin(target: Target, belief: Belief, totals: Array, contrast: Array) -> Array:
    return belief.margin(target, contrast) / totals


def _gibbs(target: Target, belief: Belief, rng: np.random.Generator) -> Array:
    """A fresh hypothesis for each instance, and a label drawn under it."""
    states, found = belief.states(target.size, rng), []
    for start in range(0, target.size, 128):
        part = slice(start, start + 128)
        if target.values is None:
            found.append(np.diagonal(target.draw(part, states[:, part], rng)))
        else:
            chances = np.diagonal(target.evaluate(target.chances[part], states[:, part]), 0, 0, 2)
            found.append(target.values[pick(chances.T, rng)])
    return np.concatenate(found)
