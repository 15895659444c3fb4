"""Coordinates for values that add up to zero, of which each value uses only a few.

The values are halved again and again, and each cut has one coordinate: the contrast of its two sides,

    u = sqrt(a b / (a + b)) (mean of the a values on the left - mean of the b on the right)

These are orthonormal, as PyMC's are. But there every value uses every coordinate, which makes a
model's algebra dense. Girardi and Sweldens (1997), "A new class of unbalanced Haar wavelets".
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable


class Contrasts(Transform):
    """Along a last axis of this ``size``. Value i is the sum over cuts k of weight_ik u_(cut_ik)."""

    name, ndim_supp = "contrasts", 1

    def __init__(self, size: int) -> None:
        places, low, high = np.arange(size), np.zeros(size, int), np.full(size, size)
        cuts, weights = [], []
        while (high - low > 1).any():
            middle = (low + high) // 2
            a, b, is_left = middle - low, high - middle, places < middle
            cuts.append(np.maximum(middle - 1, 0))
            weights.append(np.sqrt(a * b / (a + b)) / np.where(is_left, a, -b))
            low, high = np.where(is_left, low, middle), np.where(is_left, middle, high)
        self._cuts, self._weights = np.transpose(cuts), np.transpose(weights)

    def forward(self, value: Variable, *inputs: Any) -> Variable:
        return pt.zeros_like(value[..., 1:])[..., self._cuts].inc(value[..., None] * self._weights)

    def backward(self, value: Variable, *inputs: Any) -> Variable:
        return (value[..., self._cuts] * self._weights).sum(axis=-1)

    def log_jac_det(self, value: Variable, *inputs: Any) -> Variable:
        return pt.zeros_like(value[..., 0])


def sparse_if_zero_sum(transform: Any, shape: tuple[int, ...]) -> Any:
    """The same transform, unless it makes one axis add up to zero."""
    is_one_axis = getattr(transform, "zerosum_axes", None) == (-1,) and shape[-1] > 1
    return Contrasts(shape[-1]) if is_one_axis else transform
