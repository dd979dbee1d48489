"""The penalized solver: proximal quasi-Newton steps on a working set of groups.

At each lam, starting from the solution at the one before:

1. Stop if the optimality conditions hold, and no group would jump a concave penalty's hump.
2. Minimize the penalty plus a quadratic model of the loss (quadratic.py).
3. Backtrack along that step until the true objective falls.
4. Correct the model's Hessian by BFGS, or form it anew when it is old or has misled.

Then check the groups outside the working set. If one should enter, the caller widens the set.
Losses, scores and Hessians here are per unit of weight.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.by_rows import NO_ROOTS, form_roots, new_roots, start_from
from ssdstats.kernels.compiler import as_variable, helper, leaf, step
from ssdstats.kernels.hessian import form_hessian
from ssdstats.kernels.linalg import BACKTRACK, assign, dot, fill, update_hessian
from ssdstats.kernels.newton import floored_variance
from ssdstats.kernels.passes import (
    RESIDUAL,
    SPARE,
    VARIANCE,
    WEIGHTED,
    Problem,
    add_products,
    row_scratch,
    sweep,
)
from ssdstats.kernels.penalty import NEVER, Shape, entry_score, norm, total_penalty, violation
from ssdstats.kernels.quadratic import Quadratic, minimize
from ssdstats.kernels.risk_sets import least_event_risk

_MOST_STEPS = 400
_LAST_JUMP = 40  # After this many steps at one lam, only downhill moves remain.
_JUMP_AGAIN_AT = 0.75  # of the lam at which a group's jump failed
# The model is only a model, so it is solved to these shares of the violation or the tolerance.
_SHARE_OF_VIOLATION = 0.015
_SHARE_OF_TOLERANCE = 0.2
# Backtracks along a step from a new Hessian, and from one that may just be out of date.
_MANY_BACKTRACKS = 50
_FEW_BACKTRACKS = 3
# A Hessian serves this many steps, and more if it is wide and so dear to form.
_LEAST_LIFE = 3
_COLUMNS_PER_STEP_OF_LIFE = 24
# Where the loss is nearly flat the model overshoots, and a ridge on its steps holds it back.
_SHORT_STEP = 0.1
_LEAST_DAMPING = 1e-3  # of the violation
_STANDING_DAMPING = 1e-2  # the same, where a concave penalty lets a rare column run off
_DAMPING_RISE = 10.0
_DAMPING_FALL = 4.0
# A partial likelihood is running off to infinity if an event's relative hazard is under these.
_LEAST_RISK = 1e-30
_LEAST_RISK_IF_SLOW = 1e-8
_DRIFT_MARGIN = 1e-7  # of lam, for rounding error


class Groups(NamedTuple):
    """Some groups of a problem's columns, side by side."""

    columns: Array
    starts: Array  # of each group, in `columns`
    factors: Array  # a group's lam, over the path's
    signs: Array  # as in Quadratic


class WorkingSet(NamedTuple):
    """The groups that may move, the intercept first, with their state."""

    groups: Groups
    beta: Array
    jump_below: Array  # the lam under which each group may cross a hump in the penalty


class Stop(NamedTuple):
    tolerance: float  # on the violation at each lam
    least_loss: float  # The path ends after a loss under this.


class Trace(NamedTuple):
    """The solution at each lam."""

    beta: Array  # (lams, columns)
    loss: Array
    violation: Array  # infinite where a partial likelihood has run off
    steps: Array


class _Work(NamedTuple):
    rows: Array  # as `sweep` fills them
    hessian: Array  # or just its first row, if the model has roots
    score: Array
    trial: Array  # coefficients along the step
    trial_score: Array
    full_step_score: Array


class _Outside(NamedTuple):
    """The groups left at zero, and a cap on each one's score when the residuals were these."""

    groups: Groups
    bounds: Array
    residual: Array
    score: Array  # scratch


@step
def _mean_sweep(problem: Problem, columns: Array, beta: Array, score: Array, rows: Array) -> float:
    loss = sweep(problem, columns, beta, score, rows)
    for j in range(score.size):
        score[j] /= problem.total
    return loss / problem.total


@step
def _renew_hessian(problem: Problem, columns: Array, work: _Work, model: Quadratic) -> None:
    variance = work.rows[SPARE]
    floored_variance(problem, work.rows, variance)
    if not model.hessian.size:
        form_roots(problem, columns, work.rows, model.roots, work.hessian[0])
        return
    form_hessian(problem, columns, variance, work.hessian)
    for i in range(columns.size):
        for j in range(columns.size):
            work.hessian[i, j] /= problem.total


@helper
def _set_up_model(model: Quadratic, work: _Work, beta: Array, damping: float) -> None:
    """Profiling the intercept out decouples the other columns."""
    hessian = work.hessian
    pivot = hessian[0, 0] + 1e-300
    for i in range(beta.size):
        share = hessian[0, i] / pivot
        model.score[i] = work.score[i] - share * work.score[0]
        if model.hessian.size:
            row = model.hessian[i]
            source = hessian[i]
            for j in range(beta.size):
                row[j] = source[j] - share * hessian[0, j]
            row[i] += damping
            row[0] = model.hessian[0, i] = 0.0
    model.score[0] = 0.0
    assign(model.beta, beta)
    start_from(model.roots, model.score)


@helper
def _restore_intercept(model: Quadratic, work: _Work, beta: Array) -> None:
    score = work.score[0]
    for j in range(1, beta.size):
        score -= work.hessian[0, j] * (model.beta[j] - beta[j])
    model.beta[0] = beta[0] + score / (work.hessian[0, 0] + 1e-300)


@helper
def _most_misjudged(model: Quadratic, beta: Array, true_score: Array) -> int:
    """The group whose jump the quadratic model got most wrong, or -1 if none jumped."""
    culprit = -1
    worst = -1.0
    for g in range(model.lams.size):
        if model.jumped[g]:
            error = 0.0
            for j in range(model.starts[g], model.starts[g + 1]):
                error += (model.score[j] - true_score[j]) * (model.beta[j] - beta[j])
            if not abs(error) <= worst:
                culprit = g
                worst = abs(error)
    return culprit


@step
def _line_search(
    problem: Problem,
    working: WorkingSet,
    shape: Shape,
    model: Quadratic,
    work: _Work,
    limits: tuple[float, int],
) -> tuple[float, float]:
    """Backtrack from the model's minimum. `limits` are the objective to reach, and the tries.

    Returns the step's length, and the loss at `work.trial`, which is NaN if no try succeeded.
    """
    ceiling, tries = limits
    length = 1.0
    for _ in range(tries):
        for j in range(work.trial.size):
            work.trial[j] = model.beta[j] - (1 - length) * (model.beta[j] - working.beta[j])
        loss = _mean_sweep(problem, working.groups.columns, work.trial, work.trial_score, work.rows)
        if length == 1.0:
            assign(work.full_step_score, work.trial_score)
        if loss + total_penalty(shape, model.lams, model.starts, work.trial) <= ceiling:
            return length, loss
        length *= BACKTRACK
    return length, math.nan


@helper
def _accept_trial(model: Quadratic, work: _Work, beta: Array, corrects_hessian: bool) -> None:
    for j in range(beta.size):
        model.step[j] = work.trial[j] - beta[j]
        model.change[j] = work.score[j] - work.trial_score[j]
        beta[j] = work.trial[j]
        work.score[j] = work.trial_score[j]
    if corrects_hessian:
        update_hessian(work.hessian, model.step, model.change, model.trial)


class _Progress(NamedTuple):
    lam: float
    tolerance: float
    loss: float
    renew: bool  # whether the Hessian is due to be formed anew
    violation: float
    steps: int


@step
def _solve_at(
    problem: Problem,
    working: WorkingSet,
    shape: Shape,
    model: Quadratic,
    work: _Work,
    start: _Progress,
) -> _Progress:
    """Steps 1 to 4, at one lam. Every step lowers the objective."""
    lam, tolerance, loss, renew, worst, steps = start
    columns = working.groups.columns
    beta = working.beta
    concave = shape.bend < NEVER
    noise = problem.noise / problem.total
    age = 0  # of the Hessian, in steps
    life = _LEAST_LIFE + beta.size // _COLUMNS_PER_STEP_OF_LIFE if model.hessian.size else 0
    damping = 0.0
    standing = _STANDING_DAMPING if concave and not problem.least_squares else 0.0
    for attempt in range(_MOST_STEPS):
        worst = violation(shape, model.lams, model.signs, model.starts, beta, work.score)
        if worst <= tolerance and not concave:
            break
        floor = _LEAST_RISK if attempt < _LAST_JUMP else _LEAST_RISK_IF_SLOW
        if problem.censored and least_event_risk(problem.y, work.rows[VARIANCE]) < floor:
            worst = math.inf
            break
        fresh = renew
        if renew:
            _renew_hessian(problem, columns, work, model)
            renew = False
            age = 0
        for g in range(model.lams.size):
            model.may_jump[g] = concave and lam < working.jump_below[g] and attempt < _LAST_JUMP
            model.jumped[g] = False
        _set_up_model(model, work, beta, max(damping, standing * max(worst, tolerance)))
        minimize(model, shape, max(_SHARE_OF_TOLERANCE * tolerance, _SHARE_OF_VIOLATION * worst))
        _restore_intercept(model, work, beta)
        jumps = _most_misjudged(model, beta, work.score) >= 0
        if worst <= tolerance and not jumps:
            break

        objective = loss + total_penalty(shape, model.lams, model.starts, beta)
        ceiling = objective - noise if jumps else objective + noise
        tries = _MANY_BACKTRACKS if fresh and not jumps else _FEW_BACKTRACKS
        length, trial_loss = _line_search(problem, working, shape, model, work, (ceiling, tries))
        if length < _SHORT_STEP and not jumps:
            damping = max(_DAMPING_RISE * damping, _LEAST_DAMPING * worst)
        else:
            damping /= _DAMPING_FALL

        if not math.isnan(trial_loss):
            changing = not problem.least_squares  # That has one Hessian throughout.
            _accept_trial(model, work, beta, changing and life > 0)
            loss = trial_loss
            steps += 1
            age += 1
            renew = changing and age > life
            continue
        _mean_sweep(problem, columns, beta, work.score, work.rows)  # The rows are the trial's.
        if jumps:
            culprit = _most_misjudged(model, beta, work.full_step_score)
            working.jump_below[culprit] = _JUMP_AGAIN_AT * lam
        elif fresh:
            break
        else:
            renew = True
    return _Progress(lam, tolerance, loss, renew, worst, steps)


@helper
def _check_outside(
    problem: Problem, outside: _Outside, shape: Shape, lam: float, rows: Array
) -> tuple[float, bool]:
    """How far the groups left at zero are from optimal, and whether one of them would jump.

    The residuals are a multiple of the last call's, plus a drift. By Cauchy-Schwarz a score moves
    no further than that drift, so most groups need no pass over their rows.
    """
    weighted = rows[WEIGHTED]
    last = outside.residual
    last_square = 1e-300
    for i in range(last.size):
        last_square += problem.weights[i] * last[i] * last[i]
    overlap = dot(weighted, last)
    multiple = overlap / last_square
    unexplained = max(dot(weighted, rows[RESIDUAL]) - multiple * overlap, 0.0)
    drift = math.sqrt(unexplained / problem.total) + _DRIFT_MARGIN * lam
    assign(last, rows[RESIDUAL])

    groups = outside.groups
    bounds = outside.bounds
    entry = lam * entry_score(shape, dot(problem.weights, rows[VARIANCE]) / problem.total)
    excess = -math.inf
    jumps = False
    for g in range(bounds.size):
        bounds[g] = abs(multiple) * bounds[g] + drift
        if bounds[g] > entry * groups.factors[g]:
            columns = groups.columns[groups.starts[g] : groups.starts[g + 1]]
            score = outside.score[: columns.size]
            fill(score, 0.0)
            add_products(problem, columns, as_variable(0), weighted, score)
            bounds[g] = norm(score) / problem.total
            if groups.signs[g] * score[0] < 0:
                continue
            excess = max(excess, bounds[g] - shape.slope * lam * groups.factors[g])
            jumps |= bounds[g] > entry * groups.factors[g]
    return excess, jumps


Workspace = tuple[_Work, Quadratic, _Outside]


def new_workspace(problem: Problem, groups: Groups, rest: Groups, by_rows: bool) -> Workspace:
    """Made in Python, so that `descend` allocates nothing and needs no reference counts."""
    size = groups.columns.size
    count = groups.factors.size
    whole = 0 if by_rows else size
    work = _Work(
        rows=row_scratch(problem),
        hessian=np.empty((max(whole, 1), size)),
        score=np.empty(size),
        trial=np.empty(size),
        trial_score=np.empty(size),
        full_step_score=np.empty(size),
    )
    model = Quadratic(
        hessian=np.empty((whole, whole)),
        roots=new_roots(size, problem.y.size) if by_rows else NO_ROOTS,
        score=np.empty(size),
        beta=np.empty(size),
        starts=groups.starts,
        lams=np.empty(count),
        signs=groups.signs,
        may_jump=np.empty(count, np.bool_),
        jumped=np.empty(count, np.bool_),
        factor=np.empty((whole, whole)),
        factored=np.zeros(size + 1, np.int64),
        step=np.empty(size),
        change=np.empty(size),
        trial=np.empty(size),
    )
    outside = _Outside(
        groups=rest,
        bounds=np.zeros(rest.factors.size),
        residual=np.zeros(problem.y.size),
        score=np.empty(rest.columns.size),
    )
    return work, model, outside


@leaf
def descend(
    problem: Problem,
    working: WorkingSet,
    workspace: Workspace,
    shape: Shape,
    lams: Array,
    stop: Stop,
    trace: Trace,
) -> int:
    """Follow the path over the working set, into `trace`; return the number of lams finished.

    It returns early when a group outside it needs to enter.
    """
    groups = working.groups
    size = groups.columns.size
    count = groups.factors.size
    work, model, outside = workspace
    loss = _mean_sweep(problem, groups.columns, working.beta, work.score, work.rows)
    renew = True
    for index in range(lams.size):
        lam = lams[index]
        for g in range(count):
            model.lams[g] = lam * groups.factors[g]
        start = _Progress(lam, stop.tolerance, loss, renew, math.inf, 0)
        _, _, loss, renew, worst, steps = _solve_at(problem, working, shape, model, work, start)
        trace.steps[index] += steps
        if outside.score.size and worst < math.inf:
            excess, would_jump = _check_outside(problem, outside, shape, lam, work.rows)
            if excess > stop.tolerance or (shape.bend < NEVER and would_jump and index > 0):
                return index
            worst = max(worst, excess)
        for j in range(size):
            trace.beta[index, groups.columns[j]] = working.beta[j]
        trace.loss[index] = loss * problem.total
        trace.violation[index] = worst
        if trace.loss[index] < stop.least_loss or worst == math.inf:
            return index + 1
    return lams.size
