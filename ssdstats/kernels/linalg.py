"""Small dense linear algebra that steps over dependent columns instead of failing on them."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined, kernel, leaf

# A column is dependent when the earlier ones leave less than this share of its square.
DEPENDENT = 1e-11
BACKTRACK = 0.4  # What a line search leaves of a step that was too long.


@inlined
def dot(a: Array, b: Array) -> float:
    """Inner product over the length of `a`."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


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


@leaf
def cholesky(matrix: Array, size: int, done: int) -> bool:
    """Overwrite the lower triangle of the leading block with its factor, from row `done` on.

    The diagonal holds reciprocals, and 0 for a dependent column. Returns False if the matrix is
    clearly indefinite.
    """
    indefinite = False
    for i in range(done, size):
        row = matrix[i]
        for j in range(i):
            row[j] = (row[j] - dot(row[:j], matrix[j])) * matrix[j, j]
        left = row[i] - dot(row[:i], row)
        indefinite |= left < -1e-8 * abs(row[i])
        if left > DEPENDENT * abs(row[i]) and left > 1e-290:
            row[i] = 1.0 / math.sqrt(left)
        else:
            row[i] = 0.0
    return not indefinite


@helper
def solve_lower(factor: Array, vector: Array) -> None:
    for i in range(vector.size):
        vector[i] = (vector[i] - dot(vector[:i], factor[i])) * factor[i, i]


@helper
def solve_upper(factor: Array, vector: Array) -> None:
    for i in range(vector.size - 1, -1, -1):
        vector[i] *= factor[i, i]
        add_scaled(vector[:i], -vector[i], factor[i])


@kernel
def invert(matrix: Array, out: Array) -> None:
    """Generalized inverse of a positive semidefinite matrix; dependent columns get zeros."""
    size = len(matrix)
    for i in range(size):
        assign(out[i], matrix[i])
    cholesky(out, size, as_variable(0))
    half = np.empty((size, size))  # Row j is column j of the factor's inverse.
    for j in range(size):
        half[j, j] = out[j, j]
        for i in range(j + 1, size):
            half[j, i] = -dot(out[i, j:i], half[j, j:i]) * out[i, i]
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = out[j, i] = dot(half[i, i:], half[j, i:])


@leaf
def update_inverse(inverse: Array, step: Array, change: Array, scratch: Array) -> None:
    """BFGS update of an inverse Hessian, from a step and the change in gradient over it."""
    curvature = dot(step, change)
    if curvature > 1e-290:
        multiply(inverse, change, scratch)
        stretch = (1.0 + dot(change, scratch) / curvature) / curvature
        for i in range(step.size):
            add_scaled(inverse[i], stretch * step[i] - scratch[i] / curvature, step)
            add_scaled(inverse[i], -step[i] / curvature, scratch)


@helper
def update_hessian(hessian: Array, step: Array, change: Array, scratch: Array) -> None:
    """BFGS update of a Hessian."""
    multiply(hessian, step, scratch)
    expected, curvature = dot(step, scratch), dot(step, change)
    if expected > 1e-290 and curvature > 1e-8 * expected:
        for i in range(step.size):
            gain = change[i] / curvature
            loss = scratch[i] / expected
            row = hessian[i]
            for j in range(step.size):
                row[j] += gain * change[j] - loss * scratch[j]
