"""A response as it comes from the table, and the checks that several families make of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.rows.cells import Values, read_column
from ssdstats.rows.observations import Observations

MOST_WEIGHT = 10**10
MOST_COUNT = 1e15


def labels_of(values: Values, distinct: Array) -> list[str]:
    return list(map(values.label, distinct.tolist()))


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseColumns:
    """All that a family reads its observations from. A family gets only the complete rows."""

    name: str
    values: Values
    failures: Array | None = None  # of cbind(); `values` are then its successes
    parts: Sequence[str] = ()  # the names of those two
    time: Array | None = None  # of Surv(); `values` are then its status
    weights: Array | None = None  # the column that `weights=` names
    repeats: Array  # how many rows each stands for, weights aside
    offset: Array | None = None
    event: object = None

    @property
    def frequency(self) -> Array:
        return self.repeats if self.weights is None else self.repeats * self.weights

    @property
    def missing(self) -> Array:
        numbers = self.values.numbers
        other = self.time if self.failures is None else self.failures
        return np.isnan(numbers if other is None else numbers + other)

    @property
    def untried(self) -> Array:
        """Flags the rows with neither a success nor a failure."""
        if self.failures is None:
            return np.zeros(self.repeats.size, bool)
        return (self.values.numbers == 0) & (self.failures == 0)

    def take(self, rows: Array) -> ResponseColumns:
        if rows.size == self.repeats.size:
            return self
        return replace(
            self,
            values=replace(self.values, numbers=self.values.numbers[rows]),
            failures=None if self.failures is None else self.failures[rows],
            time=None if self.time is None else self.time[rows],
            weights=None if self.weights is None else self.weights[rows],
            repeats=self.repeats[rows],
        )

    def observed(self, y: Array, **others: Any) -> Observations:
        own: dict[str, Any] = {"frequency": self.frequency} | others
        observations = Observations(name=self.name, y=y, offset=self.offset, **own)
        if observations.total > MOST_WEIGHT:
            what = "weights" if observations.trials is None else "trials"
            raise SsdError(f"The {what} sum to more than the limit, {MOST_WEIGHT:,}.")
        return observations

    def check_variation(self) -> None:
        numbers = self.values.numbers
        if numbers.min() == numbers.max():
            only = labels_of(self.values, numbers[:1])[0]
            raise SsdError(
                f"The response {self.name!r} is {only!r} in every row used: nothing to explain."
            )

    def two_values(self) -> Array | None:
        """The lower and the higher, if there are no others."""
        numbers = self.values.numbers
        ends = np.array([numbers.min(), numbers.max()])
        at_ends = np.count_nonzero(numbers == ends[0]) + np.count_nonzero(numbers == ends[1])
        return ends if at_ends == numbers.size else None


def read_numbers(response: ResponseColumns, family: str) -> Observations:
    observations = response.observed(response.values.numbers.copy())
    if not observations.varies:
        response.check_variation()
    if response.event is not None:
        raise SsdError(f"event= is for a yes/no response, not for family={family!r}.")
    if response.values.levels is not None:
        found = listing(response.values.levels, 4, quote=True)
        raise SsdError(
            f"family={family!r} needs a numeric response, but {response.name!r} holds {found}."
        )
    return observations


def check_counts(numbers: Array, complaint: str, advice: str = "") -> None:
    wrong = (numbers < 0) | (numbers > MOST_COUNT) | (np.abs(numbers - np.round(numbers)) > 1e-9)
    if wrong.any():
        raise SsdError(f"{complaint} {numbers[wrong][0]:g}.{advice}")


def read_weights(column: pl.Series) -> Array:
    """NaN where missing."""
    values = read_column(column)
    complaint = f"Weights are frequencies (whole numbers of rows), but {column.name!r} holds"
    if values.levels is not None:
        raise SsdError(f"{complaint} {listing(values.levels, 3, quote=True)}.")
    advice = " For survey or inverse-probability weights, pass sampling_weights= instead."
    check_counts(values.numbers, complaint, advice)
    return np.round(values.numbers)
