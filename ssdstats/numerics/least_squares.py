"""Shortcuts for a quadratic loss, which the columns' cross products determine."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.linalg import cholesky, solve_lower, solve_upper
from ssdstats.kernels.passes import Problem, row_scratch
from ssdstats.numerics.regression import as_triangle, cross_products, evaluate, loss_at, with_values

_MOST_COMPRESSED = 1000  # columns
_TALL = 4  # rows a column


def _effects(problem: Problem, columns: Array) -> tuple[Array, Array]:
    """The columns' Cholesky factor, and the response along each one's part that is new.

    These are the R' and Q'y of a QR decomposition. A dependent column has zeros in both. The
    factor is as `cholesky` leaves it.
    """
    factor = cross_products(problem, columns)
    cholesky(factor, columns.size, 0)
    effects = evaluate(problem, columns, np.zeros(columns.size)).score
    solve_lower(factor, effects)
    return factor, effects


def fitted_loss(problem: Problem, columns: Array) -> float:
    """Of the least-squares fit. Taking it from the residuals keeps the digits of a tiny one."""
    factor, beta = _effects(problem, columns)
    solve_upper(factor, beta)
    return loss_at(problem, columns, beta, row_scratch(problem))


def nested_losses(problem: Problem, columns: Array) -> Array:
    """The least loss on the first column, the first two, and so on."""
    _, effects = _effects(problem, columns)
    return np.maximum(problem.null_loss - np.cumsum(effects**2 / 2), 0.0)


def compress(problem: Problem) -> Problem:
    """For a tall least-squares problem, one with the same loss everywhere but few rows."""
    size = problem.slot.size
    if not problem.least_squares or size > _MOST_COMPRESSED or problem.y.size < _TALL * size:
        return problem
    factor, effects = _effects(problem, np.arange(size))
    kept = factor.diagonal() > 0
    y = effects[kept]
    y = np.append(y, math.sqrt(max(2 * problem.null_loss - float(y @ y), 0.0)))
    weight = problem.total / y.size
    wide = np.zeros((size, y.size))
    wide[:, :-1] = as_triangle(factor)[:, kept] / math.sqrt(weight)
    y /= math.sqrt(weight)
    return with_values(problem, wide)._replace(y=y, weights=np.full(y.size, weight))
