"""What the form of a random variable shows of the integral of its density.

PyMC derives a mixture's, a walk's or a transformed variable's density from those of its parts, so
it adds up to one if theirs do. A family is trusted only once a test has integrated it.
"""

from typing import Any

import numpy as np
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.transforms import LogExpM1, Ordered, _default_transform
from pymc.logprob.transforms import ChainedTransform, LogTransform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import special

from ppl_bayes.graph.expressions.program import Program, substitute
from ppl_bayes.graph.expressions.structure import scopes
from ppl_bayes.graph.pymc import distributions
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.graph.pymc.unconstrained import Unconstrained, is_same_transform

# PyMC's own operations, beside all of PyTensor's.
_NORMALISED = """
    AsymmetricLaplace AutoRegressive Beta Censored DiracDelta DirichletMultinomial DiscreteUniform
    DiscreteWeibull EulerMaruyama ExGaussian GARCH11 HalfCauchy HalfStudentT Interpolated
    KroneckerNormal Kumaraswamy MatrixNormal Mixture Moyal MvStudentT PartialObserved
    PrecisionMvNormal RandomWalk Rice SkewNormal SkewStudentT StickBreakingWeights StudentT Truncated
    TruncatedNormal Wald WeibullBeta Wishart ZeroSumNormal _Hurdle _LKJCholeskyCov LKJCorr
""".split()  # noqa: SIM905


def unproved_parts(snapshot: Snapshot, rv: Variable) -> list[str]:
    """The names of those that are not known to add up to one."""
    kinds = [type(node.op) for node in distributions.random_parts(snapshot, rv)]
    return [x.__name__.removesuffix("RV") for x in kinds if not _is_normalised(x)]


def declare_normalised(rv: Variable) -> None:
    """For a ``CustomDist`` of our own, which has a class to itself, and whose tests show that it is."""
    type(rv.owner.op).adds_up_to_one = True


def _is_normalised(kind: Any) -> bool:
    if getattr(kind, "adds_up_to_one", False):
        return True
    if issubclass(kind, CustomSymbolicDistRV):
        return bool(kind.inline_logprob)  # else the user gave a density too
    package, name = kind.__module__.partition(".")[0], kind.__name__.removesuffix("RV")
    return package == "pytensor" or (package == "pymc" and name in _NORMALISED)


def known_log_total(coordinates: Unconstrained, rv: Variable) -> float | None:
    """The log of its density's integral, if that is known and the same for all values of its parents."""
    density, unproved = coordinates.density, unproved_parts(coordinates.density.snapshot, rv)
    if rv.name in coordinates.restricted:
        return None if unproved else _log_share_kept(density, density.variables[rv.name])
    if unproved == ["CAR"] == [distributions.family(rv)]:
        return _car_log_total(density, rv)
    return None if unproved else 0.0


def _car_log_total(density: Density, rv: Variable) -> float | None:
    """PyMC leaves out the terms in 2 pi and in the numbers of neighbours."""
    weights, n_vectors = rv.owner.op.dist_params(rv.owner)[1], density.elementwise[rv].size
    if n_vectors > 1 or set(ancestors([weights])).intersection(density.snapshot.free):
        return None
    degrees = evaluate([weights.sum(axis=-1)], dict(density.constants))[0]
    return float(np.log(2 * np.pi / degrees).sum() / 2)


def _log_share_kept(density: Density, variable: FreeVariable) -> float | None:
    """By a transform that is not the default. Of K exchangeable elements, 1 order in K! is kept."""
    rv, chosen = variable.rv, density.snapshot.transforms[variable.rv]
    default = _default_transform(rv.owner.op, rv)
    *before, last = chosen.transform_list if isinstance(chosen, ChainedTransform) else [chosen]
    if isinstance(chosen, LogExpM1) and isinstance(default, LogTransform):
        return 0.0
    keeps_support = not before or (len(before) == 1 and is_same_transform(before[0], default))
    nodes, sites = density.elementwise[rv], variable.sites
    if not (keeps_support and type(last) is Ordered and not last.positive):
        return None
    if nodes.shape != sites.shape or not sites.ndim:
        return None
    firsts = density.inputs[np.broadcast_to(sites[..., :1], sites.shape)]
    alike = substitute(density.tape.branch(), nodes, sites.ravel(), firsts.ravel())
    own = scopes(Program(density.tape, nodes))
    is_independent = all(len(np.intersect1d(scope, sites)) == 1 for scope in own)
    if not (is_independent and (alike == alike[..., :1]).all()):
        return None
    return -float(special.gammaln(sites.shape[-1] + 1) * sites[..., 0].size)
