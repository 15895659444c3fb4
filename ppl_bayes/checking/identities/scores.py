"""The gradient of a model's log density in unconstrained coordinates, by PyTensor and not by the tape."""

import math

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import CircularTransform, _default_transform
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from ppl_bayes.base.arrays import Floats, Points, States
from ppl_bayes.graph.pymc.black_box import BlackBox
from ppl_bayes.graph.pymc.lanes import LaneInterpreter, Lanes
from ppl_bayes.graph.pymc.snapshot import Snapshot

_LINE = np.sinh(np.linspace(-5, 5, 81)) / np.sinh(5)
_REACH, _DEPTH, _JUMP = 5.0, 8.0, 0.02  # SDs; nats below the start; nats
_ROUND_TRIP = 1e-3  # of the largest value: more than draws lose in a file of few digits


def _rises_with(coordinates: Floats, values: Floats) -> bool:
    if coordinates.shape != values.shape:
        return False
    with np.errstate(invalid="ignore"):
        return not (np.diff(coordinates, axis=0) * np.diff(values, axis=0) < 0).any()


class Scores:
    """At some ``draws``, each ``(lanes, *its shape)``.

    Attributes
    ----------
    points : ``(coordinates, lanes)``, the continuous ones
    places, shapes : of each continuous variable's coordinates
    names : of those; PyMC's transformed name, unless each rises with the same element of the variable
    logs, slopes : the log density with its Jacobian, and its gradient
    """

    def __init__(self, snapshot: Snapshot, draws: dict[Variable, Floats]) -> None:
        constants, count = snapshot.constants(), len(next(iter(draws.values())))
        known = constants | {x: Lanes(values.astype(x.dtype)) for x, values in draws.items()}
        natural, inputs, total = dict[Variable, Variable](), dict[Variable, Floats](), []
        self.shapes: dict[Variable, tuple[int, ...]] = {}
        self.names = {rv: rv.name for rv in snapshot.free}
        for rv in snapshot.free:
            transform = snapshot.transforms[rv] or _default_transform(rv.owner.op, rv)
            if isinstance(transform, CircularTransform):
                transform = IntervalTransform(lambda *_: (-np.pi, np.pi))
            if transform is None or snapshot.is_discrete(rv):
                natural[rv] = value = rv.type()
                inputs[value] = draws[rv]
            else:
                forward = transform.forward(rv, *rv.owner.inputs)
                value, interpreter = forward.type(), LaneInterpreter(count)
                inputs[value] = np.array(interpreter.evaluate(forward, dict(known)), float)
                inputs[value][interpreter.failed] = np.nan
                # A transform drops what a constraint fixes, such as a simplex's total.
                again = transform.backward(forward, *rv.owner.inputs)
                misses = np.abs(
                    np.array(interpreter.evaluate(again, dict(known)), float) - draws[rv]
                )
                slack = _ROUND_TRIP * np.abs(draws[rv]).max(initial=0)
                is_off = ((misses > slack) & (misses < np.inf)).reshape(count, -1).any(axis=1)
                inputs[value][is_off & (transform.ndim_supp != 0)] = np.nan
                if not _rises_with(inputs[value], draws[rv]):
                    self.names[rv] = f"{rv.name}_{transform.name}__"
                graphs = [
                    f(value, *rv.owner.inputs) for f in (transform.backward, transform.log_jac_det)
                ]
                back, jacobian = clone_replace(
                    [pt.as_tensor(x) for x in graphs], natural, rebuild_strict=False
                )
                natural[rv] = rv.type.filter_variable(back.astype(rv.dtype))
                total.append(jacobian.sum())
            if not snapshot.is_discrete(rv):
                self.shapes[rv] = inputs[value].shape[1:]
        densities = [x.sum() for x in snapshot.log_densities.values()]
        log = pt.sum(total + clone_replace(densities, snapshot.bind(natural), rebuild_strict=False))
        moving = [x for x, rv in zip(inputs, snapshot.free) if rv in self.shapes]
        slopes = pytensor.grad(log, moving, disconnected_inputs="ignore") if moving else []
        inputs = {x: inputs[x] for x in moving} | inputs
        self._all = np.vstack([x.reshape(count, -1).T for x in inputs.values()]).astype(float)
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())])
        self.places = {rv: np.arange(a, b) for rv, a, b in zip(self.shapes, ends, ends[1:])}
        self._function = BlackBox(
            pt.concatenate([x.ravel().astype("float64") for x in (log, *slopes)]),
            {x: values.shape[1:] for x, values in inputs.items()},
            {x: value for x, value in constants.items() if x in snapshot.data},
            1 + ends[-1],
        )
        self.points: Points = self._all[: ends[-1]]
        found = self._function(self._all)
        self.logs, self.slopes = found[0], found[1:]

    @np.errstate(all="ignore")
    def has_edge(self, place: int, lanes: list[int]) -> bool:
        """Whether the density jumps along one coordinate, near enough to these draws to matter.

        Where it does not, its rise over a short step lies between what the two ends' slopes give.
        """
        steps = _REACH * self.points[place].std() * _LINE
        trials: States = np.repeat(self._all[:, lanes], len(steps), axis=1)
        trials[place] += np.tile(steps, len(lanes))
        logs, slopes = self._function(trials)[[0, 1 + place]].reshape(2, len(lanes), -1)
        rises = np.array([slopes[:, 1:], slopes[:, :-1]]) * np.diff(steps)
        is_smooth = np.abs(np.diff(logs) - rises.mean(axis=0)) <= _JUMP + np.ptp(rises, axis=0)
        matters = np.fmax(logs[:, 1:], logs[:, :-1]) > self.logs[lanes, None] - _DEPTH
        return bool((matters & ~is_smooth).any())
