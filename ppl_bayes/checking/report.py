"""The verdict on some draws, and how it shows itself."""

import html
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ppl_bayes.base.arrays import Array
from ppl_bayes.checking.reasons import kind_of, method_text
from ppl_bayes.posterior.posterior import COVERAGE

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

IDENTITIES = "identities"
_SHOWN_ROWS = 8
_SHOWN_COLUMNS = ["test", "exact", "sampled", "mcse", "z", "ess", "r_hat", "verdict"]
_FORMATS = {
    "exact": "{:.4g}",
    "sampled": "{:.4g}",
    "mcse": "{:.2g}",
    "z": "{:.1f}",
    "ess": "{:.0f}",
    "r_hat": "{:.2f}",
}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What ``check_draws`` found.

    Attributes
    ----------
    verdict : {"agrees", "disagrees", "inconclusive"}
    reasons : list of str
        What is wrong and what to try, the worst first.
    table : pandas.DataFrame
        One row for each element and each kind of joint test, the worst first. ``test``, ``exact``,
        ``sampled``, ``mcse`` and ``z`` belong to the row's most surprising comparison. In the joint
        rows ``exact`` is estimated from independent exact draws, with the error ``exact_se``.
        ``p_adjusted`` allows for all the tests made. ``distance`` is total variation for a discrete
        element and Kolmogorov's otherwise, and ``noise_floor`` is its usual size in right draws.
        ``unvisited`` is the mass of values never drawn, and ``ess`` the least of the row's tests.
    draws_needed : int or None
        Where imprecise draws leave the verdict inconclusive, how many in each chain would settle it.
    method, log_evidence
        Of the posterior that the draws were held against; "importance" if that is an estimate.
        With "identities" there was none, and the table has each element's worst identity, whose mean
        should be zero.
    coverage : {"proved", "searched"} or None
        Of that posterior too. None in a file that does not record it.
    draws : xarray.DataTree
    exact : dict of xarray.Dataset
        For each name, ``probability``; or ``mean``, ``sd``, ``quantiles`` and independent ``draws``.
    """

    verdict: str
    reasons: list[str]
    table: pd.DataFrame
    draws_needed: int | None
    method: str
    log_evidence: float | None
    draws: xr.DataTree
    exact: Mapping[str, xr.Dataset]
    coverage: str | None = None

    @property
    def sampled_log_evidence(self) -> float | None:
        """The sampler's own estimate, if it made one."""
        stats = self.draws.children.get("sample_stats", xr.DataTree())
        if "log_marginal_likelihood" not in stats:
            return None if (value := stats.attrs.get("log_evidence")) is None else float(value)
        # SMC keeps a list for each chain, with one number at its last stage.
        stages = stats["log_marginal_likelihood"].to_numpy().ravel()
        logs = np.concatenate([np.ravel(each) for each in stages]).astype(float)
        logs = logs[~np.isnan(logs)]
        return float(np.logaddexp.reduce(logs) - np.log(len(logs))) if len(logs) else None

    def raise_unless_agrees(self) -> None:
        """Raise ``AssertionError`` with the reasons, for use in tests."""
        if self.verdict != "agrees":
            raise AssertionError(str(self))

    def plot(self, *, var_names: str | Sequence[str] | None = None) -> "PlotCollection":
        """Overlay the draws and the exact posterior, for the twelve elements that agree least.

        With no reference, it draws the z of each of their worst identities.
        """
        from ppl_bayes.checking.plots import overlay, z_scores  # ArviZ is slow to import

        if self.method == IDENTITIES:
            return z_scores(self.table, var_names)
        draws = self.draws["posterior"].to_dataset()
        return overlay(draws, self.exact, self.table, var_names, kind_of(self.method))

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        kind = kind_of(self.method)
        shown = self.table.head(_SHOWN_ROWS)[_SHOWN_COLUMNS].copy()
        for column, pattern in _FORMATS.items():
            shown[column] = ["" if pd.isna(x) else pattern.format(x) for x in shown[column]]
        shown.loc[self.table["exact_se"].head(_SHOWN_ROWS) > 0, "exact"] = "~" + shown["exact"]
        shown["test"] = [textwrap.shorten(test, 44, placeholder=" ...") for test in shown["test"]]
        notes = [f"~ marks an estimate from independent {kind} draws."] * bool(
            shown["exact"].str.startswith("~").any()
        )
        if len(self.table) > _SHOWN_ROWS:
            notes.append(f"These are the worst {_SHOWN_ROWS} of {len(self.table):,} rows.")
        if self.log_evidence is not None:
            notes.append(f"Log evidence: {self.log_evidence:.4f} by {method_text(self.method)}")
            sampled = self.sampled_log_evidence
            notes[-1] += "." if sampled is None else f", {sampled:.4f} from the draws."
        if self.coverage:
            notes.append(COVERAGE[self.coverage])
        return shown.rename(columns={"exact": kind}), notes

    def __repr__(self) -> str:
        shown, notes = self._shown()
        reasons = [textwrap.fill(f"- {x}", 100, subsequent_indent="  ") for x in self.reasons]
        lines = [f"Verdict: {self.verdict}", *reasons, "", shown.to_string(index=False), *notes]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        shown, notes = self._shown()
        reasons = "".join(f"<li>{html.escape(reason)}</li>" for reason in self.reasons)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>Verdict: <b>{self.verdict}</b></p>'
            f"<ul>{reasons}</ul>{shown.to_html(index=False)}<p>{' '.join(notes)}</p></div>"
        )


def r_hat(draws: Array) -> Array:
    from arviz_stats.base import array_stats  # slow to import

    if draws.shape[1] < 2 or draws.shape[2] < 4:
        return np.full(len(draws), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a constant has none
        return np.asarray(array_stats.rhat(draws, chain_axis=1, draw_axis=2))
