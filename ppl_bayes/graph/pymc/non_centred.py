"""Non-centred coordinates: a variable as its location plus its scale times a new input.

    x = location + scale z        log |dx / dz| = log scale

Where the scale is itself unknown, the density of (x, scale) is a funnel whose neck no mixture can
cover, and that of (z, scale) is not. Each map is invertible whatever the variable's distribution.

Papaspiliopoulos, Roberts and Sköld (2007), "A general framework for the parametrization of
hierarchical models".
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.tensor.linalg import cholesky, solve_triangular

from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.zero_sum import sparse_if_zero_sum

_MAX_ORDER = 12  # of a covariance matrix that is factorised at every point
_LOCATION_SCALE = {
    x.rv_type for x in (pm.Normal, pm.StudentT, pm.Laplace, pm.Logistic, pm.Cauchy, pm.LogNormal)
}


def _parameters(rv: Variable) -> list[Variable]:
    return list(rv.owner.op.dist_params(rv.owner))


class NonCentred(Transform):
    """``scale`` is the parameter that makes the funnel. The graphs are the variable's own."""

    name = "non_centred"
    scale: Variable


class _Elementwise(NonCentred):
    ndim_supp = 0

    def __init__(self, rv: Variable, *, is_log: bool = False) -> None:
        (*_, self._location, self.scale), self._is_log = _parameters(rv), is_log

    def forward(self, value: Variable, *inputs: Any) -> Variable:
        return ((pt.log(value) if self._is_log else value) - self._location) / self.scale

    def backward(self, value: Variable, *inputs: Any) -> Variable:
        shifted = self._location + self.scale * value
        return pt.exp(shifted) if self._is_log else shifted

    def log_jac_det(self, value: Variable, *inputs: Any) -> Variable:
        own = self._location + self.scale * value if self._is_log else pt.zeros_like(value)
        return pt.log(self.scale) + own


class _ZeroSum(NonCentred):
    ndim_supp = 1

    def __init__(self, rv: Variable, shape: tuple[int, ...]) -> None:
        self._plain = sparse_if_zero_sum(_default_transform(rv.owner.op, rv), shape)
        self.scale = rv.owner.inputs[2]

    def forward(self, value: Variable, *inputs: Any) -> Variable:
        return self._plain.forward(value, *inputs) / self.scale

    def backward(self, value: Variable, *inputs: Any) -> Variable:
        return self._plain.backward(value * self.scale, *inputs)

    def log_jac_det(self, value: Variable, *inputs: Any) -> Variable:
        return (pt.log(self.scale) + pt.zeros_like(value)).sum()


class _Whitened(NonCentred):
    ndim_supp = 1

    def __init__(self, rv: Variable) -> None:
        self._location, self.scale = _parameters(rv)
        self._root = cholesky(self.scale)

    def forward(self, value: Variable, *inputs: Any) -> Variable:
        return solve_triangular(self._root, value - self._location, lower=True, b_ndim=1)

    def backward(self, value: Variable, *inputs: Any) -> Variable:
        return self._location + (self._root * value[..., None, :]).sum(axis=-1)

    def log_jac_det(self, value: Variable, *inputs: Any) -> Variable:
        return (pt.log(pt.diagonal(self._root, axis1=-2, axis2=-1)) + pt.zeros_like(value)).sum()


class _Innovations(NonCentred):
    """x_t = drift + sum over lags k of weight_k x_(t-k) + scale z_t, from the first free step on."""

    ndim_supp = 1

    def __init__(self, length: int, drift: Any, weights: list[Any], scale: Variable) -> None:
        self._length, self._drift, self._weights, self.scale = length, drift, weights, scale

    def _expected(self, past: list[Variable]) -> Variable:
        return self._drift + sum(w * x for w, x in zip(self._weights, reversed(past)))

    def forward(self, value: Variable, *inputs: Any) -> Variable:
        x, order = [value[..., t] for t in range(self._length)], len(self._weights)
        steps = [(x[t] - self._expected(x[:t])) / self.scale for t in range(order, self._length)]
        return pt.stack(x[:order] + steps, axis=-1)

    def backward(self, value: Variable, *inputs: Any) -> Variable:
        x = [value[..., t] for t in range(len(self._weights))]
        for t in range(len(x), self._length):
            x.append(self._expected(x) + self.scale * value[..., t])
        return pt.stack(x, axis=-1)

    def log_jac_det(self, value: Variable, *inputs: Any) -> Variable:
        each = pt.log(self.scale) + pt.zeros_like(value[..., 0])
        return (self._length - len(self._weights)) * each.sum()


def non_centring(variable: FreeVariable) -> NonCentred | None:
    """None where the distribution has no location and scale that are known here."""
    rv, op, shape = variable.rv, variable.rv.owner.op, variable.sites.shape
    if type(op) in _LOCATION_SCALE:
        return _Elementwise(rv, is_log=variable.family == "LogNormal")
    if variable.family == "ZeroSumNormal":
        return _ZeroSum(rv, shape)
    if variable.family == "MvNormal" and shape[-1] <= _MAX_ORDER:
        return _Whitened(rv)
    if isinstance(op, AutoRegressiveRV):
        rhos, scale = rv.owner.inputs[:2]
        weights = [rhos[..., op.constant_term + lag] for lag in range(op.ar_order)]
        return _Innovations(shape[-1], rhos[..., 0] if op.constant_term else 0, weights, scale)
    if (
        isinstance(op, RandomWalkRV)
        and type((step := rv.owner.inputs[1]).owner.op) in _LOCATION_SCALE
    ):
        # Its steps run along the first axis. Any one step's parameters serve, being the same for all.
        *_, drift, scale = (x[0] if x.ndim else x for x in _parameters(step))
        return _Innovations(shape[-1], drift, [1], scale)
    return None
