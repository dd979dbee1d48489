"""Cross products of columns, and the Hessian of the loss."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, kernel
from ssdstats.kernels.linalg import DEPENDENT, fill
from ssdstats.kernels.passes import Problem, read_rows
from ssdstats.kernels.risk_sets import RiskSets, sum_at_risk, sum_while_at_risk

_TILE = 256


@helper
def _add_tile(left: Array, right: Array, count: int, out: Array) -> None:
    """Sixteen inner products at once, so that each value loaded is used four times."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
    for i in range(count):
        a, b, c, d = left[0, i], left[1, i], left[2, i], left[3, i]
        r0, r1, r2, r3 = right[0, i], right[1, i], right[2, i], right[3, i]
        a0, a1, a2, a3 = a0 + a * r0, a1 + a * r1, a2 + a * r2, a3 + a * r3
        b0, b1, b2, b3 = b0 + b * r0, b1 + b * r1, b2 + b * r2, b3 + b * r3
        c0, c1, c2, c3 = c0 + c * r0, c1 + c * r1, c2 + c * r2, c3 + c * r3
        d0, d1, d2, d3 = d0 + d * r0, d1 + d * r1, d2 + d * r2, d3 + d * r3
    sums = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)
    for k in range(16):
        out[k] += sums[k]


@kernel
def gram(problem: Problem, columns: Array, variance: Array, out: Array) -> None:
    """Z' diag(weights * variance) Z."""
    size = columns.size
    bands = (size + 3) // 4
    buffer = np.empty((4 * bands, _TILE + 8))  # The padding spreads rows over cache sets.
    tiles = np.empty((bands, bands, 16))
    root = np.empty(_TILE)
    _accumulate_tiles(problem, columns, variance, buffer, root, tiles)
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = out[j, i] = tiles[i >> 2, j >> 2, 4 * (i & 3) + (j & 3)]


@helper
def _accumulate_tiles(
    problem: Problem, columns: Array, variance: Array, buffer: Array, root: Array, tiles: Array
) -> None:
    for k in range(columns.size, len(buffer)):
        fill(buffer[k], 0.0)
    for a in range(len(tiles)):
        for b in range(a + 1):
            fill(tiles[a, b], 0.0)
    for start in range(0, variance.size, _TILE):
        block = variance[start : start + _TILE]
        weights = problem.weights[start:]
        for i in range(block.size):
            root[i] = math.sqrt(weights[i] * block[i])
        read_rows(problem, columns, start, root[: block.size], buffer)
        for a in range(len(tiles)):
            for b in range(a + 1):
                _add_tile(buffer[4 * a :], buffer[4 * b :], block.size, tiles[a, b])


@kernel
def form_hessian(problem: Problem, columns: Array, variance: Array, out: Array) -> None:
    """Of the loss, given the rows' variances."""
    if problem.censored:
        _sum_covariances(problem, problem.risk_sets, columns, variance, out)
    else:
        gram(problem, columns, variance, out)


@kernel
def _sum_covariances(
    problem: Problem, sets: RiskSets, columns: Array, variance: Array, out: Array
) -> None:
    """Over the risk sets: the mean cross products, less those of the means."""
    if sets is None:
        return
    count = sets.slots.size
    bins = np.empty(2 * count + 1)
    factors = np.empty(count)
    weighted = np.empty(variance.size)
    expected = np.empty(variance.size)
    for i in range(variance.size):
        weighted[i] = problem.weights[i] * variance[i]
    sum_at_risk(sets, weighted, bins)
    for s in range(count):
        factors[s] = math.sqrt(sets.slots[s]["weight"]) / bins[s]
        bins[s] = sets.slots[s]["weight"] / bins[s]
    sum_while_at_risk(sets, bins, expected)
    for i in range(variance.size):
        expected[i] *= variance[i]
    gram(problem, columns, expected, out)

    bands = (columns.size + 3) // 4
    means = np.empty(((count + _TILE - 1) // _TILE, 4 * bands, _TILE + 8))
    values = np.empty((1, variance.size))
    for k in range(4 * bands):  # Any padding repeats the last column.
        if k < columns.size:
            read_rows(problem, columns[k : k + 1], as_variable(0), weighted, values)
            sum_at_risk(sets, values[0], bins)
        for tile in range(len(means)):
            target = means[tile, k]
            first = tile * _TILE
            for s in range(min(_TILE, count - first)):
                target[s] = bins[first + s] * factors[first + s]
    _subtract_products(means, count, np.empty(16), np.empty(columns.size), out)


@helper
def _subtract_products(means: Array, count: int, sums: Array, before: Array, out: Array) -> None:
    """A column that does not vary within any risk set is left with zeros, not rounding error."""
    size = before.size
    for i in range(size):
        before[i] = out[i, i]
    for tile in range(len(means)):
        length = min(_TILE, count - tile * _TILE)
        for a in range(0, size, 4):
            for b in range(0, a + 1, 4):
                fill(sums, 0.0)
                _add_tile(means[tile, a:], means[tile, b:], length, sums)
                for i in range(a, min(a + 4, size)):
                    for j in range(b, min(b + 4, i + 1)):
                        out[i, j] -= sums[4 * (i - a) + j - b]
    for i in range(size):
        varies = out[i, i] > DEPENDENT * before[i]
        for j in range(i + 1):
            out[i, j] = out[j, i] = out[i, j] if varies and out[j, j] > 0 else 0.0
