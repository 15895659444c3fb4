"""The lecture models. A wheel holds them here; a checkout keeps them in its top-level models/."""

from pathlib import Path

if not Path(__file__).with_name("cancer_test.py").exists():
    __path__.append(str(Path(__file__).resolve().parents[2] / "models"))
