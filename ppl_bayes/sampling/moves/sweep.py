"""One pass through a model's moves. Each leaves pi_beta invariant, and so does the pass."""

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.compiling import compiled
from ppl_bayes.sampling.moves.gibbs import gibbs
from ppl_bayes.sampling.moves.metropolis import jump, move_pair
from ppl_bayes.sampling.moves.random_numbers import uniform
from ppl_bayes.sampling.moves.slice_sampling import slice_step
from ppl_bayes.sampling.moves.state import Kind, Moves, Replica, Target


@compiled
def sweep(t: Target, m: Moves, r: Replica, beta: float, widths: Floats, distance: Floats) -> int:
    """Run each move at its rate, and return how many slices met zero density.

    ``widths`` and ``distance`` are ``(moves,)``. A slice adds the length of its step to the second,
    divided by its rate, so that the mean over sweeps is the mean step.
    """
    zero_density_hits = 0
    for move in range(len(m.kind)):
        rate = m.rate[move, int(beta == 1)]
        repeats = int(rate) if rate == int(rate) else int(rate + uniform(r.random))
        for _ in range(repeats):
            kind = m.kind[move]
            if kind == Kind.GIBBS:
                gibbs(t, m, r, move, beta)
            elif kind == Kind.SLICE:
                step, met_zero_density = slice_step(t, m, r, move, beta, widths[move])
                distance[move] += abs(step) / rate
                zero_density_hits += met_zero_density
            elif kind == Kind.JUMP:
                jump(t, r, m.reach[move], beta)
            else:
                move_pair(t, m, r, move, beta)
    return zero_density_hits
