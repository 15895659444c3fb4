"""The public face of a solution: the user's names in, labelled arrays out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppl_bayes.arrays import Array
from ppl_bayes.errors import ImpossibleDataError, IntractableModelError
from ppl_bayes.exact.quadrature.block import Quadrature
from ppl_bayes.exact.queries import events, laws
from ppl_bayes.exact.queries.best import best_states
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.draws import require_room, to_datatree
from ppl_bayes.graph.pymc.quantities import Quantity
from ppl_bayes.posterior import Hypothesis, Posterior, RandomSeed
from ppl_bayes.runtime import as_names, listing, require_count

_MAX_CUT_SHARE = 1e-6  # of a conditioned posterior, that may lie in a tail that was cut off
_INTERVAL = np.array([0.055, 0.945])  # ArviZ's default


class _Marginals(Mapping[str, xr.DataArray]):
    """Labels a marginal only when it is read, since labelling costs more than computing."""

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
        self._density.tape.freeze()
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
        return self.solution.solver.log_total if self._density.has_evidence else None

    @property
    def error(self) -> float:
        return self.solution.quadrature_error + self.solution.truncation_error

    @property
    def error_kind(self) -> str:
        if self.solution.quadrature_error:
            return "estimate"
        return "bound" if self.solution.log_neglected > -np.inf else "zero"

    def explain(self) -> str:
        lines = [str(self.solution.plan)]
        if given := sorted(self.solution.given_sites):
            lines.append(f"{self._density.names(given)}: then fixed at the given values.")
        errors = {
            "zero": "There is no error but rounding.",
            "bound": f"The error is at most {self.error:.1g}.",
            "estimate": f"The estimated error is {self.error:.1g}.",
            "standard error": f"This is an estimate, with a standard error of {self.error:.1g}.",
        }
        return "\n".join([*lines, errors[self.error_kind]])

    def _ask(self, name: str) -> tuple[Solution, Quantity]:
        """A quantity, on a branch of the solution that belongs to one question."""
        solution = self.solution.branch()
        return solution, events.defined_quantity(solution, name)

    def marginal(self, name: str) -> xr.DataArray:
        solution, quantity = self._ask(name)
        values, table = events.table(solution, quantity)
        labels, shape = self._density.labels, quantity.nodes.shape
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

    def probability(self, values: Mapping[str, Any]) -> float:
        return events.probability(self.solution.branch(), values)

    def given(self, values: Mapping[str, Any]) -> "ExactPosterior":
        learned = events.conditioned(self.solution.branch(), values)
        impossible = learned is None or learned.solver.log_total == -np.inf
        if learned is not None and not impossible and learned.truncation_error < _MAX_CUT_SHARE:
            return type(self)(learned, self._labelled)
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
        solution, quantity = self._ask(name)
        return self._moment(name, "mean", laws.mean(solution, quantity.nodes))

    def sd(self, name: str) -> xr.DataArray:
        solution, quantity = self._ask(name)
        return self._moment(name, "SD", laws.sd(solution, quantity.nodes))

    def quantile(self, name: str, q: ArrayLike) -> xr.DataArray:
        levels = np.asarray(q, float)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"`q` must be a level, or a list of levels, from 0 to 1; not {q!r}.")
        solution, quantity = self._ask(name)
        found = laws.quantile(solution, quantity.nodes, np.atleast_1d(levels))
        array = self._density.labels.array(name, found, ["quantile"])
        array = array.assign_coords(quantile=np.atleast_1d(levels))
        return array if levels.ndim else array.isel(quantile=0)

    def summary(self, *, var_names: str | Sequence[str] | None = None) -> pd.DataFrame:
        solution, names = self.solution.branch(), as_names(var_names or self._density.variables)
        quantities = [events.defined_quantity(solution, name) for name in names]
        nodes = np.concatenate([quantity.nodes.ravel() for quantity in quantities])
        table = laws.summary(solution, nodes, _INTERVAL).T
        labels = self._density.labels
        index = [row for each in quantities for row in labels.elements(each.name, each.nodes.shape)]
        return pd.DataFrame(table, index, ["mean", "sd", "eti89_lb", "eti89_ub"])

    def _search(
        self, var_names: str | Sequence[str] | None, k: int, *, likelihood: bool
    ) -> list[Hypothesis]:
        names = as_names(var_names or self._density.variables)
        return best_states(self.solution, names, k, likelihood=likelihood)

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
        attrs = {"sampling_method": self.method} if self.solution.is_estimate else attrs
        return to_datatree(self._density, states.reshape(-1, chains, draws), attrs)
