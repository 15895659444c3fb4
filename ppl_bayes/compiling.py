"""How the package's numba functions are compiled and cached."""

from numba import njit

# Without the runtime's reference counts, passing tuples of arrays around costs nothing.
entry_point = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
allocating = njit(cache=True, nogil=True, error_model="numpy")
# Python cannot call these two kinds. Leaving out their wrappers halves the time to compile.
_INNER = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
compiled = njit(**_INNER)
inlined = njit(forceinline=True, **_INNER)
