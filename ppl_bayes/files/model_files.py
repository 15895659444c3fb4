"""Finds the model that a command is pointed at: ``FILE.py``, ``FILE.py:NAME`` or ``FILE.bif``."""

import runpy
import sys
import traceback
from pathlib import Path

import pymc as pm

from ppl_bayes.base.words import listing
from ppl_bayes.graph.pymc.bambi_models import from_bambi, is_bambi


def load_python_model(target: str) -> pm.Model:
    """Run the file, and return its ``pm.Model`` or what its function of that name returns."""
    text, _, name = target.rpartition(":")
    path, name = (Path(text), name) if text and name.isidentifier() else (Path(target), "model")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix.lower() != ".py":
        raise ValueError(
            f"{path} is neither a Python file (.py) nor a network (.bif, .xml, .net, .xdsl)."
        )
    sys.path.insert(0, str(path.resolve().parent))  # as `python FILE.py` would
    try:
        namespace = runpy.run_path(str(path))
        found = namespace.get(name)
        model = found() if callable(found) and not isinstance(found, pm.Model) else found
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from None
    if name not in namespace:
        others = [
            f"{path}:{key}" for key, value in namespace.items() if isinstance(value, pm.Model)
        ]
        hint = (
            f"Try {listing(others)}." if others else "Define one, or a function that returns one."
        )
        raise ValueError(f"{path} has no pm.Model called `{name}`. {hint}")
    if is_bambi(model):
        return from_bambi(model)
    if not isinstance(model, pm.Model):
        raise ValueError(f"`{name}` in {path} gives {type(model).__name__}, not a pm.Model.")
    return model
