"""Arrays that are worked out when first read, by xarray's interface for arrays in files."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from ppl_bayes.base.arrays import Floats


class _Deferred(BackendArray):
    def __init__(self, shape: tuple[int, ...], compute: Callable[[], Floats]) -> None:
        self.shape, self.dtype, self._compute = shape, np.dtype(float), compute

    @cached_property
    def _values(self) -> Floats:
        return self._compute().reshape(self.shape)

    def __getitem__(self, key: Any) -> Floats:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, lambda own: np.array(self._values[own])
        )

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The numbers are stored, since what computes them may not be."""
        return _Deferred, (self.shape, partial(np.asarray, self._values))


def deferred(
    dims: Sequence[str], shape: tuple[int, ...], compute: Callable[[], Floats]
) -> xr.Variable:
    array: Any = indexing.LazilyIndexedArray(_Deferred(shape, compute))
    return xr.Variable(dims, indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array)))
