"""The user's table: converting it to polars, and finding its columns by name."""

import difflib
import re
import sys
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ssdstats.errors import SsdError
from ssdstats.forking import before_using_polars
from ssdstats.rows.cells import number_label

_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_PADDING = " \t\r\n\xa0\ufeff"


def as_table(data: Any) -> pl.DataFrame:
    """A polars frame that later changes to `data` will not reach."""
    before_using_polars()
    if isinstance(data, pl.DataFrame):
        return data.clone()
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__") or data is None:
        raise SsdError(
            f"data must be a table, not {data!r:.60}. Read a file first, as with polars.read_csv."
        )
    try:
        if isinstance(data, pl.LazyFrame):
            return data.collect()
        if hasattr(type(data), "_asdict"):
            data = data._asdict()
        elif _is_pandas(data):
            return _from_pandas(data if data.ndim == 2 else data.to_frame().T)
        elif isinstance(data, np.void):
            data = np.array([data])
        if isinstance(data, Mapping):
            return pl.DataFrame({str(name): _column(own) for name, own in data.items()})
        if isinstance(data, list) and data and isinstance(data[0], Mapping):
            names = dict.fromkeys(name for row in data for name in row)
            return as_table({name: [row.get(name) for row in data] for name in names})
        return pl.DataFrame(data)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise SsdError(f"data could not be made into a table: {error}") from error


def _is_pandas(data: Any) -> bool:
    return type(data).__module__.startswith("pandas")


def _column(values: Any) -> Any:
    """From a dict's entry. polars repeats a single value, and makes a row if all are such."""
    if _is_pandas(values) and hasattr(values, "__len__"):
        return _from_pandas_column(sys.modules["pandas"].Series(values))
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        return _from_cells(values)
    return values if hasattr(values, "__len__") and np.ndim(values) else _cell(values)


def _cell(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    is_gap = type(value).__name__ in ("NAType", "NaTType") or value != value
    return None if is_gap else value


def _from_cells(cells: Any) -> pl.Series:
    """Cells may differ in type, as spreadsheets give them. Text among numbers makes all text."""
    kinds = set(map(type, cells))
    if len(kinds - {type(None)}) > 1 or not kinds <= {int, float, str, bool, type(None)}:
        cells = list(map(_cell, cells))
        kinds = set(map(type, cells))
    kinds.discard(type(None))
    if len(kinds) < 2:
        return pl.Series(list(cells))
    if all(issubclass(kind, Real | Decimal) for kind in kinds):
        return pl.Series([None if cell is None else float(cell) for cell in cells])
    return pl.Series([None if cell is None else str(cell) for cell in cells])


def _from_pandas(data: Any) -> pl.DataFrame:
    return pl.DataFrame([_from_pandas_column(own).alias(str(name)) for name, own in data.items()])


def _from_pandas_column(values: Any) -> pl.Series:
    values = values.rename(None)
    if values.dtype == object:
        return _from_cells(values.to_numpy())
    if values.dtype == "category":
        return _from_categories(values.cat)
    if str(values.dtype).startswith("period"):
        return pl.Series(values.dt.to_timestamp())
    if str(values.dtype).startswith("interval"):
        return _from_categories(values.astype("category").cat)
    return pl.Series(values.sparse.to_dense() if hasattr(values, "sparse") else values)


def _from_categories(factor: Any) -> pl.Series:
    """pandas sorts categories by itself, so only another order is the user's choice."""
    categories = factor.categories
    numeric = categories.dtype.kind in "iuf"
    levels = list(map(number_label if numeric else str, categories))
    column = pl.Series([*levels, None], dtype=pl.String).gather(factor.codes.to_numpy().astype(int))
    chosen = factor.ordered or not categories.is_monotonic_increasing
    lost_as_text = categories.inferred_type != "string" and levels != sorted(levels)
    return column.cast(pl.Enum(levels) if chosen or lost_as_text else pl.Categorical)


class Header:
    """Finds columns by name, and explains a name that is not there."""

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table
        self.names = table.columns

    @cached_property
    def position(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def match(self, name: str) -> str | None:
        """The column of that name, outer spaces aside."""
        if name in self.position:
            return name
        padded = [own for own in self.names if own.strip(_PADDING) == name.strip(_PADDING)]
        return padded[0] if len(padded) == 1 else None

    def find(self, name: str, role: str = "The formula") -> str:
        found = self.match(name)
        if found is None:
            raise SsdError(f"{role} names {name!r}, which is not a column. {self._cause(name)}")
        return found

    def _cause(self, name: str) -> str:
        def holds_name(text: str, separator: str) -> bool:
            return name in (part.strip(_PADDING + '"') for part in text.split(separator))

        for separator, word in _SEPARATORS.items():
            for own in self.names:
                few = len(self.names) == 1 or (separator != " " and own.count(separator) > 1)
                if few and separator in own and holds_name(own, separator):
                    return (
                        f"The header {own[:60]!r} holds several names, so the file was read with "
                        f"the wrong separator. It uses {word}: pass separator={separator!r}."
                    )
        top = self.table.head(20).select(pl.col(pl.String))
        for number, row in enumerate(top.iter_rows(), start=1):
            if any(holds_name(cell or "", mark) for cell in row for mark in "\n;,\t"):
                return (
                    f"It appears in row {number}, so a title line was read as the header. "
                    "Skip the lines above the names (skip_rows= in polars.read_csv)."
                )
        if not self.names:
            return "The table has no columns."
        nearest = nearest_name(name, self.names)
        is_name = re.fullmatch(r"[\w.]+", nearest)
        return f"The nearest is {nearest!r}{'' if is_name else ', to be written in backticks'}."


def nearest_name(name: str, names: list[str]) -> str:
    folded = {own.casefold(): own for own in names}
    return folded[difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0)[0]]
