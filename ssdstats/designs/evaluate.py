"""Judging anyone's design."""

from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.designs.design import Design
from ssdstats.designs.make import default_names, most_levels
from ssdstats.designs.sheet import block_column
from ssdstats.errors import SsdError, check_count, listing
from ssdstats.frame.outcomes import empty_rows
from ssdstats.frame.set_aside import named_like_identifier
from ssdstats.frame.table import as_table
from ssdstats.public import public
from ssdstats.rows.cells import Values, read_column, take, to_factor, without_unused_levels

_MOST_FACTORS = 3000
_MOST_LEVELS = 6000  # in all
_LOW_WORDS = ("-", "low", "lo", "l", "off")


def _codes(name: str, values: Values) -> Array:
    factor = to_factor(values)
    labels = factor.levels or ()
    most = most_levels(factor.numbers.size)
    if np.isnan(factor.numbers).any():
        raise SsdError(f"Every run needs a level of every factor, but {name!r} has missing values.")
    if not 2 <= len(labels) <= most:
        raise SsdError(
            f"A factor in these runs needs 2 to {most} levels, but {name!r} has {len(labels)}: "
            f"{listing(labels)}. Leave out any column that is not a factor."
        )
    codes = factor.numbers.astype(np.int64)
    is_sorted_text = values.levels is not None and not factor.ordered
    low_is_last = is_sorted_text and len(labels) == 2 and labels[1].casefold() in _LOW_WORDS
    return 1 - codes if low_is_last else codes


@public
def evaluate_design(frame: Any) -> Design:
    """Judge any design: its balance, its overlaps against their bound, and its aliasing.

    Args:
        frame: A table or a 2-D array with a column per factor, at any levels. A column of run
            numbers is set aside, and one named `block` holds the blocks.

    >>> ssd.evaluate_design(ssd.load_design("cyclic_6x10").run_sheet()).glance()["es2"].item()
    4.0
    """
    if isinstance(frame, Design):
        return frame
    if isinstance(frame, np.ndarray | list) and np.ndim(frame) == 2:
        frame = pl.DataFrame(np.asarray(frame), default_names(len(frame[0])), orient="row")
    table = as_table(frame)
    check_count("The number of factors", table.width, 2, _MOST_FACTORS)
    every = np.arange(table.height)
    table = table.filter(~np.isin(every, empty_rows(table, every)))
    block = block_column(table)
    blocks = None
    columns = []
    levels = []
    aside = []
    for column in table:
        values = without_unused_levels(read_column(column))
        count = len(to_factor(values).levels or ())
        numbers_runs = count == table.height > 2 and named_like_identifier(column.name)
        if not count or numbers_runs or (column.name == block and count == 1):
            aside.append(column.name)
            continue
        codes = _codes(column.name, values)
        own = take(column, np.unique(codes, return_index=True)[1])
        if column.name == block:
            blocks = take(own, codes)
        else:
            columns.append(codes)
            levels.append(own)
    check_count("The number of factors", len(levels), 2, _MOST_FACTORS)
    check_count("The number of levels in all", sum(map(len, levels)), 4, _MOST_LEVELS)
    return Design(
        codes=np.column_stack(columns),
        levels=levels,
        construction="given",
        blocks=blocks,
        notes=(f"Set aside as empty or as run numbers: {listing(aside)}.",) if aside else (),
    )
