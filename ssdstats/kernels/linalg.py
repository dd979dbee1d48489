"""Small dense linear algebra that steps over dependent columns instead of failing on them."""

import math
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.blas import add_row_products, invert_from_factor, solve_rows
from ssdstats.kernels.compiler import as_variable, helper, inlined, kernel, leaf
from ssdstats.kernels.interrupts import allow_interrupt

# A column is dependent when the earlier ones leave less than this share of its square.
DEPENDENT = 1e-11
SINGLE_RIDGE = 2e-6  # of a diagonal, so that single precision makes no curvature negative
BACKTRACK = 0.4  # What a line search leaves of a step that was too long.
_LEAST_ANGLE = 1e-3  # as its squared sine, between two directions that are both used
_PANEL = 48  # columns of a Cholesky factor that are brought up to date by one matrix product
_FEW_ROWS = 4  # A product for so few costs more to set up than it saves.


@inlined
def dot(a: Array, b: Array) -> float:
    """Inner product over the length of `a`."""
    total: Any = np.float32(0.0)  # It takes the precision of the products.
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@helper
def largest(values: Array) -> float:
    """Or 0 if that is more. Positive floats sort as their bits do, whose maximum vectorizes."""
    bits: Any = 0
    for i in range(values.size):
        bits = max(bits, np.float64(values[i]).view(np.int64))
    return np.int64(bits).view(np.float64)


@inlined
def add_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(target.size):
        target[i] += factor * source[i]


@helper
def assign(target: Array, source: Array) -> None:
    """`target[:] = source`, without the seconds numba spends compiling that statement."""
    for i in range(target.size):
        target[i] = source[i]


@helper
def fill(target: Array, value: float) -> None:
    for i in range(target.size):
        target[i] = value


@helper
def multiply(matrix: Array, vector: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = dot(vector, matrix[i])


@helper
def solve_pair(
    matrix: tuple[float, float, float], first: float, second: float
) -> tuple[float, float]:
    """Two equations, given a symmetric matrix's lower triangle. What is near dependent gets 0."""
    own, shared, other = matrix
    if not own > 0:
        return 0.0, 0.0
    share = shared / own
    left = other - share * shared
    of_second = (second - share * first) / left if left > _LEAST_ANGLE * other > 0 else 0.0
    return first / own - share * of_second, of_second


@helper
def _solve_rows(factor: Array, rows: Array) -> None:
    """BLAS wants the diagonal itself. That of a dependent column is infinite, and gives zeros."""
    for j in range(len(factor)):
        factor[j, j] = 1 / factor[j, j] if factor[j, j] else math.inf
    solve_rows(factor, rows)
    for j in range(len(factor)):
        factor[j, j] = 1 / factor[j, j]


@inlined
def factor_row(matrix: Array, i: int, first: int) -> None:
    """Row i of `cholesky`, from which the columns before `first` have been taken out already."""
    row = matrix[i]
    left = row[i]
    square = abs(left + dot(row[:first], row))
    for j in range(first, i):
        row[j] = (row[j] - dot(row[first:j], matrix[j, first:])) * matrix[j, j]
        left -= row[j] * row[j]
    row[i] = 1 / math.sqrt(left) if left > max(DEPENDENT * square, 1e-290) else 0.0


@leaf
def cholesky(matrix: Array, size: int, done: int) -> None:
    """Overwrite the lower triangle of the leading block with its factor, from row `done` on.

    The diagonal holds reciprocals, and 0 for a dependent column. The upper triangle is spoilt.
    """
    panel = _PANEL if size - done > _FEW_ROWS else size + 1
    for first in range(0, size, panel):
        last = min(first + panel, size)
        top = max(done, first)
        if first:
            allow_interrupt(float((size - top) * first * _PANEL))
            earlier = matrix[first:last, :first]
            add_row_products(matrix[top:size, first:last], -1.0, matrix[top:size, :first], earlier)
        for i in range(top, last):
            factor_row(matrix, i, first)
        if last < size:
            _solve_rows(matrix[first:last, first:last], matrix[max(top, last) : size, first:last])


@leaf
def drop_from_factor(factor: Array, size: int, place: int, scratch: Array) -> None:
    """Take a row and column out of the matrix, by Givens rotations. `scratch` has two rows."""
    cosine = scratch[0, place + 1 :]
    sine = scratch[1, place + 1 :]
    for i in range(place + 1, size):
        assign(factor[i - 1, :place], factor[i])
        source = factor[i, place + 1 : i]
        target = factor[i - 1, place:]
        spare = factor[i, place]
        for k in range(source.size):
            target[k] = cosine[k] * source[k] + sine[k] * spare
            spare = cosine[k] * spare - sine[k] * source[k]
        pivot = 1 / factor[i, i] if factor[i, i] else 0.0
        reciprocal = 1 / math.sqrt(pivot * pivot + spare * spare) if pivot else 0.0
        cosine[source.size] = pivot * reciprocal if pivot else 1.0
        sine[source.size] = spare * reciprocal
        target[source.size] = reciprocal


@leaf
def solve_lower(factor: Array, vector: Array) -> None:
    """Four rows at a time, which share each reading of the vector."""
    odd = vector.size % 4
    for i in range(odd):
        vector[i] = (vector[i] - dot(vector[:i], factor[i])) * factor[i, i]
    for i in range(odd, vector.size, 4):
        w, x, y, z = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        for j in range(i):
            a -= w[j] * vector[j]
            b -= x[j] * vector[j]
            c -= y[j] * vector[j]
            d -= z[j] * vector[j]
        a = vector[i] = a * w[i]
        b = vector[i + 1] = (b - a * x[i]) * x[i + 1]
        c = vector[i + 2] = (c - a * y[i] - b * y[i + 1]) * y[i + 2]
        vector[i + 3] = (d - a * z[i] - b * z[i + 1] - c * z[i + 2]) * z[i + 3]


@leaf
def solve_upper(factor: Array, vector: Array) -> None:
    """Four rows at a time, as in `solve_lower`."""
    for i in range(vector.size - 4, -1, -4):
        w, x, y, z = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        d = vector[i + 3] = vector[i + 3] * z[i + 3]
        c = vector[i + 2] = (vector[i + 2] - d * z[i + 2]) * y[i + 2]
        b = vector[i + 1] = (vector[i + 1] - d * z[i + 1] - c * y[i + 1]) * x[i + 1]
        a = vector[i] = (vector[i] - d * z[i] - c * y[i] - b * x[i]) * w[i]
        for j in range(i):
            vector[j] -= a * w[j] + b * x[j] + c * y[j] + d * z[j]
    for i in range(vector.size % 4 - 1, -1, -1):
        vector[i] *= factor[i, i]
        add_scaled(vector[:i], -vector[i], factor[i])


@kernel
def invert(matrix: Array, out: Array) -> None:
    """Generalized inverse of a positive semidefinite matrix; dependent columns get zeros."""
    size = len(matrix)
    for i in range(size):
        assign(out[i], matrix[i])
    cholesky(out, size, as_variable(0))
    dependent = np.empty(size, np.bool_)
    for i in range(size):
        dependent[i] = out[i, i] == 0.0
        if dependent[i]:  # Its column is zeros already, so it now stands apart from the rest.
            fill(out[i, :i], 0.0)
        out[i, i] = 1.0 if dependent[i] else 1 / out[i, i]
    invert_from_factor(out)
    for i in range(size):
        for j in range(i):
            out[j, i] = out[i, j]
        if dependent[i]:
            out[i, i] = 0.0


@helper
def update_inverse(inverse: Array, step: Array, change: Array, scratch: Array) -> None:
    """BFGS update of an inverse Hessian, from a step and the change in gradient over it."""
    curvature = dot(step, change)
    if curvature > 1e-290:
        multiply(inverse, change, scratch)
        stretch = (1.0 + dot(change, scratch) / curvature) / curvature
        for i in range(step.size):
            add_scaled(inverse[i], stretch * step[i] - scratch[i] / curvature, step)
            add_scaled(inverse[i], -step[i] / curvature, scratch)
