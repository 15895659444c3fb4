"""Naive Bayes: one small table, or one Gaussian, for each class and column."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.base.words import listing
from ppl_bayes.learners.columns import MISSING, Cells, as_text
from ppl_bayes.learners.counting.counter import Counter, estimate, log_evidence
from ppl_bayes.learners.counting.numeric_law import (
    SHAPE,
    Gaussians,
    atom_codes,
    find_atoms,
    gaussian_prior,
)


@dataclass(frozen=True)
class _Law:
    """Of one column. Its table's last value stands for the numbers that its Gaussians describe."""

    labels: list[str]
    counts: Array  # (classes, values)
    atoms: Floats | None = None  # of a numeric column
    gaussians: Gaussians | None = None

    def split(self, cells: Array) -> tuple[Indices, Floats]:
        """Places in the table, and numbers for the Gaussians or else NaN."""
        if self.atoms is None:
            return np.maximum(cells, MISSING), cells[:0]
        codes = atom_codes(cells, self.atoms, has_others=self.gaussians is not None)
        return codes, np.where(codes == len(self.atoms), cells, np.nan)


def _tally(codes: Indices, classes: Indices, shape: tuple[int, int]) -> Array:
    width = shape[1] + 1
    return np.bincount(classes * width + codes + 1, minlength=shape[0] * width).reshape(-1, width)[
        :, 1:
    ]


class NaiveBayesClassifier(Counter):
    """Attributes are independent within a class. Missing values are summed out.

    Numbers are Gaussian in each class, except that a value which most rows share has a probability
    of its own. A class with no rows is never predicted.

    Parameters
    ----------
    concentration : float
        Of every Dirichlet prior; 1 is uniform.
    categories : dict or list, optional
        Each column's possible values, by name or position. By default, the values seen. Numbers
        that are only codes need this.
    inference : {"auto", "exact", "mcmc"}
    rule : {"optimal", "gibbs", "map", "ml"}
        "ml" plugs in the observed frequencies.
    random_state, n_jobs, progressbar
        As for every learner.

    Examples
    --------
    >>> X, y = [["hot"]] * 4 + [["cold"]] * 5, list("yyynyynnn")
    >>> NaiveBayesClassifier(rule="ml").fit(X, y).predict_proba([["hot"]]).round(3)
    array([[0.25, 0.75]])
    """

    _derived = (*Counter._derived, "_laws")

    @cached_property
    def _laws(self) -> list[_Law]:
        arrays, n_classes, found = self._arrays, len(self.classes_), []
        for place, column in enumerate(self.columns_):
            if column.values is not None:
                found.append(_Law(column.labels, arrays[f"counts_{place}"]))
                continue
            values, classes, atoms = (
                arrays[f"{x}_{place}"] for x in ("values", "classes", "atoms")
            )
            codes = atom_codes(values, atoms, has_others=True)
            is_other = codes == len(atoms)
            labels = [*map(as_text, atoms.tolist()), *["any other"] * bool(is_other.any())]
            others = (
                Gaussians(values[is_other], classes[is_other], n_classes, arrays[f"prior_{place}"])
                if is_other.any()
                else None
            )
            found.append(
                _Law(labels, _tally(codes, classes, (n_classes, len(labels))), atoms, others)
            )
        return found

    def _tables(self) -> Iterator[tuple[int, _Law]]:
        return ((place, law) for place, law in enumerate(self._laws) if len(law.labels) > 1)

    def _gaussians(self) -> Iterator[tuple[int, _Law, Gaussians]]:
        return (
            (place, law, law.gaussians) for place, law in enumerate(self._laws) if law.gaussians
        )

    def _add(self, cells: Cells, classes: Array) -> float:
        arrays = self._arrays
        for place, (column, values) in enumerate(zip(self.columns_, cells)):
            if column.values is None:  # kept whole, because the model observes them
                seen = ~np.isnan(values)
                for key, new in (
                    (f"values_{place}", values[seen]),
                    (f"classes_{place}", classes[seen]),
                ):
                    arrays[key] = np.append(arrays[key], new) if key in arrays else new
                arrays[f"atoms_{place}"] = atoms = find_atoms(numbers := arrays[f"values_{place}"])
                is_other = atom_codes(numbers, atoms, has_others=True) == len(atoms)
                arrays[f"prior_{place}"] = gaussian_prior(
                    numbers[is_other], arrays[f"classes_{place}"][is_other]
                )
                continue
            counts = _tally(values, classes, (len(self.classes_), column.size))
            if (before := arrays.get(f"counts_{place}")) is not None:
                counts[:, : before.shape[1]] += before
            arrays[f"counts_{place}"] = counts
        return sum(known.log_evidence() for _, _, known in self._gaussians()) + sum(
            log_evidence(law.counts, law.counts.sum(axis=1), len(law.labels), self.concentration)
            for _, law in self._tables()
        )

    def _table(self, law: _Law, rule: str) -> Array:
        totals = law.counts.sum(axis=1, keepdims=True)
        return estimate(law.counts, totals, len(law.labels), self.concentration, rule)

    def _log_likelihoods(self, cells: Cells, rule: str) -> Array:
        total = np.zeros((len(cells[0]), len(self.classes_)))
        for place, law in self._tables():  # the code of a missing value reads the last row
            logs = np.vstack([np.log(self._table(law, rule).T), np.zeros(total.shape[1])])
            total += logs.take(law.split(cells[place])[0], axis=0)
        for place, law, known in self._gaussians():
            numbers = law.split(cells[place])[1][:, None]
            total += np.where(np.isnan(numbers), 0, known.predictive(rule).logpdf(numbers))
        return total

    def _drawn_log_likelihoods(self, cells: Cells, count: int, *, from_mcmc: bool) -> Array:
        total, rng = np.zeros((count, len(cells[0]), len(self.classes_))), self._seeded(1)
        for place, law in self._tables():
            codes = law.split(cells[place])[0]
            table = (
                self._drawn(f"table_{self._variable(place)}")
                if from_mcmc
                else np.stack([rng.dirichlet(x, count) for x in law.counts + self.concentration], 1)
            )
            total += np.where(codes[:, None] < 0, 0, np.log(table[:, :, codes]).swapaxes(1, 2))
        for place, law, known in self._gaussians():
            numbers, name = law.split(cells[place])[1][:, None], self._variable(place)
            if from_mcmc:
                mean, variance = self._drawn(f"mean_{name}"), self._drawn(f"variance_{name}")
            else:
                variance = known.rate / rng.gamma(known.shape, size=total[:, 0].shape)
                mean = rng.normal(known.mean, np.sqrt(variance / known.weight))
            logs = stats.norm.logpdf(numbers, mean[:, None], np.sqrt(variance)[:, None])
            total += np.where(np.isnan(numbers), 0, logs)
        return total

    def _variable(self, place: int) -> str:
        """PyMC's names cannot hold a slash or colons."""
        name = self.columns_[place].name
        return (
            f"{name.replace('/', '_').replace(':', '_')}_{place}" if set(name) & set("/:") else name
        )

    def _build_model(self) -> pm.Model:
        with pm.Model(coords={"class": self._class_names}, model=None) as model:
            self._add_class_model()
            for place, law in self._tables():
                name, counts = self._variable(place), law.counts
                classes, values = np.repeat(
                    np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1
                )
                model.add_coord(f"value_{name}", law.labels)
                weights = np.full(len(law.labels), self.concentration)
                table = pm.Dirichlet(f"table_{name}", weights, dims=("class", f"value_{name}"))
                pm.Categorical(
                    f"{'kind' if law.gaussians else 'seen'}_{name}", table[classes], observed=values
                )
            for place, _, known in self._gaussians():
                name = self._variable(place)
                sd = pm.math.sqrt(
                    pm.InverseGamma(f"variance_{name}", SHAPE, known.prior_rate, dims="class")
                )
                mean = pm.Normal(
                    f"mean_{name}", known.centre, sd / known.prior_weight**0.5, dims="class"
                )
                pm.Normal(
                    f"seen_{name}", mean[known.classes], sd[known.classes], observed=known.values
                )
        return model

    def _describe(self) -> list[str]:
        rows, idle = dict[str, Floats](), []
        for column, law in zip(self.columns_, self._laws):
            if len(law.labels) > 1 or law.atoms is None:
                table = self._table(law, "optimal").T[:12]
                rows |= {f"{column.name} = {label}": row for label, row in zip(law.labels, table)}
            elif not law.gaussians:
                idle.append(column.name)
            if known := law.gaussians:
                rows[f"{column.name}: mean"] = known.mean
                rows[f"{column.name}: SD"] = np.sqrt(known.rate / known.shape)
        text = pd.DataFrame(rows, self._class_names).T.to_string(
            float_format="{:.4g}".format, max_rows=120
        )
        return [
            self._describe_classes(),
            *([f"Constant, and so left out: {listing(idle)}."] if idle else []),
            "",
            "P(value | class), averaged over the posterior",
            text,
        ]
