"""Classifying by P(inputs | class) P(class), from full tables or from naive Bayes's factors.

See Mitchell 1997, section 6.9.
"""

import numpy as np
import pymc as pm
from numpy.typing import NDArray


def examples(
    n_inputs: int, n_rows: int, seed: int = 0
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Simulated rows, in which each input agrees with the class three times in four."""
    uniform = np.random.default_rng(seed).random((n_rows, 1 + n_inputs))
    classes = (uniform[:, 0] < 0.5).astype(int)
    return np.where(uniform[:, 1:] < 0.75, classes[:, None], 1 - classes[:, None]), classes


def model(
    n_inputs: int = 3, n_rows: int = 30, concentration: float = 1.0, seed: int = 0
) -> pm.Model:
    """One entry for each class and each combination of inputs."""
    inputs, classes = examples(n_inputs, n_rows, seed)
    cells = inputs @ 2 ** np.arange(n_inputs)[::-1]
    coords = {"class": [0, 1], "cell": [f"{cell:0{n_inputs}b}" for cell in range(2**n_inputs)]}
    with pm.Model(coords=coords) as built:
        share = pm.Beta("share", concentration, concentration)
        table = pm.Dirichlet("table", np.full(2**n_inputs, concentration), dims=("class", "cell"))
        pm.Bernoulli("label", share, observed=classes)
        pm.Categorical("x", table[classes], observed=cells)
    return built


def naive(
    n_inputs: int = 3, n_rows: int = 30, concentration: float = 1.0, seed: int = 0
) -> pm.Model:
    """The inputs are independent within a class: one entry for each class and input."""
    inputs, classes = examples(n_inputs, n_rows, seed)
    with pm.Model(coords={"class": [0, 1], "input": [f"x{i}" for i in range(n_inputs)]}) as built:
        share = pm.Beta("share", concentration, concentration)
        table = pm.Beta("table", concentration, concentration, dims=("class", "input"))
        pm.Bernoulli("label", share, observed=classes)
        pm.Bernoulli("x", table[classes], observed=inputs)
    return built
