"""Building, cutting and joining column stores."""

from collections.abc import Iterable

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.columns import MISSING_BYTE, Columns, pack

MOST_CELLS = 10**9


class InfiniteValue(SsdError):
    def __init__(self, position: int) -> None:
        super().__init__("A model column is too large to hold as a number; rescale the data.")
        self.position = position

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return InfiniteValue, (self.position,)


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise SsdError(
            f"{rows:,} rows by {columns:,} model columns would need up to "
            f"{rows * columns * 8 / 1e9:,.0f} GB; the limit is {MOST_CELLS:,} cells. "
            "Use fewer terms or fewer levels, or screen first."
        )


def store_blocks(blocks: Iterable[Array], count: int, rows: int) -> tuple[Columns, Array]:
    """Store `count` columns given as the rows of 2-D blocks, and flag those with gaps."""
    # Memory that is reserved but never written costs nothing.
    store = Columns(
        np.empty((count, rows), np.int8), np.empty((count, rows)), np.empty(count, np.int64)
    )
    filled, gaps = np.zeros(2, np.int64), np.zeros(count, bool)
    for block in blocks:
        kind = block.dtype if block.dtype in (np.int64, np.int8) else np.float64
        view = np.ascontiguousarray(block, kind).view()
        view.flags.writeable = False  # One compiled signature, whoever owns the memory.
        if pack(view, store, filled, gaps) >= 0:
            raise InfiniteValue(int(filled.sum()))
    return Columns(store.narrow[: filled[0]], store.wide[: filled[1]], store.slot), gaps


def column_values(store: Columns, j: int) -> Array:
    """Column j as floats, with NaN where missing. Do not write to it."""
    slot = store.slot[j]
    if slot < 0:
        return store.wide[~slot]
    return np.where(store.narrow[slot] == MISSING_BYTE, np.nan, store.narrow[slot])


def erase_column(store: Columns, j: int) -> None:
    slot = store.slot[j]
    (store.wide[~slot] if slot < 0 else store.narrow[slot]).fill(0)


def rows_of(store: Columns, columns: Array, count: int) -> Array:
    """The first rows of some columns as they are stored, (columns, rows)."""
    slots = store.slot[columns]
    block = np.empty((slots.size, min(count, store.narrow.shape[1])))
    narrow = slots >= 0
    block[narrow] = store.narrow[slots[narrow], :count]
    block[~narrow] = store.wide[~slots[~narrow], :count]
    return block


def pick_columns(store: Columns, columns: Array) -> Columns:
    return store._replace(slot=store.slot[columns])


def take_rows(store: Columns, rows: Array) -> Columns:
    return Columns(store.narrow.take(rows, axis=1), store.wide.take(rows, axis=1), store.slot)


def join_columns(left: Columns, right: Columns) -> Columns:
    def stack(a: Array, b: Array) -> Array:
        return np.concatenate([a, b]) if len(a) and len(b) else (a if len(a) else b)

    shift = np.where(right.slot >= 0, len(left.narrow), -len(left.wide))
    slot = np.concatenate([left.slot, right.slot + shift])
    return Columns(stack(left.narrow, right.narrow), stack(left.wide, right.wide), slot)
