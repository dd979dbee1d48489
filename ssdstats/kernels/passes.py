"""Every pass that a model makes over the rows. Columns are standardized as they are read."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.coarse import BLOCK, EXACT, Coarse, add_coarse_predictor, add_coarse_products
from ssdstats.kernels.columns import SPARSE
from ssdstats.kernels.compiler import helper, inlined, leaf, step
from ssdstats.kernels.families import respond
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import assign, fill
from ssdstats.kernels.references import by_reference
from ssdstats.kernels.risk_sets import RiskSets, respond_at_risk

# The rows of the array that `sweep` fills. The last is the caller's own.
LINK, RESIDUAL, VARIANCE, WEIGHTED, SPARE = range(5)
ROW_VALUES = 5  # Any further rows are the bins of risk sets.


@by_reference
class Problem(NamedTuple):
    """A response and model columns, stored as in `Columns`. Column 0 is the intercept.

    Models see column j as (stored - center[j]) * scale[j]. "Loss" is half the deviance, and
    "score" is its negative gradient.

    With risk sets, a row's "variance" is its relative hazard. The intercept then has no score and
    no curvature, so every solver leaves it at 0.
    """

    narrow: Array
    wide: Array
    slot: Array
    entries: Array
    starts: Array
    center: Array
    scale: Array
    y: Array
    log_y: Array  # empty unless the loss needs it
    offset: Array  # empty if there is none
    weights: Array  # of the rows in the likelihood
    risk_sets: RiskSets
    censored: bool  # whether it has any; if not, the loss is a sum over rows
    family: int  # its code in families.py
    least_squares: bool  # whether the loss is quadratic, with an error variance to estimate
    mean_range: tuple[float, float]
    total: float  # of the weights; not the sample size
    saturated_loss: float
    null_intercept: float
    null_loss: float
    noise: float  # rounding error to expect in a loss


def row_scratch(problem: Problem) -> Array:
    """Room for `sweep` to fill."""
    rows = problem.y.size
    for_bins = 3 * problem.risk_sets.slots.size // rows + 1 if problem.censored else 0
    return np.empty((ROW_VALUES + for_bins, rows))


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


@inlined
def _term(entries: Array, k: int, start: int, other: Array) -> float:
    entry = entries[np.uint64(k)]
    return entry["value"] * other[np.uint64(entry["index"] - start)]


@inlined
def _sparse_product(entries: Array, start: int, other: Array) -> float:
    """In pairs of pairs, so that each sum need not wait for the last."""
    rest = entries.size % 4
    total = 0.0
    for k in range(rest):
        total += _term(entries, k, start, other)
    second = third = fourth = 0.0
    for k in range(rest, entries.size, 4):
        total += _term(entries, k, start, other)
        second += _term(entries, k + 1, start, other)
        third += _term(entries, k + 2, start, other)
        fourth += _term(entries, k + 3, start, other)
    return total + second + third + fourth


@step
def entries_of(problem: Problem, j: int) -> Array:
    place = problem.slot[j] - SPARSE
    return problem.entries[problem.starts[place] : problem.starts[place + 1]]


@helper
def _count_before(entries: Array, row: int) -> int:
    low = 0
    high = entries.size
    if row == 0 or high == 0 or entries[high - 1]["index"] < row:
        return high if row else 0
    while low < high:
        middle = (low + high) >> 1
        if entries[middle]["index"] < row:
            low = middle + 1
        else:
            high = middle
    return low


@step
def _within(problem: Problem, j: int, start: int, count: int) -> Array:
    entries = entries_of(problem, j)
    if count == problem.y.size:
        return entries
    return entries[_count_before(entries, start) : _count_before(entries, start + count)]


@leaf
def add_predictor(problem: Problem, columns: Array, beta: Array, start: int, out: Array) -> None:
    """To the `out.size` rows from `start` on. A column of -1 is passed over."""
    constant = 0.0
    for k in range(columns.size):
        j = columns[k]
        if beta[k] != 0.0 and j >= 0:
            slot = problem.slot[j]
            center = problem.center[j]
            factor = beta[k] * problem.scale[j]
            if slot >= SPARSE:
                constant -= factor * center
                for entry in _within(problem, j, start, out.size):
                    out[np.uint64(entry["index"] - start)] += factor * entry["value"]
            elif slot < 0:
                _add_column(problem.wide[~slot, start:], center, factor, out)
            else:
                _add_column(problem.narrow[slot, start:], center, factor, out)
    for i in range(out.size if constant else 0):
        out[i] += constant


@leaf
def add_products(problem: Problem, columns: Array, start: int, other: Array, out: Array) -> None:
    """Add to `out` each column's product with `other`, over the rows from `start` on.

    A column of -1 is passed over.
    """
    total = 0.0
    for i in range(other.size if problem.starts.size > 1 else 0):
        total += other[i]
    for k in range(columns.size):
        j = columns[k]
        if j < 0:
            continue
        slot, center = problem.slot[j], problem.center[j]
        if slot >= SPARSE:
            entries = _within(problem, j, start, other.size)
            product = _sparse_product(entries, start, other) - center * total
        elif slot < 0:
            product = _column_product(problem.wide[~slot, start:], center, other)
        else:
            product = _column_product(problem.narrow[slot, start:], center, other)
        out[k] += product * problem.scale[j]


@helper
def move_rows(
    problem: Problem, columns: Array, move: Array, score: Array, rows: Array, coarse: Coarse
) -> float:
    """Bring `rows`, and the first `score.size` scores, up to date with a move. Returns the loss.

    `columns` are read exactly, and `coarse` lists any others. Blocks of rows are finished one at a
    time, so the data come from memory once. Risk sets need all the rows, and sparse columns are
    too short to cut up.
    """
    allow_interrupt(float(problem.y.size * columns.size))
    loss = -problem.saturated_loss
    mostly_sparse = 2 * problem.starts.size > problem.slot.size + 2
    piece = problem.y.size if mostly_sparse else BLOCK
    block = problem.y.size if problem.censored else piece
    for start in range(0, problem.y.size, block):
        stop = start + block
        link = rows[LINK, start:stop]
        residual = rows[RESIDUAL, start:stop]
        variance = rows[VARIANCE, start:stop]
        weighted = rows[WEIGHTED, start:stop]
        y = problem.y[start:stop]
        weights = problem.weights[start:]
        for first in range(0, y.size, piece):
            add_predictor(problem, columns, move, start + first, link[first:][:piece])
        add_coarse_predictor(coarse, problem.narrow, move, start, link)
        assign(residual, link)
        if problem.censored:
            room = rows[ROW_VALUES:]
            loss += respond_at_risk(problem.risk_sets, y, weights, residual, variance, room)
        else:
            loss += respond(problem.family, y, problem.log_y[start:], weights, residual, variance)
        for i in range(y.size):  # For the moment, just the change.
            weighted[i] = weights[i] * residual[i] - weighted[i]
        add_products(problem, columns[: score.size], start, weighted, score)
        add_coarse_products(coarse, problem.narrow, start, weighted, score)
        for i in range(y.size):
            weighted[i] = weights[i] * residual[i]
    if problem.censored:
        fill(score[:1], 0.0)  # It is only rounding error.
    return loss


@step
def predictor(problem: Problem, columns: Array, beta: Array, start: int, out: Array) -> None:
    """The linear predictor, less any offset, of the `out.size` rows from `start` on."""
    fill(out, 0.0)
    add_predictor(problem, columns, beta, start, out)


@leaf
def sweep(problem: Problem, columns: Array, beta: Array, score: Array, rows: Array) -> float:
    """Return the loss at `beta`, and fill `rows` and the first `score.size` scores."""
    fill(score, 0.0)
    fill(rows[WEIGHTED], 0.0)
    fill(rows[LINK], 0.0)
    assign(rows[LINK, : problem.offset.size], problem.offset)
    return move_rows(problem, columns, beta, score, rows, EXACT)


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
        if slot >= SPARSE:
            values = out[k]
            for i in range(factor.size):
                values[i] = -center * scale * factor[i]
            for entry in _within(problem, j, start, factor.size):
                i = entry["index"] - start
                values[i] = (entry["value"] - center) * scale * factor[i]
        elif slot >= 0:
            _scale_column(problem.narrow[slot, start:], center, scale, factor, out[k])
        else:
            _scale_column(problem.wide[~slot, start:], center, scale, factor, out[k])
