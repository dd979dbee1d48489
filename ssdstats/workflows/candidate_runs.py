"""The runs that an experiment could make next, and what each posterior draw expects of them."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.formula import columns_of, label_of
from ssdstats.methods.bayes_screen import BayesScreenResult
from ssdstats.models.experiment import MOST_LEVELS
from ssdstats.numerics.columns import store_blocks
from ssdstats.numerics.regression import columns_only, dense
from ssdstats.rows.cells import take

_CONTINUOUS_LEVELS = 5
_LEAST_NOISE = 1e-9
_BLOCK_SPREAD = 5.0  # of a new block's effect on the link; far more than any factor's


class Forecast(NamedTuple):
    """Of some runs' outcomes."""

    deviations: Array  # (runs, draws): of the mean, scaled so that products are covariances
    noise: Array  # the variance about that mean


@dataclass(frozen=True, eq=False)
class CandidateRuns:
    """Runs are codes, (runs, factors), which index the values that each factor has had."""

    result: BayesScreenResult
    bookkeeping: Collection[str]  # columns that the experimenter does not set
    in_new_block: bool

    @cached_property
    def _columns(self) -> list[str]:
        """That each variable reads."""
        variables = self.result.frame.formula.variables
        for variable in variables:
            if len(columns_of(variable)) > 1:
                raise SsdError(
                    f"follow_up cannot set {label_of(variable)}; write an interaction with ':'."
                )
        return [columns_of(variable)[0] for variable in variables]

    @cached_property
    def factors(self) -> list[str]:
        return [name for name in dict.fromkeys(self._columns) if name not in self.bookkeeping]

    @cached_property
    def _values(self) -> Array:
        frame = self.result.frame
        return np.array([frame.values(v) for v in range(len(self._columns))])

    @cached_property
    def _rows(self) -> list[Array]:
        """For each factor, a row for each level; a few, if it is continuous."""
        choices = []
        for name in self.factors:
            v = self._columns.index(name)
            distinct, rows = np.unique(self._values[v], return_index=True)
            rows = rows[~np.isnan(distinct)]
            if rows.size > MOST_LEVELS and v not in self.result.frame.levels:
                rows = rows[np.linspace(0, rows.size - 1, _CONTINUOUS_LEVELS).round().astype(int)]
            choices.append(rows)
        return choices

    @cached_property
    def levels(self) -> list[pl.Series]:
        """As the table holds them."""
        frame = self.result.frame
        pairs = zip(self.factors, self._rows, strict=True)
        return [take(frame.data.get_column(name), frame.rows[rows]) for name, rows in pairs]

    @cached_property
    def counts(self) -> Array:
        return np.array([rows.size for rows in self._rows])

    @cached_property
    def _lookup(self) -> tuple[Array, Array]:
        """Each variable's factor, and its value at each code. Bookkeeping stays as it was last."""
        place = {name: k for k, name in enumerate(self.factors)}
        values = np.repeat(self._values[:, -1:], self.counts.max(), axis=1)
        for v, name in enumerate(self._columns):
            if name in place:
                rows = self._rows[place[name]]
                values[v, : rows.size] = self._values[v, rows]
        return np.array([place.get(name, 0) for name in self._columns]), values

    @cached_property
    def _draws(self) -> Array:
        return self.result.frame.basis.unwhiten(self.result.posterior.draws[:, :-1])

    def _links(self, runs: Array) -> Array:
        frame = self.result.frame
        factor_of, lookup = self._lookup
        values = np.take_along_axis(lookup, runs.T[factor_of], axis=1)
        store, gaps = store_blocks([np.ones((1, len(runs))), values], 1 + len(values), len(runs))
        training = frame.regression.problem
        problem = columns_only(frame.spec.encode(store, gaps[1:]), training.center, training.scale)
        return dense(problem, frame.basis.columns).T @ self._draws.T

    def forecast(self, runs: Array) -> Forecast:
        """Each run has the usual number of trials. A new block is one more way to deviate."""
        frame = self.result.frame
        family = frame.family
        means, variances = family.on_even_scale(family.mean(self._links(runs)))
        sigma = self.result.posterior.draws[:, -1]
        trials = frame.observations.total / frame.n
        noise = variances @ sigma**2 / sigma.size * self.result.dispersion / trials + _LEAST_NOISE
        deviations = (means - means.mean(axis=1, keepdims=True)) / np.sqrt(sigma.size)
        if self.in_new_block:
            deviations = np.column_stack([deviations, np.full(len(runs), _BLOCK_SPREAD)])
        return Forecast(deviations, noise)
