"""The public networks, their peers' view of them, and evidence drawn from them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

NAMES = (
    "cancer",
    "earthquake",
    "survey",
    "asia",
    "child",
    "insurance",
    "water",
    "alarm",
    "hepar2",
    "andes",
    "pigs",
)


def read_with_pgmpy(path: Path) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from pgmpy.readwrite import BIFReader

        return BIFReader(str(path)).get_model()


def as_pyagrum(network: Any) -> Any:
    """From pgmpy's tables, since pyAgrum cannot parse every file, and reads in single precision."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import pyagrum

    built = pyagrum.BayesNet()
    for name in network.nodes:
        built.add(pyagrum.RangeVariable(name, name, 0, int(network.get_cardinality(name)) - 1))
    for table in network.get_cpds():
        for parent in table.variables[1:]:
            built.addArc(parent, table.variable)
        axes = [table.variables.index(name) for name in reversed(built.cpt(table.variable).names)]
        built.cpt(table.variable).fillWith(
            (table.values / table.values.sum(axis=0)).transpose(axes).ravel().tolist()
        )
    return built


def drawn_evidence(network: Any, rng: np.random.Generator) -> dict[str, str]:
    """The states of about a fifth of the nodes, in one draw from the network."""
    import networkx

    state: dict[str, int] = {}
    for name in networkx.topological_sort(network):
        table = network.get_cpds(name)
        row = table.values[:, *(state[parent] for parent in table.variables[1:])]
        state[name] = rng.choice(len(row), p=row / row.sum())
    seen = rng.choice(sorted(state), max(1, round(len(state) / 5)), replace=False).tolist()
    return {name: network.states[name][state[name]] for name in seen}


def numbered(network: Any, evidence: dict[str, str]) -> dict[str, int]:
    return {name: network.states[name].index(state) for name, state in evidence.items()}
