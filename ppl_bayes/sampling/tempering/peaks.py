"""Finds the peaks under each state of the switches, and tempers them for the rungs' leaps.

A narrow peak behind a switch has almost no volume on a hot rung and no way in on a cold one, so
round trips can go on for ever without finding it. Near a peak the model is Gaussian, and so roughly
is the hottest rung. In axes where that is standard and the peak has precision c and centre m,
the rung at beta has

    precision = beta c + 1 - beta,   centre = beta c m / precision.

Tawn and others (2021), "Annealed leap-point sampler for multimodal target distributions".
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Points
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.integrate.landscape import TRANSFORMED_REACH, Region
from ppl_bayes.integrate.peaks.newton import Peak
from ppl_bayes.integrate.peaks.switches import State, SwitchSearch
from ppl_bayes.sampling.moves.leaps import Leaps
from ppl_bayes.sampling.moves.prepared import PreparedModel

_FEW_SITES = 12  # a larger variable has switches only if each could have a parameter of its own
_FEW_VALUES = 32  # a site with more, such as a change point, moves its parameters by small steps
_MAX_DIMENSIONS = 48
_WORK, _MOST_STATES, _ITERATIONS = 4e9, 1024, 12  # nodes; states; Newton steps that are typical
_MOST_PEAKS = 256
_LOGISTIC = 0.6  # the scale of the logistic law that is nearest to a standard Gaussian
_NARROWEST = 1e-11  # relative: rounding moves a narrower proposal off its own density
_EVEN_SHARE = 0.1  # of the leaps, that go to any peak alike, since Laplace's weights may be off
_STARTS, _LONE_STARTS = 2, 24  # from the hottest rung: for each state; where there is no switch
_STUCK = 20  # changes in all chains, below which a switch has not shown that it can move


@dataclass(frozen=True)
class KnownPeaks:
    """``switches`` and ``real`` are coordinates. ``is_complete`` is as for ``SwitchSearch``."""

    switches: Indices
    real: Indices
    found: list[tuple[State, Peak]]
    is_complete: bool = True

    def leaps(self, prepared: PreparedModel, ladder: Floats) -> Leaps:
        hottest, count, size = prepared.hottest, len(self.found), len(self.real)
        origin, widths = hottest.centre[self.real], hottest.scale[self.real]
        frames = np.reshape([x.frame for _, x in self.found], (count, size, size))
        turns, stretches, _ = np.linalg.svd(frames / widths[:, None])
        axes, inverses = widths[:, None] * turns, turns.mT / widths
        tops = np.einsum(
            "kij,kj->ki",
            inverses,
            np.reshape([x.point for _, x in self.found], (count, size)) - origin,
        )
        beta = ladder[:, None, None]
        sizes = 1 + np.abs(tops).sum(axis=1, keepdims=True) + np.abs(origin / widths).sum()
        own = beta / np.maximum(stretches, _NARROWEST * sizes) ** 2
        precisions = own + 1 - beta
        logs = ladder[:, None] * [x.value for _, x in self.found]
        logs -= (np.log(precisions) + (1 - beta) * own / precisions * tops**2).sum(axis=-1) / 2
        chances = (
            (1 - _EVEN_SHARE) * special.softmax(logs, axis=1) + _EVEN_SHARE / count
            if count
            else logs
        )
        scales = _LOGISTIC / np.sqrt(precisions)
        states = (
            np.reshape([x for x, _ in self.found], (count, len(self.switches)))
            + hottest.low[self.switches]
        )
        arrays = (
            states,
            origin,
            axes,
            inverses,
            own / precisions * tops,
            scales,
            chances.cumsum(axis=1),
            np.log(chances) - np.log(scales).sum(axis=-1),
        )
        return Leaps(
            np.append(self.switches, self.real), *(np.ascontiguousarray(x, float) for x in arrays)
        )

    def stuck_switches(self, trace: Floats) -> Indices:
        """Those that seldom change in ``(chains, draws, coordinates)``, and may hide a peak."""
        changes = np.count_nonzero(np.diff(trace[..., self.switches], axis=1), axis=(0, 1))
        return self.switches[(changes < _STUCK) & (not self.is_complete)]


NO_PEAKS = KnownPeaks(np.zeros(0, int), np.zeros(0, int), [])


@np.errstate(all="ignore")
def find_peaks(prepared: PreparedModel, states: Floats, rng: np.random.Generator) -> KnownPeaks:
    """From the chains' ``(chains, coordinates)``. The best of them lends the other discrete sites."""
    hottest, real = prepared.hottest, np.flatnonzero(~prepared.hottest.is_integer)
    switches = _switches(prepared, len(real))
    if not 0 < len(real) <= _MAX_DIMENSIONS:
        return KnownPeaks(switches, real[:0], [], is_complete=False)
    if not len(switches) and hottest.is_integer.any():
        return NO_PEAKS
    base = states[prepared.log_density(states.T).argmax()]

    def log_given(points: Points, held: Indices) -> LogValues:
        whole = np.repeat(base[:, None], points.shape[1], axis=1)
        whole[real], whole[switches] = points, held + hottest.low[switches, None]
        return prepared.log_density(whole)

    centre, scale = hottest.centre[real], hottest.scale[real]
    reach = np.where(
        prepared.coordinates.warped[prepared.coordinates.slots[real]], TRANSFORMED_REACH, np.inf
    )
    drawn = rng.laplace(centre, scale, (_STARTS if len(switches) else _LONE_STARTS, len(real))).T
    region = Region(
        centre, scale, np.minimum(base[real], 0) - reach, np.maximum(base[real], 0) + reach, drawn
    )
    starts = np.column_stack([base[real], centre, drawn])
    cost = _ITERATIONS * len(real) * (len(real) + 6) * prepared.flat.program.cost
    starts = starts[:, : max(int(_WORK / cost / 4), 2)]
    most = int(min(_WORK / cost / 2, _MOST_STATES))
    if most < 2:
        return KnownPeaks(switches, real[:0], [], is_complete=False)
    sizes = (hottest.high - hottest.low + 1)[switches].astype(int).tolist()
    with single_threaded_blas():
        search = SwitchSearch(log_given, sizes, region, starts, most)
    found = search.weighty(np.inf)[:_MOST_PEAKS]
    is_whole = search.is_complete and len(search.weighty(5)) <= _MOST_PEAKS
    return KnownPeaks(switches, real, found if len(found) > 1 else [], is_whole)


def _switches(prepared: PreparedModel, n_dimensions: int) -> Indices:
    """The small discrete sites that share a term with a continuous one."""
    density, hottest = prepared.coordinates.density, prepared.hottest
    linked = {
        i
        for scope in set(prepared.flat.term_scopes)
        if not hottest.is_integer[list(scope)].all()
        for i in scope
    }
    sizes = [x.sites.size for x in density.variable_of[density.discrete]]
    return np.array(
        [
            i
            for i, size in enumerate(sizes)
            if i in linked
            and size <= max(_FEW_SITES, n_dimensions)
            and 0 < hottest.high[i] - hottest.low[i] < _FEW_VALUES
        ],
        int,
    )
