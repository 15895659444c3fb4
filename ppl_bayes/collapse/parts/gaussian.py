"""Finds the groups whose terms are negative squares of forms that are affine in their sites.

The squares are read from the expression, not from the distributions' names. So centred and offset
effects, random walks, autoregressions and Potentials all go the same way.
"""

from functools import partial

import numpy as np

from ppl_bayes.base.arrays import Mask
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.linear_maps import gaussian_terms
from ppl_bayes.collapse.parts.part import Claim, Setting
from ppl_bayes.collapse.parts.sparse_gaussian import GaussianPart
from ppl_bayes.graph.expressions.quadratic_forms import split_squares
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_FEW_TERMS = 100  # which usually show that a large group is not Gaussian


def claim(setting: Setting, groups: list[Group]) -> list[Claim]:
    """A ``Method``. Its algebra pays only over many lanes."""
    density, bounded = setting.density, is_bounded(setting.coordinates)
    groups = [x for x in groups if setting.is_nested and not bounded[list(x.sites)].any()]
    large = [x for x in groups if len(x.terms) > 10 * _FEW_TERMS]
    hopeless = set(large) - set(_gaussian(large, density, _FEW_TERMS))
    groups = _gaussian([x for x in groups if x not in hopeless], density, len(density.terms))
    return [Claim(groups, partial(GaussianPart, groups=groups))] if groups else []


def _gaussian(groups: list[Group], density: Density, n_terms: int) -> list[Group]:
    """Those that are, as far as about so many terms of each show."""
    if not groups:
        return []
    own_terms = [x[:: 1 + len(x) // (n_terms + 1)] for x in gaussian_terms(density, groups)]
    sites = np.concatenate([x.sites for x in groups])
    try:
        terms = density.terms[np.concatenate(own_terms)]
        found = split_squares(density.tape, terms, sites, density.program)
    except NotScalarError:
        return []
    fits = np.split(found.is_gaussian, np.cumsum([len(each) for each in own_terms]))
    return [group for group, own in zip(groups, fits) if own.all()]


def is_bounded(coordinates: Unconstrained) -> Mask:
    """For each site, whether its transform is more than a linear map."""
    variables = coordinates.density.variable_of
    is_free = [
        x.family == "ZeroSumNormal" and x.name not in coordinates.restricted for x in variables
    ]
    return coordinates.has_transform & ~np.array(is_free, bool)
