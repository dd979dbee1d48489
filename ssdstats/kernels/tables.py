"""The one contingency counter, and the exact distribution of a 2x2 table."""

import numpy as np

from ssdstats.kernels.columns import MISSING_BYTE, Columns
from ssdstats.kernels.compiler import Array, helper, kernel, leaf


@leaf
def byte_ranges(narrow: Array, out: Array) -> None:
    """The least and greatest value of each narrow column, missing ones aside."""
    for j in range(len(narrow)):
        values, low, high = narrow[j], np.int8(127), np.int8(-127)
        for i in range(values.size):
            low = min(low, np.int8(127) if values[i] == MISSING_BYTE else values[i])
            high = max(high, values[i])
        out[j, 0], out[j, 1] = low, high


@helper
def _tally(
    codes: Array, low: int, places: Array, weights: Array, classes: int, cells: Array
) -> None:
    last = np.uint64(cells.size // (4 * classes) - 1)
    stride = np.uint64(4 * classes)
    for i in range(codes.size):
        level = min(np.uint64(np.int64(codes[i]) - low), last) if codes[i] == codes[i] else last
        cells[level * stride + np.uint64(places[i])] += weights[i]


@kernel
def count(store: Columns, low: Array, classes: Array, weights: Array, out: Array) -> None:
    """Cross each column with each row of `classes`, into out[row, column, level, class].

    A value's level is its excess over `low`. Missing values are left out.
    """
    levels, width = out.shape[2], out.shape[3]
    # Four copies of each cell keep neighbouring rows from waiting on the same counter.
    cells, places = np.empty((levels + 1) * width * 4, np.int64), np.empty(weights.size, np.uint32)
    for r in range(len(classes)):
        for i in range(weights.size):
            places[i] = 4 * classes[r, i] + (i & 3)
        for j in range(store.slot.size):
            for c in range(cells.size):
                cells[c] = 0
            if store.slot[j] >= 0:
                _tally(store.narrow[store.slot[j]], low[j], places, weights, width, cells)
            else:
                _tally(store.wide[~store.slot[j]], low[j], places, weights, width, cells)
            for level in range(levels):
                for k in range(width):
                    c = 4 * (level * width + k)
                    out[r, j, level, k] = cells[c] + cells[c + 1] + cells[c + 2] + cells[c + 3]


@kernel
def hypergeometric(row: float, column: float, total: float) -> tuple[float, Array]:
    """The first value of the corner cell that has any probability, and the probabilities."""
    mode = np.floor((row + 1) * (column + 1) / (total + 2))
    reach = 200 + 40 * np.sqrt(row * column * (total - row) * (total - column) / total**3)
    first = max(0.0, row + column - total, np.floor(mode - reach))
    chance = np.empty(int(min(row, column, mode + reach) - first) + 1)
    peak, rest = int(mode - first), total - row - column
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


@kernel
def exact_tails(corners: Array, out: Array) -> None:
    """For rows of (corner, row total, column total, total): P(less likely), P(as likely)."""
    for t in range(len(corners)):
        first, chance = hypergeometric(corners[t, 1], corners[t, 2], corners[t, 3])
        place = int(corners[t, 0] - first)
        observed = chance[place] if 0 <= place < chance.size else 0.0
        less = equal = 0.0
        for k in range(chance.size):
            if chance[k] < observed * (1 - 1e-9):
                less += chance[k]
            elif chance[k] <= observed * (1 + 1e-9):
                equal += chance[k]
        out[t, 0], out[t, 1] = less, equal
