"""Shepard's six ways to split eight objects in half: Rational Rules' learning curves, beside people's.

A block shows each object twice, in random order. The model's error on a trial is the chance that a concept
from its posterior so far gives the wrong label. Its one setting, b, is that of the 5-4 study.
"""

import math

import numpy as np
import pandas as pd
from _study import Finding, Rows, Study, curve, launch, mean_and_error, panels

from ppl_bayes.learners import ConceptClassifier

# The members of one category, with an object's three features as the bits of its number.
TYPES = {
    "I": (0, 1, 2, 3),
    "II": (0, 1, 6, 7),
    "III": (0, 1, 2, 5),
    "IV": (0, 1, 2, 4),
    "V": (0, 1, 2, 7),
    "VI": (0, 3, 5, 6),
}
EASIER = [
    ("I", "II"),
    *(("II", x) for x in ("III", "IV", "V")),
    *((x, "VI") for x in ("III", "IV", "V")),
]
NOISE = 1 / (1 + math.e)


def learn(rng: np.random.Generator, type: str, n_blocks: int) -> Rows:
    shown = np.concatenate([rng.permutation(16) % 8 for _ in range(n_blocks)])
    learner = ConceptClassifier("rational_rules", noise=NOISE, n_jobs=1)
    fit = learner.fit(shown[:, None] >> np.arange(3) & 1, np.isin(shown, TYPES[type]))
    # Each row multiplies the evidence by the chance that was given to its label.
    given = np.exp(np.diff(fit.posterior_by_row(1)["log_evidence"], prepend=0))
    errors = 1 - (given - NOISE) / (1 - 2 * NOISE)
    return [{"block": i + 1, "error": each.mean()} for i, each in enumerate(errors.reshape(-1, 16))]


def main(study: Study) -> None:
    kinds = list(TYPES)[: 2 if study.quick else None]
    settings = [{"type": kind, "n_blocks": 2 if study.quick else 16} for kind in kinds]
    table = study.run(learn, settings, 2 if study.quick else 4)
    totals, findings = table.groupby(["replicate", "type"])["error"].sum().unstack(), []
    for easy, hard in (pair for pair in EASIER if set(pair) <= set(kinds)):
        gap = mean_and_error(totals[hard] - totals[easy])
        findings.append(
            Finding(f"Summed error: {hard} less {easy}", *gap, "above 0", (0, math.inf))
        )
    sides = {"Rational Rules": table}
    if path := study.file("six_types.csv"):
        people = sides["People"] = pd.read_csv(path)
        people["type"] = people["type"].map(dict(enumerate(TYPES, 1)))
        ours, theirs = (x.groupby(["type", "block"])["error"].mean() for x in (table, people))
        findings.append(Finding("R^2 with people, over types and blocks", ours.corr(theirs) ** 2))
    figure, grid = panels(1, len(sides), 4.5, sharey=True)
    for axes, (title, rows) in zip(grid, sides.items()):
        for kind in kinds:
            curve(axes, rows[rows["type"] == kind], "block", "error", label=kind)
        axes.set(title=title, xlabel="block of 16 trials")
    grid[0].set_ylabel("error")
    grid[-1].legend(title="type", frameon=False)
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main, ["six_types.csv"])
