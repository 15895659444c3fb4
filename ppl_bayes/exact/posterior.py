"""The public face of a solution: the user's names in, labelled arrays out."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppl_bayes.arrays import Array
from ppl_bayes.errors import ImpossibleDataError, IntractableModelError
from ppl_bayes.exact.quadrature.block import Quadrature
from ppl_bayes.exact.queries import laws
from ppl_bayes.exact.queries.maximise import Search, top_of_quantities
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.draws import require_room, to_datatree
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Quantity
from ppl_bayes.posterior import Hypothesis, Posterior, RandomSeed
from ppl_bayes.runtime import as_names, listing, require_count

_MAX_VALUES = 2**26  # in one marginal
_MAX_EVENTS = 100  # values of a discrete function of continuous variables


class _Marginals(Mapping[str, xr.DataArray]):
    def __init__(self, names: Sequence[str], label: Callable[[str], xr.DataArray]) -> None:
        self._names, self._label = names, label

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


class ExactPosterior(Posterior):
    """The layers below the public interface may use ``solution``; it is not promised to users."""

    def __init__(
        self, solution: Solution, labelled: dict[str, tuple[Array, xr.DataArray]] | None = None
    ) -> None:
        self.solution, self._density = solution, solution.density
        self.memo: dict[Any, Any] = {}  # what checks of many runs need not work out again
        self._labelled = {} if labelled is None else labelled

    @property
    def method(self) -> str:
        solution = self.solution
        if not solution.blocks:
            return solution.solver.method
        if self._density.discrete.any():
            return "mixed"
        numeric = any(isinstance(block, Quadrature) for block in solution.blocks)
        return "quadrature" if numeric else "closed_form"

    @property
    def log_evidence(self) -> float | None:
        return None if self._density.is_improper else self.solution.solver.log_total

    @property
    def error(self) -> float:
        return self.solution.quadrature_error + self.solution.truncation_error

    @property
    def error_kind(self) -> str:
        if self.solution.quadrature_error:
            return "estimate"
        return "bound" if self.solution.log_neglected > -np.inf else "zero"

    def quantity(self, name: str) -> Quantity:
        quantity = self._density.quantity(name)
        if len(quantity.guards) and (laws.mean(self.solution, quantity.guards) < 1 - 1e-12).any():
            raise ValueError(f"`{name}` indexes beyond an array at some possible states.")
        return quantity

    def table(self, name: str) -> tuple[Array, Array]:
        """A discrete quantity's values, and their probabilities as ``(elements, values)``."""
        quantity, solution = self.quantity(name), self.solution
        if name in self._density.variables and quantity.discrete:
            sites = self._density.variables[name].sites.ravel().tolist()
            first, now = solution.first_domains, solution.domains
            low = int(min(first.low[sites], default=0))
            high = int(max((first.low[site] + first.sizes[site] for site in sites), default=0))
            _require_storable(name, len(sites) * (high - low))
            table = np.zeros((len(sites), high - low))
            for row, site in zip(table, sites):
                start = int(now.low[site]) - low
                row[start : start + now.sizes[site]] = solution.marginal(site)
            return np.arange(low, high), table
        nodes, tape = quantity.nodes.ravel(), self._density.tape
        ends = tape.low[nodes].min(), tape.high[nodes].max()
        few = quantity.discrete and ends[1] - ends[0] < _MAX_EVENTS
        if self._density.discrete[Program(tape, nodes).slots].all():
            return self._table_of_atoms(quantity, np.arange(ends[0], ends[1] + 1) if few else [])
        if not few:
            raise ValueError(
                f"`{name}` is continuous, so it has no table of values. "
                "Use mean, sd, quantile or sample."
            )
        values = np.arange(int(ends[0]), int(ends[1]) + 1)
        with tape.scratch():
            return values, laws.mean(
                solution, tape.apply(Op.EQ, nodes[:, None], tape.const(values))
            )

    def _table_of_atoms(self, quantity: Quantity, listed: ArrayLike) -> tuple[Array, Array]:
        rows = {}
        for places, law in laws.laws(self.solution, quantity.nodes.ravel()):
            assert isinstance(law, laws.Atoms)
            for place, row in zip(places, law.values):
                distinct, which = np.unique(row, return_inverse=True)
                rows[place] = distinct, np.bincount(which, law.weights)
        values = np.unique(np.concatenate([distinct for distinct, _ in rows.values()]))
        if np.isnan(values).any():
            raise ValueError(f"`{quantity.name}` is undefined (NaN) at some possible states.")
        values = np.union1d(values, listed)
        _require_storable(quantity.name, len(rows) * len(values))
        table = np.zeros((len(rows), len(values)))
        for place, (distinct, weights) in rows.items():
            table[place, np.searchsorted(values, distinct)] = weights
        return values.astype(int) if quantity.discrete else values, table

    def marginal(self, name: str) -> xr.DataArray:
        values, table = self.table(name)
        labels, shape = self._density.labels, self._density.quantity(name).nodes.shape
        # Copying labels is ten times quicker than making them, and `given` asks again and again.
        if (last := self._labelled.get(name)) is not None and np.array_equal(last[0], values):
            return last[1].copy(deep=False, data=table.reshape(last[1].shape))
        coords: dict[str, Any] = {**labels.coords(name, shape), "value": values}
        if len(labels.states(name)):
            coords["state"] = ("value", [labels.state(name, value) for value in values])
        dims = [*labels.dims(name, shape), "value"]
        found = xr.DataArray(table.reshape(*shape, len(values)), coords, dims, name=name)
        self._labelled[name] = values, found.copy(deep=False)
        return found

    def marginals(self) -> Mapping[str, xr.DataArray]:
        solver = self.solution.solver
        if solver.sites:
            solver.marginal(solver.sites[0])  # one calibration gives them all
        return _Marginals(self._density.snapshot.discrete_names, self.marginal)

    def _learn(self, values: Mapping[str, Any]) -> Solution | None:
        """The solution given these values, or None if some value is outside its variable's range."""
        density, tape, domains = self._density, self._density.tape, self.solution.domains
        indices, terms, outside = {}, [], False
        for name, given in values.items():
            variable = density.variables.get(name)
            nodes = variable.sites if variable else self.quantity(name).nodes
            value = density.labels.value(name, given)
            if value.shape != nodes.shape:
                raise ValueError(
                    f"`{name}` has shape {nodes.shape}, but the value has {value.shape}."
                )
            if variable is not None and variable.discrete:
                for site, each in zip(nodes.ravel().tolist(), value.ravel().tolist()):
                    index = each - domains.low[site]
                    if 0 <= index < domains.sizes[site] and index % 1 == 0:
                        indices[site] = int(index)
                    else:
                        outside = True
                continue
            if variable is not None or not density.discrete[Program(tape, nodes).slots].all():
                raise ValueError(
                    f"`{name}` is or depends on a continuous variable; only discrete values can be given."
                )
            gap = tape.apply(Op.ABS, tape.apply(Op.SUB, nodes, tape.const(value)))
            equal = tape.apply(Op.LE, gap, tape.const(np.abs(value) * 1e-15))
            terms += tape.apply(Op.SWITCH, equal, tape.zero, tape.const(-np.inf)).ravel().tolist()
        return None if outside else self.solution.given(indices, terms)

    def probability(self, values: Mapping[str, Any]) -> float:
        tape = self._density.tape
        # Read before the scratch block below, which would forget their nodes.
        events = [self.quantity(name) for name in values]
        if all(event.discrete for event in events) and events:
            nodes = np.concatenate([event.nodes.ravel() for event in events])
            if not self._density.discrete[Program(tape, nodes).slots].all():
                return self._probability_of_event(nodes, values)
        with tape.scratch():
            learned = self._learn(values)
        if learned is None:
            return 0.0
        return math.exp(min(learned.solver.log_total - self.solution.solver.log_total, 0))

    def _probability_of_event(self, nodes: Array, values: Mapping[str, Any]) -> float:
        tape, labels = self._density.tape, self._density.labels
        wanted = np.concatenate([labels.value(name, x).ravel() for name, x in values.items()])
        if wanted.shape != nodes.shape:
            raise ValueError(f"Give one value for each element of {listing(values)}.")
        with tape.scratch():
            event = tape.reduce(Op.MIN, tape.apply(Op.EQ, nodes, tape.const(wanted)))
            return float(laws.mean(self.solution, np.asarray(event)))

    def given(self, values: Mapping[str, Any]) -> "ExactPosterior":
        learned = self._learn(values)
        impossible = learned is None or learned.solver.log_total == -np.inf
        if learned is not None and not impossible and learned.truncation_error < 1e-6:
            return ExactPosterior(learned, self._labelled)
        text = listing(f"`{name}` = {np.asarray(x).tolist()}" for name, x in values.items())
        if self.solution.log_neglected > -np.inf:
            raise IntractableModelError(
                f"{text} is impossible, or lies in the tail that was cut off. Observe it in the model."
            )
        raise ImpossibleDataError(f"{text} has probability zero under this posterior.")

    def _moment(self, name: str, which: str, values: Array) -> xr.DataArray:
        if not np.isfinite(values).all():
            position = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0]
            element = self._density.labels.element(name, values.shape, position)
            raise ValueError(
                f"The posterior {which} of `{element}` does not exist, or its tails are too heavy "
                "to integrate. Use quantile instead."
            )
        return self._density.labels.array(name, values)

    def mean(self, name: str) -> xr.DataArray:
        return self._moment(name, "mean", laws.mean(self.solution, self.quantity(name).nodes))

    def sd(self, name: str) -> xr.DataArray:
        return self._moment(name, "SD", laws.sd(self.solution, self.quantity(name).nodes))

    def quantile(self, name: str, q: ArrayLike) -> xr.DataArray:
        levels = np.asarray(q, float)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"`q` must be a level, or a list of levels, from 0 to 1; not {q!r}.")
        found = laws.quantile(self.solution, self.quantity(name).nodes, np.atleast_1d(levels))
        array = self._density.labels.array(name, found, ["quantile"])
        array = array.assign_coords(quantile=np.atleast_1d(levels))
        return array if levels.ndim else array.isel(quantile=0)

    def summary(self, *, var_names: str | Sequence[str] | None = None) -> pd.DataFrame:
        quantities = [
            self.quantity(name) for name in as_names(var_names or self._density.variables)
        ]
        nodes = np.concatenate([quantity.nodes.ravel() for quantity in quantities])
        low, high = laws.quantile(self.solution, nodes, np.array([0.055, 0.945]))
        columns = {"mean": laws.mean(self.solution, nodes), "sd": laws.sd(self.solution, nodes)}
        labels = self._density.labels
        index = [row for each in quantities for row in labels.elements(each.name, each.nodes.shape)]
        return pd.DataFrame(columns | {"eti89_lb": low, "eti89_ub": high}, index)

    def _search(
        self, var_names: str | Sequence[str] | None, k: int, *, likelihood: bool
    ) -> list[Hypothesis]:
        names = as_names(var_names or self._density.variables)
        derived = [name for name in names if name not in self._density.variables]
        if not derived:
            return Search(self.solution, names, likelihood=likelihood).top(k)
        quantities = [self.quantity(name) for name in names]
        if likelihood:
            raise ValueError(f"ml() maximises over free variables, and `{derived[0]}` is not one.")
        return top_of_quantities(self.solution, quantities, k)

    def top(self, k: int, *, var_names: str | Sequence[str] | None = None) -> list[Hypothesis]:
        require_count("k", k)
        return self._search(var_names, k, likelihood=False)

    def ml(self, *, var_names: str | Sequence[str] | None = None) -> Hypothesis:
        return self._search(var_names, 1, likelihood=True)[0]

    def sample(
        self, draws: int = 1000, *, chains: int = 4, random_seed: RandomSeed = None
    ) -> xr.DataTree:
        require_count("draws", draws)
        require_count("chains", chains)
        require_room(self._density, chains * draws)
        states = self.solution.sample(chains * draws, np.random.default_rng(random_seed))
        attrs = {"sampling_method": "exact", "exact_method": self.method}
        return to_datatree(self._density, states.reshape(-1, chains, draws), attrs)


def _require_storable(name: str, entries: int) -> None:
    if entries > _MAX_VALUES:
        raise IntractableModelError(
            f"The marginal of `{name}` has {entries:,} entries, above the limit of "
            f"{_MAX_VALUES:,}. Use mean, sd or quantile."
        )
