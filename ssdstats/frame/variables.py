"""Reading a formula's variables from a table into one column store."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import Variable, label_of
from ssdstats.frame.scope import Memory, Scope, as_read, reading_of
from ssdstats.frame.table import Header
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import InfiniteValue, store_blocks
from ssdstats.rows.cells import (
    NotAVariable,
    Values,
    as_typed,
    read_column,
    read_like,
    take,
    without_unused_levels,
)

_NUMBER_TYPES = {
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
_BLOCK_CELLS = 60_000  # They stay in the cache. A column that fills a block is read in place.


@dataclass(eq=False)
class Reader:
    """Reads variables from some rows of a table, noting what it finds.

    For a fit it has the rows' frequencies, and fills `memory`. Without them it reads new rows,
    as that memory says.
    """

    header: Header
    rows: Array | None = None
    frequency: Array | None = None
    memory: dict[Variable, Memory] = field(default_factory=dict)
    levels: dict[int, tuple[str, ...]] = field(default_factory=dict)
    unusable: dict[int, NotAVariable] = field(default_factory=dict)
    temporal: set[int] = field(default_factory=set)
    notes: dict[str, str] = field(default_factory=dict)  # by column

    @property
    def height(self) -> int:
        return self.header.table.height if self.rows is None else self.rows.size

    def column(self, name: str) -> pl.Series:
        role = "The model" if self.frequency is None else "The formula"
        column = self.header.table.to_series(self.header.position[self.header.find(name, role)])
        return column if self.rows is None else take(column, self.rows)

    def _scope(self, variable: Variable) -> Scope:
        if self.frequency is not None:
            self.memory[variable] = Memory()
        return Scope(label_of(variable), self.memory.get(variable) or Memory(), self.frequency)

    def values(self, variable: Variable) -> Values:
        scope = self._scope(variable)
        if isinstance(variable, Call):
            values = variable.evaluate(scope, self._read_argument)
        else:
            values = self._read(scope, self.column(variable))
        if scope.training:
            scope.memory.logical = values.logical
        return without_unused_levels(values)

    def _read_argument(self, scope: Scope, name: str, as_factor: bool) -> Values:
        return self._read(scope, as_typed(self.column(name)), as_factor)

    def _read(self, scope: Scope, column: pl.Series, as_factor: bool = False) -> Values:
        if not scope.training:  # A column of plain numbers may have left no lesson.
            return read_like(column, as_read(scope.recall({})))
        values = read_column(column, as_factor, self.frequency)
        scope.memory.lessons.append(reading_of(values))
        if values.note:
            self.notes[column.name] = values.note
        return values

    def arguments(self, call: Call, count: int) -> list[Array]:
        return call.arguments(self._scope(call), self._read_argument, count)

    def time_and_status(self, call: Call) -> tuple[Array, Values]:
        return call.time_and_status(self._scope(call), self._read_argument)

    def offset(self, offsets: Sequence[Call]) -> Array | None:
        """Their sum, NaN where any is missing."""
        if not offsets:
            return None
        return np.sum([self.arguments(call, count=1)[0] for call in offsets], axis=0)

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
        table = self.header.table
        kinds = [*map(type, table.dtypes), None]
        position = self.header.position
        places = [position.get(variable, -1) for variable in variables]  # type: ignore[arg-type]
        width = max(_BLOCK_CELLS // max(table.height, 1), 1)
        start = 0
        for kind, run in itertools.groupby(map(kinds.__getitem__, places)):
            stop = start + len(list(run))
            if kind in _NUMBER_TYPES:
                for own in itertools.batched(places[start:stop], width, strict=False):
                    joined = pl.concat(map(table.to_series, own)).to_numpy()
                    block = joined.reshape(len(own), table.height)
                    yield block if self.rows is None else block.take(self.rows, axis=1)
            else:
                yield from (self._general(v, variables[v])[None] for v in range(start, stop))
            start = stop

    def _general(self, v: int, variable: Variable) -> Array:
        try:
            values = self.values(variable)
        except NotAVariable as error:
            self.unusable[v] = error
            return np.zeros(self.height)
        if isinstance(variable, str) and self.header.table.get_column(variable).dtype.is_temporal():
            self.temporal.add(v)
        if values.levels is not None:
            self.levels[v] = values.levels
        return values.numbers
