"""Reading a formula's variables from a table into one column store."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import Variable, label_of
from ssdstats.frame.table import Header
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import InfiniteValue, column_values, row_values, store_blocks
from ssdstats.rows.cells import (
    NotAVariable,
    Values,
    check_finite,
    read_column,
    take,
)

_PLAIN_NUMBERS = {
    pl.Float64,
    pl.Float32,
    pl.Int64,
    pl.Int32,
    pl.Int16,
    pl.Int8,
    pl.UInt32,
    pl.UInt16,
    pl.UInt8,
}
_IDENTIFIER = re.compile(
    r"(?i:|unnamed.*|__unnamed__\d+|row_?(names?|n[or]|num(ber)?)?|index|obs|no|nr"
    r"|(patient|pat|pt|subject|case|record|run)[\W_]?(id|n[or]|num(ber)?)?|(.*[\W_])?id([\W_].*)?)"
    r"|.*[a-z](ID|Id)"
)
_MOST_LEVELS_THROUGH_DOT = 100
_TALL = 2000  # From this many rows, columns are read in place one by one, not copied in blocks.


@dataclass(eq=False)
class Reader:
    """Reads variables from some rows of a table, noting what it finds."""

    header: Header
    rows: Array | None = None
    training: bool = True
    levels: dict[int, tuple[str, ...]] = field(default_factory=dict)
    unusable: dict[int, NotAVariable] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # by column

    @property
    def height(self) -> int:
        return self.header.table.height if self.rows is None else self.rows.size

    def column(self, name: str) -> pl.Series:
        role = "The formula" if self.training else "The model"
        column = self.header.table.to_series(self.header.position[self.header.find(name, role)])
        return column if self.rows is None else take(column, self.rows)

    def values(self, variable: Variable, as_factor: bool = False) -> Values:
        if isinstance(variable, Call):
            return variable.evaluate(self.values, self.training)
        values = read_column(self.column(variable), as_factor)
        if values.note:
            self.notes[variable] = values.note
        return values

    def offset(self, offsets: Sequence[Call]) -> Array | None:
        """Their sum, NaN where any is missing."""
        if not offsets:
            return None
        return np.sum([call.arguments(self.values, count=1)[0] for call in offsets], axis=0)

    def store(self, variables: Sequence[Variable]) -> tuple[Columns, Array]:
        """A column of ones, then the variables; and which of the variables have gaps."""
        try:
            store, gaps = store_blocks(self._blocks(variables), len(variables) + 1, self.height)
        except InfiniteValue as error:
            self.values(variables[error.position - 1])  # Raises the error that names the value.
            raise
        return store, gaps[1:]

    def _blocks(self, variables: Sequence[Variable]) -> Iterator[Array]:
        yield np.ones((1, self.height), np.int8)
        table, position = self.header.table, self.header.position
        numeric = [type(dtype) in _PLAIN_NUMBERS for dtype in table.dtypes] + [False]
        places = [position.get(variable, -1) for variable in variables]  # type: ignore[arg-type]
        start = 0
        names = cast(Sequence[str], variables)
        for plain, run in itertools.groupby(map(numeric.__getitem__, places)):
            stop = start + len(list(run))
            if not plain:
                yield from (self._general(v, variables[v])[None] for v in range(start, stop))
            elif table.height >= _TALL:
                columns = (table.to_series(place).to_numpy() for place in places[start:stop])
                yield from ((c if self.rows is None else c[self.rows])[None] for c in columns)
            else:
                width = 100_000 // max(table.height, 1)
                for first in range(start, stop, width):
                    block = table[names[first : min(first + width, stop)]].to_numpy()
                    yield (block if self.rows is None else block[self.rows]).T
            start = stop

    def _general(self, v: int, variable: Variable) -> Array:
        try:
            values = self.values(variable)
        except NotAVariable as error:
            self.unusable[v] = error
            return np.zeros(self.height)
        check_finite(label_of(variable), values.numbers)
        if values.levels is not None:
            self.levels[v] = values.levels
        return values.numbers


def named_like_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name.strip()) is not None


def reasons_to_set_aside(
    reader: Reader,
    variables: Sequence[Variable],
    named: frozenset[Variable],
    store: Columns,
    gaps: Array,
    weights: Array,
) -> dict[int, str]:
    """Variables that cannot be predictors, each with the reason."""
    reasons = {}
    for v, error in reader.unusable.items():
        if variables[v] in named:
            raise error
        reasons[v] = error.kind
    for v in np.flatnonzero(gaps).tolist():
        if np.isnan(column_values(store, v + 1)).all():
            reasons[v] = "empty"
    # Two rows rule out most columns of a wide table, sparing a look at each name.
    a, b = (row_values(store, row)[1:] for row in (0, -1))
    plausible = np.flatnonzero(gaps | ((a != b) & (a % 1 == 0))).tolist()
    suspects = [v for v in plausible if named_like_identifier(label_of(variables[v]))]
    for v in {*reader.levels, *suspects} - reasons.keys():
        if variables[v] in named:
            continue
        numbers = column_values(store, v + 1)
        present = ~np.isnan(numbers)
        count = weights[present].sum()
        if v in reader.levels:
            distinct = len(reader.levels[v])
            if distinct == count > 3 or distinct > max(count / 2, 10):
                reasons[v] = "identifier-like text"
            elif distinct > _MOST_LEVELS_THROUGH_DOT:
                reasons[v] = f"text with over {_MOST_LEVELS_THROUGH_DOT} levels; name it to use it"
        elif (numbers[present] % 1 == 0).all() and np.unique(
            numbers[present]
        ).size == present.sum() > 2:
            reasons[v] = "an identifier"
    return reasons
