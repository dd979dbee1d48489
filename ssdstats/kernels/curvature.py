"""The Hessian of the penalized solver's model: a matrix, or else passes over the columns.

A matrix does not pay when it would be much larger than the columns themselves, as when they are
sparse, or when a ridge part lets them far outnumber the rows. Either way the Hessian is that of
some earlier point, scaled by the change in the rows' mean variance since.
"""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.blas import add_symmetric_product
from ssdstats.kernels.coarse import Coarse, add_coarse_predictor, add_coarse_products
from ssdstats.kernels.columns import SPARSE
from ssdstats.kernels.compiler import as_variable, helper, inlined
from ssdstats.kernels.hessian import form_hessian
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import add_scaled, assign, dot, fill
from ssdstats.kernels.newton import floored_variance
from ssdstats.kernels.passes import (
    RESIDUAL,
    ROW_VALUES,
    SPARE,
    VARIANCE,
    WEIGHTED,
    Problem,
    add_products,
    entries_of,
    predictor,
    read_rows,
    row_scratch,
)
from ssdstats.kernels.references import by_reference
from ssdstats.kernels.risk_sets import subtract_risk_means

# The share of its diagonal that each step adds to the Hessian. Among dependent columns, a step then
# runs on until one of them reaches zero; but not if only rounding error drives it.
RIDGE = 1e-10
_LEAST_PIVOT = 1e-300  # Cox's intercept has no curvature.
# In `ModelHessian.adjustments`: a multiple, a ridge on the steps, and 1 if `rounded` is in use.
SCALE, DAMPING, IS_ROUNDED = range(3)
FIRST, DIAGONAL = range(2)  # in `ModelHessian.edges`; the first is the intercept's row


@by_reference
class ModelHessian(NamedTuple):
    """Of the loss over some columns, the first of which is the intercept."""

    columns: Array
    coarse: Coarse
    matrix: Array  # with room for more columns; or empty
    rounded: Array  # the same memory, in single precision
    operands: Array  # scratch for a product with that
    edges: Array
    adjustments: Array
    # Laid out like `sweep`'s rows. VARIANCE is the earlier point's; without a matrix, WEIGHTED is
    # each row's weight in the Hessian. The rest is scratch.
    held: Array


def in_single_precision(matrix: Array) -> Array:
    """One of the same shape in the first half of its memory; the rest is then never touched."""
    return matrix.ravel().view(np.float32)[: matrix.size].reshape(matrix.shape)


def new_curvature(problem: Problem, columns: Array, coarse: Coarse, matrix: Array) -> ModelHessian:
    return ModelHessian(
        columns=columns,
        coarse=coarse,
        matrix=matrix,
        rounded=in_single_precision(matrix),
        operands=np.empty((2, columns.size), np.float32),
        edges=np.empty((2, columns.size)),
        adjustments=np.zeros(3),
        held=row_scratch(problem),
    )


@inlined
def cell(own: ModelHessian, j: int, k: int) -> float:
    """Of the matrix, in whichever precision it has."""
    row, column = np.uint64(j), np.uint64(k)
    return own.rounded[row, column] if own.adjustments[IS_ROUNDED] else own.matrix[row, column]


@helper
def form(problem: Problem, own: ModelHessian, rows: Array, known: int, single: bool) -> None:
    """For the columns from `known` on. If that is 0, the earlier point becomes the present one."""
    variance = own.held[VARIANCE]
    if not known:
        floored_variance(problem, rows, variance)
    if own.matrix.size:
        own.adjustments[IS_ROUNDED] = single
        if single:
            form_hessian(problem, own.columns, variance, own.rounded, known)
        else:
            form_hessian(problem, own.columns, variance, own.matrix, known)
        for j in range(own.columns.size):
            own.edges[FIRST, j] = cell(own, as_variable(0), j)
            own.edges[DIAGONAL, j] = cell(own, j, j)
        return
    for i in range(variance.size):  # In Cox's model a row's expected events weigh it.
        weight = problem.y[i] - rows[RESIDUAL, i] if problem.censored else variance[i]
        own.held[WEIGHTED, i] = max(weight, 0.0) * problem.weights[i]
    _form_edges(problem, own)


@helper
def _form_edges(problem: Problem, own: ModelHessian) -> None:
    """In Cox's model they overstate the diagonal."""
    weights = own.held[WEIGHTED]
    total = 0.0
    for i in range(weights.size):
        total += weights[i]
    for k in range(own.columns.size):
        j = own.columns[k]
        center = problem.center[j]
        scale = problem.scale[j]
        first = square = 0.0
        if problem.slot[j] >= SPARSE:
            moment = 0.0
            for entry in entries_of(problem, j):
                moment += weights[entry["index"]] * entry["value"]
                square += weights[entry["index"]] * entry["value"] * entry["value"]
            first = (moment - center * total) * scale
            square = (square - center * moment) * scale * scale - center * scale * first
        else:
            values = own.held[RESIDUAL]
            fill(values, 1.0)
            read_rows(problem, own.columns[k : k + 1], as_variable(0), values, own.held[SPARE:])
            values = own.held[SPARE]
            for i in range(values.size):
                first += weights[i] * values[i]
                square += weights[i] * values[i] * values[i]
        own.edges[FIRST, k] = 0.0 if problem.censored else first
        own.edges[DIAGONAL, k] = square


@helper
def adjust(problem: Problem, own: ModelHessian, rows: Array, damping: float) -> None:
    """To the present rows, and per unit of weight."""
    growth = 1.0
    if not (problem.censored or problem.least_squares):
        growth = dot(problem.weights, rows[VARIANCE]) / own.edges[FIRST, 0]
    own.adjustments[SCALE] = growth / problem.total
    own.adjustments[DAMPING] = damping


@inlined
def intercept_share(edges: Array, j: int) -> float:
    """How far the best intercept falls as coefficient j rises."""
    return edges[FIRST, j] / (edges[FIRST, 0] + _LEAST_PIVOT)


@inlined
def intercept_step(own: ModelHessian, score: float) -> float:
    return score / (own.edges[FIRST, 0] * own.adjustments[SCALE] + _LEAST_PIVOT)


@inlined
def column_curvature(edges: Array, adjustments: Array, j: int) -> float:
    """With the intercept profiled out, and damped."""
    profiled = max(edges[DIAGONAL, j] - intercept_share(edges, j) * edges[FIRST, j], 0.0)
    return profiled * adjustments[SCALE] + adjustments[DAMPING]


@helper
def ridge_along(own: ModelHessian, move: Array) -> float:
    """The curvature that RIDGE adds."""
    total = 0.0
    for j in range(move.size):
        total += own.edges[DIAGONAL, j] * move[j] * move[j]
    return RIDGE * total * own.adjustments[SCALE]


@helper
def _multiply_by_rows(problem: Problem, own: ModelHessian, move: Array, out: Array) -> None:
    shift = own.held[RESIDUAL]
    product = own.held[SPARE]
    predictor(problem, own.coarse.exact, move, as_variable(0), shift)
    add_coarse_predictor(own.coarse, problem.narrow, move, as_variable(0), shift)
    for i in range(shift.size):
        shift[i] *= own.adjustments[SCALE]
        product[i] = shift[i] * own.held[WEIGHTED, i]
    room = own.held[ROW_VALUES:]
    subtract_risk_means(
        problem.risk_sets, problem.weights, own.held[VARIANCE], shift, room, product
    )
    add_products(problem, own.coarse.exact, as_variable(0), product, out)
    add_coarse_products(own.coarse, problem.narrow, as_variable(0), product, out)
    allow_interrupt(float(shift.size * out.size))


@helper
def _multiply_by_triangle(own: ModelHessian, move: Array, out: Array) -> None:
    if not own.adjustments[IS_ROUNDED]:
        add_symmetric_product(out, own.adjustments[SCALE], own.matrix, move)
        return
    given, product = own.operands[0], own.operands[1]
    assign(given, move)
    fill(product, 0.0)
    add_symmetric_product(product, own.adjustments[SCALE], own.rounded, given)
    assign(out, product)


@helper
def multiply(
    problem: Problem, own: ModelHessian, move: Array, start: int, stop: int, out: Array
) -> None:
    """The fall in every score as the coefficients move. Only those from `start` to `stop` do.

    Without a matrix, that must be all but the intercept, whose move is 0. The intercept is
    profiled out, which decouples the other columns.
    """
    scale = own.adjustments[SCALE]
    moving = 0
    for j in range(start, stop):
        moving += move[j] != 0.0
    fill(out, 0.0)
    if not moving:
        return
    if not own.matrix.size:
        _multiply_by_rows(problem, own, move, out)
    elif 3 * moving > stop - start == out.size - 1:  # Half the matrix is then quicker to read.
        _multiply_by_triangle(own, move, out)
    else:
        for j in range(start, stop):
            if move[j] and own.adjustments[IS_ROUNDED]:
                add_scaled(out, scale * move[j], own.rounded[j])
            elif move[j]:
                add_scaled(out, scale * move[j], own.matrix[j])
    allow_interrupt(float(moving * out.size))
    if not problem.censored:
        add_scaled(out, -out[0] / own.edges[FIRST, 0], own.edges[FIRST])
    out[0] = 0.0
    add_scaled(out[start:stop], own.adjustments[DAMPING], move[start:])
