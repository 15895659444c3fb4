"""What the tape proves to be concave must be so."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.sweeps import trials

from ppl_bayes.graph.expressions.curvature import are_concave
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc.reading import read_model

NAMES = "ADD SUB NEG MUL DIV SQR ABS SQRT POW EXP LOG LOG1P SOFTPLUS LOGADDEXP MAX MIN LOG1MEXP"
OPS = [Op[name] for name in f"{NAMES} SIGMOID ERFC LT LE SWITCH LOG NEG EXP".split()]


@pytest.mark.parametrize("number", trials(30, 1500))
@np.errstate(all="ignore")
def test_random_expressions(number, seed):
    """Slot 2 is held, and of unknown sign. An undefined value counts as minus infinity."""
    rng, tape = np.random.default_rng([seed, number]), Tape()
    nodes = np.append(
        tape.inputs(np.arange(3), -np.inf, np.inf), tape.const([-2, -1, 0, 0.5, 1, 3])
    )
    for op in rng.choice(OPS, 25):
        made = tape.apply(op, *rng.choice(nodes, (OPERATIONS[op].arity, 6)))
        nodes = np.append(nodes, made[~tape.is_const(made)])
    program = Program(tape, nodes, np.arange(3))
    ends = rng.normal(0, 1.5, (2, 3, 300))
    ends[1, 2] = ends[0, 2]
    first, second, middle = (program(x) for x in (*ends, ends.mean(axis=0)))
    chord = (first + second) / 2
    is_moderate = np.maximum(np.abs(first), np.abs(second)) < 1e6
    dips = is_moderate & ~(middle >= chord - 1e-7 * (1 + np.abs(first) + np.abs(second)))
    # Rounding alone can take a constant, such as x - (x - 1), out of a function's domain.
    dips &= ~(np.isnan(middle) & (np.abs(first) + np.abs(second) < 1e-7))
    assert not dips[are_concave(program, [0, 1])].any()


LIKELIHOODS = {
    "logit": (True, lambda x: pm.Binomial("y", 9, logit_p=2 * x - 1, observed=3)),
    "probit": (True, lambda x: pm.Binomial("y", 9, pm.math.invprobit(x), observed=3)),
    "log": (True, lambda x: pm.Poisson("y", 3 * pt.exp(x), observed=2)),
    "Laplace": (True, lambda x: pm.Laplace("y", x, 1, observed=2)),
    "scale": (True, lambda x: pm.Normal("y", 0, pt.exp(x), observed=2)),
    "Student": (False, lambda x: pm.StudentT("y", 3, mu=x, observed=9)),
    "square": (False, lambda x: pm.Normal("y", x**2, observed=9)),
    "mixture": (False, lambda x: pm.NormalMixture("y", [0.5, 0.5], [x, -x], 1, observed=4)),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_common_likelihoods(name):
    with pm.Model() as model:
        LIKELIHOODS[name][1](pm.Normal("x"))
    density, coordinates = read_model(model)
    program = Program(coordinates.tape, coordinates.rewrite(density.terms[~density.is_check]))
    assert are_concave(program, coordinates.slots).all() == LIKELIHOODS[name][0]
