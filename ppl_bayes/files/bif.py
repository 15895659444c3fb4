"""Bayesian networks in the Bayesian Interchange Format, as ordinary PyMC models."""

import codecs
import graphlib
import gzip
import io
import math
import re
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.labels import STATES_SUFFIX, Labels
from ppl_bayes.base.words import count_text, listing
from ppl_bayes.files.atomic import PathLike
from ppl_bayes.files.bif_syntax import BifError, Entry, Network, parse
from ppl_bayes.files.other_networks import parse_by_pyagrum
from ppl_bayes.files.xml_networks import parse_xml

MAX_BYTES = 200_000_000
MAX_ENTRIES = 50_000_000
# A property in BIF or XMLBIF, a case in GeNIe's format, and a finding in Hugin's.
_STORED_EVIDENCE = re.compile(
    rb"""property[\s>"]+(?:observed|evidence)\b|<evidence\s|\b(?:HR_)?(?:Finding|Evidence)s?\s*=\s*"[^"]""",
    re.IGNORECASE,
)
_ROUNDING = 0.005  # by which each probability may be off, as when written to two decimals


def read_bif(path: PathLike, *, evidence: Mapping[str, Any] | None = None) -> pm.Model:
    """Read a Bayesian network as a model with one ``pm.Categorical`` for each node.

    A node's values are 0, 1, ... in the order of the file's states, whose names are in the model's
    coordinate ``<node>_states``. Rows that miss 1 by rounding are rescaled.

    Parameters
    ----------
    path : str or path
        A BIF file in UTF-8, an XMLBIF file or GeNIe's ``.xdsl``; or, with the extra ``networks``,
        Hugin's ``.net``. One whose name ends in ``.gz`` is decompressed.
    evidence : dict, optional
        Nodes to observe, each with a state's name, or its position from 0.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    content = _content(path)
    try:
        is_xml = content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")
        if path.name.lower().removesuffix(".gz").endswith(".net"):
            network = parse_by_pyagrum(content, ".net")
        else:
            network = parse_xml(content) if is_xml else parse(_text(content))
        order = _parents_first(network)
        tables = {name: _table(network, name) for name in order}
    except BifError as error:
        raise ValueError(f"{path}, {error}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None
    if _STORED_EVIDENCE.search(content):
        warnings.warn(
            f"{path} also stores evidence, which is not applied. Give it as `evidence`, or with --given.",
            UserWarning,
            stacklevel=2,
        )
    coords = {name + STATES_SUFFIX: states for name, (states, _) in network.variables.items()}
    observed = _observed(Labels({}, coords), order, evidence or {})
    with pm.Model(coords=coords, model=None) as model:
        for name in order:
            parents = tuple(model[parent] for parent in network.tables[name][0])
            chances = pt.as_tensor(tables[name])[parents] if parents else tables[name]
            pm.Categorical(name, chances, observed=observed.get(name))
    return model


def _content(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a gzip file, or is damaged: {error}") from None
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} holds over {MAX_BYTES:,} bytes, which is the limit.")
    return content


def _text(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()


def _observed(labels: Labels, nodes: list[str], evidence: Mapping[str, Any]) -> dict[str, int]:
    found = {}
    for name, given in evidence.items():
        if name not in nodes:
            raise ValueError(
                f"The network has no node `{name}`. Its nodes are {listing(nodes, 40)}."
            )
        value, states = labels.value(name, given), labels.states(name)
        if value.shape or value.item() not in range(len(states)):
            raise ValueError(
                f"`{name}` has no state {given!r}. Its states are {listing(states, 20)}."
            )
        found[name] = int(value)
    return found


def _parents_first(network: Network) -> list[str]:
    """The file's order, except that a node waits for its parents."""
    variables, tables, entries = network.variables, network.tables, 0
    if not variables:
        raise BifError(1, "the file declares no variable.")
    for name, (parents, _, line) in tables.items():
        if unknown := [each for each in (name, *parents) if each not in variables]:
            raise BifError(
                line, f"`{unknown[0]}` is not declared. The variables are {listing(variables, 20)}."
            )
        if len(set(parents)) < len(parents):
            raise BifError(line, f"`{name}` lists a parent twice.")
        entries += math.prod(len(variables[each][0]) for each in (name, *parents))
        if entries > MAX_ENTRIES:
            raise BifError(
                line,
                f"the tables need {count_text(entries)} entries, above the limit of {MAX_ENTRIES:,}.",
            )
    for name, (_, line) in variables.items():
        if name not in tables:
            raise BifError(line, f"`{name}` has no probability table.")
        if not name or "/" in name:
            raise BifError(
                line, f"PyMC cannot name a variable `{name}`: it must be some text with no slash."
            )
    sorter = graphlib.TopologicalSorter({name: tables[name][0] for name in variables})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise BifError(
            tables[cycle[0]][2], f"the network has a cycle: {' -> '.join(cycle)}."
        ) from None
    place, order = {name: i for i, name in enumerate(variables)}, []
    ready: list[str] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=place.__getitem__)
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order


def _table(network: Network, name: str) -> Array:
    """``(*parents, states)``."""
    parents, entries, line = network.tables[name]
    states = [network.variables[parent][0] for parent in parents]
    width = len(network.variables[name][0])
    table = np.full((*map(len, states), width), np.nan)
    # Rows override a whole table, and both override the default.
    for entry in sorted(entries, key=lambda entry: ("default", "table", "row").index(entry.kind)):
        wanted = table.size if entry.kind == "table" else width
        if len(entry.numbers) != wanted:
            raise BifError(
                entry.line, f"`{name}` needs {wanted} numbers here, not {len(entry.numbers)}."
            )
        if (
            entry.kind == "table"
        ):  # the node's own state changes slowest, and the last parent's fastest
            table[...] = _rescaled(
                np.moveaxis(np.reshape(entry.numbers, (width, *table.shape[:-1])), 0, -1),
                name,
                entry,
            )
        else:
            table[_row(entry, name, parents, states)] = _rescaled(
                np.array(entry.numbers), name, entry
            )
    seen = set()
    for entry in entries:
        if (key := (entry.kind, *entry.states)) in seen:
            raise BifError(entry.line, f"`{name}` has this {entry.kind} twice.")
        seen.add(key)
    if len(missing := np.argwhere(np.isnan(table[..., 0]))):
        row = ", ".join(
            f"{parent} = {names[i]}" for parent, names, i in zip(parents, states, missing[0])
        )
        raise BifError(line, f"`{name}` has no row" + (f" for {row}." if row else "."))
    return table


def _row(entry: Entry, name: str, parents: list[str], states: list[list[str]]) -> tuple[int, ...]:
    if entry.kind == "default":
        return ()
    given = [" ".join(entry.states)] if len(parents) == 1 else entry.states
    if len(given) != len(parents):
        raise BifError(
            entry.line,
            f"a row of `{name}` needs one state for each of {listing(parents) or 'no parents'}.",
        )
    for parent, names, state in zip(parents, states, given):
        if state not in names:
            raise BifError(
                entry.line,
                f"`{parent}` has no state {state!r}. Its states are {listing(names, 20)}.",
            )
    return tuple(names.index(state) for names, state in zip(states, given))


def _rescaled(rows: Array, name: str, entry: Entry) -> Array:
    if not ((rows >= 0) & (rows < np.inf)).all():
        raise BifError(entry.line, f"`{name}` has a probability that is negative or not a number.")
    totals = rows.sum(axis=-1, keepdims=True)
    if (miss := np.abs(totals - 1)).max() > min(_ROUNDING * rows.shape[-1], 0.05) + 1e-9:
        raise BifError(
            entry.line, f"a row of `{name}` sums to {totals.flat[miss.argmax()]:.6g}, not 1."
        )
    return rows / totals
