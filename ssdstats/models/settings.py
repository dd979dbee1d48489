"""The values that one of the fitted columns could be set to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.formula import columns_of
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.table import nearest_name
from ssdstats.rows.cells import Values, read_column, take, without_unused_levels
from ssdstats.rows.quantiles import interpolated_quantiles, weighted_quantiles

_QUARTILES = np.array([0.25, 0.75])
_MOST_CODES = 30  # With no more values, a column that is made a factor holds codes.
_GRID = 60
_TRIMMED = 0.005  # of the rows at each end, which would stretch a plot over empty space


def column_named(frame: ModelFrame, name: str) -> str:
    """The column of that name, or the only one in the term of that name."""
    formula = frame.formula
    columns = [
        own for variable in (*formula.variables, *formula.fixtures) for own in columns_of(variable)
    ]
    if name in columns:
        return name
    if name in formula.variable_labels:
        own = columns_of(formula.variables[formula.variable_labels.index(name)])
        if len(own) == 1:
            return own[0]
    hint = f" The nearest is {nearest_name(str(name), columns)!r}." if columns else ""
    raise SsdError(f"{name!r} is not a column among the model's predictors.{hint}")


@dataclass(frozen=True, eq=False)
class Settings:
    frame: ModelFrame
    column: str

    @cached_property
    def values(self) -> Values:
        """Of the fitted rows."""
        own = take(self.frame.data.get_column(self.column), self.frame.rows)
        return without_unused_levels(read_column(own, counts=self.frame.frequency))

    @cached_property
    def _present(self) -> tuple[Array, Array]:
        numbers = self.values.numbers
        return numbers[~np.isnan(numbers)], self.frame.observations.weights[~np.isnan(numbers)]

    @cached_property
    def levels(self) -> list[Any] | None:
        """The reference first; None for a measurement."""
        frame = self.frame
        formula = frame.formula
        factors = [
            frame.levels[v]
            for v in frame.levels
            if columns_of(formula.variables[v]) == (self.column,)
        ]
        is_stratum = formula.strata is not None and self.column in formula.strata.columns
        distinct = np.unique(self._present[0]).tolist()
        is_coded = (factors or is_stratum) and len(distinct) <= _MOST_CODES
        if not (self.values.levels or is_coded or len(distinct) <= 2):
            return None
        reference = factors[0][0] if factors else None
        distinct.sort(key=lambda number: self.values.label(number) != reference)
        if self.values.levels:
            return list(map(self.values.label, distinct))
        return list(map(bool, distinct)) if self.values.logical else distinct

    def usual_pair(self, low: Any, high: Any) -> tuple[Any, Any]:
        """Whichever was not given: one of two levels, the reference, or a quartile."""
        if low is not None and high is not None:
            return low, high
        if self.levels is None:
            first, second = interpolated_quantiles(*self._frequencies, _QUARTILES).tolist()
            if first == second:
                raise SsdError(
                    f"Both quartiles of {self.column!r} are {first:g}. Give low= and high=."
                )
            return first if low is None else low, second if high is None else high
        first = self.levels[0]
        if len(self.levels) == 2:
            first, second = self.levels[:: -1 if low == self.levels[1] or high == first else 1]
            return first if low is None else low, second if high is None else high
        if high is None:
            raise SsdError(
                f"{self.column!r} has the levels {listing(self.levels, quote=True)}. Say which to "
                "compare, with low= and high=."
            )
        return first, high

    @property
    def _frequencies(self) -> tuple[Array, Array]:
        return self._present[0], self.frame.frequency[~np.isnan(self.values.numbers)]

    @property
    def median(self) -> float:
        return float(weighted_quantiles(*self._present, np.array([0.5]))[0])

    @property
    def grid(self) -> Array:
        ends = weighted_quantiles(*self._frequencies, np.array([_TRIMMED, 1 - _TRIMMED]))
        low, high = ends if np.ptp(ends) else np.sort(self._present[0])[[0, -1]]
        return np.linspace(low, high, _GRID)
