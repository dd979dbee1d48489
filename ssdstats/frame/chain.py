"""A formula that remembers the selection that it came from, and the rows which that one saw."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.frame.formula import Formula, TermKey, columns_of


@dataclass(frozen=True, eq=False)
class Source:
    """A selection, as a formula remembers it."""

    result: Any  # Results live in a higher layer.
    label: str
    terms: frozenset[TermKey]  # that it passed on


class SelectedFormula(str):
    """Text like any other. A copy or a pickle of it is plain text, and holds no data."""

    source: Source
    table: pl.DataFrame | pl.LazyFrame  # that the selection saw

    def __new__(cls, text: str, source: Source, table: pl.DataFrame | pl.LazyFrame) -> Self:
        formula = super().__new__(cls, text)
        formula.source = source
        formula.table = table
        return formula

    def __add__(self, more: str) -> SelectedFormula:
        """More terms do not undo the selection of the others."""
        return SelectedFormula(str(self) + more, self.source, self.table)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


@dataclass(frozen=True, eq=False)
class EarlierStage:
    """The selection that chose an analysis's terms, from rows that the analysis uses again."""

    source: Source
    rows: Array | None  # each row's place in the source's table, if not its own


def earlier_stage(
    text: object, formula: Formula, data: Any, table: pl.DataFrame | None
) -> EarlierStage | None:
    """None if the formula was typed, or if the rows are new to the selection.

    `table` is `data` once collected. A stream has none, and is not read again to compare it.
    """
    if not isinstance(text, SelectedFormula):
        return None
    source = text.source
    earlier = text.table
    if data is earlier:
        return EarlierStage(source, None)
    if table is None:
        return None
    if isinstance(earlier, pl.LazyFrame):  # It may be far too large to hold whole.
        names = earlier.collect_schema().names()
        wanted = set(table.columns)
        earlier = earlier.select(
            pl.nth(k) for k, name in enumerate(names) if name in wanted
        ).collect()
    rows = _same_rows(table, earlier, columns_of(formula.response))
    return None if rows is None else EarlierStage(source, rows)


def _same_rows(
    later: pl.DataFrame, earlier: pl.DataFrame, response: tuple[str, ...]
) -> Array | None:
    """Where each row of the later table is in the earlier, if all of them are there.

    Columns may have been added, dropped or rescaled, or else rows reordered or left out.
    """
    later_types = later.schema
    earlier_types = earlier.schema
    shared = [name for name, kind in earlier_types.items() if later_types.get(name) == kind]
    if not set(response) <= set(shared) or later.height > earlier.height:
        return None
    if later.height == earlier.height:
        equal = {name for name in shared if later.get_column(name).equals(earlier.get_column(name))}
        others = len(shared) - len(response)
        if equal >= set(response) and 2 * (len(equal) - len(response)) >= others:
            return np.arange(later.height)
    later_keys, earlier_keys = _row_keys(later, shared), _row_keys(earlier, shared)
    # Among a few common patterns, new rows would be found by chance.
    if later.height < earlier.height and 2 * earlier_keys["key"].n_unique() < earlier.height:
        return None
    matched = later_keys.join(
        earlier_keys.with_row_index(), on=["key", "repeat"], how="left", maintain_order="left"
    )["index"]
    return None if matched.has_nulls() else matched.to_numpy().astype(np.int64)


def _row_keys(table: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """A hash of each row, and how often that has occurred before."""
    columns = [table.get_column(name).alias(str(k)) for k, name in enumerate(names)]
    hashable = [
        column for column in columns if not (column.dtype.is_nested() or column.dtype.is_object())
    ]
    keys = pl.DataFrame({"key": pl.DataFrame(hashable).hash_rows()})
    return keys.with_columns(repeat=pl.int_range(pl.len()).over("key"))
