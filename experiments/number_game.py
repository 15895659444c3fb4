"""Tenenbaum's number game: which concept from 1 to 100 did these positive examples come from?

The 32 rules are those of Murphy's demonstration. The large space has 34 rules, with two thirds of
the prior, and all 5,050 intervals, weighted by size * exp(-size / 10).
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from _study import Finding, Rows, Study, launch, near, panels

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, RED

N = np.arange(1, 101)
SETS = (
    "16",
    "16_8_2_64",
    "23_16_19_20",
    "25_4_36_81",
    "60",
    "80_10_60_30",
    "60_52_57_55",
    "98_81_86_93",
)
# The demonstration's posteriors, by a calculation that owes nothing to this toolkit.
POSTERIORS = {
    "16": {"powers of 4": 0.35584, "powers of 2": 0.17792, "even": 0.10675, "squares": 0.10675,
           "ends in 6": 0.10675, "multiples of 8": 0.08896, "multiples of 4": 0.0427, "all": 0.01068,
           "powers of 2 but 32": 0.00214, "powers of 2 and 37": 0.00153},
    "16_8_2_64": {"powers of 2": 0.97354, "powers of 2 but 32": 0.02019, "powers of 2 and 37": 0.00525,
                  "even": 0.00101, "all": 0.00001},
}  # fmt: skip


def space(*, large: bool) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The members of each concept, and the weights of the prior."""
    rules = {"even": N % 2 == 0, "odd": N % 2 == 1, "squares": np.isin(N, N**2)}
    rules |= {f"multiples of {k}": N % k == 0 for k in range(3, 13 if large else 11)}
    rules |= {f"ends in {k}": k == N % 10 for k in range(0 if large else 1, 10)}
    rules |= {f"powers of {k}": np.isin(N, k ** N[:6]) for k in range(2, 11)}
    if not large:
        twos = rules["powers of 2"]
        rules |= {
            "all": N > 0,
            "powers of 2 and 37": twos | (N == 37),
            "powers of 2 but 32": twos & (N != 32),
        }
        return rules, np.array([0.5] * 2 + [0.1] * 28 + [0.001] * 2)
    rules |= {"cubes": np.isin(N, N**3), "primes": (N[:, None] % N == 0).sum(axis=1) == 2}
    intervals = {f"{a} to {b}": np.isin(N, range(a, b + 1)) for a in N for b in N[a - 1 :]}
    sizes = np.sum(list(intervals.values()), axis=1)
    erlang = sizes * np.exp(-sizes / 10)
    return rules | intervals, np.append(np.full(len(rules), 2 / len(rules)), erlang / erlang.sum())


def posterior(examples: str, *, large: bool) -> tuple[pb.Posterior, list[str], np.ndarray]:
    concepts, prior = space(large=large)
    members, seen = np.array(list(concepts.values())), np.array(examples.split("_"), int)
    with pm.Model(coords={"h_states": list(concepts)}) as model:
        h = pm.Categorical("h", prior / prior.sum())
        chances = pt.as_tensor(members / members.sum(axis=1, keepdims=True))[h]
        pm.Categorical("example", chances, observed=seen - 1)
    return pb.exact_posterior(model, n_jobs=1), list(concepts), members


def generalise(_: np.random.Generator, examples: str) -> Rows:
    exact, _, members = posterior(examples, large=True)
    return [{"number": n, "model": p} for n, p in zip(N, exact.marginal("h").to_numpy() @ members)]


def small_space_findings() -> list[Finding]:
    found = []
    for examples, expected in POSTERIORS.items():
        exact, names, _ = posterior(examples, large=False)
        found += [
            Finding(
                f"P({name} | {examples})",
                exact.probability({"h": name}),
                **near(p, 5e-6, "calculated"),
            )
            for name, p in expected.items()
        ]
    prior = dict(zip(names, space(large=False)[1] / space(large=False)[1].sum()))
    twos, even = (
        exact.probability({"h": name}) * np.exp(exact.log_evidence) / prior[name]
        for name in ("powers of 2", "even")
    )
    likeliest = names[posterior("16", large=False)[0].ml()["h"]]
    return [
        Finding("P(16_8_2_64 | powers of 2)", twos, **near(7.7e-4, 5e-6)),
        Finding("P(16_8_2_64 | even)", even, **near(1.6e-7, 5e-9)),
        Finding("Their ratio", twos / even, 0, "just under 5000", (4500, 5000)),
        Finding(
            "The ML rule for 16 is powers of 4", 1.0 * (likeliest == "powers of 4"), **near(1, 0)
        ),
        *found,
    ]


def main(study: Study) -> None:
    sets = SETS[:4] if study.quick else SETS
    table = study.run(generalise, [{"examples": each} for each in sets]).assign(people=np.nan)
    findings, (figure, grid) = (
        small_space_findings(),
        panels(4, len(sets) // 4, 6, sharex=True, sharey=True),
    )
    for axes, examples in zip(np.reshape(grid, (4, -1)).T.flat, sets):
        own, title = table["examples"] == examples, examples.replace("_", ", ")
        axes.bar(N, table.loc[own, "model"], color=BLUE, label="model")
        if path := study.file(f"{examples}.csv"):
            ratings = pd.read_csv(path, header=None, index_col=0)[1]
            table.loc[own, "people"] = table.loc[own, "number"].map(ratings)
            r = table.loc[own, "people"].corr(table.loc[own, "model"])
            findings.append(Finding(f"Correlation with people, {examples}", r))
            axes.plot(ratings, "o", color=RED, markersize=4, label="people", clip_on=False)
            title += f"   (r = {r:.2f})"
        axes.set(title=f"Examples: {title}", xlim=(0, 101), ylim=(0, 1.05))
    if table["people"].notna().any():
        findings.append(
            Finding("Correlation with people, all sets", table["people"].corr(table["model"]))
        )
    figure.set_figheight(7.5)
    figure.legend(
        *grid[0].get_legend_handles_labels(), frameon=False, loc="outside upper right", ncols=2
    )
    figure.supxlabel("number", size="medium")
    figure.supylabel("P(the number is in the concept)", size="medium")
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main, [f"{examples}.csv" for examples in SETS])
