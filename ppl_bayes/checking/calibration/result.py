"""What a calibration found, and how it shows itself."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from ppl_bayes.base.arrays import Floats

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_SHOWN_ROWS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What ``calibrate`` found.

    Attributes
    ----------
    verdict : {"agrees", "disagrees", "inconclusive"}
        It is never "agrees" if a fit failed.
    reasons : list of str
        What is wrong; or the size of error that could have been missed.
    table : pandas.DataFrame
        One row for each element and for the log likelihood, the worst first. ``mean_rank`` should
        be near 0.5, and ``outer_share``, of ranks outside 0.1 to 0.9, near 0.2. ``distance`` is
        Kolmogorov's from uniform, ``draws`` are those of a typical fit after thinning, and
        ``p_adjusted`` allows for all the rows.
    ranks : pandas.DataFrame
        For each simulation that was fitted, the share of the draws below the truth.
    failures : dict
        From the number of each other simulation to its error.
    """

    verdict: str
    reasons: list[str]
    table: pd.DataFrame
    ranks: pd.DataFrame
    failures: Mapping[int, str]
    _bands: Mapping[str, Floats]

    def raise_unless_agrees(self) -> None:
        """Raise ``AssertionError`` with the reasons, for use in tests."""
        if self.verdict != "agrees":
            raise AssertionError(str(self))

    def plot(self, *, var_names: str | Sequence[str] | None = None) -> "PlotCollection":
        """The ranks' ECDF less the uniform one, in its simultaneous band, for the twelve worst rows."""
        from ppl_bayes.checking.calibration.plot import rank_ecdfs  # ArviZ is slow to import

        return rank_ecdfs(self.ranks, self._bands, self.table, var_names)

    def __repr__(self) -> str:
        reasons = [textwrap.fill(f"- {x}", 100, subsequent_indent="  ") for x in self.reasons]
        table = self.table.head(_SHOWN_ROWS).to_string(float_format="{:.4g}".format)
        return "\n".join([f"Verdict: {self.verdict}", *reasons, "", table])

    def _repr_html_(self) -> str:
        reasons = "".join(f"<li>{html.escape(reason)}</li>" for reason in self.reasons)
        table = self.table.head(_SHOWN_ROWS).to_html(float_format="{:.4g}".format)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>Verdict: <b>{self.verdict}</b></p>'
            f"<ul>{reasons}</ul>{table}</div>"
        )
