"""``calibrate``: runs the simulations, and judges their ranks."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from joblib import wrap_non_picklable_objects

from ppl_bayes.base.arguments import as_names, require_count, require_jobs, require_probability
from ppl_bayes.base.arrays import RandomSeed
from ppl_bayes.base.workers import on_workers, progress
from ppl_bayes.checking.calibration.result import Calibration
from ppl_bayes.checking.calibration.simulation import (
    Fit,
    Sampler,
    fit,
    require_generative,
    simulate,
)
from ppl_bayes.checking.calibration.uniformity import GRID, POWER, UniformityTest, counts_below
from ppl_bayes.graph.pymc.quantities import shape_of
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.snapshot import resolve_model
from ppl_bayes.sampling.sample import sample

LOG_LIKELIHOOD = "log likelihood"
_FEWEST_DRAWS = 20  # after thinning: among fewer, a rank hides much of an error
_LARGEST_SHIFT = 1.0  # in posterior SDs: a test that could miss more has shown nothing
_SHOWN = 4


def calibrate(
    model: pm.Model | None = None,
    *,
    sampler: Sampler | None = None,
    simulations: int = 200,
    var_names: str | Sequence[str] | None = None,
    alpha: float = 0.01,
    random_seed: RandomSeed = None,
    n_jobs: int = -1,
    progressbar: bool = True,
) -> Calibration:
    """Check a sampler on data that the model itself simulates, with no need of a reference.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context. It is not changed, and only its data's shape is used.
    sampler : callable, optional
        ``sampler(model, random_seed)`` returns draws as ``pm.sample`` does. By default, ``sample``.
    simulations : int
        Data sets to simulate and fit.
    var_names : str or list of str, optional
        Free variables or Deterministics to rank; by default all free variables. The log
        likelihood is always ranked too.
    alpha : float
        The chance that a right sampler gets "disagrees".
    random_seed : int or numpy.random.Generator, optional
    n_jobs : int
        Workers to use; -1 is all. They follow ``joblib.parallel_config``, and by default are
        processes. The result depends on neither.
    progressbar : bool

    Raises
    ------
    ValueError
        If the model has a Potential or an improper prior, and so cannot simulate its data.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("heads", 20, pm.Beta("p", 2, 2), observed=9)
    >>> def ignores_the_data(model, random_seed):
    ...     p = np.random.default_rng(random_seed).beta(2, 2, (4, 250))
    ...     return xr.DataTree.from_dict({"posterior": xr.Dataset({"p": (("chain", "draw"), p)})})
    >>> calibrate(model, sampler=ignores_the_data, simulations=50, random_seed=1, n_jobs=1).verdict
    'disagrees'
    """
    require_count("simulations", simulations)
    require_probability("alpha", alpha)
    require_jobs(n_jobs)
    if not (sampler is None or callable(sampler)):
        raise TypeError(f"`sampler` must be a function of a model and a seed, not {sampler!r}.")
    model = resolve_model(model)
    density, coordinates = read_model(model)
    require_generative(density)
    names = as_names(var_names or density.variables)
    rows = [row for name in names for row in density.labels.elements(name, shape_of(density, name))]
    simulated = simulate(model, coordinates, simulations, np.random.default_rng(random_seed))
    # joblib's own pickler cannot take a model.
    task, fits = (
        wrap_non_picklable_objects(partial(fit, model, sampler or sample_quietly, names)),
        [],
    )
    with progress("Calibrating", simulations, show=progressbar) as advance:
        for each in on_workers(
            task,
            simulated,
            n_jobs,
            prefer="processes",
        ):
            fits.append(each)
            advance(1)
    return _judge(fits, [*rows, LOG_LIKELIHOOD], alpha)


def sample_quietly(model: pm.Model, random_seed: int, method: str = "auto") -> xr.DataTree:
    return sample(model, method=method, random_seed=random_seed, n_jobs=1, quiet=True)


def _judge(fits: list[Fit], rows: list[str], alpha: float) -> Calibration:
    failures = {number: each.failure for number, each in enumerate(fits) if each.failure}
    done = [each for each in fits if not each.failure]
    ranks = pd.DataFrame(
        np.reshape([x.ranks for x in done], (-1, len(rows))),
        [k for k in range(len(fits)) if k not in failures],
        rows,
    )
    doubts = [_failed(failures, len(fits))] if failures else []
    if not done:
        table = pd.DataFrame({"verdict": "inconclusive"}, rows)
        return Calibration("inconclusive", doubts, table, ranks, failures, {})
    # Half of alpha is the log likelihood's, since it sees the most kinds of error.
    tests = (
        UniformityTest(len(done), alpha / 2 / (len(rows) - 1)),
        UniformityTest(len(done), alpha / 2),
    )
    shares = np.append(np.full(len(rows) - 1, 0.5 / (len(rows) - 1)), 0.5)
    table = pd.DataFrame(
        {
            "mean_rank": ranks.mean(),
            "outer_share": ((ranks < 0.1) | (ranks > 0.9)).mean(),
            "distance": [
                np.abs(counts_below(x) / len(done) - GRID).max() for x in ranks.to_numpy().T
            ],
            "draws": np.median([each.n_draws for each in done], axis=0),
            "p_adjusted": np.minimum([tests[0].p_value(x) for x in ranks.to_numpy().T] / shares, 1),
        }
    ).sort_values(["p_adjusted", "distance"], ascending=[True, False])
    is_wrong, is_thin = table["p_adjusted"] < alpha, table["draws"] < _FEWEST_DRAWS
    table["verdict"] = np.select([is_wrong, is_thin], ["disagrees", "inconclusive"], "agrees")
    found = [_wrong(str(row), own) for row, own in table[is_wrong].head(_SHOWN).iterrows()]
    found += [f"{is_wrong.sum() - _SHOWN:,} more rows of the table disagree."] * int(
        is_wrong.sum() > _SHOWN
    )
    if is_thin.any():
        row = table["draws"].idxmin()
        doubts.append(
            f"A typical fit has only {table['draws'].min():.0f} independent draws of {row}. "
            "Ask for more draws."
        )
    if (shift := tests[0].least_shift) > _LARGEST_SHIFT:
        doubts.append(
            f"The simulations are too few: {len(done):,} cannot show even a shift of one posterior SD."
        )
    verdict = "disagrees" if found else "inconclusive" if doubts else "agrees"
    reasons = found + doubts or [_agreement(len(done), len(rows), shift, tests[0].least_narrowing)]
    bands = {row: tests[row == LOG_LIKELIHOOD].band / len(done) for row in rows}
    return Calibration(verdict, reasons, table, ranks, failures, bands)


def _failed(failures: dict[int, str], total: int) -> str:
    cause, count = Counter(failures.values()).most_common(1)[0]
    return f"{len(failures):,} of {total:,} fits failed, {count:,} of them with {cause}"


def _wrong(row: str, own: pd.Series) -> str:
    """Says whichever is further from uniform in its own SDs: the ranks' mean, or their spread."""
    if abs(own["mean_rank"] - 0.5) * 12**0.5 > abs(own["outer_share"] - 0.2) / 0.4:
        side = "low" if own["mean_rank"] > 0.5 else "high"
        return (
            f"The draws of {row} are too {side}: on average {own['mean_rank']:.0%} lie below "
            "the truth, not 50%."
        )
    width = "narrow" if own["outer_share"] > 0.2 else "wide"
    return (
        f"The draws of {row} are too {width}: their 80% interval holds the truth in "
        f"{1 - own['outer_share']:.0%} of fits."
    )


def _agreement(n_fits: int, n_rows: int, shift: float, narrowing: float) -> str:
    return (
        f"The ranks of {n_rows:,} quantities look uniform over {n_fits:,} simulations. "
        "Draws that are always off by "
        f"{shift:.2f} posterior SD, or {min(narrowing, 1):.0%} too narrow, are caught "
        f"{POWER:.0%} of the time. "
        "Smaller errors, and errors on few data sets, could have been missed."
    )
