"""Uniform random numbers by SplitMix64, which unlike NumPy's generators needs no reference counts.

Steele, Lea and Flood (2014), "Fast splittable pseudorandom number generators".
"""

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.compiling import inlined


@inlined
def uniform(random: Array) -> float:
    """Strictly between 0 and 1, so its log is finite. Advances the 64-bit word ``random[0]``."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    z = random[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52
