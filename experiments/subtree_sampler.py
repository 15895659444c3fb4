"""How far sampled formulas are from the exact predictions, after so many steps.

The plain sampler only regrows subtrees, at one temperature, as language-of-thought libraries do by default.
Ours also wraps and unwraps them, and tempers; a step at any temperature counts. Each drops its first fifth.
"""

import itertools

import numpy as np
import pandas as pd
from _study import Finding, Rows, Study, curve, launch, mean_and_error, panels
from five_four import DNF, OBJECTS

from ppl_bayes.base.colours import BLUE, ORANGE
from ppl_bayes.learners import ConceptClassifier
from ppl_bayes.learners.concepts.grammar import sampler, subtrees

NOISE = 0.1
TASKS = {"5-4, seen once": 1, "5-4, seen ten times": 10}


def distance(rng: np.random.Generator, task: str, method: str, steps: int) -> Rows:
    X = pd.concat([OBJECTS[:9]] * TASKS[task])
    fit = ConceptClassifier(DNF, noise=NOISE, positive="A").fit(X, X.index.str[0])
    exact, problem = (fit.predict_proba(OBJECTS)[:, 0] - NOISE) / (1 - 2 * NOISE), fit._problem
    betas, edits = (
        (np.ones(1), 0.0) if method == "plain" else (sampler.first_betas(problem), sampler.EDITS)
    )
    rules = subtrees.rules_of(problem.productions, problem.points.passes)
    chain = sampler.first_chain(problem, problem.labelled, len(betas))
    n_draws = min(steps // len(betas), 50_000)
    thinning = steps // len(betas) // n_draws
    draws = subtrees.advance(rules, problem.labelled, chain, betas, edits, n_draws, thinning, rng)[
        0
    ]
    drawn = sampler.visits_of([draws[n_draws // 5 :]])
    passes = problem.productions.passes(list(OBJECTS.to_numpy().T))
    found = sampler.truths(problem.productions, drawn.derivations, passes)[drawn.visits[0]].mean(
        axis=0
    )
    return [{"gap": np.abs(found - exact).max(), "bound": fit.error_}]


def main(study: Study) -> None:
    lengths = [10**k for k in range(3, 5 if study.quick else 7)]
    every = itertools.product(TASKS, ("plain", "ours"), lengths)
    settings = [dict(zip(("task", "method", "steps"), each)) for each in every]
    table, findings = study.run(distance, settings, 3 if study.quick else 20), []
    for (task, method, steps), rows in table.groupby(["task", "method", "steps"], sort=False):
        findings.append(Finding(f"{task}: {method}, {steps:,} steps", *mean_and_error(rows["gap"])))
    findings.append(Finding("The exact sum's own bound", table["bound"].max()))
    figure, grid = panels(1, 2, 4.5, sharey=True)
    for axes, (task, rows) in zip(grid, table.groupby("task", sort=False)):
        for method, colour in (("plain", ORANGE), ("ours", BLUE)):
            curve(axes, rows[rows["method"] == method], "steps", "gap", label=method, color=colour)
        axes.set(title=task, xlabel="steps", xscale="log", yscale="log")
    grid[0].set_ylabel("largest gap from an exact prediction")
    grid[-1].legend(title="sampler", frameon=False)
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main)
