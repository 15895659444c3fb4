"""The average over trees, with its defaults, beside CART, a random forest and boosting."""

import sys

import _tables
import numpy as np
import pandas as pd
from _common import in_fresh_process, require_shared, timed
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from ppl_bayes.learners import TreeClassifier

FLOOR = 1e-3
LEARNERS = {
    "ours": TreeClassifier(),
    "CART": DecisionTreeClassifier(random_state=0),
    "forest": RandomForestClassifier(200, random_state=0),
    "forest on all cores": RandomForestClassifier(200, random_state=0, n_jobs=-1),
    "boosting": HistGradientBoostingClassifier(random_state=0),
}


def splits(name: str) -> list[tuple]:
    if name.startswith("MONK"):  # one split, repeated for steadier times
        return [(*_tables.monks(int(name[-1]), "train"), *_tables.monks(int(name[-1]), "test"))] * 5
    X, y = _tables.read(name)
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    return [(X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]) for train, test in folds]


def score(learner: str, X: pd.DataFrame, y: pd.Series, new: pd.DataFrame, truth: pd.Series) -> list:
    if learner != "ours":
        X, new = (pd.get_dummies(each, dummy_na=bool(X.isna().any(axis=None))) for each in (X, new))
    fit = clone(LEARNERS[learner])
    seconds, chances = timed(lambda: fit.fit(X, y).predict_proba(new))
    is_true = fit.classes_ == truth.to_numpy()[:, None]
    right = is_true[np.arange(len(new)), chances.argmax(axis=1)]
    loss = -np.log(np.maximum(chances[is_true], FLOOR))
    depth = (
        "searched"
        if getattr(fit, "inference_", "") == "approximate"
        else str(getattr(fit, "max_depth_", None) or "any")
    )
    return [right.mean(), loss.mean(), seconds, depth]


def run(name: str) -> dict[str, list]:
    for learner in LEARNERS:  # the first call of each loads code
        score(learner, *splits("MONK-1")[0])
    return {learner: [score(learner, *split) for split in splits(name)] for learner in LEARNERS}


if __name__ == "__main__":
    require_shared()
    print("| Data | Depth | Ours | CART | Forest | Boosting | Ours, s | Forest, s | Peak MB |")
    for name in sys.argv[1:] or ("MONK-1", "MONK-2", "MONK-3", *_tables.NAMES):
        folds, megabytes = in_fresh_process(run, name)
        depths = " or ".join(sorted({fold[3] for fold in folds["ours"]}))
        means = {key: np.mean([fold[:3] for fold in each], axis=0) for key, each in folds.items()}
        forest_seconds = min(means["forest"][2], means.pop("forest on all cores")[2])
        cells = " | ".join(f"{right:.3f} / {loss:.3g}" for right, loss, _ in means.values())
        print(
            f"| {name} | {depths} | {cells} | {means['ours'][2]:.2f} | {forest_seconds:.2f} "
            f"| {megabytes:,.0f} |",
            flush=True,
        )
