"""Building, cutting and joining column stores."""

from collections.abc import Iterable, Sequence

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.columns import ENTRY, MISSING_BYTE, SPARSE, Columns, list_nonzero, pack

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
    filled = np.zeros(2, np.int64)
    gaps = np.zeros(count, bool)
    for block in blocks:
        kind = block.dtype if block.dtype in (np.int64, np.int8) else np.float64
        view = np.ascontiguousarray(block, kind).view()
        view.flags.writeable = False  # One compiled signature, whoever owns the memory.
        if pack(view, store, filled, gaps) >= 0:
            raise InfiniteValue(int(filled.sum()))
    return Columns(store.narrow[: filled[0]], store.wide[: filled[1]], store.slot), gaps


def wide_store(values: Array) -> Columns:
    """Of floats, (columns, rows), which are not copied."""
    return Columns(np.empty((0, values.shape[1]), np.int8), values, ~np.arange(len(values)))


def column_values(store: Columns, j: int) -> Array:
    """Column j as floats, with NaN where missing. Do not write to it."""
    slot = store.slot[j]
    if slot >= SPARSE:
        return np.bincount(*nonzero_values(store, j), store.narrow.shape[1]).astype(float)
    if slot < 0:
        return store.wide[~slot]
    return np.where(store.narrow[slot] == MISSING_BYTE, np.nan, store.narrow[slot])


def nonzero_values(store: Columns, j: int) -> tuple[Array, Array]:
    """The rows in which column j is not zero, and its values there."""
    place = store.slot[j] - SPARSE
    if place >= 0:
        entries = store.entries[store.starts[place] : store.starts[place + 1]]
        return entries["index"], entries["value"]
    values = column_values(store, j)
    return np.flatnonzero(values), values[values != 0]


def erase_column(store: Columns, j: int) -> None:
    slot = store.slot[j]
    (store.wide[~slot] if slot < 0 else store.narrow[slot]).fill(0)


def rows_of(store: Columns, columns: Array, count: int) -> Array:
    """The first rows of some columns as they are stored, (columns, rows)."""
    slots = store.slot[columns]
    block = np.empty((slots.size, min(count, store.narrow.shape[1])))
    narrow, wide = (slots >= 0) & (slots < SPARSE), slots < 0
    block[narrow] = store.narrow[slots[narrow], :count]
    block[wide] = store.wide[~slots[wide], :count]
    for k in np.flatnonzero(slots >= SPARSE):
        block[k] = column_values(store, columns[k])[:count]
    return block


def pick_columns(store: Columns, columns: Array) -> Columns:
    return store._replace(slot=store.slot[columns])


def take_rows(store: Columns, rows: Array) -> Columns:
    """Of variables, which are never sparse."""
    return Columns(store.narrow.take(rows, axis=1), store.wide.take(rows, axis=1), store.slot)


def _stacked(parts: Sequence[Array]) -> Array:
    """A lone part is not copied."""
    filled = [part for part in parts if len(part)] or parts[:1]
    return np.concatenate(filled) if len(filled) > 1 else filled[0]


def join_columns(*stores: Columns) -> Columns:
    slots = []
    starts = [np.zeros(1, np.int64)]
    narrow = wide = listed = entries = 0  # in the stores so far
    for store in stores:
        shift = np.where(store.slot >= 0, narrow, -wide)
        shift[store.slot >= SPARSE] = listed
        slots.append(store.slot + shift)
        starts.append(entries + store.starts[1:])
        narrow += len(store.narrow)
        wide += len(store.wide)
        listed += store.starts.size - 1
        entries += store.entries.size
    return Columns(
        narrow=_stacked([store.narrow for store in stores]),
        wide=_stacked([store.wide for store in stores]),
        slot=np.concatenate(slots),
        entries=_stacked([store.entries for store in stores]),
        starts=np.concatenate(starts),
    )


def replace_columns(store: Columns, columns: Array, *new: Columns) -> Columns:
    joined = join_columns(store, *new)
    slot = store.slot.copy()
    slot[columns] = joined.slot[slot.size :]
    return joined._replace(slot=slot)


def sparse_store(entries: Array, counts: Array, rows: int) -> Columns:
    """From the entries of each column in turn, and the number that each has."""
    slot = SPARSE + np.arange(counts.size)
    starts = np.append(0, np.cumsum(counts, dtype=np.int64))
    return Columns(np.empty((0, rows), np.int8), np.empty((0, rows)), slot, entries, starts)


def as_entries(rows: Array, values: Array | float) -> Array:
    entries = np.empty(rows.size, ENTRY)
    entries["index"] = rows
    entries["value"] = values
    return entries


def _rows_by_code(codes: Array) -> Array:
    """In a small type, numpy sorts them in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def indicator_store(codes: Array, levels: list[int]) -> Columns:
    """A sparse column for each of these codes, which ascend."""
    counts = np.bincount(codes, minlength=levels[-1] + 1)
    is_listed = np.zeros(counts.size, bool)
    is_listed[levels] = True
    rows = _rows_by_code(codes)[is_listed.repeat(counts)]
    return sparse_store(as_entries(rows, 1.0), counts[levels], codes.size)


def made_sparse(store: Columns, columns: Array, counts: Array) -> Columns:
    """With these dense columns listed instead, given how many values of each are not zero."""
    if not columns.size:
        return store
    rows = store.narrow.shape[1]
    listed = sparse_store(np.empty(counts.sum(), ENTRY), counts, rows)
    list_nonzero(store, columns, np.empty(rows, np.uint32), listed)
    return replace_columns(store, columns, listed)
