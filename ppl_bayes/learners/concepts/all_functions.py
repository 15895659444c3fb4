"""The posterior over every Boolean function. Given the noise, each instance is on its own."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse
from scipy.special import expit, logsumexp, softmax, xlog1py, xlogy

from ppl_bayes.base.arrays import Array, Probabilities
from ppl_bayes.learners.columns import MISSING, Cells
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.rows import distinct_rows, sum_by_row


class AllFunctionsProblem:
    def __init__(
        self, columns: Sequence[Attribute], cells: Cells, labels: Array, noise: float | None
    ) -> None:
        self.labels, self.noise = labels, noise
        self.instances, self.counts, self.instance_of = sum_by_row(
            np.column_stack(cells), np.column_stack([~labels, labels])
        )
        self._shares = np.transpose(
            [np.append(c.shares, 0)[x] for c, x in zip(columns, self.instances.T)]
        )
        extra = (self.instances == MISSING).any(axis=0)
        self.n_instances = math.prod(column.size + int(x) for column, x in zip(columns, extra))
        self._kinds, self._kind_of, repeats = np.unique(
            self.counts, axis=0, return_inverse=True, return_counts=True
        )
        self._rates, logs = noises.nodes(len(labels), noise)
        no, yes = self._kinds.T[:, :, None]
        self._if_yes = xlogy(no, self._rates) + xlog1py(yes, -self._rates)
        self._if_no = xlogy(yes, self._rates) + xlog1py(no, -self._rates)
        self._by_rate = logs + (
            repeats[:, None] * (np.logaddexp(self._if_yes, self._if_no) - np.log(2))
        ).sum(axis=0)

    def solve(self) -> dict[str, Array]:
        evidence = logsumexp(self._by_rate)
        noise = np.exp(self._by_rate - max(evidence, -1e308)) @ self._rates
        return {"log_evidence": np.array(evidence), "noise": noise}

    def matches(self, new: Cells) -> sparse.csr_array:
        """The chance that each new row is each seen instance, ``(rows, instances)``."""
        rows = np.column_stack(new)
        group = distinct_rows(np.vstack([self.instances, rows]))[1]
        seen, asked = np.split(group, [len(self.instances)])
        places, found = pd.Index(seen).get_indexer(asked), sparse.lil_array((len(rows), len(seen)))
        found[np.flatnonzero(places >= 0), places[places >= 0]] = 1
        for row in np.flatnonzero((places < 0) & (rows == MISSING).any(axis=1)):
            found[[row]] = np.where(
                rows[row] == MISSING, self._shares, self.instances == rows[row]
            ).prod(axis=1)
        return found.tocsr()

    def chance_of_positive(self, new: Cells, rule: str) -> tuple[Probabilities, float]:
        """And the noise rate to expect."""
        if rule == "optimal":
            chances = self._rates + (1 - 2 * self._rates) * expit(self._if_yes - self._if_no)
            shares = softmax(self._by_rate)
            seen, rate = (chances @ shares)[self._kind_of.ravel()], self._rates @ shares
        else:
            errors = int(self.counts.min(axis=1).sum())
            rate = noises.by_errors(len(self.labels), self.noise)[1][errors]
            seen = 0.5 + np.sign(self.counts[:, 1] - self.counts[:, 0]) * (0.5 - rate)
        return 0.5 + self.matches(new) @ (seen - 0.5), rate

    def model(self) -> pm.Model:
        """Only the instances seen: the data say nothing of the rest, each a fair coin."""
        with pm.Model(model=None) as model:
            output = pm.Bernoulli("output", 0.5, shape=len(self.instances))
            noises.observe_labels(output[self.instance_of], self.labels, self.noise)
        return model
