"""What a conjugate family provides, where each element of a prior or likelihood uses one site.

A family rewrites each such element as a *row* of a few nodes, such as (probability, count). The
first is affine in the site, and the others are free of it. From a ``Tally`` of the rows it builds
the posterior of all its groups, in many lanes at once. Its algebra is never trusted:
:mod:`.closed_form` holds it against the model's own density.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.conjugate.closed_form import ClosedForm, Conjugate
from ppl_bayes.collapse.parts.conjugate.rows import (
    HUGE_STEP,
    Columns,
    NotConjugateError,
    Owner,
    RowParts,
    Rows,
    find_rows,
)
from ppl_bayes.collapse.parts.part import Claim, Setting, Sums
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import degrees
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.integrate.scalar_laws import ScalarLaws

_SITE_COST = 100  # of a few gamma functions, in nodes
_ROW_COST = 8
_LARGEST = 1e150  # of a slope that can be measured; a search meets larger ones far from any mass


class Tally:
    """The rows of some groups. A row's first node is ``offset + slope * site``.

    Attributes
    ----------
    sites : those of the groups, which are the rows of every total
    offsets, slopes, and each of ``numbers`` : ``(rows, lanes)``; the last are the other nodes
    is_prior : ``(rows, 1)``, whether the row is from a site's own prior
    """

    def __init__(self, density: Density, columns: Columns, values: Floats) -> None:
        self.density, self.sites, self.is_prior = density, columns.sites, columns.is_prior[:, None]
        self._repeats, self._first = columns.repeats[:, None], columns.first_places[:, None]
        parameter, *others = columns.columns
        self.numbers = [each(values, 1) for each in others]
        self.offsets, ranks = parameter(values, 0), columns.ranks[:, None]

        def slopes(weights: Floats | float) -> Floats:
            return (parameter(values, HUGE_STEP * weights) - self.offsets) / HUGE_STEP

        self.slopes, self._place = slopes(1), self._first
        self._is_used = np.abs(self.slopes) > 0
        if ranks.any():
            # With each site at its rank in its group, a row shows which site it uses.
            is_plain = (np.abs(self.slopes) < _LARGEST) & (np.abs(self.slopes) > 1 / _LARGEST)
            rank = np.where(is_plain, slopes(ranks) / self.slopes, 0).round()
            differs = np.abs(slopes(np.cos(ranks)) / self.slopes - np.cos(rank)) > 1e-9
            self._refuse(differs & (is_plain | (self.slopes == 0)))
            self._place = self._first + rank.astype(int)

    def _refuse(self, rows: Mask) -> None:
        if rows.any():
            raise NotConjugateError(self.sites[self._first[rows.any(axis=1), 0]])

    def require(self, holds: Mask) -> None:
        """Of every row that uses a site, or else its group is not conjugate."""
        self._refuse(self._is_used & ~holds)

    def of_site(self, by_site: Floats) -> Floats:
        """For each row, the entry of its site in a flat array."""
        return by_site[self._place]

    def _cells(self) -> Indices:
        n_lanes = self.slopes.shape[1]
        return (self._place * n_lanes + np.arange(n_lanes)).ravel()

    def total(self, by_row: Floats) -> Floats:
        """``(sites, lanes)``: the sum over the rows that use each site."""
        weights = np.where(self._is_used, by_row * self._repeats, 0)
        totals = np.bincount(self._cells(), weights.ravel(), len(self.sites) * weights.shape[1])
        return totals.reshape(len(self.sites), -1)

    def greatest(self, by_row: Floats) -> Floats:
        """Likewise, their maximum."""
        found = np.full((len(self.sites), self.slopes.shape[1]), -np.inf)
        np.maximum.at(
            found.ravel(), self._cells(), np.where(self._is_used, by_row, -np.inf).ravel()
        )
        return found


class Independent(Conjugate):
    """Independent sites. A family gives their ``laws``, ``peaks`` and ``likeliest`` values."""

    laws: ScalarLaws

    @abstractmethod
    def peaks(self) -> Floats:
        """Where each site's density is highest."""

    def inner_points(self) -> Iterator[Floats]:
        yield (median := self.laws.at_scores(np.zeros(1)))
        yield self.laws.at_scores(1 + np.cos(np.arange(len(median)))[:, None] / 2)

    def log_pdfs(self, points: Floats) -> LogValues:
        return np.log(self.laws.density(points))

    def sample(self, lanes: Indices, rng: np.random.Generator) -> Floats:
        scores = rng.standard_normal((len(self.peaks()), len(lanes)))
        return self.laws[:, lanes].at_scores(scores)

    def moments(self, sums: Sums) -> tuple[Floats, Floats]:
        return sums.moments(self.laws[sums.places])

    def summands(self, sums: Sums) -> tuple[ScalarLaws, ...] | None:
        return sums.summands(self.laws[sums.places])

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        log_pdfs = self.log_pdfs(points := self.peaks())
        return np.where(log_pdfs < np.inf, points, np.nan), log_pdfs[chosen].sum(axis=0)


@dataclass(frozen=True)
class Family:
    """
    Attributes
    ----------
    name : as ``Posterior.explain`` shows it
    priors : PyMC's names for the distributions that a group's variables may have
    rows_of : rewrites one prior or likelihood as rows, or returns None if it is not the family's
    posterior : from a tally of the rows
    """

    name: str
    priors: frozenset[str]
    rows_of: Callable[[Owner], RowParts | None]
    posterior: Callable[[Tally], Conjugate]

    def claim(self, setting: Setting, groups: list[Group]) -> list[Claim]:
        """A ``Method``. State by state, only groups with the same states share a part."""
        found = find_rows(setting, groups, self.priors, self.rows_of)
        alike: dict[object, dict[Group, list[Rows]]] = defaultdict(dict)
        for group in _with_conjugate_form(setting.density, found):
            alike[setting.is_nested or group.scope][group] = found[group]
        return [Claim(list(each), partial(self._part, each)) for each in alike.values()]

    def _part(self, rows: dict[Group, list[Rows]], setting: Setting) -> ClosedForm:
        columns = Columns(setting, rows)
        passes = 4 if columns.ranks.any() else 2
        work = _ROW_COST * passes * len(columns.repeats) + _SITE_COST * len(columns.sites)

        def update(values: Floats) -> Conjugate:
            return self.posterior(Tally(setting.density, columns, values))

        return ClosedForm(setting, self.name, list(rows), update, 4 * len(columns.repeats), work)


def _with_conjugate_form(density: Density, found: dict[Group, list[Rows]]) -> list[Group]:
    if not found:
        return []
    nodes = np.hstack([each.nodes for rows in found.values() for each in rows])
    sites = [site for group in found for site in group.sites]
    degree = degrees(Program(density.tape, nodes), sites).reshape(nodes.shape)
    ends = np.cumsum([sum(len(each.repeats) for each in rows) for rows in found.values()])
    fits = np.split((degree[0] <= 1) & ~degree[1:].any(axis=0), ends)
    return [group for group, own in zip(found, fits) if own.all()]
