"""Column storage: small whole numbers take one byte, others eight, and rare values a list."""

import math
from typing import Any, NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, leaf

MISSING_BYTE = -128
SPARSE = 1 << 40  # the first slot of a sparse column
_PIECE = 128  # values, whose count fits in a byte, so that 32 are counted at a time
ENTRY = np.dtype([("index", np.uint32), ("value", float)])


class Columns(NamedTuple):
    """Column j is `narrow[slot[j]]`, or `wide[~slot[j]]` if its slot is negative.

    Missing values are MISSING_BYTE in `narrow` and NaN in `wide`. Model columns, which have none,
    may also be sparse. Slot SPARSE + s holds zeros, but for `entries[starts[s]:starts[s + 1]]`.
    """

    narrow: Array  # int8, (columns, rows)
    wide: Array  # float64, (columns, rows)
    slot: Array  # int64, (columns,)
    entries: Array = np.empty(0, ENTRY)  # each column's by ascending row
    starts: Array = np.zeros(1, np.int64)


@helper
def _narrow(values: Array, out: Array) -> tuple[bool, bool]:
    """Returns whether they all fit in a byte, and if so whether any is missing.

    Most columns that do not fit show it early, so the pieces start small.
    """
    misfit = missing = False
    start = 0
    while start < values.size and not misfit:
        stop = 16 * start + 16
        piece, target = values[start:stop], out[start:stop]
        for i in range(piece.size):
            value = piece[i]
            byte = np.int8(value) if (value > -128) & (value < 128) else np.int8(MISSING_BYTE)
            target[i] = byte
            missing |= value != value
            misfit |= (value == value) & ((byte != value) | (byte == MISSING_BYTE))
        start = stop
    return not misfit, missing


@leaf
def pack(block: Array, store: Columns, filled: Array, gaps: Array) -> int:
    """Append each row of `block` to `store`, and flag in `gaps` those with a missing value.

    `filled` counts the narrow and the wide columns so far. Returns the first row of the block
    that holds an infinity, or -1.
    """
    for j in range(len(block)):
        values = block[j]
        position = filled[0] + filled[1]
        fits, missing = _narrow(values, store.narrow[filled[0]])
        if not fits:
            target = store.wide[filled[1]]
            infinite = False
            for i in range(values.size):
                target[i] = values[i]
                missing |= values[i] != values[i]
                infinite |= abs(values[i]) == math.inf
            if infinite:
                return j
        store.slot[position] = filled[0] if fits else ~filled[1]
        filled[0 if fits else 1] += 1
        gaps[position] = missing
    return -1


@helper
def _count_nonzero(values: Array, most: int) -> int:
    count = 0
    length = min(most + 1, _PIECE)
    for start in range(0, values.size, length):
        piece = values[start : start + length]
        own: Any = np.uint8(0)
        for i in range(piece.size):
            own = np.uint8(own + (piece[i] != 0))
        count += own
        if count > most:
            break
    return count


@leaf
def count_nonzero(store: Columns, most: int, out: Array) -> None:
    """Of each dense column. Counting stops once it is past `most`."""
    for j in range(store.slot.size):
        slot = store.slot[j]
        if slot < 0:
            out[j] = _count_nonzero(store.wide[~slot], most)
        elif slot < SPARSE:
            out[j] = _count_nonzero(store.narrow[slot], most)


@helper
def _list_nonzero(values: Array, rows: Array, out: Array) -> None:
    """Every row is noted and then kept or overwritten, since a branch could not be predicted."""
    count = np.uint64(0)
    for i in range(values.size):
        rows[count] = i
        count += np.uint64(values[i] != 0)
    for k in range(out.size):
        out[k]["index"] = rows[k]
        out[k]["value"] = values[rows[k]]


@leaf
def list_nonzero(store: Columns, columns: Array, scratch: Array, out: Columns) -> None:
    """Fill in the entries of `out`, which has room for just those of these dense columns."""
    for k in range(columns.size):
        slot = store.slot[columns[k]]
        entries = out.entries[out.starts[k] : out.starts[k + 1]]
        if slot < 0:
            _list_nonzero(store.wide[~slot], scratch, entries)
        else:
            _list_nonzero(store.narrow[slot], scratch, entries)


@helper
def _describe(values: Array, weights: Array, total: float, probe: Array, out: Array) -> None:
    # Measuring from the first value keeps a timestamp's digits, and a constant's spread at 0.
    origin = 1.0 * values[0]
    mean = 0.0
    for i in range(values.size):
        mean += weights[i] * (values[i] - origin)
    mean = origin + mean / total
    square = signature = 0.0
    for i in range(values.size):
        deviation = values[i] - mean
        square += weights[i] * deviation * deviation
        signature += probe[i] * deviation
    out[0] = mean
    out[1] = math.sqrt(square / total)
    out[2] = signature


@helper
def _describe_sparse(
    entries: Array, weights: Array, totals: tuple[float, float], probe: Array, out: Array
) -> None:
    total, probe_total = totals
    covered = mean = signature = 0.0
    for entry in entries:
        covered += weights[entry["index"]]
        mean += weights[entry["index"]] * entry["value"]
        signature += probe[entry["index"]] * entry["value"]
    is_full = entries.size == weights.size  # A constant's spread must be exactly 0.
    mean /= covered if is_full else total
    square = 0.0 if is_full else (total - covered) * mean * mean
    for entry in entries:
        square += weights[entry["index"]] * (entry["value"] - mean) * (entry["value"] - mean)
    out[0] = mean
    out[1] = math.sqrt(square / total)
    out[2] = signature - mean * probe_total


@leaf
def describe(store: Columns, weights: Array, total: float, probe: Array, out: Array) -> None:
    """Each column's mean, standard deviation (divisor n) and centred product with `probe`."""
    probe_total = 0.0
    for value in probe:
        probe_total += value
    for j in range(store.slot.size):
        slot = store.slot[j]
        if slot >= SPARSE:
            entries = store.entries[store.starts[slot - SPARSE] : store.starts[slot - SPARSE + 1]]
            _describe_sparse(entries, weights, (total, probe_total), probe, out[j])
        elif slot >= 0:
            _describe(store.narrow[slot], weights, total, probe, out[j])
        else:
            _describe(store.wide[~slot], weights, total, probe, out[j])
