"""Column storage: small whole numbers take one byte, everything else eight."""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, leaf

MISSING_BYTE = -128


class Columns(NamedTuple):
    """Column j is `narrow[slot[j]]` if its slot is not negative, else `wide[~slot[j]]`.

    Missing values are MISSING_BYTE in `narrow` and NaN in `wide`.
    """

    narrow: Array  # int8, (columns, rows)
    wide: Array  # float64, (columns, rows)
    slot: Array  # int64, (columns,)


@leaf
def pack(block: Array, store: Columns, filled: Array, gaps: Array) -> int:
    """Append each row of `block` to `store`, and flag in `gaps` those with a missing value.

    `filled` counts the narrow and the wide columns so far. Returns the first row of the block
    that holds an infinity, or -1.
    """
    for j in range(len(block)):
        values = block[j]
        position = filled[0] + filled[1]
        misfits = missing = infinite = start = 0
        while start < values.size and misfits == 0:
            stop = 16 * start + 16
            piece = values[start:stop]
            target = store.narrow[filled[0], start:stop]
            for i in range(piece.size):
                value = piece[i]
                byte = np.int8(value) if (value > -128) & (value < 128) else np.int8(MISSING_BYTE)
                target[i] = byte
                missing += value != value
                misfits += (value == value) & ((byte != value) | (byte == MISSING_BYTE))
            start = stop
        if misfits:
            target = store.wide[filled[1]]
            for i in range(values.size):
                target[i] = values[i]
                missing += values[i] != values[i]
                infinite += abs(values[i]) == math.inf
            if infinite:
                return j
        store.slot[position] = ~filled[1] if misfits else filled[0]
        filled[1 if misfits else 0] += 1
        gaps[position] = missing > 0
    return -1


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


@leaf
def describe(store: Columns, weights: Array, total: float, probe: Array, out: Array) -> None:
    """Each column's mean, standard deviation (divisor n) and centred product with `probe`."""
    for j in range(store.slot.size):
        slot = store.slot[j]
        if slot >= 0:
            _describe(store.narrow[slot], weights, total, probe, out[j])
        else:
            _describe(store.wide[~slot], weights, total, probe, out[j])
