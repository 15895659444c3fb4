"""Where to put a rectangle's few cuts, when its columns have too many gaps to try them all.

A search finds a good box. Given its other sides, the posterior of a column's two ends is a running sum.
The cuts go at that posterior's quantiles, and each stands for the gaps around it, like a node of a rule.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.ranges import running_sum

_EVEN_SHARE = 0.25  # of the cuts, which are spread without regard to the labels


def _sums(ranks: Floats, box: Indices, gains: Floats, sizes: list[int]) -> list[Floats]:
    """Along each column, of the rows that the box's other sides let in."""
    is_out = (ranks < box[:, :1]) | (ranks >= box[:, 1:])
    return [
        running_sum(x, gains * (is_out.sum(axis=0) == out), n)
        for x, out, n in zip(ranks, is_out, sizes)
    ]


def _good_box(ranks: Floats, labels: Array, sizes: list[int]) -> Indices:
    """Moves the best side in turn. At first both classes weigh alike, or a small box is never found."""
    box = np.column_stack([np.zeros(len(sizes), int), sizes])
    for gains in (labels - labels.mean(), 2.0 * labels - 1):
        while True:
            sums = _sums(ranks, box, gains, sizes)
            reached = [x - np.minimum.accumulate(x) for x in sums]
            rises = [
                best.max() - (x[high] - x[low]) for best, x, (low, high) in zip(reached, sums, box)
            ]
            if max(rises) < 1e-6:
                break
            high = reached[place := int(np.argmax(rises))].argmax()
            box[place] = sums[place][: high + 1].argmin(), high
    return box


def place_ends(
    columns: Sequence[Attribute], cells: Cells, labels: Array, count: int, *, positive_only: bool
) -> dict[int, Floats]:
    """For each column of over ``count`` gaps: at most so many ends, over how many gaps each stands for."""
    ranks, sizes = np.array([c.ranks(x) for c, x in zip(columns, cells)]), [x.size for x in columns]
    box, found = _good_box(ranks, labels, sizes), {}
    errors = (((ranks >= box[:, :1]) & (ranks < box[:, 1:])).all(axis=0) != labels).sum()
    log_odds = max(np.log((len(labels) - errors + 0.5) / (errors + 0.5)), 0)
    for place, sums in enumerate(_sums(ranks, box, log_odds * (2.0 * labels - 1), sizes)):
        if (size := sizes[place]) - 1 <= count:
            continue
        logs = (
            np.logaddexp.accumulate(sums[::-1])[::-1] - sums,
            sums + np.logaddexp.accumulate(-sums),
        )
        if positive_only and not np.isnan(ranks[place]).all():
            ends, low, high = (
                np.arange(size + 1),
                np.nanmin(ranks[place]),
                np.nanmax(ranks[place]) + 1,
            )
            low_logs, high_logs = (
                np.where(
                    widths >= high - low, -len(labels) * np.log(np.maximum(widths, 1)), -np.inf
                )
                for widths in (high - ends, ends - low)
            )
            logs = low_logs, high_logs
        found[place] = _nodes(softmax(logs, axis=1)[:, 1:-1], count)
    return found


def _nodes(chances: Floats, count: int) -> Floats:
    """From the chances of the low and of the high end in each gap."""
    modes, density = (
        chances.argmax(axis=1)[np.argsort(-chances.max(axis=1))][:count],
        chances.sum(axis=0),
    )
    wanted = np.cumsum(density * (1 - _EVEN_SHARE) / 2 + _EVEN_SHARE / len(density))
    levels = (np.arange(rest := count - len(modes)) + 0.5) / max(rest, 1) * wanted[-1]
    gaps = np.union1d(modes, np.searchsorted(wanted, levels))
    nearest = np.searchsorted((gaps[:-1] + gaps[1:]) / 2, np.arange(len(density)))
    # A gap that is far less likely than its node is not counted in full.
    alike = np.minimum((density + 1e-12) / (density[gaps] + 1e-12)[nearest], 2)
    return np.array([gaps + 1, np.minimum(np.bincount(nearest, alike), np.bincount(nearest))])
