"""How the package's numba functions are compiled and cached.

numba's own cache watches only the file that defines a function, although the machine code also
holds the constants, records and functions that it takes from other files. So a function's name
carries a digest of all the files that its own imports. numba has no public way to survive a cache
that is damaged or cannot be written, which is why ``_SourceCache`` extends its private class.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _digest(module: str) -> str:
    """Of a module's source, and of those of its package that it imports, however indirectly."""
    source, found = Path(sys.modules[module].__file__ or "").read_text("utf-8"), []
    for origin, names in _IMPORT.findall(source):
        origin = resolve_name(origin, sys.modules[module].__package__)
        if origin.split(".")[0] == module.split(".")[0]:
            found += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    files = [x for x in found if x in sys.modules and not hasattr(sys.modules[x], "__path__")]
    return hashlib.sha256("".join([source, *map(_digest, files)]).encode()).hexdigest()[:16]


class _SourceCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._stem = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}_v"
        self._digest = _digest(function.__module__)
        function.__qualname__ += f"_v{self._digest}"  # which numba puts in its files' names
        super().__init__(function)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            for file in Path(self.cache_path).glob(f"{self._stem}*.nb[ic]"):
                if self._digest not in file.name:
                    file.unlink(missing_ok=True)
            super().save_overload(sig, data)


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = njit(function, nogil=True, error_model="numpy", **options)
    with suppress(OSError, RuntimeError):  # no source to read, or no folder to write in
        dispatcher._cache = _SourceCache(function)
    return dispatcher


# Python calls these two kinds. An entry point cannot allocate, and so needs none of the reference
# counts that make passing tuples of arrays around slow.
entry_point = partial(_cached, _nrt=False)
allocating = _cached
# Only compiled code can call these three, and they are cached as part of it. They cannot allocate
# either. Leaving out their wrappers for Python halves the time to compile.
_INNER = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
compiled = njit(**_INNER)
inlined = njit(forceinline=True, **_INNER)
fused = njit(forceinline=True, fastmath={"contract"}, **_INNER)  # a * b + c is rounded once
