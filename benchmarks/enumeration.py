"""Enumeration against a loop over PyMC's compiled density, and a cold start against PyMC's."""

import tempfile

import numpy as np
import pymc as pm
from _common import in_fresh_process, timed

import ppl_bayes as pb

BITS, ROWS, SLICE = 24, 50, 50_000


def conjunction(share_of_ones: float) -> pm.Model:
    rng = np.random.default_rng(0)
    x = (rng.random((ROWS, BITS)) < share_of_ones).astype(int)
    labels = x[:, :2].all(axis=1) ^ (rng.random(ROWS) < 0.1)
    with pm.Model() as model:
        needs = pm.Bernoulli("needs", 0.3, shape=BITS)
        accepts = pm.math.eq(((1 - x) * needs).sum(axis=1), 0)
        pm.Bernoulli("label", pm.math.switch(accepts, 0.9, 0.1), observed=labels.astype(int))
    return model


def enumerate_all(share_of_ones: float) -> float:
    model = conjunction(share_of_ones)
    return timed(lambda: pb.exact_posterior(model, method="enumeration").marginal("needs"))[0]


def loop_over_all(share_of_ones: float) -> float:
    """Timed on a slice, without the compiling or the making of the states."""
    logp = conjunction(share_of_ones).compile_logp()
    states = np.arange(SLICE)[:, None] >> np.arange(BITS) & 1
    logp({"needs": states[0]})
    return timed(lambda: [logp({"needs": state}) for state in states])[0] * 2**BITS / SLICE


def cancer(solver: str) -> float:
    with pm.Model() as model:
        pm.Bernoulli("test", pm.math.switch(pm.Bernoulli("cancer", 0.008), 0.98, 0.03), observed=1)
    if solver == "ours":
        return timed(lambda: pb.exact_posterior(model).marginal("cancer"))[0]
    return timed(lambda: model.compile_logp()({"cancer": np.array(1)}))[0]


if __name__ == "__main__":
    for share in (0.75, 0.5, 0.25):
        (ours, memory), (loop, _) = (
            in_fresh_process(f, share) for f in (enumerate_all, loop_over_all)
        )
        print(
            f"2^{BITS} conjunctions, {share:.0%} ones: {ours:.1f} s and {memory:.0f} MB; "
            f"the loop {loop:.0f} s; {loop / ours:.0f} times faster"
        )
    seconds = {}
    for solver in ("ours", "pymc"):
        with tempfile.TemporaryDirectory() as cache:
            seconds[solver] = in_fresh_process(
                cancer, solver, PYTENSOR_FLAGS=f"base_compiledir={cache}", NUMBA_CACHE_DIR=cache
            )[0]
    print(
        f"Cancer test, cold: {seconds['ours']:.2f} s; one compile_logp() and call {seconds['pymc']:.2f} s"
    )
