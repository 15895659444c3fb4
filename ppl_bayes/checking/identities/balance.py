"""Each discrete element against its full conditional, by the flow between neighbouring values.

    E[ 1(x = v) P(v + 1 | v or v + 1, the rest) - 1(x = v + 1) P(v | v or v + 1, the rest) ] = 0

For a binary element that is  E[P(1 | the rest) - x] = 0.  Barker (1965), "Monte Carlo calculations of
the radial distribution functions for a proton-electron plasma".
"""

import numpy as np
import pandas as pd
from scipy import special

from ppl_bayes.base.arrays import Floats, States
from ppl_bayes.checking.identities.means import Means
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density

CONDITIONAL = "full conditional"
_BINS = 8  # of an element's values
_BOUND = 1.5  # with which no run that merely lacks a rare value is accused


def _flows(density: Density, states: States, sites: list[int]) -> list[Floats]:
    """The chances of a step up and down at the first site. A second one steps the other way."""
    terms = density.terms_using(sites)
    program, found = Program(density.tape, density.terms[terms]), []
    here = program.total(own := states[program.slots])
    for step in (1, -1):
        moved = states[sites] + np.array([[step], [-step]])[: len(sites)]
        inside = np.clip(moved, density.low[sites, None], density.high[sites, None])
        for site, values in zip(sites, inside):
            own[program.slots == site] = values
        found.append(
            np.nan_to_num(special.expit(program.total(own) - here)) * (moved == inside).all(axis=0)
        )
    return found


@np.errstate(all="ignore")
def balance_tests(density: Density, states: States, layout: tuple[int, int]) -> pd.DataFrame:
    """A row for each test, of the site ``place``. One that can never move has none."""
    series, sites = [], []
    for site in np.flatnonzero(density.discrete).tolist():
        x, flows = states[site], _flows(density, states, [site])
        if not np.any(flows) and len(peers := density.variable_of[site].sites.ravel()) > 1:
            # Counts with a fixed total can only trade.
            flows = _flows(density, states, [site, site + 1 if site < peers[-1] else site - 1])
        if not np.any(flows):
            continue
        # Weighted by the upper value's chance, which is of the rest alone, it also tests the dependence.
        uppers = np.array([flows[0], 1 - flows[1]])
        weights = uppers - np.average(uppers, weights=(np.array(flows) > 0) + 1e-9)
        series.append(flows[0] * weights[0] - flows[1] * weights[1])
        sites.append(site)
        ends = np.unique(np.quantile(x, np.linspace(0, 1, _BINS + 1), method="nearest"))
        for low, high in zip([-np.inf, *ends], [*ends, np.inf]):  # the steps from v in [low, high)
            if low < density.high[site] and high > density.low[site]:
                series.append(
                    flows[0] * (low <= x) * (x < high) - flows[1] * (low < x) * (x <= high)
                )
                sites.append(site)
    if not series:
        return pd.DataFrame()
    means = Means(np.reshape(series, (-1, *layout)), _BOUND)
    return means.table(len(series)).assign(test=CONDITIONAL, place=sites, other=-1)
