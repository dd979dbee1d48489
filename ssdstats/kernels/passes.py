"""Every pass that a model makes over the rows. Columns are standardized as they are read."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, leaf
from ssdstats.kernels.families import respond
from ssdstats.kernels.linalg import add_scaled, fill
from ssdstats.kernels.risk_sets import RiskSets, respond_at_risk

_BLOCK = 2048  # Rows whose predictor stays in the first-level cache.
# The rows of the array that `sweep` fills. The last is the caller's own.
RESIDUAL, VARIANCE, WEIGHTED, SPARE = range(4)
ROW_VALUES = 4  # Any further rows are the bins of risk sets.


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
    for_bins = 2 * problem.risk_sets.slots.size // rows + 1 if problem.censored else 0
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
    are finished one at a time, so the data come from memory once. Risk sets need all the rows.
    """
    fill(score, 0.0)
    loss = -problem.saturated_loss
    block = problem.y.size if problem.censored else _BLOCK
    for start in range(0, problem.y.size, block):
        stop = start + block
        residual = rows[RESIDUAL, start:stop]
        variance = rows[VARIANCE, start:stop]
        weighted = rows[WEIGHTED, start:stop]
        y = problem.y[start:stop]
        weights = problem.weights[start:]
        for first in range(0, y.size, _BLOCK):
            predictor(problem, columns, beta, start + first, residual[first : first + _BLOCK])
        if problem.offset.size:
            add_scaled(residual, 1.0, problem.offset[start:])
        if problem.censored:
            room = rows[ROW_VALUES:]
            loss += respond_at_risk(problem.risk_sets, y, weights, residual, variance, room)
        else:
            loss += respond(problem.family, y, problem.log_y[start:], weights, residual, variance)
        for i in range(y.size):
            weighted[i] = weights[i] * residual[i]
        add_products(problem, columns[: score.size], start, weighted, score)
    if problem.censored:
        fill(score[:1], 0.0)  # It is only rounding error.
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
