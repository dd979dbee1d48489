"""An approximate solve of the Newton system over the groups that are not zero.

That system is the model's Hessian plus the penalty's, less its concave part. With a matrix, its
Cholesky factor follows the groups as they come and go. Without one, its diagonal stands in.
"""

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, inlined
from ssdstats.kernels.curvature import FIRST, SCALE, column_curvature, intercept_share
from ssdstats.kernels.linalg import cholesky, drop_from_factor, fill, solve_lower, solve_upper
from ssdstats.kernels.model import CORRECTION, GRADIENT, REBOUND, SIZE, WASTED, Quadratic
from ssdstats.kernels.penalty import Shape, derivative, norm

# Of its diagonal. Among dependent columns, a step then runs on until one of them reaches zero.
_RIDGE = 1e-10
_LEAST_CURVATURE = 1e-14
# A new factor costs about this many iterations, and one more for so many columns.
_RENEWAL_COST = 3
_COLUMNS_PER_ITERATION = 20
_COLUMNS_PER_DROP = 8  # Dropping more than one in so many costs more than a new factor.


@inlined
def _drop_zeros(model: Quadratic, missing: Array) -> None:
    """Leave flagged in `missing` the columns of the non-zero groups that the factor lacks."""
    factor = model.factor
    size = factor.counts[SIZE]
    for g in range(1, model.lams.size):
        first, last = model.starts[g], model.starts[g + 1]
        fill(missing[first:last], 1.0 if norm(model.beta[first:last]) else 0.0)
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
            drop_from_factor(factor.lower, size, k, model.vectors[CORRECTION : REBOUND + 1])
            size -= 1
            for m in range(k, size):
                factor.columns[m] = factor.columns[m + 1]
    factor.counts[SIZE] = size


@inlined
def _add_missing(model: Quadratic, shape: Shape, missing: Array) -> None:
    """The penalty curves a group in one way along its coefficients, and in another across them."""
    factor = model.factor
    own = model.curvature
    scale = own.adjustments[SCALE]  # The factor is of the system over this, which changes.
    done = count = factor.counts[SIZE]
    for g in range(1, model.lams.size):
        first, last = model.starts[g], model.starts[g + 1]
        if not missing[first]:
            continue
        size = norm(model.beta[first:last])
        along = across = shape.ridge * model.lams[g] / scale
        if last - first > 1:
            across = derivative(shape, model.lams[g], size) / size / scale
        for j in range(first, last):
            factor.columns[count] = j
            row = factor.lower[count]
            source = own.matrix[j]
            share = intercept_share(own.edges, j)
            for k in range(count):
                row[k] = source[factor.columns[k]] - share * own.edges[FIRST, factor.columns[k]]
            curvature = column_curvature(own.edges, own.adjustments, j)
            row[count] = curvature / scale * (1 + _RIDGE) + across
            for k in range(first, j + 1):
                row[count - j + k] += (along - across) * model.beta[j] / size * model.beta[k] / size
            count += 1
    factor.counts[SIZE] = count
    if count > done:
        cholesky(factor.lower, count, done)


@helper
def precondition(model: Quadratic, shape: Shape, out: Array) -> None:
    """Solve for the gradient. `out` is 0 in the groups that are."""
    gradient = model.vectors[GRADIENT]
    own = model.curvature
    factor = model.factor
    if not factor.lower.size:
        fill(out, 0.0)
        for g in range(1, model.lams.size):
            first, last = model.starts[g], model.starts[g + 1]
            size = norm(model.beta[first:last])
            stiffness = shape.ridge * model.lams[g]
            if size and last - first > 1:
                stiffness = derivative(shape, model.lams[g], size) / size
            for j in range(first, last):
                curvature = column_curvature(own.edges, own.adjustments, j) + _LEAST_CURVATURE
                out[j] = gradient[j] / (curvature + stiffness)
        return
    _drop_zeros(model, out)
    _add_missing(model, shape, out)
    solved = model.vectors[CORRECTION, : factor.counts[SIZE]]
    for k in range(solved.size):
        solved[k] = gradient[factor.columns[k]]
    solve_lower(factor.lower, solved)
    solve_upper(factor.lower, solved)
    fill(out, 0.0)
    for k in range(solved.size):
        out[factor.columns[k]] = solved[k] / own.adjustments[SCALE]
