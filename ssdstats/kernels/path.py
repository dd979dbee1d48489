"""The penalized solver: proximal Newton steps on a working set of groups.

At each lam, starting from the solution at the one before:

1. Stop if the optimality conditions hold, and no group would jump a concave penalty's hump.
2. Anchor a quadratic model of the loss near the solution (anchor.py). Its Hessian is formed anew
   only when it has misled, or has cost as many steps as that does (curvature.py).
3. Minimize that model plus the penalty (quadratic.py).
4. Backtrack along that step until the true objective falls.

Then check the groups outside the working set. If one should enter, the caller widens the set.
Losses, scores and Hessians here are per unit of weight.
"""

import math
from typing import NamedTuple

from ssdstats.arrays import Array
from ssdstats.kernels.anchor import (
    BETA,
    SCORE,
    forget,
    is_last_solution,
    record_solution,
    record_step,
)
from ssdstats.kernels.compiler import helper, leaf
from ssdstats.kernels.curvature import IS_ROUNDED, adjust
from ssdstats.kernels.families import LARGEST_EXPONENT
from ssdstats.kernels.groups import FACTOR, LAM, set_lam, total_penalty
from ssdstats.kernels.jumps import allow_jumps, count_jumps, postpone_jumps
from ssdstats.kernels.linalg import SINGLE_RIDGE, assign, dot
from ssdstats.kernels.model import IS_SINGLE, LEFT, use_double_precision, violation_at
from ssdstats.kernels.outside import Outside, check_outside, expects_entry
from ssdstats.kernels.passes import VARIANCE, Problem, sweep
from ssdstats.kernels.penalty import NEVER, Shape
from ssdstats.kernels.references import by_reference
from ssdstats.kernels.risk_sets import least_event_risk
from ssdstats.kernels.steps import (
    KNOWN,
    SLOW_STEPS,
    WorkingSet,
    copy_point,
    evaluate_point,
    line_search,
    minimize_model,
    move_anchor,
    update_hessian,
)

_MOST_STEPS = 400
_STEPS_PER_PATIENCE = 8
_LAST_JUMP = 40  # After this many steps at one lam, only downhill moves remain.
_MOST_FAILED_JUMPS = 5  # in a row, after which the same holds
_LAST_SINGLE = 100  # After this many, the model is in double precision.
# The model is only a model, so it is solved to these shares of the violation or the tolerance.
_SHARE_OF_VIOLATION = 0.015
_SHARE_OF_TOLERANCE = 0.2
_LEFT_IF_EXTRAPOLATED = 0.1  # of the violation, at most; more is from groups that enter or leave
# Backtracks along a step from a new Hessian, and from one that may just be out of date.
_MANY_BACKTRACKS = 50
_FEW_BACKTRACKS = 3
_USUAL_STEPS = 2  # at one lam. Any more are put down to the age of the Hessian.
# Where the loss is nearly flat the model overshoots, and a ridge on its steps holds it back.
_SHORT_STEP = 0.1
_LEAST_DAMPING = 1e-3  # of the violation
_STANDING_DAMPING = 1e-2  # the same, where a concave penalty lets a rare column run off
_DAMPING_RISE = 10.0
_DAMPING_FALL = 4.0
# A partial likelihood is running off to infinity if an event's relative hazard is under these.
_LEAST_RISK = 1e-30
_LEAST_RISK_IF_SLOW = 1e-8
_LEAST_RISK_IN_RANGE = math.exp(-0.95 * LARGEST_EXPONENT)
AMPLE_EVENTS = 10  # a column
_ERROR_PER_DRIFT = SINGLE_RIDGE  # in a score; the products' own rounding is a tenth of this
_LOSS_ERROR = 1e-6  # that drift may bring, relatively


class Stop(NamedTuple):
    tolerance: float  # on the violation at each lam
    least_loss: float  # The path ends after a loss under this.
    separated_loss: float  # Under this the quadratic model is too flat to judge a jump.


class _Goal(NamedTuple):
    lam: float
    tolerance: float
    follows_on: bool  # whether the present point is the solution at the last lam
    may_jump: bool


@by_reference
class Trace(NamedTuple):
    """The solution at each lam."""

    beta: Array  # (lams, columns)
    loss: Array
    violation: Array  # infinite where a partial likelihood has run off
    steps: Array


@helper
def _start_model(working: WorkingSet, shape: Shape, lam: float, attempt: int, jumps: bool) -> None:
    """At the present point. A lam that resists gets more iterations, and in the end no jumps."""
    model = working.model
    copy_point(working.trial, working.point)
    if attempt >= _LAST_SINGLE:
        use_double_precision(model.factor)
    model.factor.counts[LEFT] = working.patience * (1 + attempt // _STEPS_PER_PATIENCE) ** 2
    jumps &= attempt < _LAST_JUMP
    allow_jumps(model, shape, lam if jumps else math.inf, working.jump_below)


@helper
def _has_run_off(problem: Problem, working: WorkingSet, shape: Shape, attempt: int) -> bool:
    """Only a partial likelihood can. A penalty that holds it back may do so too late for floats.

    With ample events, hazards that are far apart more likely come from a skewed column.
    """
    if not problem.censored:
        return False
    is_held = shape.bend == NEVER
    active = 0
    for j in range(1, working.groups.columns.size):
        is_held &= working.model.charges.values[LAM, j] > 0
        active += working.point[BETA, j] != 0.0
    floor = _LEAST_RISK
    if is_held or AMPLE_EVENTS * active <= dot(problem.weights, problem.y):
        floor = _LEAST_RISK_IN_RANGE
    if attempt >= _LAST_JUMP and not is_held:
        floor = _LEAST_RISK_IF_SLOW
    return least_event_risk(problem.y, working.rows[VARIANCE]) < floor


@helper
def _settle(problem: Problem, working: WorkingSet) -> float:
    """Work out the present point from the rows, in double precision. Returns its loss."""
    assign(working.settled, working.point[BETA])
    return evaluate_point(problem, working.groups.columns, working.point, working.rows)


@helper
def _drift(working: WorkingSet) -> float:
    """The distance from the last settled point, if the Hessian is rounded and so errs with it."""
    square = 0.0
    for j in range(working.settled.size):
        square += (working.point[BETA, j] - working.settled[j]) ** 2
    return math.sqrt(square) * working.model.curvature.adjustments[IS_ROUNDED]


@helper
def _allowed_drift(working: WorkingSet, loss: float, tolerance: float) -> float:
    """There is none once the factor has shown that single precision is too coarse."""
    by_scores = _SHARE_OF_TOLERANCE * tolerance / _ERROR_PER_DRIFT
    by_loss = math.sqrt(_LOSS_ERROR * max(loss, 0.0) / _ERROR_PER_DRIFT)
    return min(by_scores, by_loss) * working.model.factor.counts[IS_SINGLE]


@helper
def _solve_squares(
    problem: Problem, working: WorkingSet, shape: Shape, goal: _Goal, loss: float
) -> tuple[float, float, int]:
    """As `_solve_at`. The model is then the loss itself, so few steps need a pass over the rows."""
    model = working.model
    point = working.point
    worst = math.inf
    steps = 0
    for attempt in range(_LAST_JUMP + 2):
        if _drift(working) > _allowed_drift(working, loss, goal.tolerance):
            loss = _settle(problem, working)
        worst = violation_at(model, shape, point[BETA], point[SCORE])
        if attempt > _LAST_JUMP or (worst <= goal.tolerance and not goal.may_jump):
            break
        update_hessian(problem, working)
        adjust(problem, model.curvature, working.rows, 0.0)
        _start_model(working, shape, goal.lam, attempt, goal.may_jump)
        minimize_model(problem, working, shape, goal.tolerance)
        if worst <= goal.tolerance and not count_jumps(model):
            break
        for j in range(model.beta.size):
            loss -= (model.beta[j] - point[BETA, j]) * (point[SCORE, j] + model.score[j]) / 2
            point[BETA, j] = model.beta[j]
            point[SCORE, j] = model.score[j]
        steps += 1
    return loss, worst + _ERROR_PER_DRIFT * _drift(working), steps


@helper
def _model_tolerance(
    working: WorkingSet, shape: Shape, worst: float, tolerance: float, extrapolated: bool
) -> float:
    """Given the violation. Where that is within the tolerance, only jumps are looked for."""
    if worst <= tolerance:
        return tolerance
    if extrapolated:
        anchor = working.trial
        at_anchor = violation_at(working.model, shape, anchor[BETA], anchor[SCORE])
        worst = min(_LEFT_IF_EXTRAPOLATED * worst, at_anchor)
    return max(_SHARE_OF_TOLERANCE * tolerance, _SHARE_OF_VIOLATION * worst)


@helper
def _ceiling(
    problem: Problem, working: WorkingSet, shape: Shape, loss: float, jumps: bool
) -> float:
    """On the objective after a step. A jump must gain, or it could be repeated forever."""
    noise = problem.noise / problem.total
    objective = loss + total_penalty(shape, working.model.charges, working.point[BETA])
    return objective - noise if jumps else objective + noise


@helper
def _accept_trial(working: WorkingSet, jumps: bool) -> None:
    record_step(working.history, working.point, working.trial)
    if jumps:
        forget(working.history)
    copy_point(working.point, working.trial)


@helper
def _solve_at(
    problem: Problem, working: WorkingSet, shape: Shape, goal: _Goal, loss: float
) -> tuple[float, float, int]:
    """Steps 1 to 4. Returns the loss, the violation and the steps. Each lowers the objective.

    After a step fails, the next attempt does without its likeliest cause: the jumps that were
    misjudged, or else the anchor, or else the old Hessian.
    """
    lam, tolerance, may_anchor, may_jump = goal
    model = working.model
    point = working.point
    damping = 0.0
    steps = since_jump = failed_jumps = 0
    worst = math.inf
    for attempt in range(_MOST_STEPS):
        worst = violation_at(model, shape, point[BETA], point[SCORE])
        is_optimal = worst <= tolerance
        may_jump &= failed_jumps < _MOST_FAILED_JUMPS
        if is_optimal and not may_jump:
            break
        if _has_run_off(problem, working, shape, attempt):
            return loss, math.inf, steps

        # Set the model up, and minimize it.
        fresh = update_hessian(problem, working)
        standing = _STANDING_DAMPING * max(worst, tolerance) * (shape.bend < NEVER)
        adjust(problem, model.curvature, working.rows, max(damping, standing))
        _start_model(working, shape, lam, attempt, may_jump)
        is_first = attempt == 0
        anchored = may_anchor and not is_optimal and (is_first or not fresh)
        anchored = anchored and move_anchor(working, shape, lam, is_first)
        finest = _model_tolerance(working, shape, worst, tolerance, anchored and is_first)
        minimize_model(problem, working, shape, finest)
        jumps = count_jumps(model) > 0
        if is_optimal and not jumps:
            break

        # Try its step.
        ceiling = _ceiling(problem, working, shape, loss, jumps)
        tries = 1 if anchored else _MANY_BACKTRACKS if fresh and not jumps else _FEW_BACKTRACKS
        length, loss = line_search(problem, working, shape, ceiling, tries)
        if length < _SHORT_STEP and not jumps:
            damping = max(_DAMPING_RISE * damping, _LEAST_DAMPING * worst)
        else:
            damping /= _DAMPING_FALL
        may_anchor = not math.isnan(loss)
        if may_anchor:
            _accept_trial(working, jumps)
            steps += 1
            since_jump = 0 if jumps else since_jump + 1
            failed_jumps = 0 if jumps else failed_jumps
            working.counts[SLOW_STEPS] += since_jump > _USUAL_STEPS
            continue

        # It failed, and the line search has moved the rows.
        loss = evaluate_point(problem, working.groups.columns, point, working.rows)
        if jumps:
            postpone_jumps(model, lam, working.jump_below)
            failed_jumps += 1
        elif fresh and not anchored:
            break
        elif not anchored:
            working.counts[KNOWN] = 0
    return loss, worst, steps


@leaf
def descend(
    problem: Problem,
    working: WorkingSet,
    outside: Outside,
    shape: Shape,
    lams: Array,
    stop: Stop,
    trace: Trace,
) -> int:
    """Follow the path over the working set, into `trace`; return the number of lams finished.

    It returns early when a group outside it needs to enter. It also does if one is likely to at
    the next lam, which then need not be solved twice.
    """
    columns = working.groups.columns
    beta = working.point[BETA]
    watching = False
    for factor in outside.charges.values[FACTOR]:
        watching |= factor < math.inf
    loss = _settle(problem, working)
    for index in range(lams.size):
        lam = lams[index]
        set_lam(working.model.charges, lam)
        may_jump = shape.bend < NEVER and loss * problem.total >= stop.separated_loss
        goal = _Goal(lam, stop.tolerance, is_last_solution(working.history, beta), may_jump)
        if problem.least_squares:
            loss, worst, steps = _solve_squares(problem, working, shape, goal, loss)
        else:
            loss, worst, steps = _solve_at(problem, working, shape, goal, loss)
        trace.steps[index] += steps
        if problem.least_squares and (watching or index == lams.size - 1):  # Steps skip the rows.
            loss = sweep(problem, columns, beta, beta[:0], working.rows) / problem.total
        if watching and worst < math.inf:
            may_jump &= goal.follows_on and loss * problem.total >= stop.separated_loss
            excess, jumps = check_outside(problem, outside, shape, lam, working.rows, may_jump)
            if excess > stop.tolerance or jumps:
                return index
            worst = max(worst, excess)
        record_solution(working.history, lam, working.point)
        for j in range(columns.size):
            trace.beta[index, columns[j]] = beta[j]
        trace.loss[index] = loss * problem.total
        trace.violation[index] = worst
        if trace.loss[index] < stop.least_loss or worst == math.inf:
            return index + 1
        halfway = (lam + lams[min(index + 1, lams.size - 1)]) / 2  # Scores fall as lam does.
        if watching and expects_entry(outside, shape.slope * halfway):
            return index + 1
    return lams.size
