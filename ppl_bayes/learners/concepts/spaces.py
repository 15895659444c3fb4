"""Hypothesis spaces. In each, a hypothesis picks one test from every slot, and all must pass."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppl_bayes.base.arguments import require_count
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text
from ppl_bayes.learners.columns import MISSING, Cells
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.labels import says_yes

MAX_TESTS = 200_000  # in one slot
EMPTY = -1  # in place of a choice of tests, for the empty concept


@dataclass(frozen=True)
class Slot:
    """Alternative tests of a row."""

    name: str
    words: Sequence[str]  # each in the table's own terms; empty for the test that always passes
    passes: Callable[[Cells, slice], Array]  # (some tests, rows): truths, or else chances
    bits: Array  # the length of each one's description
    share: Array | None = None  # of all instances that pass
    spans: Array | None = None  # the (column, low, high) that each passes; the first passes all
    coarse: Sequence[str] = ()  # the columns that have more gaps between values than cuts
    counts: Array | float = 1.0  # of the ranges that each stands for, where cuts are few


class Space(ABC):
    """A new space needs only its slots: the solver and the PyMC model both derive from them."""

    has_empty_concept = False
    is_negated = False  # whether a row is positive when some test fails, not when all pass
    is_unordered = False  # whether the slots are alike, so that a hypothesis is a set of tests
    # Unless each slot reads columns of its own, and gives the chance that a missing value passes.
    needs_whole_rows = True

    @abstractmethod
    def slots(self, columns: Sequence[Attribute]) -> list[Slot]: ...

    def rule(self, words: Sequence[str]) -> str:
        """A hypothesis in words, from those of its tests."""
        joined = (" or " if self.is_negated else " and ").join(dict.fromkeys(filter(None, words)))
        return joined or ("never" if self.is_negated else "always")

    def words(self, slots: Sequence[Slot], choice: Sequence[int]) -> str:
        if choice[0] == EMPTY:
            return "never"
        return self.rule([slot.words[test] for slot, test in zip(slots, choice)])


def _value_slot(
    place: int, column: Attribute, codes: Sequence[int], *, negated: bool = False
) -> Slot:
    wanted = np.array([-9, *codes])

    def passes(cells: Cells, tests: slice) -> Array:
        found = cells[place] == wanted[tests, None]
        if (is_lost := cells[place] == MISSING).any():
            found = np.where(is_lost, column.shares[np.maximum(wanted[tests, None], 0)], found)
        if negated:
            found = ~found if found.dtype == bool else 1 - found
        return np.maximum(found, wanted[tests, None] == -9)

    words = ["", *(f"{column.name} = {column.labels[code]}" for code in codes)]
    share = 1 - 1 / column.size if negated else 1 / column.size
    bits = np.where(wanted == -9, 0, 1 + math.log2(max(len(codes), 1)))
    spans = np.array([(place, -np.inf, np.inf), *((place, code, code) for code in codes)])
    shares = np.where(wanted == -9, 1, share)
    return Slot(column.name, words, passes, bits, shares, None if negated else spans)


@dataclass(frozen=True, kw_only=True)
class Conjunctions(Space):
    """Each attribute has one required value or is free; and the empty concept.

    With ``monotone``, attributes are binary, can only be required to be true, and there is no
    empty concept. True is a value such as 1 or "yes", or else the higher number or the last declared.
    """

    monotone: bool = False
    needs_whole_rows = False

    @property
    def has_empty_concept(self) -> bool:  # type: ignore[override]
        return not self.monotone

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        return [
            _value_slot(place, column, self._codes(column)) for place, column in enumerate(columns)
        ]

    def _codes(self, column: Attribute) -> Sequence[int]:
        if not self.monotone:
            return range(column.size)
        if column.size > 2:
            raise ValueError(
                f"Monotone conjunctions need binary attributes, but `{column.name}` has {column.describe()}."
            )
        true = [code for code, label in enumerate(column.labels) if says_yes(label)]
        return true[-1:] or ([1] if column.size == 2 else [])


@dataclass(frozen=True)
class Disjunctions(Space):
    """Positive if any of some attributes has its one chosen value."""

    is_negated, needs_whole_rows = True, False

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        return [
            _value_slot(i, column, range(column.size), negated=True)
            for i, column in enumerate(columns)
        ]


def require_listable(count: int, what: str) -> None:
    if count > MAX_TESTS:
        raise IntractableModelError(
            f"The columns allow {count_text(count)} {what}, above the limit of {MAX_TESTS:,}. "
            "Use fewer columns, values or `cuts`, or a simpler space."
        )


@dataclass(frozen=True)
class DNF(Space):
    """An OR of up to ``terms`` conjunctions.

    A named prior picks each term on its own, so each ordering of them counts as a hypothesis.
    ``hypotheses()`` lists a formula once, with the mass of all its orderings.
    """

    terms: int = 2
    is_negated = is_unordered = True

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        require_count("terms", self.terms)
        literals = Conjunctions().slots(columns)
        sizes = [len(slot.words) for slot in literals]
        require_listable(math.prod(sizes), "conjunctions in a term")
        choices = np.indices(sizes).reshape(len(sizes), -1)

        def fails(cells: Cells, tests: slice) -> Array:
            """The last test is the unused term, which every row fails."""
            numbers = np.arange(choices.shape[1] + 1)[tests]
            holds = np.repeat(numbers[:, None] < choices.shape[1], len(cells[0]), axis=1)
            for slot, chosen in zip(literals, choices):
                holds &= slot.passes(cells, slice(None))[chosen[numbers % len(chosen)]]
            return ~holds

        words = [
            f"({Conjunctions().rule(each)})"
            for each in itertools.product(*(x.words for x in literals))
        ]
        bits = 1 + np.sum([slot.bits[chosen] for slot, chosen in zip(literals, choices)], axis=0)
        return [
            Slot(f"term {n + 1}", [*words, ""], fails, np.append(bits, 0))
            for n in range(self.terms)
        ]


def _ranges(
    columns: Sequence[Attribute], places: Sequence[int], cuts: int | None, *, two_sided: bool
) -> Slot:
    """Ranges of one of these columns, with at most ``cuts`` ends between its known values."""
    ends = {place: _inner_ends(columns[place], cuts) for place in places}
    sizes = [len(inner) for inner, _ in ends.values()]
    require_listable(sum(n * (n + 3) // 2 if two_sided else 2 * n for n in sizes), "ranges")
    blocks = [np.array([[places[0], 0, columns[places[0]].size, 0.0, 1.0]])]
    for place, (inner, counts) in ends.items():
        every, counts, n = (
            np.array([0, *inner, columns[place].size], int),
            np.pad(counts, 1, constant_values=1),
            len(inner),
        )
        one_sided = (
            np.append(np.zeros(n, int), range(1, n + 1)),
            np.append(range(1, n + 1), [n + 1] * n),
        )
        a, b = np.array(np.triu_indices(n + 2, 1) if two_sided else one_sided, int)
        bounded = 1 * (a > 0) + (b <= n)
        bits = bounded * math.log2(max(2 * n * len(places), 1))
        blocks.append(
            np.column_stack([0 * a + place, every[a], every[b], bits, counts[a] * counts[b]])[
                bounded > 0
            ]
        )
    table = np.vstack(blocks)
    spans = table[:, :3].astype(int)

    def passes(cells: Cells, tests: slice) -> Array:
        some = spans[tests]
        return np.vstack([
            columns[i].inside(columns[i].ranks(cells[i]), *some[some[:, 0] == i, 1:].T) for i in places
        ])  # fmt: skip

    size = np.array([x.size for x in columns])[spans[:, 0]]
    return Slot(
        columns[places[0]].name if len(places) == 1 else "range",
        [columns[place].words(low, high) for place, low, high in spans.tolist()],
        passes,
        table[:, 3],
        (spans[:, 2] - spans[:, 1]) / size,
        np.column_stack(
            [
                spans[:, 0],
                np.where(spans[:, 1], spans[:, 1], -np.inf),
                np.where(spans[:, 2] < size, spans[:, 2], np.inf),
            ]
        ),
        [columns[place].name for place, n in zip(places, sizes) if columns[place].size - 1 > n],
        table[:, 4],
    )


def _inner_ends(column: Attribute, cuts: int | None) -> tuple[Array, Array]:
    """And how many gaps each stands for."""
    if column.ends is not None:
        return column.ends[0], column.ends[1]
    if cuts is not None:
        require_count("cuts", cuts)
    gaps = len(column.levels) - 1
    inner = np.unique(np.linspace(1, gaps, min(cuts or gaps, gaps)).round())
    return inner, np.ones(len(inner))


@dataclass(frozen=True)
class Thresholds(Space):
    """One numeric column is above, or below, a cut. ``cuts`` allows only so many, evenly spaced."""

    cuts: int | None = None
    has_empty_concept, needs_whole_rows = True, False

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        return [_ranges(columns, range(len(columns)), self.cuts, two_sided=False)]


@dataclass(frozen=True)
class Intervals(Space):
    """One numeric column lies between two cuts, or beyond one. ``cuts`` is as for ``Thresholds``."""

    cuts: int | None = None
    has_empty_concept, needs_whole_rows = True, False

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        return [_ranges(columns, range(len(columns)), self.cuts, two_sided=True)]


@dataclass(frozen=True)
class Rectangles(Space):
    """Every numeric column lies in an interval of its own. ``cuts`` is as for ``Thresholds``.

    By default there are as many cuts as make 10^8 hypotheses, placed where the labels can use them.
    """

    cuts: int | None = None
    has_empty_concept, needs_whole_rows = True, False

    def n_cuts(self, n_columns: int) -> int:
        return self.cuts or max(
            [1, *(n for n in range(1, 101) if math.comb(n + 2, 2) ** n_columns <= 1e8)]
        )

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        cuts = self.n_cuts(len(columns))
        return [_ranges(columns, [place], cuts, two_sided=True) for place in range(len(columns))]


@dataclass(frozen=True)
class AllFunctions:
    """Every Boolean function of the attributes, summed in closed form and never listed."""


NUMERIC_SPACES = (Thresholds, Intervals, Rectangles)


class Listed(Space):
    """The user's own hypotheses: functions from a DataFrame to each row's truth, or its chance."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        given = (
            self.source({c.name: list(c.values or ()) for c in columns})
            if callable(self.source)
            else self.source
        )
        pairs = (
            given.items()
            if isinstance(given, Mapping)
            else ((getattr(h, "__name__", "<"), h) for h in given)
        )
        listed = list(itertools.islice(pairs, MAX_TESTS + 1))
        require_listable(len(listed), "or more hypotheses")
        if not listed or not all(callable(h) for _, h in listed):
            raise ValueError(
                "`space` must give one or more functions, each from a DataFrame to booleans."
            )
        words = [
            f"hypothesis {i}" if str(name).startswith("<") else str(name)
            for i, (name, _) in enumerate(listed)
        ]

        def passes(cells: Cells, tests: slice) -> Array:
            frame = pd.DataFrame({c.name: decoded(c, each) for c, each in zip(columns, cells)})
            return np.array(
                [
                    answers(word, h(frame), len(frame))
                    for word, (_, h) in zip(words[tests], listed[tests])
                ]
            )

        share, sizes = None, [column.size for column in columns]
        if math.prod(sizes) * len(listed) <= 10**7:
            share = passes(list(np.indices(sizes).reshape(len(sizes), -1)), slice(None)).mean(
                axis=1
            )
        return [
            Slot("hypothesis", words, passes, np.array([float(len(word)) for word in words]), share)
        ]


def decoded(column: Attribute, cells: Array) -> Any:
    values = pd.Series(column.values).to_numpy()[cells] if cells.dtype.kind == "i" else cells
    return pd.Series(values).infer_objects()


def answers(name: str, given: Any, n_rows: int) -> Array:
    found = np.broadcast_to(np.asarray(given), n_rows)
    if found.dtype == bool:
        return found
    chances = pd.to_numeric(pd.Series(found), errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_odd := ~((chances >= 0) & (chances <= 1))).any():
        raise ValueError(
            f"The rule {name!r} returns {found[is_odd].tolist()[0]!r}, which is "
            "neither true, false nor a chance."
        )
    return chances
