"""The one maximum-likelihood solver: Newton's method that reuses Hessians and proves bounds."""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, kernel
from ssdstats.kernels.families import BINOMIAL, GAUSSIAN
from ssdstats.kernels.linalg import add_scaled, assign, dot, fill, invert, multiply, update_inverse
from ssdstats.kernels.passes import Problem, gram, predictor, sweep

CONVERGED, ABOVE_TARGET, BELOW_TARGET, UNFINISHED = 0, 1, 2, 3
_MOST_STEPS = 400


class Curvature(NamedTuple):
    """A Hessian and its inverse, with the row variances that it was formed from."""

    hessian: Array
    inverse: Array
    variance: Array  # empty if there is no Hessian yet


class Goal(NamedTuple):
    """When the solver may stop."""

    tolerance: float  # on the loss still to gain
    above: float = math.inf  # once the least loss is proven to exceed this
    below: float = -math.inf  # once the loss is under this


class Outcome(NamedTuple):
    status: int
    loss: float
    lower: float  # proven bound on the least loss
    renewed: bool  # whether the curvature was formed anew
    steps: int


@helper
def _duality_gap(
    problem: Problem, columns: Array, step: Array, score: Array, known: Curvature, rows: Array
) -> float:
    """An upper bound on the loss still to gain, or infinity if this point proves none.

    Moving each mean by known.variance * (Z step) makes the score vanish. If the means stay in
    range they are feasible for the dual, and the gap is their divergence from the present
    means, which is at most the chi-square distance.
    """
    for k in range(step.size):
        if not abs(score[k] - dot(step, known.hessian[k])) < 1e-8:
            return math.inf
    shift, y, residual, variance = rows[2], problem.y, rows[0], rows[1]
    predictor(problem, columns, step, as_variable(0), shift)
    low = -math.inf if problem.family == GAUSSIAN else -1e-13
    high = 1 + 1e-13 if problem.family == BINOMIAL else math.inf
    gap, outside = 0.0, 0
    for i in range(y.size):
        move = known.variance[i] * shift[i]
        mean = y[i] - residual[i] + move
        outside += (mean < low) | (mean > high)
        gap += problem.weights[i] * move * move / (variance[i] + 1e-13)
    return math.inf if outside else gap


@helper
def floored_variance(rows: Array, out: Array) -> None:
    """Row variances for a Hessian that steers. A badly misfitted row keeps some curvature."""
    for i in range(out.size):
        out[i] = rows[1, i] + 1e-7 * abs(rows[0, i])


@kernel
def newton(
    problem: Problem,
    columns: Array,
    beta: Array,
    known: Curvature,
    spare_variance: Array,
    goal: Goal,
    rows: Array,
) -> Outcome:
    """Minimize the loss over `columns`, from and into `beta`.

    Steps use the known Hessian with BFGS corrections. When that is slow, the Hessian and its
    inverse are formed anew in place, with their variances in `spare_variance`. Dependent
    columns stay where they start. Under separation the loss converges to its infimum.
    """
    size = columns.size
    vectors = np.empty((6, size))
    score, step, trial, change, scratch = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    trial_score = vectors[5]
    metric = np.empty((size, size))
    loss = sweep(problem, columns, beta, score, rows)
    if not loss <= 2 * problem.null_loss:
        fill(beta, 0.0)
        beta[0] = problem.null_intercept
        loss = sweep(problem, columns, beta, score, rows)
    renew, renewed = known.variance.size == 0, False
    age, previous, status, lower, taken = 0, math.inf, UNFINISHED, 0.0, 0
    while taken < _MOST_STEPS:
        taken += 1
        if loss < goal.below:
            status = BELOW_TARGET
            break
        fresh = renew
        if renew:
            known = Curvature(known.hessian, known.inverse, spare_variance)
            floored_variance(rows, spare_variance)
            gram(problem, columns, spare_variance, known.hessian)
            invert(known.hessian, known.inverse)
            renew, renewed, age = False, True, 0
        multiply(known.inverse, score, step)
        decrement = dot(step, score)
        nearly = decrement < goal.tolerance
        gap = 0.0 if nearly and fresh else math.inf
        if gap > 0 and (nearly or loss - decrement > goal.above):
            gap = _duality_gap(problem, columns, step, score, known, rows)
        if gap < 10 * goal.tolerance or loss - gap > goal.above:
            status, lower = CONVERGED if gap < 10 * goal.tolerance else ABOVE_TARGET, loss - gap
            break
        slow = age > 1 + size // 12 and decrement > 0.05 * previous
        if not fresh and (nearly or slow):
            renew = True
            continue
        if age == 0:
            for k in range(size):
                assign(metric[k], known.inverse[k])
        else:
            multiply(metric, score, step)
        length, trial_loss = 1.0, math.inf
        for _ in range(60 if fresh else 3):
            assign(trial, beta)
            add_scaled(trial, length, step)
            trial_loss = sweep(problem, columns, trial, trial_score, rows)
            if trial_loss <= loss + problem.noise:
                break
            length *= 0.4
        stalled = fresh and not trial_loss < loss and decrement < 100 * problem.noise
        if trial_loss <= loss + problem.noise:
            for k in range(size):
                step[k], change[k] = trial[k] - beta[k], score[k] - trial_score[k]
                beta[k], score[k] = trial[k], trial_score[k]
            update_inverse(metric, step, change, scratch)
            loss, previous, age = trial_loss, decrement, age + 1
        else:
            sweep(problem, columns, beta, score, rows)
            renew = True
        if stalled or (fresh and renew):
            if decrement < 1e-7 + 100 * problem.noise:  # Rounding error allows no more.
                status, lower = CONVERGED, loss - decrement
            break
    return Outcome(status, loss, lower, renewed, taken)
