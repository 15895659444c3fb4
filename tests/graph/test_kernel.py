"""The compiled loops against NumPy's evaluation of the same programs."""

import pickle

import numpy as np
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import stats

from ppl_bayes.graph.expressions.gaussian_density import gaussian_log_density
from ppl_bayes.graph.expressions.gradients import Gradient
from ppl_bayes.graph.expressions.kernel import Kernel, for_lanes, slopes_of
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import Tape

COMPILED = [op for op in Op if OPERATIONS[op].compiled and op != Op.TIE]
OWN_SERIES = [Op.EXP, Op.LOG, Op.LOG1P, Op.SOFTPLUS, Op.SIGMOID, Op.LOGADDEXP]
SIZES = [0, 5e-324, 1e-310, 1e-300, 1e-17, 0.5, 1, 1 + 2e-16, 2, 37, 709.7, 710, 745, 1e308, np.inf]


def one_operation(op):
    tape, slots = Tape(), np.arange(OPERATIONS[op].arity)
    return Program(tape, tape.apply(op, *tape.inputs(slots, -np.inf, np.inf, False)), slots)


@pytest.mark.parametrize("op", OWN_SERIES, ids=lambda op: op.name)
def test_own_series_are_right_to_the_last_digits(op, seed):
    rng, program = np.random.default_rng(seed), one_operation(op)
    edges = np.array([*SIZES, *np.negative(SIZES), np.nan])
    shape = len(program.slots), 30_000
    states = np.hstack(
        [
            np.reshape(np.meshgrid(*[edges] * shape[0]), (shape[0], -1)),
            rng.choice([-1, 1], shape) * 10 ** rng.uniform(-320, 308, shape),
            rng.uniform(-750, 750, shape),
            rng.normal(1, 1, shape),
        ]
    )
    absolute = 1e-15 if op == Op.LOGADDEXP else 1e-307  # its two parts can cancel
    assert_allclose(Kernel(program)(states), program(states), 1e-15, absolute)


@pytest.mark.parametrize("op", COMPILED, ids=lambda op: op.name)
def test_each_operation_and_its_slopes(op, seed):
    rng, program = np.random.default_rng(seed), one_operation(op)
    states = rng.normal(0, 2, (len(program.slots), 70))
    states[:, :20] = states[:, :20].round()
    assert_allclose(Kernel(program)(states), values := program(states), 1e-12, 1e-14)
    with np.errstate(all="ignore"):
        states = states[:, 20:][:, np.isfinite(values[0, 20:])]
        weights = rng.normal(size=(1, states.shape[1]))
        expected = Gradient(program)(program.run(states), weights)
    assert_allclose(slopes_of(program)(states, weights)[1], expected, 1e-5, 1e-7)


def random_program(rng):
    """With shared and unused nodes, and outputs that repeat or are inputs or constants."""
    tape, slots = Tape(), rng.permutation(7)[:5]
    nodes = np.append(tape.inputs(slots[:4], -np.inf, np.inf), tape.const(rng.normal(size=3)))
    ops = [Op.ADD, Op.SUB, Op.MUL, Op.TANH, Op.SIGMOID, Op.LOGADDEXP, Op.SWITCH, Op.SQR, Op.MAX]
    for op in rng.choice(ops, rng.integers(0, 14)):
        args = rng.choice(nodes, (OPERATIONS[op].arity, rng.integers(1, 9)))
        nodes = np.append(nodes, tape.apply(op, *args))
    index = tape.apply(Op.FLOOR, rng.choice(nodes, 2))
    nodes = np.append(nodes, tape.look_up(rng.normal(size=(2, 3)), np.arange(2), index))
    return tape, nodes, slots


@pytest.mark.parametrize("trial", trials(40, 3000))
def test_random_programs(trial, seed):
    tape, nodes, slots = random_program(rng := np.random.default_rng([seed, trial]))
    program = Program(tape, rng.choice(nodes, rng.integers(1, 30)), slots)
    states = rng.normal(size=(5, rng.choice([1, 3, 16, 17, 300])))
    kernel = pickle.loads(pickle.dumps(Kernel(program)))
    assert_allclose(kernel(states), program(states), 1e-10, 1e-12)
    assert_allclose(kernel.total(states), program.total(states), 1e-10, 1e-11)
    weights = rng.normal(size=(len(program.outputs), states.shape[1]))
    expected = Gradient(program)(program.run(states), weights)
    assert_allclose(slopes_of(program)(states, weights)[1], expected, 1e-4, 1e-5)


def test_an_impossible_term_outweighs_an_undefined_one_and_a_huge_one_is_noise():
    tape = Tape()
    kernel = Kernel(Program(tape, tape.inputs(np.arange(2), -np.inf, np.inf)))
    states = np.array([[-np.inf, np.nan, 1e15, 1], [np.nan, 1, -1e15, 2]])
    assert_allclose(kernel.total(states), [-np.inf, np.nan, 0, 3])
    assert_allclose(kernel.resolved_total(states), [-np.inf, np.nan, -np.inf, 3])


@pytest.mark.parametrize("order", [3, 45])
def test_an_opaque_step_between_compiled_ones(order, seed):
    tape, rng = Tape(), np.random.default_rng(seed)
    scale, mean = tape.inputs(np.arange(2), -np.inf, np.inf)
    shape, rows = np.cov(rng.normal(size=(order, 200))), rng.normal(size=(2, order))
    covariance = tape.apply(Op.MUL, scale, tape.const((shape + shape.T) / 2))
    logs = gaussian_log_density(tape, tape.apply(Op.SUB, tape.const(rows), mean), covariance)
    kernel = for_lanes(Program(tape, tape.apply(Op.ADD, logs, mean)), np.inf)
    expected = stats.multivariate_normal(np.full(order, 0.3), 2 * shape).logpdf(rows) + 0.3
    assert isinstance(kernel, Kernel)
    assert_allclose(kernel(np.array([[2, -1], [0.3, 0]])).T, [expected, [-np.inf] * 2])


def test_what_numba_lacks_stays_with_numpy():
    program, states = one_operation(Op.PSI), np.array([[1.0]])
    assert for_lanes(program, np.inf) is program
    assert_allclose(slopes_of(program)(states, states)[1], np.pi**2 / 6, 1e-8)
