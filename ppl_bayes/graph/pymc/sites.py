"""Numbers the elements of a model's free variables, and names them as the user does."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.base.labels import Labels
from ppl_bayes.base.words import listing


@dataclass(frozen=True)
class FreeVariable:
    name: str
    rv: Variable
    sites: Indices  # in the variable's shape
    discrete: bool
    family: str | None  # its distribution's name in PyMC, if some method treats it specially

    @property
    def is_flat(self) -> bool:
        return self.family in ("Flat", "HalfFlat")


class Sites:
    """A *site* is one element of one free variable, and a *state* gives every site a value.

    Attributes
    ----------
    variables : the free variables by name, parents first
    variable_of, discrete : one entry for each site
    """

    def __init__(self, variables: list[FreeVariable], labels: Labels) -> None:
        self.variables = {variable.name: variable for variable in variables}
        self.labels = labels
        sizes = [variable.sites.size for variable in variables]
        self.n_sites = sum(sizes)
        self.variable_of = np.repeat(np.array(variables, object), sizes)
        self.discrete = np.repeat(np.array([x.discrete for x in variables], bool), sizes)

    @property
    def is_improper(self) -> bool:
        return any(variable.is_flat for variable in self.variables.values())

    def state_of(self, point: Mapping[Variable, Array]) -> Floats:
        """From a value for each variable to a value for each site."""
        return np.concatenate([[], *(np.ravel(point[x.rv]) for x in self.variables.values())])

    def point_of(self, state: Floats) -> dict[Variable, Array]:
        """From a value for each site to a value for each variable, in its own type."""
        return {
            variable.rv: np.asarray(state[variable.sites]).astype(variable.rv.dtype)
            for variable in self.variables.values()
        }

    def site_name(self, site: int) -> str:
        variable = self.variable_of[site]
        position = np.unravel_index(site - variable.sites.flat[0], variable.sites.shape)
        return self.labels.element(variable.name, variable.sites.shape, position)

    def names(self, sites: Iterable[int]) -> str:
        """Name the variables that some sites belong to, for a message."""
        names = dict.fromkeys(self.variable_of[site].name for site in sites)
        return listing(f"`{name}`" for name in names)
