"""An approximate solve of the Newton system over the groups that are not zero.

That system is the model's Hessian plus the penalty's, less its concave part. With a matrix, its
Cholesky factor follows the groups as they come and go. Without one, its diagonal stands in.
The factor is in single precision, which halves the memory to read, until that proves too coarse.
"""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper
from ssdstats.kernels.curvature import FIRST, RIDGE, SCALE, cell, column_curvature, intercept_share
from ssdstats.kernels.groups import LAM, SHARE, SIZES, measure
from ssdstats.kernels.linalg import (
    SINGLE_RIDGE,
    assign,
    cholesky,
    drop_from_factor,
    fill,
    solve_lower,
    solve_upper,
)
from ssdstats.kernels.model import (
    CORRECTION,
    GRADIENT,
    IS_SINGLE,
    SIZE,
    WASTED,
    Factor,
    Quadratic,
    use_double_precision,
)
from ssdstats.kernels.penalty import Shape, derivative

_LEAST_SINGLE_PIVOT = 1e-3  # of its diagonal. Columns that are more alike need double precision.
_LEAST_CURVATURE = 1e-14
# A new factor costs about this many iterations, and one more for so many columns.
_RENEWAL_COST = 3
_COLUMNS_PER_ITERATION = 20
_COLUMNS_PER_DROP = 8  # Dropping more than one in so many costs more than a new factor.


@helper
def _drop_zeros(factor: Factor, lower: Array, missing: Array) -> None:
    """`missing` has the size of each column's group, and loses those that stay in the factor."""
    size = factor.counts[SIZE]
    zeros = 0
    for k in range(size):
        zeros += missing[factor.columns[k]] == 0.0
    stale = factor.counts[WASTED] > _RENEWAL_COST + size // _COLUMNS_PER_ITERATION
    if stale or zeros * _COLUMNS_PER_DROP > size:
        size = factor.counts[WASTED] = 0
    for k in range(size - 1, -1, -1):
        if missing[factor.columns[k]]:
            missing[factor.columns[k]] = 0.0
        else:
            drop_from_factor(lower, size, k, lower[-2:])
            size -= 1
            for m in range(k, size):
                factor.columns[m] = factor.columns[m + 1]
    factor.counts[SIZE] = size


@helper
def _new_row(model: Quadratic, shape: Shape, g: int, j: int, size: float) -> None:
    """Of the system, into CORRECTION. It is for column j of group g, the last in the factor.

    The penalty curves a group in one way along its coefficients, and in another across them.
    """
    factor = model.factor
    own = model.curvature
    scale = own.adjustments[SCALE]  # The factor is of the system over this, which changes.
    first = model.starts[g]
    lam = model.charges.values[LAM, first]
    along = across = shape.ridge * lam / scale
    if model.starts[g + 1] - first > 1:
        across = derivative(shape, lam, size) / size / scale
    row = model.vectors[CORRECTION, : factor.counts[SIZE]]
    edge = own.edges[FIRST]
    share = intercept_share(own.edges, j)
    for k in range(row.size):
        column = factor.columns[k]
        row[k] = cell(own, j, column) - share * edge[np.uint64(column)]
    row[-1] = column_curvature(own.edges, own.adjustments, j) / scale + across
    for k in range(first, j + 1):
        row[k - j - 1] += (along - across) * model.beta[j] / size * model.beta[k] / size
    row[-1] *= 1 + (SINGLE_RIDGE if factor.counts[IS_SINGLE] else RIDGE)


@helper
def _solve(model: Quadratic, shape: Shape, lower: Array, out: Array) -> float:
    """With the factor brought up to date. Returns its least new pivot, over its diagonal."""
    factor = model.factor
    missing = out
    measure(model.charges, model.beta, missing)
    _drop_zeros(factor, lower, missing)
    done = count = factor.counts[SIZE]
    diagonal = lower[-1]
    for g in range(1, model.jumped.size):
        size = missing[np.uint64(model.starts[g])]
        for j in range(model.starts[g], model.starts[g + 1] if size else 0):
            factor.columns[count] = j
            factor.counts[SIZE] = count + 1
            _new_row(model, shape, g, j, size)
            assign(lower[count, : count + 1], model.vectors[CORRECTION])
            diagonal[count] = lower[count, count]
            count += 1
    if count > done:
        cholesky(lower, count, done)
    least = 1.0
    for k in range(done, count):
        least = min(least, 1 / (lower[k, k] * lower[k, k] * diagonal[k]) if lower[k, k] else 0.0)

    solved = lower[-1, :count]
    for k in range(count):
        solved[k] = model.vectors[GRADIENT, factor.columns[k]]
    solve_lower(lower, solved)
    solve_upper(lower, solved)
    fill(out, 0.0)
    for k in range(count):
        out[factor.columns[k]] = solved[k] * (1 / model.curvature.adjustments[SCALE])
    return least


@helper
def _solve_by_diagonal(model: Quadratic, shape: Shape, out: Array) -> None:
    own = model.curvature
    charges = model.charges.values
    measure(model.charges, model.beta, charges[SIZES])
    for j in range(out.size):
        size, lam = charges[SIZES, j], charges[LAM, j]
        has_width = size and charges[SHARE, j] < 1
        stiffness = derivative(shape, lam, size) / size if has_width else shape.ridge * lam
        curvature = column_curvature(own.edges, own.adjustments, j) + _LEAST_CURVATURE
        out[j] = model.vectors[GRADIENT, j] / (curvature + stiffness)
    out[0] = 0.0


@helper
def precondition(model: Quadratic, shape: Shape, out: Array) -> None:
    """Solve for the gradient. `out` is 0 in the groups that are."""
    factor = model.factor
    if not factor.lower.size:
        _solve_by_diagonal(model, shape, out)
    elif not (
        factor.counts[IS_SINGLE] and _solve(model, shape, factor.single, out) > _LEAST_SINGLE_PIVOT
    ):
        use_double_precision(factor)
        _solve(model, shape, factor.lower, out)
