"""The one maximum-likelihood solver: Newton's method that reuses Hessians and proves bounds.

A Hessian costs as much as dozens of steps, so the solver starts from whichever one it is lent,
corrects it by BFGS, and forms a new one only when progress is slow. Since an old Hessian cannot
tell how near the minimum is, convergence is proven by a duality gap. The same gap lets a subset
search abandon a fit as soon as it is proven too poor.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined, kernel, step
from ssdstats.kernels.hessian import form_hessian
from ssdstats.kernels.linalg import (
    BACKTRACK,
    add_scaled,
    assign,
    dot,
    fill,
    invert,
    multiply,
    update_inverse,
)
from ssdstats.kernels.passes import RESIDUAL, VARIANCE, WEIGHTED, Problem, predictor, sweep
from ssdstats.kernels.risk_sets import gap_factor

CONVERGED, ABOVE_TARGET, BELOW_TARGET, UNFINISHED = 0, 1, 2, 3
_MOST_STEPS = 400
# Backtracks along a step from a new Hessian, and from one that may just be out of date.
_MANY_BACKTRACKS = 60
_FEW_BACKTRACKS = 3
_GOOD_PROGRESS = 0.05  # An old Hessian is renewed if a step leaves more of the decrement,
_COLUMNS_PER_STEP_OF_LIFE = 12  # but a wide one, being dearer, first gets more steps.
GAP_ALLOWANCE = 10  # times the tolerance, since the gap overstates the loss still to gain
_NOISE_ALLOWANCE = 100  # times the rounding error in a loss
_SMALL_DECREMENT = 1e-7  # Where rounding error allows no more, this counts as converged.
_VARIANCE_FLOOR = 1e-7  # of a row's residual
_MEAN_ROUNDING = 1e-13


class Curvature(NamedTuple):
    """A Hessian and its inverse, with the row variances that it was formed from."""

    hessian: Array
    inverse: Array
    variance: Array  # empty if there is no Hessian yet


class Workspace(NamedTuple):
    rows: Array  # as `sweep` fills them
    variance: Array  # receives the row variances of a new Hessian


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
    shift = rows[WEIGHTED]  # Those values are no longer needed.
    predictor(problem, columns, step, as_variable(0), shift)
    residual = rows[RESIDUAL]
    variance = rows[VARIANCE]
    if problem.censored:
        return gap_factor(known.variance, variance, shift) * (abs(dot(step, score)) + 1e-300)
    low = problem.mean_range[0] - _MEAN_ROUNDING
    high = problem.mean_range[1] + _MEAN_ROUNDING
    gap = 0.0
    outside = 0
    for i in range(shift.size):
        move = known.variance[i] * shift[i]
        mean = problem.y[i] - residual[i] + move
        outside += (mean < low) | (mean > high)
        gap += problem.weights[i] * move * move / (variance[i] + _MEAN_ROUNDING)
    return math.inf if outside else gap


@helper
def floored_variance(problem: Problem, rows: Array, out: Array) -> None:
    """Row variances for a Hessian that steers. A badly misfitted row keeps some curvature."""
    # Hazards have no scale, and least squares takes its Hessian for exact.
    floor = 0.0 if problem.censored or problem.least_squares else _VARIANCE_FLOOR
    for i in range(out.size):
        out[i] = rows[VARIANCE, i] + floor * abs(rows[RESIDUAL, i])


class _Move(NamedTuple):
    """A step under trial."""

    step: Array
    beta: Array  # where it leads
    score: Array  # there
    change: Array  # in the score
    inverse: Array  # the known one, corrected by the steps since
    scratch: Array


@step
def _new_move(size: int) -> _Move:
    return _Move(
        step=np.empty(size),
        beta=np.empty(size),
        score=np.empty(size),
        change=np.empty(size),
        inverse=np.empty((size, size)),
        scratch=np.empty(size),
    )


@helper
def _backtrack(
    problem: Problem,
    columns: Array,
    beta: Array,
    move: _Move,
    rows: Array,
    limit: tuple[float, int],
) -> float:
    """Shorten the step until the loss is within the limit, in so many tries. Returns that loss."""
    ceiling, tries = limit
    length = 1.0
    loss = math.inf
    for _ in range(tries):
        assign(move.beta, beta)
        add_scaled(move.beta, length, move.step)
        loss = sweep(problem, columns, move.beta, move.score, rows)
        if loss <= ceiling:
            break
        length *= BACKTRACK
    return loss


@helper
def _accept(move: _Move, beta: Array, score: Array) -> None:
    """Go there, and correct the inverse by BFGS."""
    for k in range(beta.size):
        move.step[k] = move.beta[k] - beta[k]
        move.change[k] = score[k] - move.score[k]
        beta[k] = move.beta[k]
        score[k] = move.score[k]
    update_inverse(move.inverse, move.step, move.change, move.scratch)


@step
def _start(problem: Problem, columns: Array, beta: Array, score: Array, rows: Array) -> float:
    """The loss at `beta`, which first becomes the null model if that is much the better start."""
    loss = sweep(problem, columns, beta, score, rows)
    if not loss <= 2 * problem.null_loss:
        fill(beta, 0.0)
        beta[0] = problem.null_intercept
        loss = sweep(problem, columns, beta, score, rows)
    return loss


@step
def _renew(problem: Problem, columns: Array, rows: Array, known: Curvature) -> None:
    """Overwrite the curvature with that of the present rows."""
    floored_variance(problem, rows, known.variance)
    form_hessian(problem, columns, known.variance, known.hessian, as_variable(0))
    invert(known.hessian, known.inverse)


@inlined
def _verdict(goal: Goal, loss: float, gap: float) -> int:
    """Whether a duality gap proves the fit good enough, or too poor."""
    if gap < GAP_ALLOWANCE * goal.tolerance:
        return CONVERGED
    return ABOVE_TARGET if loss - gap > goal.above else UNFINISHED


@inlined
def _is_worn_out(age: int, size: int, decrement: float, previous_decrement: float) -> bool:
    """Whether a Hessian has had its share of steps, and the last one gained too little."""
    is_old = age > 1 + size // _COLUMNS_PER_STEP_OF_LIFE
    return is_old and decrement > _GOOD_PROGRESS * previous_decrement


@inlined
def _aim(move: _Move, inverse: Array, score: Array, age: int) -> None:
    """Newton's step stands if `inverse` has had no correction yet. Otherwise take BFGS's."""
    if age == 0:
        for k in range(score.size):
            assign(move.inverse[k], inverse[k])
    else:
        multiply(move.inverse, score, move.step)


@kernel
def newton(
    problem: Problem, columns: Array, beta: Array, known: Curvature, goal: Goal, work: Workspace
) -> Outcome:
    """Minimize the loss over `columns`, from and into `beta`.

    A new Hessian and its inverse overwrite the known ones. Dependent columns stay where they
    start. Under separation the loss converges to its infimum.
    """
    rows = work.rows
    score = np.empty(columns.size)
    move = _new_move(columns.size)
    loss = _start(problem, columns, beta, score, rows)
    noise = _NOISE_ALLOWANCE * problem.noise

    renew = known.variance.size == 0
    renewed = False
    age = 0  # of the Hessian, in steps
    previous_decrement = math.inf
    for steps in range(1, _MOST_STEPS + 1):
        if loss < goal.below:
            return Outcome(BELOW_TARGET, loss, 0.0, renewed, steps)
        fresh = renew
        if renew:
            known = Curvature(known.hessian, known.inverse, work.variance)
            _renew(problem, columns, rows, known)
            renewed = True
            age = 0

        # The gap costs a pass over the rows, so it is sought only if it might end the fit.
        multiply(known.inverse, score, move.step)
        decrement = dot(move.step, score)
        nearly = decrement < goal.tolerance
        gap = 0.0 if nearly and fresh else math.inf
        if gap > 0 and (nearly or loss - decrement > goal.above):
            gap = _duality_gap(problem, columns, move.step, score, known, rows)
        status = _verdict(goal, loss, gap)
        if status != UNFINISHED:
            return Outcome(status, loss, loss - gap, renewed, steps)
        is_worn_out = _is_worn_out(age, columns.size, decrement, previous_decrement)
        renew = not fresh and (nearly or is_worn_out)
        if renew:
            continue

        # Step, backtracking until the loss does not rise.
        _aim(move, known.inverse, score, age)
        ceiling = loss + problem.noise
        tries = _MANY_BACKTRACKS if fresh else _FEW_BACKTRACKS
        trial_loss = _backtrack(problem, columns, beta, move, rows, (ceiling, tries))
        # Steps that promise much and gain nothing have come up against the range of floats.
        gains = trial_loss < loss - (problem.noise if decrement >= noise else 0.0)
        if trial_loss <= ceiling:
            _accept(move, beta, score)
            loss = trial_loss
            previous_decrement = decrement
            age += 1
        else:
            sweep(problem, columns, beta, score, rows)  # The rows are the trial's.
            renew = True
        if fresh and not gains:  # Even a new Hessian makes no headway.
            if decrement < _SMALL_DECREMENT + noise:
                return Outcome(CONVERGED, loss, loss - decrement, renewed, steps)
            return Outcome(UNFINISHED, loss, 0.0, renewed, steps)
    return Outcome(UNFINISHED, loss, 0.0, renewed, _MOST_STEPS)
