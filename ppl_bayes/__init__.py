"""Exact posteriors of PyMC models, draws that are right, verdicts on draws, and decisions."""

import lazy_loader

__version__ = "0.1.0"

# Names load on first use (see __init__.pyi), so that `ppl-bayes --help` need not import PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
