"""Timing, fresh processes, the hard cases and the public data, for all benchmarks."""

import compileall
import importlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
NETWORKS = SHARED / "data" / "networks"
ONE_CORE = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
sys.path.append(str(ROOT / "tests"))  # for the models with known answers


def require_shared() -> None:
    if not (SHARED / "data").is_dir():
        print(f"Skipped: {Path(sys.argv[0]).name} needs the public data sets in ../shared/data.")
        sys.exit(0)


def shared_cases(kind: str) -> dict[str, Any]:
    sys.path.append(str(SHARED))
    return importlib.import_module(f"{kind}_cases").CASES


def hard_cases() -> dict[str, Any]:
    """Loaded on demand, so that a benchmark of memory or start-up does not pay for PyMC."""
    from cases.hard_cases import CASES

    return CASES


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def best_of(repeats: int, work: Callable[[], object]) -> float:
    return min(timed(work)[0] for _ in range(repeats))


def peak_megabytes() -> float:
    """Linux only. The portable ru_maxrss would include the parent process's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def in_fresh_process(
    function: Callable[..., Any], *args: Any, limit: float | None = None, **environment: str
) -> Any:
    """Call a function of the running script anew. Returns its result and peak MB, or None if late."""
    script = Path(sys.argv[0]).resolve()
    compileall.compile_dir(ROOT / "ppl_bayes", quiet=2)  # as installing does, and as the peers are
    code = (
        f"import json, sys; sys.path.insert(0, {str(script.parent)!r}); import _common, {script.stem}; "
        f"result = {script.stem}.{function.__name__}(*{args!r}); "
        "print(); print(json.dumps([result, _common.peak_megabytes()]))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | environment,
        start_new_session=True,
    ) as process:
        try:
            printed, _ = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):  # its workers would slow every later timing
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise RuntimeError(f"{function.__name__}{args} failed with status {process.returncode}.")
    return json.loads(printed.splitlines()[-1])
