"""Lists, counts and spellings, as messages write them."""

import unicodedata
from collections.abc import Collection, Iterable


def spelling(text: str) -> str:
    """The same for texts that differ only in case, or in how Unicode writes a letter."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def word_key(text: str) -> str:
    """The same for a table's words that differ only in spelling, or by a stop at the end."""
    return spelling(text).rstrip(".,;:") or text


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items for a message, and count the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def numbered(noun: str, labels: Collection[object], most: int = 8) -> str:
    """Such as "line 3", or "lines 3, 5"."""
    return f"{noun}{'' if len(labels) == 1 else 's'} {listing(labels, most)}"


class Count(int):
    """An exact count that still prints where Python refuses to write out so many digits."""

    def __repr__(self) -> str:
        return super().__repr__() if self.bit_length() < 2000 else count_text(self)


def count_text(count: int) -> str:
    """Write a count of states, however large."""
    if count < 10**15:
        return f"{count:,}"
    return f"about 10^{round(count.bit_length() * 0.30103)}"
