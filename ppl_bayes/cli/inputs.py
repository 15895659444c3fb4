"""Reads what the commands are given: a model, and values to condition on."""

import json
from typing import Any

import pymc as pm

from ppl_bayes.base.labels import STATES_SUFFIX
from ppl_bayes.files.bif import read_bif
from ppl_bayes.files.model_files import load_python_model


def is_network(target: str) -> bool:
    return (
        target.lower()
        .removesuffix(".gz")
        .endswith((".bif", ".xml", ".xmlbif", ".bifxml", ".xbif", ".net", ".xdsl"))
    )


def parse_given(pairs: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals and value):
            raise ValueError(f"--given takes NAME=STATE, not {pair!r}.")
        if found.setdefault(name, value) != value:
            raise ValueError(f"`{name}` is given twice, as {found[name]!r} and as {value!r}.")
    return found


def load_model(target: str, given: dict[str, str]) -> tuple[pm.Model, dict[str, Any]]:
    """The model, and the given values that it does not already observe."""
    if is_network(target):
        model = read_bif(target, evidence=given)
        return (model, {}) if model.free_RVs else (read_bif(target), dict(given))
    model = load_python_model(target)
    return model, {name: _typed(model, name, text) for name, text in given.items()}


def _typed(model: pm.Model, name: str, text: str) -> Any:
    """A state's name, or else a number or a list such as [0, 1]."""
    if text in map(str, model.coords.get(name + STATES_SUFFIX) or ()):
        return text
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
