"""A softmax layer on top of any number of tanh layers, in NumPy."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import optimize, sparse
from scipy.special import log_softmax, softmax

from ppl_bayes.base.arrays import Array

_OUTPUT_SD = 2.5


def prior_sds(sizes: Sequence[int], n_columns: int) -> list[Array]:
    """For each layer, ``(inputs + 1, outputs)`` with the biases first. A column has unit variance."""
    found = [
        np.vstack([np.ones(outputs), np.full((inputs, outputs), np.sqrt(2 / max(count, 1)))])
        for (inputs, outputs), count in zip(pairwise(sizes[:-1]), [n_columns, *sizes[1:]])
    ]
    return [*found, np.full((sizes[-2] + 1, sizes[-1]), _OUTPUT_SD)]


def activations(layers: Sequence[Array], x: Array, coding: Array) -> list[Array]:
    """Each layer's input, and last the logits, by a ``(classes, outputs)`` coding. Layers may be stacked."""
    found = [x]
    for layer in layers:
        total = found[-1] @ layer[..., 1:, :] + layer[..., :1, :]
        found.append(np.tanh(total) if len(found) < len(layers) else total)
    found[-1] = found[-1] @ coding.T
    return found


def unflatten(flat: Array, like: Sequence[Array]) -> list[Array]:
    parts = np.split(flat, np.cumsum([each.size for each in like])[:-1])
    return [part.reshape(each.shape) for part, each in zip(parts, like)]


def minimise(
    sds: list[Array],
    x: Array,
    classes: Array,
    coding: Array,
    sharpness: Array,
    rng: np.random.Generator,
    *,
    with_prior: bool,
) -> Array:
    """The flat weights of least cross-entropy, plus the prior's penalty if asked.

    Each row's logits are multiplied by its ``sharpness``.
    """
    precision = np.concatenate([each.ravel() for each in sds]) ** -2.0
    truth = np.eye(sds[-1].shape[1] + 1)[classes]

    def loss(flat: Array) -> tuple[float, Array]:
        layers = unflatten(flat, sds)
        *inputs, logits = activations(layers, x, coding)
        logits *= sharpness[:, None]
        error, gradients = (softmax(logits, axis=1) - truth) @ coding * sharpness[:, None], []
        for layer, before in zip(layers[::-1], inputs[::-1]):
            gradients.append(np.vstack([error.sum(axis=0), before.T @ error]).ravel())
            error = error @ layer[1:].T * (1 - before**2)
        value = (
            -(truth * log_softmax(logits, axis=1)).sum() + with_prior * (precision @ flat**2) / 2
        )
        return value, np.concatenate(gradients[::-1]) + with_prior * precision * flat

    starts = (
        [np.zeros(len(precision))]
        if len(sds) == 1
        else rng.normal(0, 0.5 / np.sqrt(precision), (5, len(precision)))
    )
    options = {"gtol": 1e-10, "ftol": 1e-16, "maxiter": 3000}
    best = min(
        (optimize.minimize(loss, s, jac=True, method="L-BFGS-B", options=options) for s in starts),
        key=lambda r: r.fun,
    )
    return best.x


def is_separated(x: Array, classes: Array, n_classes: int) -> bool:
    """Whether some direction of a linear model's weights helps a row, and hurts none."""
    rows = np.unique(np.column_stack([np.ones(len(x)), x, classes]), axis=0)
    inputs, unit = sparse.csr_array(rows[:, :-1]), np.eye(n_classes)[:, 1:]
    signs = [unit[rows[:, -1].astype(int)] - rival for rival in unit]
    margins = sparse.vstack(
        [sparse.hstack([inputs * each[:, [k]] for k in range(n_classes - 1)]) for each in signs]
    )
    result = optimize.linprog(
        -margins.sum(axis=0), -margins, np.zeros(margins.shape[0]), bounds=(-1, 1)
    )
    return bool(result.status == 0 and -result.fun > 1e-6)
