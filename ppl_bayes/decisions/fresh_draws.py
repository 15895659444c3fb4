"""New values of any random variable that PyMC can draw from, given the model's free variables.

The graph is interpreted once for each distinct state, which is quicker than compiling it.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape

from ppl_bayes.base.arrays import Floats, States
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.interpreter import evaluate

_MOST_STATES = 4000  # distinct ones, at about a millisecond each; a loop takes ten


def _has_loop(outputs: list[Variable], blockers: Collection[Variable] = ()) -> bool:
    ops = [x.owner.op for x in ancestors(outputs, blockers) if x.owner and x not in blockers]
    inner = [op for op in ops if hasattr(op, "inner_outputs")]
    return any(not isinstance(op, OpFromGraph) or _has_loop(op.inner_outputs) for op in inner)


class Simulator:
    """``constants`` hold the data. ``sites`` are those that the variable depends on."""

    def __init__(
        self,
        density: Density,
        rv: Variable,
        shape: tuple[int, ...],
        constants: Mapping[Variable, Any],
    ) -> None:
        used = set(ancestors(rv.owner.inputs, [*density.snapshot.free, *constants]))
        self._parents = [x for x in density.variables.values() if x.rv in used]
        self.sites = np.concatenate([np.zeros(0, int), *(x.sites.ravel() for x in self._parents)])
        self._constants, self._count = (
            {x: y for x, y in constants.items() if x in used},
            pt.lscalar(),
        )
        batch = shape[: len(shape) - (rv.owner.op.ndim_supp or 0)]
        lengths = {pt.lscalar(): np.array(length) for length in batch}
        self._constants |= lengths
        self._repeated = change_dist_size(rv, [self._count, *lengths])
        # A mixture asks its old components how many they are, and new data may not fit those.
        known = density.constants | density.snapshot.typical_point
        for x in ancestors([self._repeated], known):
            part = x.owner.inputs[0] if x.owner and isinstance(x.owner.op, Shape) else None
            if (
                part is not None
                and part in used
                and part not in known
                and part.owner
                and isinstance(part.owner.op, MeasurableOp)
            ):
                self._constants[x] = np.array(evaluate([support_point(part)], dict(known))[0].shape)
        self.has_loop = _has_loop([self._repeated], known)
        self.most_states = _MOST_STATES // (10 if self.has_loop else 1)

    def __call__(self, states: States, rng: np.random.Generator) -> Floats:
        """One draw in each state, as ``(elements, lanes)``."""
        _, first, which, counts = np.unique(
            states[self.sites], axis=1, return_index=True, return_inverse=True, return_counts=True
        )
        found = []
        for lane, count in zip(first, counts):
            point = {x.rv: np.asarray(states[x.sites, lane], x.rv.dtype) for x in self._parents}
            known = self._constants | point | {self._count: np.array(count)}
            found.append(np.reshape(evaluate([self._repeated], known, rng)[0], (count, -1)))
        return np.concatenate(found, dtype=float)[np.argsort(np.argsort(which, kind="stable"))].T
