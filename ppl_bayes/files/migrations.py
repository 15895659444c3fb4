"""Brings the arrays and settings of an older format's fit up to today's.

Format 1 left some things to the code that read it: the coding of levels and classes, the priors, and the
number of cuts. Format 2 stores them, so they are filled in here as format 1 had them.
"""

from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.learners.probability.network import prior_sds

type Arrays = dict[str, Array]

_CUTS = {
    "thresholds": {"name": "Thresholds", "cuts": 1000},
    "intervals": {"name": "Intervals", "cuts": 100},
}


def from_format_1(settings: dict[str, Any], arrays: Arrays) -> None:
    """In place."""
    kind, params = settings["learner"], settings["params"]
    sizes = {
        place: len(x["values"])
        for place, x in enumerate(settings["columns"])
        if x["values"] is not None
    }
    numeric = [place for place in range(len(settings["columns"])) if place not in sizes]
    n_classes = len(settings["classes"]["values"]) if settings["classes"] else 0
    if kind in ("NaiveBayesClassifier", "JointBayesClassifier", "ProbabilityClassifier"):
        arrays.setdefault("has_rows", np.ones(n_classes, np.int8))
    if kind in ("GaussianRegressor", "ProbabilityClassifier"):
        arrays.pop("infers_categories", None)
        count, width = (design := arrays["design"]).shape
        shrunk = (design.T @ design + width * np.eye(width)) / (count + width)
        arrays.setdefault("covariance", shrunk * min(1 + width / count, 2))
        arrays |= {f"coding_{place}": np.eye(size)[:, 1:] for place, size in sizes.items()}
    match kind:
        case "NaiveBayesClassifier":
            varies = arrays.pop("varies", np.ones(len(settings["columns"])))
            arrays |= {f"atoms_{i}": arrays[f"values_{i}"][: 1 - int(varies[i])] for i in numeric}
            for place in numeric:
                values = arrays[f"values_{place}"]
                spread = values.var() if len(values) and np.ptp(values) else 1.0
                arrays[f"prior_{place}"] = np.array([0.01, 0.1 * spread])
        case "GaussianRegressor":
            arrays["units"] = np.arange(width := len(arrays["centre"]))
            if "prior" in arrays:
                arrays["variances"] = np.full(width, arrays["prior"][0])
        case "ProbabilityClassifier":
            arrays["class_coding"] = np.eye(n_classes)[:, 1:]
            layers = [len(arrays["centre"]), *params["hidden"], n_classes - 1]
            arrays |= {
                f"sds_layer_{k + 1}": sds for k, sds in enumerate(prior_sds(layers, layers[0]))
            }
        case "TreeClassifier":
            arrays |= {
                f"gaps_{i}": arrays.pop(f"cuts_{i}")[:, None].repeat(2, axis=1) for i in numeric
            }
        case "ConceptClassifier":
            params["sampling"] = "weak" if params["noise"] and arrays["labels"].all() else "auto"
            if isinstance(params["space"], str):
                params["space"] = (
                    dict(_CUTS[params["space"]]) if params["space"] in _CUTS else params["space"]
                )
            if (
                arrays["cells"] < 0
            ).any() and "best" in arrays:  # found with missing taken for false
                for name in ("log_evidence", "best", "best_scores", "version_space_size", "noise"):
                    del arrays[name]
