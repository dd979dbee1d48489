"""The user's table: converting it to polars, and finding its columns by name."""

import difflib
import re
from typing import Any

import polars as pl

from ssdstats.errors import SsdError
from ssdstats.forking import before_using_polars
from ssdstats.lazy import cached_property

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
        if type(data).__module__.startswith("pandas") and data.ndim == 2:
            return _from_pandas(data)
        return pl.DataFrame(data)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise SsdError(f"data could not be made into a table: {error}") from error


def _from_pandas(data: Any) -> pl.DataFrame:
    columns = []
    for name, named in data.items():
        values = named.rename(None)
        if values.dtype == "category":
            levels = [str(level) for level in values.cat.categories]
            column = pl.Series(levels, dtype=pl.String).append(pl.Series([None], dtype=pl.String))
            column = column.gather(values.cat.codes.to_numpy().astype(int))
            # pandas sorts categories by itself, so only another order is the user's choice.
            chosen = values.cat.ordered or not values.cat.categories.is_monotonic_increasing
            numbered = values.cat.categories.dtype.kind in "iuf" and levels != sorted(levels)
            column = column.cast(pl.Enum(levels) if chosen or numbered else pl.Categorical)
        elif values.dtype == object:  # Cells of several types, as spreadsheets give.
            column = pl.Series(values.astype("string"))
        else:
            column = pl.Series(values.sparse.to_dense() if hasattr(values, "sparse") else values)
        columns.append(column.alias(str(name)))
    return pl.DataFrame(columns)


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
