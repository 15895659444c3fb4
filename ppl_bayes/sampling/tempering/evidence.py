"""The stepping-stone estimate of the evidence.

With pi_n the unnormalised density of rung n and Z_n its integral, Z_{n+1} / Z_n is the mean of
pi_{n+1}(x) / pi_n(x) under rung n. The hottest rung's Z_0 is known, so over all scans of all chains,

    log Z = log Z_0 + sum_n log mean(pi_{n+1}(x_n) / pi_n(x_n)).

Xie, Lewis, Fan, Kuo and Chen (2011), "Improving marginal likelihood estimation for Bayesian
phylogenetic model selection".
"""

import math

import numpy as np
from scipy.special import logsumexp

from ppl_bayes.collapse.normalisation import normalisation_of
from ppl_bayes.sampling.tempering.ensemble import Ensemble


def stepping_stone_estimate(ensemble: Ensemble) -> dict[str, float]:
    """``log_evidence``, and ``log_evidence_se`` from the spread of the chains' own estimates.

    A single chain has no standard error.
    """
    prepared, n_chains = ensemble.prepared, len(ensemble.chains)
    if (normalisation := normalisation_of(prepared.coordinates)).fault:
        return {}
    # (chains, rungs - 1): the log of each chain's contribution to each mean
    log_shares = np.array([each.log_ratio_sums for each in ensemble.tallies])
    log_shares -= math.log(ensemble.n_scans)
    log_ratio = logsumexp(log_shares, axis=0).sum()
    log_mass = log_ratio + prepared.hottest.log_normaliser + prepared.flat.log_constant
    error = log_shares.sum(axis=1).std(ddof=1) / math.sqrt(n_chains) if n_chains > 1 else None
    return normalisation.attrs(log_mass, error)
