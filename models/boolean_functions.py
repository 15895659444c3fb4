"""Every Boolean function of a few inputs as a hypothesis (Mitchell 1997, section 6.3).

An instance is a row of the truth table, numbered by its inputs in binary. A function is the column
of outputs, and bit `r` of a function's number is its output on row `r`.
"""

import numpy as np
import pymc as pm

MAJORITY = 0b11101000
ARRIVAL = (7, 0, 5, 2, 3, 4, 1, 6)


def model(
    n_inputs: int = 3, rows: tuple[int, ...] = ARRIVAL[:5], target: int = MAJORITY
) -> pm.Model:
    """The lectures' form: one variable that numbers all the functions."""
    n_functions = 2**2**n_inputs
    with pm.Model() as built:
        row = pm.Data("row", np.array(rows, int))
        h = pm.Categorical("h", np.full(n_functions, 1 / n_functions))
        pm.Bernoulli(
            "label", h // 2**row % 2, observed=[target >> r & 1 for r in rows], shape=row.shape
        )
    return built


def truth_table(
    n_inputs: int = 3, rows: tuple[int, ...] = ARRIVAL[:5], target: int = MAJORITY
) -> pm.Model:
    """The same hypotheses, as one bit for each row."""
    with pm.Model(coords={"inputs": [f"{r:0{n_inputs}b}" for r in range(2**n_inputs)]}) as built:
        row = pm.Data("row", np.array(rows, int))
        output = pm.Bernoulli("output", 0.5, dims="inputs")
        pm.Bernoulli(
            "label", output[row], observed=[target >> r & 1 for r in rows], shape=row.shape
        )
    return built
