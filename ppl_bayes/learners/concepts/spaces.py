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
from ppl_bayes.learners.columns import Cells, Column, as_text
from ppl_bayes.learners.concepts.labels import says_yes

MAX_TESTS = 200_000  # in one slot
EMPTY = -1  # in place of a choice of tests, for the empty concept


@dataclass(frozen=True)
class Slot:
    """Alternative tests of a row."""

    name: str
    words: Sequence[str]  # each in the table's own terms; empty for the test that always passes
    passes: Callable[[Cells, slice], Array]  # from the columns' codes to (some tests, rows)
    bits: Array  # the length of each one's description
    share: Array | None = None  # of all instances that pass
    spans: Array | None = None  # the (column, low, high) that each passes; the first passes all
    coarse: Sequence[str] = ()  # the columns that have more gaps between values than cuts


class Space(ABC):
    """A new space needs only its slots: the solver and the PyMC model both derive from them."""

    has_empty_concept = False
    is_negated = False  # whether a row is positive when some test fails, not when all pass
    is_unordered = False  # whether the slots are alike, so that a hypothesis is a set of tests

    @abstractmethod
    def slots(self, columns: Sequence[Column]) -> list[Slot]: ...

    def rule(self, words: Sequence[str]) -> str:
        """A hypothesis in words, from those of its tests."""
        joined = (" or " if self.is_negated else " and ").join(dict.fromkeys(filter(None, words)))
        return joined or ("never" if self.is_negated else "always")

    def words(self, slots: Sequence[Slot], choice: Sequence[int]) -> str:
        if choice[0] == EMPTY:
            return "never"
        return self.rule([slot.words[test] for slot, test in zip(slots, choice)])


def _value_slot(place: int, column: Column, codes: Sequence[int], *, negated: bool = False) -> Slot:
    wanted = np.array([-9, *codes])

    def passes(cells: Cells, tests: slice) -> Array:
        return ((cells[place] == wanted[tests, None]) != negated) | (wanted[tests, None] == -9)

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
    empty concept. True is a value such as 1 or "yes", or else the last one.
    """

    monotone: bool = False

    @property
    def has_empty_concept(self) -> bool:  # type: ignore[override]
        return not self.monotone

    def slots(self, columns: Sequence[Column]) -> list[Slot]:
        return [
            _value_slot(place, column, self._codes(column)) for place, column in enumerate(columns)
        ]

    def _codes(self, column: Column) -> Sequence[int]:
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

    is_negated = True

    def slots(self, columns: Sequence[Column]) -> list[Slot]:
        return [
            _value_slot(i, column, range(column.size), negated=True)
            for i, column in enumerate(columns)
        ]


def require_listable(count: int, what: str) -> None:
    if count > MAX_TESTS:
        raise IntractableModelError(
            f"The columns allow {count_text(count)} {what}, above the limit of {MAX_TESTS:,}. "
            "Use fewer columns or values, or a simpler space."
        )


@dataclass(frozen=True)
class DNF(Space):
    """An OR of up to ``terms`` conjunctions.

    A named prior picks each term on its own, so each ordering of them counts as a hypothesis.
    ``hypotheses()`` lists a formula once, with the mass of all its orderings.
    """

    terms: int = 2
    is_negated = is_unordered = True

    def slots(self, columns: Sequence[Column]) -> list[Slot]:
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
    columns: Sequence[Column], places: Sequence[int], cuts: int, *, two_sided: bool
) -> Slot:
    """Ranges of one of these columns, with at most ``cuts`` ends between its known values."""
    require_count("cuts", cuts)
    rows, words = [(places[0], -np.inf, np.inf, 1.0, 0.0)], [""]
    levels = {place: _levels(columns[place]) for place in places}
    for place, known in levels.items():
        name, values = columns[place].name, np.sort(known)
        inner = np.unique(
            np.linspace(1, len(values) - 1, min(cuts, len(values) - 1)).round().astype(int)
        )
        ends = {
            0: -np.inf,
            **{i: (values[i - 1] + values[i]) / 2 for i in inner.tolist()},
            len(values): np.inf,
        }
        for (start, low), (stop, high) in itertools.combinations(ends.items(), 2):
            if (bounded := int(start > 0) + int(stop < len(values))) in (
                (1, 2) if two_sided else (1,)
            ):
                bits = bounded * math.log2(2 * len(inner) * len(places))
                rows.append((place, low, high, (stop - start) / len(values), bits))
                text = f"{as_text(float(low))} < {name} < {as_text(float(high))}"
                words.append(
                    f"{name} > {as_text(float(low))}"
                    if high == np.inf
                    else text.removeprefix("-inf < ")
                )
    table = np.array(rows)

    def passes(cells: Cells, tests: slice) -> Array:
        numbers = {place: _numbers(known, cells[place]) for place, known in levels.items()}
        found = [
            (low == -np.inf == -high) | ((numbers[int(at)] > low) & (numbers[int(at)] <= high))
            for at, low, high, _, _ in table[tests]
        ]
        return np.array(found)

    return Slot(
        columns[places[0]].name if len(places) == 1 else "range",
        words,
        passes,
        table[:, 4],
        table[:, 3],
        table[:, :3],
        [columns[place].name for place, known in levels.items() if len(known) - 1 > cuts],
    )


def _levels(column: Column) -> Array:
    try:
        return np.array(column.values, float)
    except (TypeError, ValueError):
        raise ValueError(
            f"This space needs numbers, but `{column.name}` has {column.describe()}."
        ) from None


def _numbers(levels: Array, cells: Array) -> Array:
    """New rows come as numbers, and training rows as codes."""
    return cells if cells.dtype.kind == "f" else np.append(levels, np.nan)[cells]


@dataclass(frozen=True)
class Thresholds(Space):
    """One numeric column is above, or below, one of up to ``cuts`` cuts between its values."""

    cuts: int = 1000
    has_empty_concept = True

    def slots(self, columns: Sequence[Column]) -> list[Slot]:
        return [_ranges(columns, range(len(columns)), self.cuts, two_sided=False)]


@dataclass(frozen=True)
class Intervals(Space):
    """One numeric column lies between two cuts, or beyond one."""

    cuts: int = 100
    has_empty_concept = True

    def slots(self, columns: Sequence[Column]) -> list[Slot]:
        require_listable(
            sum(math.comb(min(self.cuts, c.size - 1) + 2, 2) for c in columns), "intervals"
        )
        return [_ranges(columns, range(len(columns)), self.cuts, two_sided=True)]


@dataclass(frozen=True)
class Rectangles(Space):
    """Every numeric column lies in an interval of its own. By default, as many cuts as fit 10^8."""

    cuts: int | None = None
    has_empty_concept = True

    def slots(self, columns: Sequence[Column]) -> list[Slot]:
        cuts = self.cuts or max(
            [1, *(n for n in range(1, 101) if math.comb(n + 2, 2) ** len(columns) <= 1e8)]
        )
        require_listable(math.comb(min(cuts, max(c.size for c in columns)) + 2, 2), "intervals")
        return [_ranges(columns, [place], cuts, two_sided=True) for place in range(len(columns))]


@dataclass(frozen=True)
class AllFunctions:
    """Every Boolean function of the attributes, summed in closed form and never listed."""


NUMERIC_SPACES = (Thresholds, Intervals, Rectangles)


class Listed(Space):
    """The user's own hypotheses: functions from a DataFrame to one truth value for each row."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def slots(self, columns: Sequence[Column]) -> list[Slot]:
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
            frame = pd.DataFrame({c.name: _decoded(c, each) for c, each in zip(columns, cells)})
            return np.array(
                [np.broadcast_to(np.asarray(h(frame), bool), len(frame)) for _, h in listed[tests]]
            )

        share, sizes = None, [column.size for column in columns]
        if math.prod(sizes) * len(listed) <= 10**7:
            share = passes(list(np.indices(sizes).reshape(len(sizes), -1)), slice(None)).mean(
                axis=1
            )
        return [
            Slot("hypothesis", words, passes, np.array([float(len(word)) for word in words]), share)
        ]


def _decoded(column: Column, cells: Array) -> Any:
    return cells if cells.dtype.kind == "f" else pd.Series(column.values).reindex(cells).to_numpy()


NAMED: dict[str, Space | AllFunctions] = {
    "conjunctions": Conjunctions(),
    "monotone": Conjunctions(monotone=True),
    "disjunctions": Disjunctions(),
    "dnf": DNF(),
    "thresholds": Thresholds(),
    "intervals": Intervals(),
    "rectangles": Rectangles(),
    "all": AllFunctions(),
}
