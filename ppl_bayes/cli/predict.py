"""``ppl-bayes predict``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import ppl_bayes as pb
from ppl_bayes.base.arguments import require_jobs
from ppl_bayes.base.words import plural, spelling
from ppl_bayes.cli import output
from ppl_bayes.files.atomic import require_writable
from ppl_bayes.files.numerals import is_numeral
from ppl_bayes.files.tables import Notation, Table, read_table
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.columns import Column, as_text


def run(
    fit_file: Path,
    path: Path,
    rule: str | None,
    loss_file: Path | None,
    prob: float | None,
    seed: int,
    n_jobs: int,
    out: Path | None,
    *,
    header: bool,
    notation: Notation,
    as_json: bool,
) -> str:
    require_jobs(n_jobs)
    learner: Any = pb.load(fit_file)
    if not isinstance(learner, Learner):
        raise ValueError(f"{fit_file} is not a fit. Make one with `ppl-bayes fit`.")
    require_writable([out], sparing=[fit_file, path, loss_file])
    learner.set_params(rule=rule or learner.rule, random_state=seed, n_jobs=n_jobs)
    if notation.missing is None:
        notation = replace(notation, missing=learner.columns_[0].missing)
    table = read_table(
        path,
        header=header,
        notify=output.notice,
        notation=notation,
        keeps_empty=True,
        sole=learner.columns_[0].name,
    )
    table = table.declaring({c.name: c.labels for c in learner.columns_ if c.values})
    X = pd.DataFrame({column.name: _cells(table, column) for column in learner.columns_})
    rows = X if hasattr(learner, "feature_names_in_") else X.to_numpy(object, na_value=float("nan"))
    if isinstance(learner, Classifier):
        if prob is not None:
            raise ValueError("--prob is for a regression's interval, and this fit has classes.")
        result = learner.decide(rows, loss=_loss(loss_file, learner) if loss_file else None)
    elif loss_file:
        raise ValueError("--loss is for classes, and this fit is a regression.")
    else:
        regressor: Any = learner
        lower, upper = regressor.predict_interval(rows, prob=0.89 if prob is None else prob).T
        result = pd.DataFrame(
            {
                "draw" if learner.rule == "gibbs" else "mean": regressor.predict(rows),
                "lower": lower,
                "upper": upper,
            }
        )
    if out:
        output.write_csv(result, out)
    if as_json:
        return output.as_json({"rule": learner.rule, "predictions": result})
    return (
        f"Wrote {plural(len(result), 'prediction')} to {out}"
        if out
        else output.as_csv(result).rstrip("\n")
    )


def _cells(table: Table, column: Column) -> pd.Series:
    name = table.find(column.name)
    are_numbers = all(type(x) in (int, float) and abs(x) < 2**53 for x in column.values or ())
    if column.values is None or (are_numbers and is_numeral(table.readings[name]).all()):
        return table.numbers(name, column.unit, column.decimal)
    return table.cells[name]


def _loss(path: Path, learner: Classifier) -> pd.DataFrame:
    """The first column names the true classes, and the header the predicted ones."""
    classes = [as_text(each) for each in learner.classes_.tolist()]
    table = read_table(path, header=True, notify=output.notice)
    known = {spelling(name): name for name in classes}

    def as_class(label: str) -> str:
        return label if label in classes else known.get(spelling(label), label)

    first, *others = table.cells.columns
    loss = pd.DataFrame({name: table.numbers(name).astype(float) for name in others})
    return loss.set_axis(table.grid[first].fillna("")).rename(index=as_class, columns=as_class)
