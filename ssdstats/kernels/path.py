"""The penalized solver: proximal quasi-Newton steps on a working set of groups."""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, kernel
from ssdstats.kernels.families import GAUSSIAN
from ssdstats.kernels.linalg import assign, dot, fill, update_hessian
from ssdstats.kernels.newton import floored_variance
from ssdstats.kernels.passes import Problem, add_products, gram, sweep
from ssdstats.kernels.penalty import Penalty, entry_pull, norm, total_penalty, violation
from ssdstats.kernels.quadratic import Quadratic, minimize

_MOST_STEPS = 400
_LAST_JUMP = 40  # After this many steps at one lam, only downhill moves remain.


class Grouping(NamedTuple):
    """Some groups of a problem's columns, side by side. Group 0 is the intercept."""

    columns: Array
    starts: Array  # of each group, in `columns`
    strength: Array  # a group's lam, over the path's


class Trace(NamedTuple):
    """The solution at each lam."""

    beta: Array  # (lams, columns)
    loss: Array
    violation: Array
    steps: Array


@helper
def _outside_violation(
    problem: Problem,
    rest: Grouping,
    penalty: Penalty,
    lam: float,
    rows: Array,
    bound: Array,
    score: Array,
) -> tuple[float, bool]:
    """How far the groups left at zero are from optimal, and whether one of them would jump.

    `bound` caps each group's score at the residuals of the last call, kept in rows[4]. A score
    moves no further than the residuals have, so most groups need no pass over their rows.
    """
    residual, weighted, last = rows[0], rows[2], rows[4]
    overlap, last_square, square = dot(weighted, last), 1e-300, dot(weighted, residual)
    for i in range(last.size):
        last_square += problem.weights[i] * last[i] * last[i]
    shrink = overlap / last_square
    drift = math.sqrt(max(square - shrink * overlap, 0.0) / problem.total) + 1e-7 * lam
    assign(last, residual)
    entry = lam * entry_pull(penalty, dot(problem.weights, rows[1]) / problem.total)
    excess, jumps = -math.inf, False
    for g in range(bound.size):
        bound[g] = abs(shrink) * bound[g] + drift
        if bound[g] > entry * rest.strength[g]:
            columns = rest.columns[rest.starts[g] : rest.starts[g + 1]]
            fill(score[: columns.size], 0.0)
            add_products(problem, columns, as_variable(0), weighted, score)
            bound[g] = norm(score[: columns.size]) / problem.total
            excess = max(excess, bound[g] - penalty.slope * lam * rest.strength[g])
            jumps |= bound[g] > entry * rest.strength[g]
    return excess, jumps


@helper
def _propose(
    model: Quadratic,
    penalty: Penalty,
    hessian: Array,
    damping: float,
    beta: Array,
    score: Array,
    tolerance: float,
) -> None:
    """Minimize the penalized quadratic model. Profiling the intercept out decouples the rest."""
    pivot = hessian[0, 0] + 1e-300
    for i in range(beta.size):
        share, row, source = hessian[0, i] / pivot, model.hessian[i], hessian[i]
        for j in range(beta.size):
            row[j] = source[j] - share * hessian[0, j]
        row[i] += damping
        row[0] = model.hessian[0, i] = 0.0
        model.score[i] = score[i] - share * score[0]
    model.score[0] = 0.0
    assign(model.beta, beta)
    for g in range(model.jumped.size):
        model.jumped[g] = False
    minimize(model, penalty, tolerance)
    shift = score[0]
    for j in range(1, beta.size):
        shift -= hessian[0, j] * (model.beta[j] - beta[j])
    model.beta[0] = beta[0] + shift / pivot


@helper
def _most_misjudged(model: Quadratic, beta: Array, true_score: Array) -> int:
    """The group whose jump the quadratic model got most wrong, or -1 if none jumped."""
    culprit, worst = -1, -1.0
    for g in range(model.levels.size):
        if model.jumped[g]:
            error = 0.0
            for j in range(model.starts[g], model.starts[g + 1]):
                error += (model.score[j] - true_score[j]) * (model.beta[j] - beta[j])
            if not abs(error) <= worst:
                culprit, worst = g, abs(error)
    return culprit


@helper
def _mean_sweep(problem: Problem, columns: Array, beta: Array, score: Array, rows: Array) -> float:
    loss = sweep(problem, columns, beta, score, rows)
    for j in range(score.size):
        score[j] /= problem.total
    return loss / problem.total


@kernel
def descend(
    problem: Problem,
    working: Grouping,
    rest: Grouping,
    penalty: Penalty,
    lams: Array,
    tolerance: float,
    least_loss: float,
    jump_below: Array,
    beta: Array,
    trace: Trace,
) -> int:
    """Follow the path over the working set, from and into `beta`; return the lams finished.

    Returns early when a group of the `rest` needs to enter, or after a loss under `least_loss`.
    Every step lowers the objective. A group may cross a hump in the penalty while lam is under
    its `jump_below`, which falls each time that the true objective rejects its jump.
    """
    columns, size, groups = working.columns, working.columns.size, working.strength.size
    rows = np.empty((5, problem.y.size))
    squares, vectors = np.empty((3, size, size)), np.empty((8, size))
    hessian, levels, flags = squares[0], vectors[0, :groups], np.empty((2, groups), np.bool_)
    score, trial, trial_score, step = vectors[1], vectors[2], vectors[3], vectors[4]
    change, scratch, full_score = vectors[5], vectors[6], vectors[7]
    quadratic_rows, listed = np.empty((5, size)), np.empty(size + 1, np.int64)
    listed[-1] = 0
    model = Quadratic(
        squares[1], quadratic_rows[0], quadratic_rows[1], working.starts, levels,
        flags[0], flags[1], squares[2], listed, quadratic_rows[2:],
    )  # fmt: skip
    rest_score, bound = np.empty(rest.columns.size), np.empty(rest.strength.size)
    fill(bound, 0.0)
    fill(rows[4], 0.0)
    loss = _mean_sweep(problem, columns, beta, score, rows)
    noise, renew, concave = problem.noise / problem.total, True, penalty.flat < 1e50
    for index in range(lams.size):
        lam, steps, age, worst, damping = lams[index], 0, 0, math.inf, 0.0
        for g in range(groups):
            levels[g] = lam * working.strength[g]
        for attempt in range(_MOST_STEPS):
            worst = violation(penalty, levels, working.starts, beta, score)
            if worst <= tolerance and not concave:
                break
            fresh = renew
            if renew:
                floored_variance(rows, rows[3])
                gram(problem, columns, rows[3], hessian)
                for i in range(size):
                    for j in range(size):
                        hessian[i, j] /= problem.total
                renew, age = False, 0
            for g in range(groups):
                model.may_jump[g] = concave and lam < jump_below[g] and attempt < _LAST_JUMP
            _propose(
                model, penalty, hessian, damping, beta, score, max(0.2 * tolerance, 0.015 * worst)
            )
            jumps = _most_misjudged(model, beta, score) >= 0
            if worst <= tolerance and not jumps:
                break
            objective = loss + total_penalty(penalty, levels, working.starts, beta)
            length, accepted, trial_loss = 1.0, False, loss
            for _ in range(50 if fresh and not jumps else 3):
                for j in range(size):
                    trial[j] = model.beta[j] - (1 - length) * (model.beta[j] - beta[j])
                trial_loss = _mean_sweep(problem, columns, trial, trial_score, rows)
                if length == 1.0:
                    assign(full_score, trial_score)
                rise = (
                    trial_loss + total_penalty(penalty, levels, working.starts, trial) - objective
                )
                accepted = rise <= (-noise if jumps else noise)
                if accepted:
                    break
                length *= 0.4
            # Where the loss is nearly flat, the model wanders off and must be held back.
            damping = max(10 * damping, 1e-3 * worst) if length < 0.1 and not jumps else damping / 4
            if accepted:
                for j in range(size):
                    step[j], change[j] = trial[j] - beta[j], score[j] - trial_score[j]
                    beta[j], score[j] = trial[j], trial_score[j]
                loss, steps, age = trial_loss, steps + 1, age + 1
                if problem.family != GAUSSIAN:
                    update_hessian(hessian, step, change, scratch)
                    renew = age > 3 + size // 24
                continue
            _mean_sweep(problem, columns, beta, score, rows)
            if jumps:
                jump_below[_most_misjudged(model, beta, full_score)] = 0.75 * lam
            elif fresh:
                break
            else:
                renew = True
        trace.steps[index] += steps
        if rest.columns.size:
            excess, would_jump = _outside_violation(
                problem, rest, penalty, lam, rows, bound, rest_score
            )
            if excess > tolerance or (concave and would_jump and index > 0):
                return index
            worst = max(worst, excess)
        for j in range(size):
            trace.beta[index, columns[j]] = beta[j]
        trace.loss[index], trace.violation[index] = loss * problem.total, worst
        if trace.loss[index] < least_loss:
            return index + 1
    return lams.size
