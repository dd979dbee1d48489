"""A response as it comes from the table, and the checks that several families make of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.rows.cells import Values, read_column, to_factor
from ssdstats.rows.observations import Observations

MOST_WEIGHT = 10**10
MOST_COUNT = 1e15


def labels_of(values: Values, distinct: Array) -> list[str]:
    if values.levels is not None:
        return [values.levels[int(code)] for code in distinct]
    return list(to_factor(replace(values, numbers=distinct)).levels or ())


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseColumns:
    """All that a family reads its observations from. Nothing in it is missing."""

    name: str
    values: Values
    weights: Array  # the column that `weights=` names, or ones
    offset: Array | None = None
    event: object = None

    def observed(self, y: Array, **others: Any) -> Observations:
        own: dict[str, Any] = {"frequency": self.weights} | others
        return Observations(name=self.name, y=y, offset=self.offset, **own)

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


def check_counts(numbers: Array, complaint: str) -> None:
    wrong = (numbers < 0) | (numbers > MOST_COUNT) | (np.abs(numbers - np.round(numbers)) > 1e-9)
    if wrong.any():
        raise SsdError(f"{complaint} {numbers[wrong][0]:g}.")


def read_weights(column: pl.Series) -> Array:
    values = read_column(column)
    complaint = f"Weights are frequencies (whole numbers of rows), but {column.name!r} holds"
    if values.levels is not None:
        raise SsdError(f"{complaint} {listing(values.levels, 3, quote=True)}.")
    if np.isnan(values.numbers).any():
        raise SsdError(f"{complaint} missing values.")
    check_counts(values.numbers, complaint)
    if values.numbers.sum() > MOST_WEIGHT:
        raise SsdError(
            f"The weights in {column.name!r} sum to more than the limit, {MOST_WEIGHT:,}."
        )
    return np.round(values.numbers)
