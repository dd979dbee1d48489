"""Every pass that a model makes over the rows. Columns are standardized as they are read."""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, kernel, leaf
from ssdstats.kernels.families import respond
from ssdstats.kernels.linalg import add_scaled, fill

_BLOCK = 2048  # Rows whose predictor stays in the first-level cache.
_TILE = 256
# The rows of the array that `sweep` fills. The last is the caller's own.
RESIDUAL, VARIANCE, WEIGHTED, SPARE = range(4)
ROW_VALUES = 4


class Problem(NamedTuple):
    """A response and model columns, stored as in `Columns`. Column 0 is the intercept.

    Models see column j as (stored - center[j]) * scale[j]. "Loss" is half the deviance, and
    "score" is its negative gradient.
    """

    narrow: Array
    wide: Array
    slot: Array
    center: Array
    scale: Array
    y: Array
    log_y: Array  # empty unless the loss needs it
    offset: Array  # empty if there is none
    weights: Array  # frequencies times trials
    family: int  # its code in families.py
    least_squares: bool  # whether the loss is quadratic, with an error variance to estimate
    mean_range: tuple[float, float]
    total: float  # of the weights; not the sample size
    saturated_loss: float
    null_intercept: float
    null_loss: float
    noise: float  # rounding error to expect in a loss


@helper
def _add_column(values: Array, center: float, factor: float, out: Array) -> None:
    for i in range(out.size):
        out[i] += factor * (values[i] - center)


@helper
def _column_product(values: Array, center: float, other: Array) -> float:
    total = 0.0
    for i in range(other.size):
        total += (values[i] - center) * other[i]
    return total


@leaf
def predictor(problem: Problem, columns: Array, beta: Array, start: int, out: Array) -> None:
    """The linear predictor, less any offset, of the `out.size` rows from `start` on."""
    fill(out, 0.0)
    for k in range(columns.size):
        if beta[k] != 0.0:
            j = columns[k]
            slot = problem.slot[j]
            center = problem.center[j]
            factor = beta[k] * problem.scale[j]
            if slot >= 0:
                _add_column(problem.narrow[slot, start:], center, factor, out)
            else:
                _add_column(problem.wide[~slot, start:], center, factor, out)


@leaf
def add_products(problem: Problem, columns: Array, start: int, other: Array, out: Array) -> None:
    """Add to `out` each column's product with `other`, over the rows from `start` on."""
    for k in range(columns.size):
        j = columns[k]
        slot, center = problem.slot[j], problem.center[j]
        if slot >= 0:
            product = _column_product(problem.narrow[slot, start:], center, other)
        else:
            product = _column_product(problem.wide[~slot, start:], center, other)
        out[k] += product * problem.scale[j]


@leaf
def sweep(problem: Problem, columns: Array, beta: Array, score: Array, rows: Array) -> float:
    """Return the loss at `beta`, and fill `score` for the first `score.size` columns.

    `rows` receives each row's residual, variance and weighted residual. Blocks of rows
    are finished one at a time, so the data come from memory once.
    """
    fill(score, 0.0)
    loss = -problem.saturated_loss
    for start in range(0, problem.y.size, _BLOCK):
        stop = start + _BLOCK
        residual = rows[RESIDUAL, start:stop]
        variance = rows[VARIANCE, start:stop]
        weighted = rows[WEIGHTED, start:stop]
        y = problem.y[start:stop]
        weights = problem.weights[start:]
        predictor(problem, columns, beta, start, residual)
        if problem.offset.size:
            add_scaled(residual, 1.0, problem.offset[start:])
        loss += respond(problem.family, y, problem.log_y[start:], weights, residual, variance)
        for i in range(y.size):
            weighted[i] = weights[i] * residual[i]
        add_products(problem, columns[: score.size], start, weighted, score)
    return loss


@helper
def _scale_column(values: Array, center: float, scale: float, factor: Array, out: Array) -> None:
    for i in range(factor.size):
        out[i] = (values[i] - center) * scale * factor[i]


@leaf
def read_rows(problem: Problem, columns: Array, start: int, factor: Array, out: Array) -> None:
    """Standardized values times `factor`, for the rows from `start` on: a row of `out` a column."""
    for k in range(columns.size):
        j = columns[k]
        slot, center, scale = problem.slot[j], problem.center[j], problem.scale[j]
        if slot >= 0:
            _scale_column(problem.narrow[slot, start:], center, scale, factor, out[k])
        else:
            _scale_column(problem.wide[~slot, start:], center, scale, factor, out[k])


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
    """Z' diag(weights * variance) Z: the Hessian of the loss, given the rows' variances."""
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
