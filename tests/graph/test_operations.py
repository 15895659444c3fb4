"""Each operation's record, against itself and against PyTensor."""

import itertools
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases.random_graphs import BINARY, DTYPES, PLAIN, TERNARY, UNARY, random_expression
from cases.sweeps import trials
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor.graph.traversal import ancestors

import ppl_bayes as pb
from ppl_bayes.graph.expressions import evaluator
from ppl_bayes.graph.expressions.gradients import Gradient
from ppl_bayes.graph.expressions.indexing import Nodes, as_nodes
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape
from ppl_bayes.graph.pymc.tracer import Tracer

OPS = [op for op in Op if op not in (Op.CONST, Op.INPUT, Op.OPAQUE, Op.TABLE, Op.TIE)]
BITWISE = (Op.BITAND, Op.BITOR, Op.BITXOR)
numbers = st.sampled_from([-30.5, -2, -1, -0.5, 0, 0.25, 1, 2, 3, 40])
shares = st.sampled_from([0, 1]) | st.floats(0, 1, allow_subnormal=False).map(lambda x: round(x, 6))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
@given(st.lists(st.tuples(numbers, numbers, shares), min_size=3, max_size=3))
def test_both_forms_agree_and_keep_the_promised_range(op, ranges):
    low, high = np.sort([each[:2] for each in ranges]).T.astype(float)
    point = np.clip(low + (high - low) * [each[2] for each in ranges], low, high)
    if op in BITWISE:
        low, point, high = np.floor([low, point, high])
    tape, record = Tape(), OPERATIONS[op]
    with np.errstate(all="ignore"):
        value = float(record.numpy(*point[: record.arity]))
    bounded = tape.apply(op, *tape.inputs(np.arange(3), low, high)[: record.arity])
    assert np.isfinite(value) or not tape.finite[bounded]
    if np.isfinite(value):
        assert not value < tape.low[bounded] - 1e-9 * abs(value) - 1e-15
        assert not value > tape.high[bounded] + 1e-9 * abs(value) + 1e-15

    inputs = tape.inputs(np.arange(3), -np.inf, np.inf)
    program = Program(tape, tape.apply(op, *inputs[: record.arity]), range(3))
    callback, values = evaluator.Callback(program), program.value.copy()
    values[program.inputs] = point[program.input_rows]
    positions = np.arange(len(program.inputs), program.n_variable, dtype=np.int32)
    evaluator.run(evaluator.encode(program, callback), positions, 0, len(positions), values)
    assert_allclose(values[program.outputs], value, rtol=1e-9, atol=1e-15)


def using(op, a, b):
    """An expression of two dice that the tape reads with this operation."""
    if op == Op.CHECK:
        return pt.exp(pm.logp(pm.Bernoulli.dist((a + b) / 8), 1))
    if op == Op.LOGADDEXP:
        return pt.logsumexp(pt.stack([a / 2, b / 3]))
    scalar = next(
        x for module in (pytensor.scalar.basic, pytensor.scalar.math) for x in vars(module).values()
        if isinstance(x, pytensor.scalar.ScalarOp) and type(x).__name__ == OPERATIONS[op].pytensor
    )  # fmt: skip
    args = {Op.LOG1MEXP: [-(a + 1) / 7], Op.ISNAN: [a / b], Op.SWITCH: [a, b, a + b]}.get(op)
    if op in (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.SIGN, Op.ABS):
        args = [(a - 2) / 1.5]
    args = [a, b] if op in BITWISE else args or [(a + 1) / 7, (b + 1) / 7, (a + b + 1) / 12]
    return pt.elemwise.Elemwise(scalar)(*args[: OPERATIONS[op].arity])


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_a_corrupted_operation_is_caught(op, monkeypatch):
    """In a Deterministic or a density, whichever is read first."""
    with pm.Model() as model:
        a, b = pm.DiscreteUniform("a", 0, 5), pm.DiscreteUniform("b", 0, 5)
        pm.Deterministic("d", using(op, a, b))
    pb.exact_posterior(model).mean("d")
    honest = OPERATIONS[op]

    def corrupt(*args):
        value = honest.numpy(*args)
        return ~value if value.dtype == bool else value + 1

    monkeypatch.setitem(OPERATIONS, op, replace(honest, numpy=corrupt))
    monkeypatch.setattr(
        "pymc.compile", lambda *args, **more: pytensor.function(*args, mode=PLAIN, **more)
    )
    with pytest.raises(pb.VerificationError, match="differently from PyMC"):
        pb.exact_posterior(model).mean("d")


def test_an_operation_mistaken_for_another_is_caught(monkeypatch):
    monkeypatch.setitem(OPERATIONS, Op.SIN, replace(OPERATIONS[Op.SIN], pytensor="Tanh"))
    with pm.Model() as model:
        pm.Normal("y", pt.tanh(pm.DiscreteUniform("k", 0, 3)), 1, observed=1)
    with pytest.raises(pb.VerificationError, match="the density of `y` differently"):
        pb.exact_posterior(model)


def traced_and_expected(inputs, output, grids):
    """The tape's values, unverified, and PyTensor's. None if the tape leaves it to PyTensor."""
    tape = Tape()
    ends = np.array([(min(grid), max(grid)) for grid in grids], float).T
    nodes = tape.inputs(np.arange(len(inputs)), *ends)
    try:
        with np.errstate(all="ignore"):
            traced = Tracer(tape, {x: Nodes(node) for x, node in zip(inputs, nodes)}).trace(output)
    except (NotScalarError, ValueError):  # the second: a constant that PyTensor itself rejects
        return None
    states = list(itertools.product(*grids))
    ours = Program(tape, as_nodes(tape, traced), range(len(inputs)))(np.array(states, float).T)[0]
    function = pytensor.function(inputs, output, mode=PLAIN, on_unused_input="ignore")
    try:
        with np.errstate(all="ignore"):
            return ours, np.array([function(*state) for state in states], float)
    except TypeError:  # PyTensor's own fails on some Booleans
        return None


EDGES = {
    "int64": [[-3, -1, 0, 1, 2, 7, 8, 10, 100, 1000], [0, 1, 2, 5], [-(2**40), 2**31, 2**40]],
    "float64": [[-700.0, -2.5, -1.0, -0.5, 0.0, 1e-300, 0.1, 0.5, 1.0, 1.5, 8.0, 1000.0, 1e15]],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function", UNARY + BINARY + TERNARY, ids=lambda f: getattr(f, "__name__", None)
)
def test_each_operation_at_its_edges_in_each_dtype(function):
    arity = 1 + (function not in UNARY) + (function in TERNARY)
    compared = 0
    for dtype in DTYPES:
        source = "float64" if dtype.startswith("float") else "int64"
        inputs = [pt.scalar(dtype=source) for _ in range(arity)]
        try:
            output = function(*(x.astype(dtype) for x in inputs))
        except (TypeError, NotImplementedError):
            continue
        for grid in EDGES[source]:
            found = traced_and_expected(inputs, output, [grid[:: 1 + arity // 3]] * arity)
            if found is not None:
                tolerance = 1e-12 if output.dtype == "float64" else 1e-6
                assert_allclose(*found, rtol=tolerance, atol=1e-300, err_msg=f"{dtype} {grid}")
                compared += 1
    assert compared


def is_ill_conditioned(inputs, output, grids):
    """Whether PyTensor's own values hang on rounding, or on single precision or overflow inside."""
    inside = [
        x for x in ancestors([output]) if x.owner and getattr(x, "dtype", "").startswith("float")
    ]
    if not inside or any(x.dtype != "float64" for x in inside):
        return bool(inside)
    function = pytensor.function(inputs, inside, mode=PLAIN, on_unused_input="ignore")
    with np.errstate(all="ignore"):
        sizes = np.abs(
            np.hstack([np.ravel(x) for s in itertools.product(*grids) for x in function(*s)])
        )
    extreme = np.isfinite(sizes) & ((sizes > 1e12) | ((sizes < 1e-12) & (sizes > 0)))
    # The tape gives the limit of a softmax of infinite scores, where PyTensor gives NaN.
    has_softmax = any(type(x.owner.op).__name__ == "Softmax" for x in inside)
    return bool(extreme.any() or (has_softmax and np.isinf(sizes).any()))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_graphs(seed):
    outcomes = {"same": 0, "left to PyTensor": 0, "ill conditioned": 0}
    wrong = []
    for number in trials(150, 5000):
        rng = np.random.default_rng([seed, number])
        inputs = pt.lscalars("a", "b")
        grids = [range(low, low + 5) for low in rng.integers(-3, 3, 2).tolist()]
        output = random_expression(rng, *inputs, 4)
        found = traced_and_expected(inputs, output, grids)
        if found is None:
            outcomes["left to PyTensor"] += 1
        elif np.allclose(*found, rtol=1e-6, atol=1e-9, equal_nan=True):
            outcomes["same"] += 1
        elif is_ill_conditioned(inputs, output, grids):
            outcomes["ill conditioned"] += 1
        else:
            differ = ~np.isclose(*found, rtol=1e-6, atol=1e-9, equal_nan=True)
            state = list(itertools.product(*grids))[differ.argmax()]
            wrong.append(
                f"{pytensor.printing.pprint(output)} at {state}: {np.array(found)[:, differ.argmax()]}"
            )
    print(outcomes)
    assert not wrong, "\n".join(wrong)
    assert outcomes["same"] > 0.75 * sum(outcomes.values())
    assert outcomes["ill conditioned"] < 0.03 * sum(outcomes.values())


@pytest.mark.parametrize("op", [op for op in OPS if op != Op.CHECK], ids=lambda op: op.name)
def test_gradients_match_differences(op, seed):
    record, tape = OPERATIONS[op], Tape()
    inputs = tape.inputs(np.arange(record.arity), -np.inf, np.inf)
    program = Program(tape, np.atleast_1d(tape.apply(op, *inputs)), np.arange(record.arity))
    points = np.random.default_rng(seed).uniform(0.1, 0.9, (record.arity, 5)) * (
        -1 if op == Op.LOG1MEXP else 1
    )
    steps = 1e-7 * np.eye(record.arity)[..., None]
    expected = [(program(points + step) - program(points - step))[0] / 2e-7 for step in steps]
    assert_allclose(Gradient(program)(program.run(points), np.ones((1, 5))), expected, 1e-5, 1e-6)
