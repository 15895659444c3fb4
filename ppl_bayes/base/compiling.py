"""How the package's numba functions are compiled and cached.

numba's own cache watches only the file that defines a function, although the machine code also
holds the constants, records and functions that it takes from other files. Here the cache is keyed
on all of those files, and a cache that cannot be read or written only costs time.
"""

import ast
import hashlib
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile

type _Name = tuple[str, str]  # a module, and a name at its top level
_EVERY_NAME = "*"


@cache
def _definitions(source: bytes, module: str, package: str) -> dict[str, set[_Name]]:
    """For each top-level name of a module, the names that it is built from."""
    found: dict[str, set[_Name]] = defaultdict(set)
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.TypeAlias):  # never reaches machine code
            continue
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        used = {(module, name.id) for name in names}
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] |= used
            continue
        for name in names:
            if isinstance(name.ctx, ast.Store):
                found[name.id] |= used
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    found[alias.asname or alias.name.split(".")[0]].add((alias.name, _EVERY_NAME))
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    submodule = (f"{origin}.{alias.name}", _EVERY_NAME)
                    found[alias.asname or alias.name] |= {(origin, alias.name), submodule}
    found[_EVERY_NAME] = {(module, name) for name in found}
    return found


def _sources(function: Callable[..., Any]) -> dict[str, bytes]:
    """The source of each module of its package that a function draws on, however indirectly."""
    root = function.__module__.split(".")[0]
    pending = [(function.__module__, function.__qualname__.split(".")[0])]
    seen, sources, read = set(pending), {}, cache(Path.read_bytes)
    while pending:
        module, name = pending.pop()
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and module.split(".")[0] == root:
            source = read(Path(file))
            definitions = _definitions(source, module, sys.modules[module].__package__ or "")
            if name in definitions:
                sources[module] = source
                pending += definitions[name] - seen
                seen |= definitions[name]
    return sources


class _SourceCache(FunctionCache):
    """The digest is in the files' names, since numba writes its index before the code.

    Otherwise a write that failed between the two would leave a fresh index pointing at stale code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        sources = repr(sorted(_sources(function).items()))
        self._digest = hashlib.sha256(sources.encode()).hexdigest()[:16]
        name = f"{self._impl.filename_base}.{self._digest}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, self._digest)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            function = self._impl.filename_base.rpartition("-")[0]  # without its line number
            for file in Path(self.cache_path).glob(f"{function}-*.nb[ic]"):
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
# Only compiled code can call these two, and they are cached as part of it. They cannot allocate
# either. Leaving out their wrappers for Python halves the time to compile.
_INNER = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
compiled = njit(**_INNER)
inlined = njit(forceinline=True, **_INNER)
