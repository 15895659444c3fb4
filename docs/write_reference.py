"""Writes reference.md from the docstrings of every public name."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import ppl_bayes as pb
from ppl_bayes import learners
from ppl_bayes.learners.base import Classifier, Learner
from ppl_bayes.learners.concepts.spaces import Space

PAGE = Path(__file__).with_name("reference.md")
HEAD = """# Reference

`make reference` writes this page from the docstrings; `help()` also shows their examples. The names here,
and the commands' options, are the public interface. Everything else may change.
"""


def call(name: str, thing: Any) -> str:
    """The signature without its annotations."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def markdown(thing: Any) -> str:
    """A NumPy docstring's text, with each section but the examples as a list."""
    text = re.sub(r":class:|`(?=`)", "", inspect.getdoc(thing) or "")
    opening, *sections = re.split(r"\n+(\w+)\n-{3,}\n", text)
    parts = [opening]
    for title, body in zip(sections[::2], sections[1::2]):
        if title != "Examples":
            parts.append(f"{title}:\n\n" + "\n".join(map(_item, re.split(r"\n(?=\S)", body))))
    return "\n\n".join(parts)


def _item(entry: str) -> str:
    head, _, meaning = entry.partition("\n")
    name, _, kind = head.partition(" : ")
    return (
        f"- `{name}`" + f" ({kind})" * bool(kind) + f": {' '.join(meaning.split())}" * bool(meaning)
    )


def members(kind: type, *, apart_from: tuple[type, ...] = ()) -> Iterator[str]:
    """The methods and properties that this package defines."""
    owners = [
        x for x in kind.__mro__ if x.__module__.startswith("ppl_bayes") and x not in apart_from
    ]
    found = {name: each for owner in owners[::-1] for name, each in vars(owner).items()}
    for name, each in found.items():
        is_property = isinstance(each, property | cached_property)
        is_ours = inspect.isfunction(each) and each.__module__.startswith("ppl_bayes")
        if not name.startswith("_") and (is_property or is_ours):
            meaning = " ".join(markdown(each).split())
            yield f"- `{name if is_property else call(name, each)}`: {meaning}"


def section(name: str, thing: Any) -> str:
    is_class, listed = inspect.isclass(thing), ""
    if is_class and not issubclass(thing, Space):
        listed = "\n".join(members(thing, apart_from=(Learner, Classifier)))
    # Results are made by the toolkit, so their constructors are not promised.
    is_called = not is_class or (name in learners.__all__ and name != "Tree")
    signature = f"`{call(name, thing)}`" if is_called else ""
    parts = (f"### {name}", signature, markdown(thing), listed and f"Members:\n\n{listed}")
    return "\n\n".join(filter(None, parts))


def sections(module: ModuleType) -> list[str]:
    return [section(name, getattr(module, name)) for name in sorted(module.__all__, key=str.lower)]


def page() -> str:
    parts = [
        HEAD.strip(),
        "## ppl_bayes",
        *sections(pb),
        "## ppl_bayes.learners",
        "The options that all learners share are in [learning from a table](tables.md). All have:",
        "\n".join(members(Learner)),
        "Classifiers also have:",
        "\n".join(members(Classifier, apart_from=(Learner,))),
        *sections(learners),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
