"""The public face of a solution: the user's names in, labelled arrays out."""

import html
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable

from ppl_bayes.base.arguments import require_count, require_probability
from ppl_bayes.base.arrays import Array, RandomSeed
from ppl_bayes.base.errors import ImpossibleDataError, IntractableModelError
from ppl_bayes.base.labels import relabelled, unused
from ppl_bayes.base.streams import stream
from ppl_bayes.base.words import listing
from ppl_bayes.collapse.normalisation import normalisation_of
from ppl_bayes.collapse.parts.quadrature import Quadrature
from ppl_bayes.graph.arviz_groups import add_groups
from ppl_bayes.graph.draws import completed, posterior_group, require_room, to_datatree
from ppl_bayes.graph.pymc.quantities import Name, Names, Quantity
from ppl_bayes.graph.swapped_labels import may_swap_labels, note_swapped_labels
from ppl_bayes.integrate.nodes import Accuracy
from ppl_bayes.posterior.hypothesis import Hypothesis
from ppl_bayes.posterior.joint_table import joint_table
from ppl_bayes.posterior.maxima.best import best_states
from ppl_bayes.posterior.queries import events, questions, tables
from ppl_bayes.posterior.solution import Solution

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_MAX_CUT_SHARE = 1e-6  # of a conditioned posterior, that may lie in a tail that was cut off
_DEFAULT_PROB = 0.89  # ArviZ's
COVERAGE = {
    "proved": "It is proved that no peak was missed.",
    "searched": "Peaks were found by a search, which can miss one.",
}
_SHOWN_ROWS = 20  # in a notebook


class _Marginals(Mapping[str, xr.DataArray]):
    """Labels a marginal only when it is read, since labelling costs more than computing."""

    def __init__(self, names: Sequence[str], label: Callable[[str], xr.DataArray]) -> None:
        self._names, self._label = dict.fromkeys(names), label

    def __getitem__(self, name: str) -> xr.DataArray:
        if name not in self._names:
            raise KeyError(name)
        return self._label(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<marginals of {listing(self._names)}>"


class Posterior:
    """A model's posterior as it was when solved, by ``exact_posterior`` or ``reference_posterior``.

    A name may be that of a free variable or a ``pm.Deterministic``. Wherever a name goes, so does
    an expression of the model's variables, such as ``b - a``. Results keep the model's dims and
    coords. A question with no exact answer is estimated from independent draws, and then warns
    with the standard error.
    """

    def __init__(
        self, solution: Solution, labelled: dict[Any, tuple[Array, xr.DataArray]] | None = None
    ) -> None:
        self.solution, self._density = solution, solution.density
        self._density.tape.freeze()
        self._labelled = {} if labelled is None else labelled

    def __reduce__(self) -> tuple[Any, ...]:
        """PyMC's variables carry functions that plain pickle cannot write."""
        return _unpickled, (cloudpickle.dumps(self.solution),)

    @property
    def method(self) -> str:
        """One of "enumeration", "elimination", "closed_form", "quadrature", "mixed" and "nested".

        An estimate from ``reference_posterior`` has "importance".
        """
        solution = self.solution
        if solution.accuracy.is_random:
            return "importance"
        if solution.collapsed.is_nested or not solution.collapsed.parts:
            return solution.solver.method
        if self._density.discrete.any():
            return "mixed"
        is_numeric = any(isinstance(part, Quadrature) for part in solution.collapsed.parts)
        return "quadrature" if is_numeric else "closed_form"

    @property
    def log_evidence(self) -> float | None:
        """log P(D), where D includes any Potentials and given values.

        It is None unless the prior and likelihood can be shown, or made, to add up to one.
        """
        return normalisation_of(self.solution.coordinates).log_evidence(self.solution.log_mass)

    @property
    def _accuracy(self) -> Accuracy:
        return self.solution.accuracy + normalisation_of(self.solution.coordinates).accuracy

    @property
    def error(self) -> float:
        """The larger of the total-variation error and the error of ``log_evidence``.

        For an estimate, the largest standard error of ``log_evidence`` and of an outer mean in SDs.
        """
        return self._accuracy.error

    @property
    def error_kind(self) -> str:
        """Whether ``error`` is "zero", a proven "bound", a cautious "estimate" or a "standard error"."""
        return self._accuracy.kind

    @property
    def coverage(self) -> str:
        """Whether it is "proved" that no peak was missed, or some integral was only "searched"."""
        return "proved" if self.solution.accuracy.is_proved else "searched"

    def explain(self) -> str:
        """A few lines on which variables were summed or integrated out, and how."""
        lines = [str(self.solution.plan)]
        if given := sorted(self.solution.given_sites):
            lines.append(f"{self._density.names(given)}: then fixed at the given values.")
        if fault := normalisation_of(self.solution.coordinates).fault:
            lines.append(f"There is no evidence, since {fault}.")
        errors = {
            "zero": "There is no error but rounding.",
            "bound": f"The error is at most {self.error:.1g}.",
            "estimate": f"The estimated error is {self.error:.1g}.",
            "standard error": f"This is an estimate, with a standard error of {self.error:.1g}.",
        }
        if self.solution.accuracy.estimated:
            return "\n".join([*lines, f"{errors[self.error_kind]} {COVERAGE[self.coverage]}"])
        return "\n".join([*lines, errors[self.error_kind]])

    def _ask(self, name: Name) -> tuple[Solution, Quantity]:
        """A quantity, on a branch of the solution that belongs to one question."""
        solution = self.solution.branch()
        return solution, events.defined_quantity(solution, name)

    def _ask_each(self, names: Names | None) -> tuple[Solution, list[Quantity]]:
        solution = self.solution.branch()
        return solution, [events.defined_quantity(solution, x) for x in self._listed(names)]

    def _listed(self, names: Names | None) -> list[Name]:
        """By default, the free variables."""
        if isinstance(names, str | Variable | bool):
            return [names]
        return list(dict.fromkeys(() if names is None else names) or self._density.variables)

    def marginal(self, name: Names) -> xr.DataArray:
        """P(name = value | D) for each element, with ``value`` as the last dimension.

        A list of names gives their joint table, with one dimension for each element.
        """
        if isinstance(name, list | tuple):
            return joint_table(*self._ask_each(name))
        last = self._labelled.get(name) if isinstance(name, str) else None
        if last is not None and (free := self._density.variables.get(cast(str, name))):
            return relabelled(last[1], events.table_of_sites(self.solution, free.name)[1])
        solution, quantity = self._ask(cast(Name, name))
        values, table = tables.marginal(solution, quantity)
        key, name = name, quantity.name
        labels, shape = quantity.labels, quantity.nodes.shape
        # Copying labels is ten times quicker than making them, and `given` asks again and again.
        if last is not None and np.array_equal(last[0], values):
            return relabelled(last[1], table)
        found = labels.table(name, values, table.reshape(*shape, len(values)))
        if isinstance(key, str):
            self._labelled[key] = values, found.copy(deep=False)
        return found

    def marginals(self) -> Mapping[str, xr.DataArray]:
        """The marginal of every discrete free variable and Deterministic, labelled on access."""
        solver = self.solution.solver
        if solver.sites:
            solver.marginal(solver.sites[0])  # one calibration gives them all
        return _Marginals(self._density.snapshot.discrete_names, self.marginal)

    def _ask_event(self, name: Name) -> tuple[Solution, Quantity]:
        solution, event = self._ask(name)
        if not (
            event.is_whole
            and (event.dtype == "bool" or solution.density.tape.is_boolean(event.nodes).all())
        ):
            raise ValueError(
                f"`{event.name}` is not true or false. Compare it with something, or give a dict "
                "from names to values."
            )
        return solution, event

    def probability(self, values: Mapping[Any, Any] | Name) -> Any:
        """The probability of an event, such as ``b > a``, or that discrete quantities take these values.

        It is a float, but for an array of events, which gives a labelled array.
        """
        if hasattr(values, "items"):
            return questions.probability(self.solution.branch(), cast(Mapping[Any, Any], values))
        solution, event = self._ask_event(values)
        found = np.clip(questions.mean(solution, event.nodes, f"P({event.name})"), 0, 1)
        return event.labels.array(event.name, found) if found.ndim else float(found)

    def given(self, values: Mapping[Any, Any] | Name) -> "Posterior":
        """The posterior after also learning these discrete values, or an event of such."""
        if isinstance(values, str | Variable | bool):
            values = {values: np.ones(self._ask_event(values)[1].nodes.shape, int)}
        learned = events.conditioned(self.solution.branch(), values)
        impossible = learned is None or learned.log_mass == -np.inf
        if learned is not None and not impossible and learned.accuracy.bounded < _MAX_CUT_SHARE:
            return Posterior(learned, self._labelled)
        text = listing(
            f"`{self._ask(name)[1].name}` = {np.asarray(x).tolist()}" for name, x in values.items()
        )
        if self.solution.log_neglected > -np.inf:
            raise IntractableModelError(
                f"{text} is impossible, or lies in the tail that was cut off. Observe it in the model."
            )
        raise ImpossibleDataError(f"{text} has probability zero under this posterior.")

    def mean(self, name: Name) -> xr.DataArray:
        """E[name | D]. Raises ``ValueError`` if it does not exist."""
        solution, quantity = self._ask(name)
        found = questions.mean(solution, quantity.nodes, f"The mean of `{quantity.name}`")
        return _moment(quantity, "mean", found)

    def sd(self, name: Name) -> xr.DataArray:
        """The posterior standard deviation. Raises ``ValueError`` if it does not exist."""
        solution, quantity = self._ask(name)
        return _moment(quantity, "SD", questions.sd(solution, quantity))

    def _at_each(
        self, name: Name, ask: Callable[..., Array], dim: str, points: Array
    ) -> xr.DataArray:
        solution, quantity = self._ask(name)
        found = ask(solution, quantity, np.atleast_1d(points))
        dim = unused(dim, quantity.labels.dims(quantity.name, quantity.nodes.shape))
        array = quantity.labels.array(quantity.name, found, [dim])
        array = array.assign_coords({dim: np.atleast_1d(points)})
        return array if points.ndim else array.isel({dim: 0})

    def quantile(self, name: Name, q: ArrayLike) -> xr.DataArray:
        """The least x with P(name <= x | D) >= q; several q add a first dimension ``quantile``."""
        levels = np.asarray(q, float)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"`q` must be a level, or a list of levels, from 0 to 1; not {q!r}.")
        return self._at_each(name, questions.quantile, "quantile", levels)

    def _points(self, name: Name, x: ArrayLike) -> Array:
        points = self._density.labels.value(str(getattr(name, "name", name)), x)
        if points.ndim > 1 or not points.size or np.isnan(points).any():
            raise ValueError(f"`x` must be a number, or a list of numbers; not {x!r}.")
        return points

    def cdf(self, name: Name, x: ArrayLike) -> xr.DataArray:
        """P(name <= x | D); several x add a first dimension ``x``."""
        return self._at_each(name, questions.cdf, "x", self._points(name, x))

    def density(self, name: Name, x: ArrayLike) -> xr.DataArray:
        """Each element's marginal density, laid out as ``cdf``; if discrete, P(name = x | D).

        Of a quantity that is only partly continuous, it is the density of that part.
        """
        return self._at_each(name, questions.density, "x", self._points(name, x))

    def hdi(self, name: Name, prob: float = _DEFAULT_PROB) -> xr.DataArray:
        """The shortest single interval with this probability, along a last dimension ``ci_bound``."""
        require_probability("prob", prob)
        solution, quantity = self._ask(name)
        ends = questions.hdi(solution, quantity, prob)
        dim = unused("ci_bound", quantity.labels.dims(quantity.name, quantity.nodes.shape))
        array = quantity.labels.array(quantity.name, ends, [dim])
        return array.assign_coords({dim: ["lower", "upper"]}).transpose(..., dim)

    def summary(
        self, *, var_names: Names | None = None, prob: float = _DEFAULT_PROB
    ) -> pd.DataFrame:
        """Mean, SD and an equal-tailed interval, by default of the free variables.

        A moment that does not exist is shown as missing.
        """
        require_probability("prob", prob)
        table = _summary(*self._ask_each(var_names), prob)
        is_twin = np.isclose(table["mean"].diff() / table["sd"], 0, atol=0.05)
        is_twin &= np.isclose(table["sd"].diff() / table["sd"], 0, atol=0.05)
        if is_twin.any() and may_swap_labels(self._density):
            note_swapped_labels(self._density, self.solution.sample(100, stream("swapped labels")))
        return table

    def plot(
        self, *, var_names: Names | None = None, draws: xr.DataTree | None = None
    ) -> "PlotCollection":
        """Bars and densities, by default of the free variables, with any ``draws`` laid over them.

        The elements of a vector longer than eight share one panel. At most 40 panels are drawn.
        """
        from ppl_bayes.posterior.plot import plot_posterior  # ArviZ is slow to import

        group = None if draws is None else completed(self._density.snapshot, posterior_group(draws))
        return plot_posterior(*self._ask_each(var_names), group)

    def __repr__(self) -> str:
        evidence = "None" if self.log_evidence is None else f"{self.log_evidence:.6g}"
        return f"Posterior(method={self.method!r}, log_evidence={evidence}, error={self.error:.2g})"

    def _repr_html_(self) -> str:
        n_sites = self._density.n_sites
        names = dict.fromkeys(x.name for x in self._density.variable_of[:_SHOWN_ROWS])
        with warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always", UserWarning)
            table = _summary(*self._ask_each(list(names)), _DEFAULT_PROB, _SHOWN_ROWS)
        lines = [*self.explain().splitlines(), *(str(each.message) for each in notices)]
        if self.log_evidence is not None:
            lines.append(f"The log evidence is {self.log_evidence:.6g}.")
        if n_sites > len(table):
            lines.append(f"These are the first {len(table)} of {n_sites:,} rows of summary().")
        text = "<br>".join(re.sub("`([^`]*)`", r"<code>\1</code>", html.escape(x)) for x in lines)
        body = table.to_html(float_format="{:.4g}".format, na_rep="")
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}<p>{text}</p></div>'

    def _require_free_variable(self) -> None:
        if not self._density.variables:
            raise ValueError(
                "The model has no free variable, so it has an evidence and nothing else."
            )

    def _search(self, var_names: Names | None, k: int, *, likelihood: bool) -> list[Hypothesis]:
        self._require_free_variable()
        return best_states(self.solution, self._listed(var_names), k, likelihood=likelihood)

    def top(self, k: int, *, var_names: Names | None = None) -> list[Hypothesis]:
        """The ``k`` most probable states of the named variables, with the rest summed out."""
        require_count("k", k)
        return self._search(var_names, k, likelihood=False)

    def map(self, *, var_names: Names | None = None) -> Hypothesis:
        """The most probable state of the named variables, by default of all free ones."""
        return self.top(1, var_names=var_names)[0]

    def ml(self, *, var_names: Names | None = None) -> Hypothesis:
        """The state, in the prior's support, under which the observed terms are most probable.

        Potentials count as observed. Variables that are not named are averaged over their prior.
        """
        return self._search(var_names, 1, likelihood=True)[0]

    def sample(
        self, draws: int = 1000, *, chains: int = 4, random_seed: RandomSeed = None
    ) -> xr.DataTree:
        """Independent draws, laid out as ``pm.sample`` lays out its own, with the log likelihood."""
        self._require_free_variable()
        require_count("draws", draws)
        require_count("chains", chains)
        require_room(self._density, chains * draws)
        states = self.solution.sample(chains * draws, np.random.default_rng(random_seed))
        attrs = {"sampling_method": "exact", "exact_method": self.method}
        attrs = {"sampling_method": self.method} if self.solution.accuracy.is_random else attrs
        states = states.reshape(len(states), chains, draws)
        tree = to_datatree(self._density, states, attrs)
        add_groups(tree, self.solution.coordinates, states)
        note_swapped_labels(self._density, states.reshape(len(states), -1))
        if layout := self._density.snapshot.bambi:
            layout.present(tree)
        return tree


def _unpickled(solution: bytes) -> Posterior:
    return Posterior(cloudpickle.loads(solution))


def _moment(quantity: Quantity, which: str, values: Array) -> xr.DataArray:
    if not np.isfinite(values).all():
        position = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0]
        element = quantity.labels.element(quantity.name, values.shape, position)
        raise ValueError(
            f"The posterior {which} of `{element}` does not exist, or its tails are too heavy "
            "to integrate. Use quantile instead."
        )
    return quantity.labels.array(quantity.name, values)


def _summary(
    solution: Solution, quantities: list[Quantity], prob: float, most: int | None = None
) -> pd.DataFrame:
    index = [row for x in quantities for row in x.labels.elements(x.name, x.nodes.shape)[:most]]
    if most:
        quantities = [replace(x, nodes=x.nodes.ravel()[:most]) for x in quantities]
    table = questions.summary(solution, quantities, np.round([1 - prob, 1 + prob], 15) / 2).T
    columns = ["mean", "sd", *(f"eti{100 * prob:.6g}_{end}" for end in ("lb", "ub"))]
    return pd.DataFrame(table[: len(index)], index, columns)[:most]
