"""``ppl-bayes fit``."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

import ppl_bayes as pb
from ppl_bayes import learners
from ppl_bayes.base.arguments import require_choice
from ppl_bayes.base.words import numbered
from ppl_bayes.cli import output
from ppl_bayes.files.atomic import require_writable
from ppl_bayes.files.grammars import read_grammar
from ppl_bayes.files.tables import Notation, Table, read_table
from ppl_bayes.files.totals import totals
from ppl_bayes.learners.columns import Column, as_text
from ppl_bayes.learners.concepts.classifier import NAMED

_LISTED_TOTALS = 3
LEARNERS = {
    "concept": learners.ConceptClassifier,
    "naive-bayes": learners.NaiveBayesClassifier,
    "joint-bayes": learners.JointBayesClassifier,
    "regression": learners.GaussianRegressor,
    "probability": learners.ProbabilityClassifier,
    "tree": learners.TreeClassifier,
}


@dataclass(frozen=True)
class Reading:
    """What the user says of the table's columns."""

    target: str
    ignore: list[str]
    categorical: list[str]
    numeric: list[str]
    values: list[str]
    header: bool
    notation: Notation
    totals: str | None  # "keep" or "drop", for rows that may be totals


def _named(table: Table, options: list[str]) -> list[str]:
    """Each option is one name, or several apart by commas."""
    return [
        table.find(name)
        for each in options
        for name in ([each] if each in table.cells else each.split(","))
    ]


def _declared(options: list[str]) -> dict[str, list[str]]:
    found = {}
    for option in options:
        name, equals, values = option.partition("=")
        if not (equals and values):
            raise ValueError(f"--values takes COLUMN=a,b,c, not {option!r}.")
        found[name] = [value.strip() for value in values.split(",")]
    return found


def _without_totals(table: Table, choice: str | None) -> Table:
    if choice == "keep":
        return table
    mark = table.decimal or "."
    numbers = {name: x[mark].fillna(x["."]).fillna(x[","]) for name, x in table.readings.items()}
    found = totals(table.cells, pd.DataFrame(numbers, table.cells.index))
    if choice is None and (unsure := [line for line, is_sure in found.items() if not is_sure]):
        text = " ".join(table.cells.loc[unsure[0]].dropna())[:60]
        raise ValueError(
            f"Line {unsure[0]} of {table.path} may be a row of totals: {text!r}. "
            "Use --totals drop or --totals keep."
        )
    for line in list(found)[:_LISTED_TOTALS]:
        output.notice(
            f"Line {line} holds totals or other statistics of other rows, so it is left out."
        )
    if len(found) > _LISTED_TOTALS:
        output.notice(f"So are {numbered('line', list(found)[_LISTED_TOTALS:])}.")
    return table.without(list(found))


def _training_data(
    table: Table, reading: Reading, *, numeric_target: bool
) -> tuple[pd.DataFrame, pd.Series, dict[str, Any]]:
    table = _without_totals(table.declaring(_declared(reading.values)), reading.totals)
    target, ignored = table.find(reading.target), _named(table, reading.ignore)
    declared, categorical = table.declared, _named(table, reading.categorical)
    numeric = _named(table, reading.numeric)
    if both := [name for name in numeric if name in (*categorical, *declared)]:
        raise ValueError(f"`{both[0]}` cannot be both --numeric and a column of named values.")
    if target in ignored:
        raise ValueError(f"`{target}` is the target, so it cannot be ignored.")
    for name in table.identifiers({target, *ignored, *categorical, *numeric, *declared}):
        output.notice(
            f"`{name}` seldom or never repeats a value, such as {table.cells[name].dropna().iloc[0][:40]!r}, "
            "so it is left out as an id or free text. --categorical would keep it. If it holds "
            "measurements or times, save them as plain numbers."
        )
        ignored.append(name)
    for name in table.cells.columns[table.cells.isna().all()].difference([target, *ignored]):
        output.notice(f"`{name}` is empty, so it is left out.")
        ignored.append(name)

    def read(name: str) -> pd.Series:
        if name in numeric or (name == target and numeric_target):
            return table.numbers(name)
        return table.words(name) if name in categorical or name in declared else table.typed(name)

    y = read(target)
    is_real = y.dtype.kind == "f"
    if not numeric_target and y.dtype.kind in "if":  # classes such as 01 keep their spelling
        y = table.words(target)
    X = pd.DataFrame({name: read(name) for name in table.cells if name not in (target, *ignored)})
    if X.empty:
        raise ValueError(f"{table.path} has no column left to learn from, beside the target.")
    if len(lost := y.index[y.isna()]):
        output.notice(f"Rows with no `{target}` are left out: {numbered('line', lost)}.")
        X, y = X.drop(lost), y.drop(lost)
    y = y.astype("int64" if y.dtype == "Int64" else y.dtype)
    if not numeric_target and target in (*categorical, *declared):
        y = y.map(as_text) if y.dtype.kind == "f" else y
    elif not numeric_target and (is_real or y.nunique() > max(20, len(y) / 2)):
        raise ValueError(
            f"`{target}` has {y.nunique():,} different values, which are not classes. "
            f"Use --learner regression, or else --categorical {target!r}."
        )
    if target in declared and not numeric_target:
        classes = Column(target, tuple(declared[target]), declared=True).widened(y)
        y = pd.Series(
            pd.Categorical.from_codes(classes.codes(y), declared[target]), y.index, name=target
        )
    categories: dict[str, Any] = {
        name: sorted(X[name].dropna().unique().tolist()) for name in categorical if name in X
    }
    categories |= {name: "numbers" for name in numeric if name in X}
    return X, y, categories | {name: values for name, values in declared.items() if name in X}


def _concentration(text: str) -> float | tuple[float, ...]:
    try:
        first, *more = map(float, text.split(","))
    except ValueError:
        raise ValueError(
            f"--concentration takes a number, or for trees several; not {text!r}."
        ) from None
    return (first, *more) if more else first


def _learner(name: str, options: dict[str, Any]) -> Any:
    learner, given = (
        LEARNERS[name](),
        {key: value for key, value in options.items() if value is not None},
    )
    if "concentration" in given:
        given["concentration"] = _concentration(given["concentration"])
    if "grammar" in given and name == "concept":
        if "space" in given:
            raise ValueError("--grammar is a space of its own, so leave out --space.")
        given["space"] = read_grammar(given.pop("grammar"), given.pop("concentration", None))
    for key in ("terms", "cuts", "concentration"):
        if key in given and name == "concept":
            space = given.get("space", "conjunctions")
            if not isinstance(space, str):
                raise ValueError(f"--{key} does not apply to this space.")
            require_choice("--space", space, list(NAMED))
            if not hasattr(NAMED[space], key):
                raise ValueError(f"--{key} does not apply to --space {space}.")
            given["space"] = replace(NAMED[space], **{key: given.pop(key)})  # type: ignore[type-var]
    if foreign := [key for key in given if key not in learner.get_params()]:
        raise ValueError(f"--{foreign[0].replace('_', '-')} does not apply to --learner {name}.")
    if "prior" in given:
        given["prior"] = given["prior"].replace("-", "_")
    if "hidden" in given:
        if not all(units.strip().isdigit() for units in given["hidden"].split(",")):
            raise ValueError(
                f"--hidden takes layer sizes such as 8 or 8,4; not {given['hidden']!r}."
            )
        given["hidden"] = tuple(map(int, given["hidden"].split(",")))
    if "max_depth" in given:
        depth = given["max_depth"].lower()
        if not depth.isdecimal() and depth not in ("auto", "none"):
            raise ValueError(f"--max-depth takes a whole number, auto or none; not {depth!r}.")
        given["max_depth"] = (
            int(depth) if depth.isdecimal() else {"auto": "auto", "none": None}[depth]
        )
    return learner.set_params(**given)


def run(
    path: Path,
    reading: Reading,
    name: str,
    options: dict[str, Any],
    out: Path,
    report: Path | None,
    *,
    as_json: bool,
) -> str:
    learner = _learner(name, options)
    require_writable([out, report], sparing=[path, options["grammar"] or path])
    table = read_table(path, header=reading.header, notify=output.notice, notation=reading.notation)
    X, y, categories = _training_data(table, reading, numeric_target=name == "regression")
    learner._keeps_empty_classes = True  # those of --values or ARFF are promised a column each
    learner.set_params(categories=categories or None).fit(X, y)
    learner.columns_ = [
        replace(
            x,
            missing=reading.notation.missing,
            decimal=table.decimal or "",
            unit=table.unit(x.name) * (X[x.name].dtype.kind in "if"),
        )
        for x in learner.columns_
    ]
    summary = learner.summary()
    pb.save(learner, out)
    if report:
        from ppl_bayes.cli.fit_report import write_report

        write_report(learner, X, y, path.name, report)
    if as_json:
        columns = {column.name: column.values or "numbers" for column in learner.columns_}
        facts = {
            "inference": learner.inference_,
            "log_evidence": learner.log_evidence_,
            "rows": len(X),
        }
        return output.as_json({"learner": name, **facts, "columns": columns, "summary": summary})
    return f"{summary}\n\nThe fit is {out}" + (f", and the report is {report}" if report else "")
