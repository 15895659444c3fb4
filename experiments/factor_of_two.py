"""The Gibbs rule errs at most twice as often as the optimal one (Haussler, Kearns and Schapire 1994).

Three hypothesis spaces on 32 instances meet the theorem's conditions. Three more set-ups each drop
one: the prior is wrong, the target is fixed, or a noisy hypothesis gives its most likely label.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from _study import RULE_COLOURS, Finding, Rows, Study, curve, launch, panels, ratio_and_error

import ppl_bayes as pb

N_INSTANCES, N_EXAMPLES = 32, 12
HOLDS = ("thresholds", "intervals", "conjunctions")
BREAKS = ("wrong prior", "fixed target", "most likely label")


def set_up(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """P(positive | hypothesis, instance); and the weights of the learner's prior, and of nature's."""
    x = np.arange(N_INSTANCES)
    if name == "thresholds":
        cuts = np.arange(N_INSTANCES + 1)
        return 1.0 * (x >= cuts[:, None]), cuts[::-1] + 1.0, cuts[::-1] + 1.0
    if name == "intervals":
        low, high = np.triu_indices(N_INSTANCES)
        size = high - low + 1.0
        return 1.0 * ((low[:, None] <= x) & (x <= high[:, None])), size, size
    if name == "most likely label":  # one instance is positive, and only just more often than not
        return 0.55 * np.eye(N_INSTANCES), np.ones(N_INSTANCES), np.ones(N_INSTANCES)
    wanted = np.array(list(itertools.product((-1, 0, 1), repeat=5)))[:, None]
    holds = ((wanted == -1) | (wanted == x[:, None] >> np.arange(5) & 1)).all(axis=2)
    length = (wanted != -1).sum(axis=(1, 2))
    nature = {"wrong prior": 4.0**length, "fixed target": 1.0 * (wanted == 1).all(axis=(1, 2))}
    return 1.0 * holds, 0.5**length, nature.get(name, 0.5**length)


def learn(rng: np.random.Generator, name: str, n_targets: int) -> Rows:
    """Each rule's error over all instances after each example, averaged over some targets."""
    chance, prior, nature = set_up(name)
    with pm.Model() as model:
        h = pm.Categorical("h", prior / prior.sum())
        for step in range(N_EXAMPLES):
            instance = pm.DiscreteUniform(f"x{step}", 0, N_INSTANCES - 1)
            pm.Bernoulli(f"y{step}", pt.as_tensor(chance)[h, instance])
    before = pb.exact_posterior(model, n_jobs=1)
    errors = np.zeros((N_EXAMPLES + 1, len(RULE_COLOURS)))
    for truth in chance[rng.choice(len(chance), n_targets, p=nature / nature.sum())]:
        exact = before
        for step in range(N_EXAMPLES + 1):
            belief = exact.marginal("h").to_numpy()
            votes = np.round(belief @ chance, 12)
            sizes = np.where(belief > 0, chance.sum(axis=1), np.inf)
            says_yes = [  # a tie is a fair coin
                (np.sign(votes - 0.5) + 1) / 2,
                belief @ (chance > 0.5) if name == "most likely label" else votes,
                (chance[np.isclose(belief, belief.max())] > 0.5).mean(axis=0),
                (chance[sizes == sizes.min()] > 0.5).mean(axis=0),  # the most specific, as Find-S
            ]
            errors[step] += [
                np.mean(p * (1 - truth) + (1 - p) * truth) / n_targets for p in says_yes
            ]
            if step < N_EXAMPLES:
                x = rng.integers(N_INSTANCES)
                exact = exact.given({f"x{step}": x, f"y{step}": int(rng.random() < truth[x])})
    return [
        {"examples": step, "rule": rule, "error": error}
        for step, row in enumerate(errors)
        for rule, error in zip(RULE_COLOURS, row)
    ]


def main(study: Study) -> None:
    settings = [{"name": name, "n_targets": 5 if study.quick else 50} for name in HOLDS + BREAKS]
    table = study.run(learn, settings, 3 if study.quick else 20)
    figure, grid = panels(2, 3, sharex=True)
    findings = []
    for axes, (name, rows) in zip(grid, table.groupby("name", sort=False)):
        totals = rows.pivot_table("error", "replicate", "rule")
        claim = (
            ("1 to 2", (1, 2)) if name in HOLDS else ("no bound: above 2 is a break", (2, np.inf))
        )
        ratio, error = ratio_and_error(totals["Gibbs"], totals["optimal"])
        findings.append(Finding(f"Gibbs / optimal error, {name}", ratio, error, *claim))
        for rule, colour in RULE_COLOURS.items():
            style = {"color": colour, "label": rule, "linewidth": 4 if rule == "Gibbs" else 1.3}
            curve(axes, rows[rows["rule"] == rule], "examples", "error", **style)
        bound = 2 * rows[rows["rule"] == "optimal"].groupby("examples")["error"].mean()
        axes.plot(bound, "k--", label="twice optimal")
        axes.set(title=f"{'Holds' if name in HOLDS else 'Breaks'}: {name}", ylim=(0, None))
    grid[0].legend(frameon=False)
    figure.supxlabel("training examples", size="medium")
    figure.supylabel("error on a random instance", size="medium")
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main)
