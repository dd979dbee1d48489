"""The one contingency counter, and the exact distribution of a 2x2 table."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.columns import MISSING_BYTE, Columns
from ssdstats.kernels.compiler import helper, kernel, leaf
from ssdstats.kernels.linalg import assign

BY_CHANCE, BY_PEARSON, BY_G = 0, 1, 2  # what makes one table more extreme than another


@leaf
def byte_ranges(narrow: Array, out: Array) -> None:
    """The least and greatest value of each narrow column, missing ones aside."""
    for j in range(len(narrow)):
        values = narrow[j]
        low = np.int8(127)
        high = np.int8(-127)
        for i in range(values.size):
            low = min(low, np.int8(127) if values[i] == MISSING_BYTE else values[i])
            high = max(high, values[i])
        out[j, 0] = low
        out[j, 1] = high


@helper
def _locate(codes: Array, low: int, last: int, stride: int, cell: Array) -> None:
    """Move each row to its level's cell. A missing value is beyond all, and goes `last`."""
    for i in range(cell.size):
        level = np.int32(codes[i]) if codes[i] == codes[i] else np.int32(MISSING_BYTE)
        place = min(np.uint32(level - np.int32(low)), np.uint32(last))
        cell[i] += np.uint32(place * np.uint32(stride))


@leaf
def count(
    store: Columns,
    low: Array,
    levels: int,
    classes: Array,
    weights: Array,
    out: Array,
    scratch: Array,
) -> None:
    """Cross columns with each row of `classes`, adding to out[row, bundle, levels, class, copy].

    A value's level is its excess over `low`; the last level collects missing values. Each bundle
    of consecutive columns is crossed jointly, for one increment a row and not one a column.
    Copies of a cell keep neighbouring rows from waiting on the same counter.
    """
    _, bundles, joint, width, copies = out.shape
    block = scratch.shape[1]
    size = store.slot.size // bundles
    for r in range(len(classes)):
        for start in range(0, weights.size, block):
            amounts = weights[start : start + block]
            own = classes[r, start:]
            places, cell = scratch[0, : amounts.size], scratch[1, : amounts.size]
            for i in range(places.size):
                places[i] = own[i] * copies + (i & (copies - 1))
            for bundle in range(bundles):
                stride = joint * width * copies
                cells = out[r, bundle].reshape(stride)
                assign(cell, places)
                for j in range(bundle * size, (bundle + 1) * size):
                    slot = store.slot[j]
                    stride = stride // levels
                    if slot >= 0:
                        _locate(store.narrow[slot, start:], low[j], levels - 1, stride, cell)
                    else:
                        _locate(store.wide[~slot, start:], low[j], levels - 1, stride, cell)
                for i in range(amounts.size):
                    cells[cell[i]] += amounts[i]


@kernel
def hypergeometric(row: float, column: float, total: float) -> tuple[float, Array]:
    """The first value of the corner cell that has any probability, and the probabilities."""
    mode = np.floor((row + 1) * (column + 1) / (total + 2))
    reach = 200 + 38 * np.sqrt(row * column * (total - row) * (total - column) / total**3)
    first = max(0.0, row + column - total, np.floor(mode - reach))
    chance = np.empty(int(min(row, column, mode + reach) - first) + 1)
    peak = int(mode - first)
    rest = total - row - column
    chance[peak] = whole = 1.0
    for k in range(peak + 1, chance.size):
        a = first + k
        chance[k] = chance[k - 1] * ((row - a + 1) * (column - a + 1) / (a * (rest + a)))
        chance[k] *= chance[k] > 1e-300
        whole += chance[k]
    for k in range(peak - 1, -1, -1):
        a = first + k
        chance[k] = chance[k + 1] * ((a + 1) * (rest + a + 1) / ((row - a) * (column - a)))
        chance[k] *= chance[k] > 1e-300
        whole += chance[k]
    for k in range(chance.size):
        chance[k] /= whole
    return first, chance


@helper
def _extremity(order: int, corner: float, margins: Array, chance: float) -> float:
    """Rises with the statistic, among the 2x2 tables of these (row, column, total) margins."""
    row, column, total = margins[0], margins[1], margins[2]
    excess = corner - row * column / total
    if order == BY_CHANCE:
        return -chance
    if order == BY_PEARSON:
        return abs(excess)
    half_g = 0.0
    for sign, count in (
        (1.0, corner),
        (-1.0, row - corner),
        (-1.0, column - corner),
        (1.0, total - row - column + corner),
    ):
        if count > 0:
            half_g -= count * math.log1p(-sign * excess / count)
    return half_g


@kernel
def exact_tails(corners: Array, order: int, out: Array) -> None:
    """For rows of (corner, row total, column total, total): P(more extreme), P(as extreme)."""
    for t in range(len(corners)):
        margins = corners[t, 1:]
        first, chance = hypergeometric(margins[0], margins[1], margins[2])
        place = int(corners[t, 0] - first)
        own_chance = chance[place] if 0 <= place < chance.size else 0.0
        observed = _extremity(order, corners[t, 0], margins, own_chance)
        rounding = 1e-9 * abs(observed) + (0.0 if order == BY_CHANCE else 1e-12)
        more = equal = 0.0
        for k in range(chance.size):
            difference = _extremity(order, first + k, margins, chance[k]) - observed
            if difference > rounding:
                more += chance[k]
            elif difference >= -rounding:
                equal += chance[k]
        out[t, 0] = more
        out[t, 1] = equal
