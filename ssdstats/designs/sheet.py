"""The columns of a run sheet that are not factors: the run's number and its block."""

import datetime
import itertools
import re

import numpy as np
import polars as pl

from ssdstats.frame.set_aside import RUN_NAMES, are_run_numbers
from ssdstats.rows.cells import NotAVariable, read_column

BLOCK = "block"


def block_labels(blocks: int) -> list[str]:
    """Text, so that they are still a factor when read back from a file."""
    return [f"B{number + 1}" for number in range(blocks)]


def run_column(table: pl.DataFrame) -> str | None:
    """The one that numbers the runs."""
    for name in table.columns:
        if name.strip().casefold() in RUN_NAMES:
            try:
                values = read_column(table.get_column(name))
            except NotAVariable:
                continue
            if values.levels is None and are_run_numbers(name, values.numbers):
                return name
    return None


def block_column(table: pl.DataFrame) -> str | None:
    return next((name for name in table.columns if name.strip().casefold() == BLOCK), None)


def next_runs(column: pl.Series, count: int) -> pl.Series:
    last = int(np.nanmax(read_column(column).numbers))
    return _like(column, pl.Series(np.arange(last + 1, last + count + 1)))


def next_block(column: pl.Series, count: int) -> pl.Series:
    """One that is not in the column, named as those are."""
    used = column.drop_nulls().unique(maintain_order=True).to_list()
    if used and column.dtype.is_numeric():
        return _like(column, pl.Series([max(used) + 1] * count))
    if used and column.dtype in (pl.Date, pl.Datetime):
        return _like(column, pl.Series([max(used) + datetime.timedelta(days=1)] * count))
    labels = [str(label).strip() for label in used]
    numbered = re.fullmatch(r"(.*?)(\d+)", labels[-1]) if labels else None
    stem, last = numbered.groups() if numbered else ("follow-up ", "0")
    fresh = (f"{stem}{number:0{len(last)}}" for number in itertools.count(int(last) + 1))
    label = next(own for own in fresh if own not in labels)
    kind = column.dtype if column.dtype == pl.Categorical else pl.String
    return pl.Series(column.name, [label] * count, kind)


def _like(column: pl.Series, values: pl.Series) -> pl.Series:
    """Of the column's own type if that can hold the values, so that the sheets can be joined."""
    same = values.cast(column.dtype, strict=False)
    return (values if same.has_nulls() else same).alias(column.name)
