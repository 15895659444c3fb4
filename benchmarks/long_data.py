"""A conjugate regression on many rows, against one compile_logp() and its first call."""

import numpy as np
import pymc as pm
from _common import in_fresh_process, timed

import ppl_bayes as pb


def regression(rows: int, *, grouped: bool = False) -> pm.Model:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 5))
    y = x @ rng.normal(size=5) + rng.normal(size=rows)
    with pm.Model() as model:
        sd = pm.math.sqrt(pm.InverseGamma("variance", 2, 2))
        mean = pm.Data("x", x) @ pm.Normal("w", 0, 3 * sd, shape=5)
        if grouped:
            mean += pm.Normal("a", 0, sd, shape=50)[rng.integers(50, size=rows)]
        pm.Normal("y", mean, sd, observed=y)
    return model


def solve(rows: int) -> float:
    model = regression(rows)
    return timed(lambda: pb.exact_posterior(model).summary())[0]


def compile_and_call(rows: int) -> float:
    model = regression(rows)
    point = {"variance_log__": np.array(0.0), "w": np.zeros(5)}
    return timed(lambda: model.compile_logp()(point))[0]


def refuse(rows: int) -> tuple[float, str]:
    model = regression(rows, grouped=True)

    def reason() -> str:
        try:
            return repr(pb.exact_posterior(model))
        except pb.IntractableModelError as error:
            return str(error)

    return timed(reason)


if __name__ == "__main__":
    in_fresh_process(compile_and_call, 1000)  # warms PyTensor's cache
    print("| Rows | Ours, s | Peak MB | compile_logp and call, s | Ratio |")
    for rows in (10**5, 10**6, 4 * 10**6):
        in_fresh_process(compile_and_call, rows)
        (ours, memory), (peer, _) = (in_fresh_process(f, rows) for f in (solve, compile_and_call))
        print(
            f"| {rows:,} | {ours:.1f} | {memory:.0f} | {peer:.1f} | {ours / peer:.1f} |", flush=True
        )
    (seconds, reason), memory = in_fresh_process(refuse, 10**6)
    print(f"With an effect for each of 50 groups, in {seconds:.1f} s and {memory:.0f} MB: {reason}")
