"""The loops of :mod:`sparse_qr`, compiled."""

from typing import Any

from numba.extending import overload

from ppl_bayes.base.compiling import allocating
from ppl_bayes.collapse.parts import sparse_qr

overload(sparse_qr.each_lane, inline="always")(lambda count: lambda count: range(count))


factorise: Any = allocating(sparse_qr.factorise)
solve: Any = allocating(sparse_qr.solve)
covariances: Any = allocating(sparse_qr.covariances)
variances_of_sums: Any = allocating(sparse_qr.variances_of_sums)
