"""Runs a model in JAGS, from Debian's `jags`, on one core."""

import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

CHAINS = 4


def r_dump(values: dict[str, Any]) -> str:
    lines = []
    for name, value in values.items():
        text = "c(" + ",".join(map(str, np.ravel(value, "F"))) + ")"
        text = f"structure({text}, .Dim=c{np.shape(value)})" if np.ndim(value) > 1 else text
        lines.append(f'"{name}" <- {text}\n')
    return "".join(lines)


def run_jags(
    model: str,
    data: dict[str, Any],
    start: dict[str, Any],
    watched: list[str],
    draws: int,
    module: str | None = None,
    adaptation: int = 1000,
) -> tuple[float, np.ndarray]:
    """CPU seconds, and the watched variables' draws as ``(elements, chains, draws)``."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.bug").write_text(f"model {{\n{model}\n}}")
        (folder / "data.R").write_text(r_dump(data))
        script = [f"load {module}"] * bool(module)
        script += ["model in model.bug", "data in data.R", f"compile, nchains({CHAINS})"]
        for chain in range(1, CHAINS + 1):
            own = r_dump(start | {".RNG.seed": chain}) + '".RNG.name" <- "base::Mersenne-Twister"\n'
            (folder / f"start{chain}.R").write_text(own)
            script.append(f"parameters in start{chain}.R, chain({chain})")
        script += ["initialize", f"adapt {adaptation}", f"update {draws // 10}"]
        script += [*(f"monitor {x}" for x in watched), f"update {draws}", "coda *", "exit", ""]
        (folder / "script").write_text("\n".join(script))
        before = _children_seconds()
        subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
        chains = [np.loadtxt(folder / f"CODAchain{k + 1}.txt")[:, 1] for k in range(CHAINS)]
        return _children_seconds() - before, np.reshape(chains, (CHAINS, -1, draws)).swapaxes(0, 1)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
