"""What every learner does alike: reading tables, choosing an inference, and checking its draws."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

import ppl_bayes as pb
from ppl_bayes.base.arguments import require_choice, require_jobs
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.words import listing, numbered, plural
from ppl_bayes.decisions.rules import RULES
from ppl_bayes.learners.columns import (
    Cells,
    Column,
    encode,
    read_columns,
    refuse_false_categories,
)

INFERENCES = ("auto", "exact", "mcmc")
_DESCRIBED = {
    "exact": "exact inference",
    "mcmc": "MCMC",
    "optimisation": "optimisation only",
    "approximate": "approximate inference",
}
_MAX_REPEATED = 2**27  # cells: 1 GB of numbers


class Summary(str):
    """Text that shows as itself at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(kw_only=True, eq=False, repr=False)
class Learner(BaseEstimator, ABC):
    """Everything fitted is in ``columns_``, ``_arrays`` and, under MCMC, ``draws_``.

    So that is all that a saved fit holds. The model and its exact posterior are built when asked for.
    """

    categories: Any = None
    inference: str = "auto"
    rule: str = "optimal"
    random_state: Any = None
    n_jobs: int = -1
    progressbar: bool = True
    _has_numbers: ClassVar[bool] = True  # or else every column is read as values
    _sampler: ClassVar[str] = "tempered"
    # Cached, and never stored.
    _derived: ClassVar[tuple[str, ...]] = ("model_", "posterior_", "_belief")

    @abstractmethod
    def _fit(self, cells: Cells, y: Any) -> None:
        """Fill ``_arrays``, and set ``inference_``."""

    @cached_property
    @abstractmethod
    def _belief(self) -> Any:
        """Answers for the posterior, whichever inference found it."""

    @abstractmethod
    def _build_model(self) -> pm.Model: ...

    @abstractmethod
    def _describe(self) -> list[str]:
        """The lines of the summary that say what was learned."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a DataFrame or array, and one target for each row.

        ``sample_weight`` says how many times each row was seen.
        """
        try:
            frame, y = self._start(X, y, sample_weight)
            self._fit(encode(self.columns_, frame), y)
            if self._predicts_from_draws:
                _ = self.draws_
            _ = self._belief  # scikit-learn lets no prediction add an attribute
        except BaseException:  # half a fit must not pass for a whole one
            self._forget()
            self._arrays: dict[str, Array] = {}
            raise
        return self

    @property
    def _predicts_from_draws(self) -> bool:
        return self.inference_ == "mcmc"

    def _start(self, X: Any, y: Any, counts: Any) -> tuple[pd.DataFrame, Any]:
        require_choice("inference", self.inference, INFERENCES)
        require_jobs(self.n_jobs)
        require_choice("rule", self.rule, RULES)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        self._forget()
        frame, y = self._repeated(self._frame(X, reset=True), y, counts)
        self.columns_: list[Column] = read_columns(
            frame, self.categories, has_numbers=self._has_numbers
        )
        for column, (_, series) in zip(self.columns_, frame.items()):
            refuse_false_categories(column, series)
        self.inference_ = "mcmc" if self.inference == "mcmc" else "exact"
        self._arrays = {"seed": np.array(self._rng().integers(2**31))}
        return frame, y

    def _repeated(self, frame: pd.DataFrame, y: Any, counts: Any) -> tuple[pd.DataFrame, Any]:
        if counts is None:
            return frame, y
        counts = check_array(counts, ensure_2d=False, dtype=float, input_name="sample_weight")
        if counts.shape != (len(frame),):
            raise ValueError(
                f"`sample_weight` has shape {counts.shape}, and X has {len(frame):,} rows."
            )
        if len(odd := counts[(counts < 0) | (counts % 1 != 0)]) or not counts.any():
            raise ValueError(
                "`sample_weight` counts how often each row was seen, so it takes whole numbers from 0 up, "
                + (f"not {odd[0]:g}." if len(odd) else "and not every weight can be zero.")
            )
        if counts.sum() * frame.shape[1] > _MAX_REPEATED:
            raise ValueError(
                f"`sample_weight` makes {counts.sum():,.0f} rows, and the limit is {_MAX_REPEATED:,} cells."
            )
        rows, targets = (
            np.repeat(np.arange(len(frame)), counts.astype(int)),
            self._targets(y, len(frame)),
        )
        is_declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        return frame.iloc[rows], (pd.Categorical(y) if is_declared else targets)[rows]

    def _forget(self) -> None:
        for name in (*self._derived, "draws_"):
            self.__dict__.pop(name, None)

    def _rng(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        if hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame | pd.Series):
            X = pd.DataFrame.from_arrow(X)
        if not isinstance(X, pd.DataFrame):
            mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
            X = check_array(
                np.array(X, object) if mixed else X,
                dtype=None,
                ensure_all_finite=False,
                estimator=self,
            )
            validate_data(self, X, reset=reset, skip_check_array=True)
            names = (
                [f"x{i}" for i in range(X.shape[1])] if reset else [c.name for c in self.columns_]
            )
            return pd.DataFrame(X, columns=names, copy=False).infer_objects()
        if X.columns.has_duplicates:
            raise ValueError(f"Two columns are called `{X.columns[X.columns.duplicated()][0]}`.")
        if 0 in X.shape:
            raise ValueError(
                f"X has {plural(len(X), 'row')} and {plural(X.shape[1], 'column')}, "
                "and needs at least one of each."
            )
        if not reset and hasattr(self, "feature_names_in_"):
            if absent := [name for name in self.feature_names_in_ if name not in X.columns]:
                raise ValueError(
                    f"The table lacks the {numbered('column', absent)}. It has {listing(X.columns, 20)}."
                )
            X = X[list(self.feature_names_in_)]
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X.infer_objects()

    def _cells(self, X: Any) -> Cells:
        check_is_fitted(self)
        require_choice("rule", self.rule, RULES)
        return encode(self.columns_, self._frame(X, reset=False))

    def _targets(self, y: Any, n_rows: int) -> Array:
        # NumPy would turn a NaN among strings into the text "nan".
        has_gaps = isinstance(y, list | tuple) and pd.isna(np.array(y, object)).any()
        y = column_or_1d(np.array(y, object) if has_gaps else y, warn=True)
        if len(y) != n_rows:
            raise ValueError(
                f"X has {n_rows:,} rows and y has {len(y):,}: inconsistent numbers of samples."
            )
        if (lost := pd.isna(y) | (np.isinf(y) if y.dtype.kind == "f" else False)).any():
            raise ValueError(
                f"The target y is missing (NaN) or infinite in {plural(lost.sum(), 'row')}. Drop them first."
            )
        return y

    def _stored_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return len(getattr(self, "_arrays", ())) > 1

    def __dir__(self) -> list[str]:
        """Without what is worked out on demand: a notebook reads every name that is listed."""

        def is_lazy(name: str) -> bool:
            found = getattr(type(self), name, None)
            return isinstance(found, property | cached_property) and name not in dir(BaseEstimator)

        return [name for name in object.__dir__(self) if not is_lazy(name)]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {key: value for key, value in state.items() if key not in self._derived}

    @cached_property
    def model_(self) -> pm.Model:
        """The PyMC model, with the parameters as free variables and the training data as observed."""
        check_is_fitted(self)
        return self._build_model()

    @cached_property
    def posterior_(self) -> pb.Posterior:
        """``exact_posterior(model_)``, which owes nothing to the learner's own solver."""
        return pb.exact_posterior(self.model_, n_jobs=self.n_jobs, progressbar=self.progressbar)

    @cached_property
    def draws_(self) -> xr.DataTree:
        """MCMC draws from the model. An exact fit makes them only when asked."""
        return self._sample()

    def _sample(self) -> xr.DataTree:
        return pb.sample(
            self.model_,
            method=self._sampler,
            random_seed=int(self._arrays["seed"]),
            n_jobs=self.n_jobs,
            # PyMC's own bar draws itself even where nobody watches.
            quiet=not (self.progressbar and self._sampler == "tempered"),
        )

    def _drawn(self, name: str) -> Array:
        """A variable's draws, with the chains joined."""
        values = self.draws_["posterior"][name].to_numpy()
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])

    @property
    def log_evidence_(self) -> float | None:
        """log P(D) under the model, where the fit knows it exactly."""
        check_is_fitted(self)
        return float(self._arrays["log_evidence"]) if "log_evidence" in self._arrays else None

    def check(self, *, alpha: float = 0.01, tolerance: float = 0.02) -> pb.Report:
        """Hold ``draws_`` against the model's exact posterior, or else an estimate of it."""
        reference = vars(self).get("posterior_") or pb.reference_posterior(
            self.model_, random_seed=0, n_jobs=self.n_jobs, progressbar=self.progressbar
        )
        return pb.check_draws(self.draws_, reference, alpha=alpha, tolerance=tolerance)

    @property
    def _inference_words(self) -> str:
        return _DESCRIBED[self.inference_]

    def summary(self) -> str:
        """How the columns were read, and what was learned."""
        check_is_fitted(self)
        width = max(len(column.name) for column in self.columns_)
        columns = [f"  {column.name:{width}}  {column.describe()}" for column in self.columns_]
        evidence = "" if self.log_evidence_ is None else f", log evidence {self.log_evidence_:.4f}"
        head = f"{type(self).__name__} on {plural(int(self._arrays['n_rows']), 'row')}: "
        head += f"{self._inference_words}{evidence}"
        return Summary("\n".join([head, "", "Columns", *columns, "", *self._describe()]))
