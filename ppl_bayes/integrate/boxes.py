"""A product Gauss-Lobatto rule on boxes, with a cautious estimate of each box's error."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Self

import numpy as np
from numpy.polynomial import legendre

from ppl_bayes.base.arrays import Floats, Indices


class BoxRule:
    """Nodes on the unit cube. They include its faces, so no jump can hide next to one."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions, self.order = dimensions, {1: 13, 2: 11, 3: 9}[dimensions]
        last = legendre.Legendre.basis(self.order - 1)
        x = np.concatenate([[-1], np.real(last.deriv().roots()), [1]])
        self.nodes = (x + 1) / 2
        self.line_weights = 1 / (self.order * (self.order - 1) * last(x) ** 2)
        self.to_coefficients = np.linalg.inv(legendre.legvander(x, self.order - 1))
        self.shape = (self.order,) * dimensions
        index = np.indices(self.shape).reshape(dimensions, -1)
        self.grid, self.weights = self.nodes[index], self.line_weights[index].prod(axis=0)

    def lines(self, values: Floats, axis: int) -> Floats:
        """Arrange ``(..., nodes)`` as ``(..., lines, nodes along this axis)``."""
        cube = values.reshape(*values.shape[:-1], *self.shape)
        moved = np.moveaxis(cube, axis - self.dimensions, -1)
        return moved.reshape(*values.shape[:-1], self.order ** (self.dimensions - 1), self.order)

    @property
    def weights_of_lines(self) -> Floats:
        return self.weights.reshape(-1, self.order).sum(axis=1)

    def integrals_between(self, cuts: Floats) -> Floats:
        """From values at one line's nodes to their interpolant's integral between the cuts."""
        primitives = legendre.legval(2 * cuts - 1, legendre.legint(self.to_coefficients))
        return np.diff(primitives, axis=1) / 2

    def misfit(self, values: Floats) -> Floats:
        """Along each axis, the size of the last two Legendre terms: ``(..., axes)``.

        That is the error of the interpolant; the integral itself is exact to twice the degree.
        Where the terms are falling fast, the next ones are smaller again, by up to ten times.
        """
        tail = self.to_coefficients[-4:].T
        terms = [np.abs(self.lines(values, axis) @ tail) for axis in range(self.dimensions)]
        sizes = np.stack([self.weights_of_lines @ each for each in terms], axis=-2)
        earlier, last = sizes[..., :2].sum(axis=-1), sizes[..., 2:].sum(axis=-1)
        return last * np.clip(4 * last / np.maximum(earlier, 1e-300), 0.1, 1)

    def roughness(self, values: Floats) -> Floats:
        """Along each axis, the furthest that a node lies from the chord of its neighbours."""
        cube = values.reshape(-1, *self.shape)
        share = np.diff(self.nodes)[:-1] / (self.nodes[2:] - self.nodes[:-2])
        chord = np.zeros((self.order, self.order - 2))
        inner = np.arange(self.order - 2)
        chord[inner, inner], chord[inner + 1, inner], chord[inner + 2, inner] = 1 - share, -1, share
        found = []
        for axis in range(self.dimensions):
            stacked = cube.reshape(-1, self.order, self.order ** (self.dimensions - 1 - axis))
            gaps = stacked[..., 0] @ chord if stacked.shape[2] == 1 else chord.T @ stacked
            found.append(np.abs(gaps, out=gaps).reshape(len(cube), -1).max(axis=1))
        return np.stack(found, axis=-1).reshape(*values.shape[:-1], self.dimensions)


rule_for = cache(BoxRule)


@dataclass(frozen=True)
class Boxes:
    """Each array has one row for each box."""

    low: Floats
    high: Floats
    log_density: Floats  # at the nodes, times the box's volume
    log_mass: Floats
    log_error: Floats
    axis: Floats  # along which a cut would help most

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Floats | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def can_be_cut(self, axis: Floats) -> Floats:
        low, high = (end[np.arange(len(self)), axis] for end in (self.low, self.high))
        return high - low > 1e-14 * np.maximum(np.abs(low), 1e-20)


def halve(low: Floats, high: Floats, axis: Indices) -> tuple[Floats, Floats]:
    """The corners of both halves of each box."""
    cut, middle = np.arange(low.shape[1]) == axis[:, None], (low + high) / 2
    return np.vstack([low, np.where(cut, middle, low)]), np.vstack(
        [np.where(cut, middle, high), high]
    )


def worst(errors: Floats, allowed: float, most: int) -> Floats:
    """The boxes to cut next: the largest errors, until what is left is within ``allowed``."""
    order = np.argsort(-errors, kind="stable")
    left = np.cumsum(errors[order][::-1])[::-1]
    return order[(left > allowed / 2) & (errors[order] > 1e-5 * errors.max())][:most]


def hidden(terms: Floats, least: Floats, most: Floats) -> tuple[Floats, Floats, Floats]:
    """Each term's ceiling; and how far in all the terms may pass above and below their nodes.

    A term that varies over the nodes may pass them by about as much, without hiding anything.
    """
    top, bottom = terms.max(axis=2), terms.min(axis=2)
    most = np.where(most < np.inf, np.maximum(most, top), top)
    allowance = np.minimum(np.nan_to_num(top - bottom, nan=0), 1)
    above = np.fmax(most - top - allowance, 0).sum(axis=0)
    return most, above, np.fmax(bottom - least - np.maximum(top - bottom, allowance), 0).sum(axis=0)
