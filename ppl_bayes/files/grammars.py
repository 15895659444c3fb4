"""A grammar's rules from a JSON or TOML file."""

import json
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from ppl_bayes.learners import Grammar

_MAX_BYTES = 2**20


def read_grammar(path: Path, concentration: Any = None) -> Grammar:
    if path.suffix.lower() not in (".json", ".toml"):
        raise ValueError(f"{path} must be a .json or .toml file of each symbol's productions.")
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is above the limit of {_MAX_BYTES:,} bytes for a grammar.")
    try:
        if path.suffix.lower() == ".json":
            rules = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        else:
            rules = tomllib.loads(path.read_text("utf-8-sig"))
        grammar = Grammar(rules, concentration=concentration)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    # Tools that sort a file's keys would else change the start in silence.
    reached = grammar.parsed()
    if unreached := [symbol for symbol in rules if symbol not in reached]:
        raise ValueError(
            f"{path}: `{unreached[0]}` is never reached from the first symbol, `{next(iter(rules))}`. "
            "Put the start first, or remove what is unused."
        )
    return grammar


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice.")
    return dict(pairs)
