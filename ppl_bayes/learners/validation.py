"""Cross-validation of the four rules, each fold fitted once."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold

from ppl_bayes.decisions.rules import RULES
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.classifier import Classifier

FOLDS, BINS = 5, 10
LEVELS = (0.1, 0.3, 0.5, 0.7, 0.89, 0.97)


@dataclass(frozen=True)
class Validation:
    scores: pd.DataFrame  # one row for each rule
    calibration: dict[str, tuple[Any, Any]]  # what was promised, and what happened
    refusals: dict[str, str]
    n_folds: int


def cross_validate(
    fitted: Learner, X: pd.DataFrame, y: pd.Series, seed: int, announce: Callable[[str], None]
) -> Validation:
    # A value that one fold lacks is still a possible value, and numbers stay numbers.
    learner = clone(fitted).set_params(
        categories={c.name: c.values or "numbers" for c in fitted.columns_}
    )
    classes = fitted.classes_ if isinstance(fitted, Classifier) else None
    stratified = classes is not None and y.value_counts().loc[lambda n: n > 0].min() >= FOLDS
    folds = (StratifiedKFold if stratified else KFold)(
        min(FOLDS, len(y)), shuffle=True, random_state=seed
    )
    target = y if classes is None else pd.Series(pd.Categorical(y, classes), y.index)
    outcomes: dict[str, list[Any]] = {rule: [] for rule in RULES}
    refusals: dict[str, str] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        for number, (train, test) in enumerate(
            folds.split(X, target.cat.codes if stratified else None)
        ):
            announce(f"Cross-validating, fold {number + 1} of {folds.n_splits}")
            fold = clone(learner).set_params(rule="optimal")
            fold._keeps_empty_classes = True  # a fold may lack a rare class
            for rule in RULES:
                try:
                    if not fold.__sklearn_is_fitted__() or rule == RULES[0]:
                        fold.fit(X.iloc[train], target.iloc[train])
                    outcomes[rule].append(
                        _outcomes(fold.set_params(rule=rule), X.iloc[test], y.iloc[test].to_numpy())
                    )
                except ValueError as error:
                    refusals.setdefault(rule, str(error))
    results = {rule: pd.concat(parts) for rule, parts in outcomes.items() if rule not in refusals}
    summarise = _regression_scores if classes is None else _class_scores
    summaries = {rule: summarise(result) for rule, result in results.items()}
    scores = pd.DataFrame({rule: each[0] for rule, each in summaries.items()}).T
    calibration = {rule: each[1] for rule, each in summaries.items()}
    return Validation(scores, calibration, refusals, folds.n_splits)


def _outcomes(fold: Any, X: pd.DataFrame, truth: Any) -> pd.DataFrame:
    if not isinstance(fold, Classifier):
        bands = {level: fold.predict_interval(X, prob=level) for level in LEVELS}
        inside: dict[Any, Any] = {
            level: (band[:, 0] <= truth) & (truth <= band[:, 1]) for level, band in bands.items()
        }
        return pd.DataFrame({"miss": fold.predict(X) - truth, **inside})
    decided = fold.decide(X)
    chances, is_true = decided.iloc[:, 1:-1].to_numpy(), fold.classes_ == truth[:, None]
    favourite = chances.argmax(axis=1)
    columns = {
        "right": decided["prediction"].to_numpy() == truth,
        "log_chance": fold.predict_log_proba(X)[is_true],
    }
    return pd.DataFrame(
        columns | {"confidence": chances.max(axis=1), "hit": is_true[range(len(X)), favourite]}
    )


def _class_scores(result: pd.DataFrame) -> tuple[dict[str, float], tuple[Any, Any]]:
    bins = result.groupby(np.minimum(result["confidence"] * BINS // 1, BINS - 1))
    promised, happened = bins["confidence"].mean(), bins["hit"].mean()
    scores = {
        "accuracy": result["right"].mean(),
        "log loss": -result["log_chance"].mean(),
        "calibration error": np.average(np.abs(promised - happened), weights=bins.size()),
    }
    return scores, (promised.to_numpy(), happened.to_numpy())


def _regression_scores(result: pd.DataFrame) -> tuple[dict[str, float], tuple[Any, Any]]:
    scores = {
        "RMS error": np.sqrt((result["miss"].astype(float) ** 2).mean()),
        "coverage of 89%": result[0.89].mean(),
    }
    return scores, (np.array(LEVELS), result[list(LEVELS)].mean().to_numpy())
