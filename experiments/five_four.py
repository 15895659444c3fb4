"""Medin and Schaffer's 5-4 task: nine objects with labels, and how people then sort all sixteen."""

import math

import numpy as np
import pandas as pd
from _study import Finding, Rows, Study, launch, panels

from ppl_bayes.base.colours import BLUE, GREY, RED
from ppl_bayes.learners import ConceptClassifier, Grammar

TAUGHT = {"A": "0001 0101 0100 0010 1000", "B": "0011 1001 1110 1111"}
TRANSFER = "0110 0111 0000 1101 1010 1100 1011"
FEATURES = ["f1", "f2", "f3", "f4"]
OBJECTS = pd.DataFrame.from_dict(
    {
        f"{kind}{number + 1}": list(map(int, word))
        for kind, words in (TAUGHT | {"T": TRANSFER}).items()
        for number, word in enumerate(words.split())
    },
    "index",
    columns=FEATURES,
)
DNF = Grammar({"D": {"C": 7, "C or D": 3}, "C": {"TEST": 7, "TEST and C": 3}})
# Rational Rules' likelihood is exp(-b x errors).
MODELS = {
    "DNF, noise .1": (DNF, 0.1),
    "Rational Rules, b = 1": ("rational_rules", 1 / (1 + math.e)),
    "Rational Rules, b = 4": ("rational_rules", 1 / (1 + math.e**4)),
}


def taught(model: str, **options: object) -> ConceptClassifier:
    (space, noise), X = MODELS[model], OBJECTS[:9]
    return ConceptClassifier(space, noise=noise, positive="A", n_jobs=1, **options).fit(
        X, X.index.str[0]
    )


def chances(fit: ConceptClassifier) -> np.ndarray:
    """That the concept holds for each object, before noise."""
    return (fit.predict_proba(OBJECTS)[:, 0] - fit.noise) / (1 - 2 * fit.noise)


def predict(_: np.random.Generator, model: str) -> Rows:
    return [{"object": x, "chance": p} for x, p in zip(OBJECTS.index, chances(taught(model)))]


def main(study: Study) -> None:
    models = list(MODELS)[: 1 if study.quick else None]
    table, findings = study.run(predict, [{"model": model} for model in models]), []
    if path := study.file("five_four.csv"):
        table["people"] = table["object"].map(pd.read_csv(path, index_col="object")["said_A"])
    figure, grid = panels(len(models), 1, 7, sharex=True)
    for axes, (model, rows) in zip(grid, table.groupby("model", sort=False)):
        axes.bar(rows["object"], rows["chance"], color=BLUE, label="model")
        axes.axvline(8.5, color=GREY, linewidth=1)
        axes.set(title=model, ylabel="P(category A)", ylim=(0, 1))
        if path:
            squared = rows["chance"].corr(rows["people"]) ** 2
            findings.append(Finding(f"R^2 with people: {model}", squared, allowed=(0.95, 1)))
            axes.plot(rows["object"], rows["people"], "o", color=RED, label="people")
            axes.set_title(f"{model}   ($R^2$ = {squared:.3f})")
    grid[-1].set_xlabel("objects taught as A or B, and transfer objects")
    figure.legend(
        *grid[0].get_legend_handles_labels(), frameon=False, loc="outside upper right", ncols=2
    )
    figure.set_figheight(1 + 2.2 * len(models))
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main, ["five_four.csv"])
