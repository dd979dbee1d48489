"""The inner step of the penalized solver: minimizing a quadratic plus the penalty.

Coordinate descent over groups finds which of them are non-zero. It crawls among correlated
columns, so whenever a sweep gains little, a Newton step moves all the non-zero groups at once.
"""

import math
from typing import NamedTuple

from ssdstats.arrays import Array
from ssdstats.kernels.by_rows import (
    MEMORY,
    Roots,
    curvature_between,
    extrapolate,
    record_move,
    refresh_scores,
    remember,
)
from ssdstats.kernels.compiler import as_variable, helper, inlined, step
from ssdstats.kernels.linalg import (
    BACKTRACK,
    add_scaled,
    assign,
    cholesky,
    dot,
    fill,
    solve_lower,
    solve_upper,
)
from ssdstats.kernels.penalty import (
    Shape,
    allowed,
    concavity,
    derivative,
    norm,
    threshold,
    total_penalty,
    violation,
)

_MOST_SWEEPS = 300
_PATIENCE = 8  # sweeps, after which columns are admitted one at a time
_GOOD_PROGRESS = 0.2  # A sweep that leaves more of the violation is followed by a Newton step.
_GROUPS_PER_REUSE = 10  # A larger factor costs more to renew, and so is reused more often.
_MOST_CURVATURE_RAISES = 40
_CURVATURE_MARGIN = 1.05
_MOST_BACKTRACKS = 8
_LONGEST_REUSED_STEP = 2.0
# Ways to factor the Newton system, in the order tried.
_EXTEND, _RENEW, _LINEARIZE = range(3)


class Quadratic(NamedTuple):
    """A model of the loss around some point. Group 0 is the intercept."""

    hessian: Array  # with the intercept profiled out; empty if `roots` stand for it
    roots: Roots
    score: Array  # at `beta`
    beta: Array
    starts: Array  # group g has the columns starts[g]:starts[g + 1]
    lams: Array  # of each group
    signs: Array  # that a group of one column must have; 0 if either will do
    may_jump: Array  # groups that go to their global minimum, not just downhill
    jumped: Array  # groups that did
    factor: Array  # Cholesky factor of an earlier Newton system
    factored: Array  # that factor's columns; the last entry is how many there are
    step: Array  # This and the rest are scratch, with a value for each column.
    change: Array
    trial: Array


@inlined
def _update_group(model: Quadratic, shape: Shape, g: int) -> None:
    """Minimize over one group. It gets one curvature, raised until that covers its move."""
    first = model.starts[g]
    width = model.starts[g + 1] - first
    beta = model.beta[first : first + width]
    score = model.score[first : first + width]
    move = model.step[:width]
    refresh_scores(model.roots, model.score, first, first + width)
    lam = model.lams[g]
    ridge = shape.ridge * lam
    start_size = norm(beta)
    slope = derivative(shape, lam, start_size) - ridge * start_size
    curvature = 1e-14
    for k in range(width):
        curvature += (
            max(curvature_between(model.roots, model.hessian, first + k, first + k), 0.0) / width
        )
    for _ in range(_MOST_CURVATURE_RAISES):
        for k in range(width):
            move[k] = curvature * beta[k] + score[k]
        move[0] = allowed(model.signs[g], move[0])
        score_at_zero = norm(move)
        size = max((score_at_zero - slope) / (curvature + ridge), 0.0)
        jumps = False
        if model.may_jump[g]:
            downhill = size
            size = threshold(shape, lam, score_at_zero, curvature)
            jumps = (size == 0.0) != (downhill == 0.0) or abs(size - downhill) > lam
        for k in range(width):
            move[k] = (move[k] * (size / score_at_zero) if size > 0 else 0.0) - beta[k]
        along = 0.0
        for k in range(width if width > 1 else 0):  # One column has just the one curvature.
            for m in range(width):
                along += (
                    move[k]
                    * move[m]
                    * curvature_between(model.roots, model.hessian, first + k, first + m)
                )
        if along <= curvature * dot(move, move) * (1 + 1e-9):
            model.jumped[g] |= jumps
            break
        curvature = _CURVATURE_MARGIN * along / dot(move, move)
    for k in range(width):
        if move[k] != 0.0:
            beta[k] += move[k]
            record_move(model.roots, model.hessian, model.score, first + k, move[k])


@helper
def _extend_factor(model: Quadratic, shape: Shape, linearized: bool) -> bool:
    """Add the non-zero groups that the factor lacks. False if the system has no minimum.

    The penalty curves a group in one way along its coefficients, and in another across them.
    """
    done = count = model.factored[-1]
    present = model.change
    fill(present, 0.0)
    for j in model.factored[:done]:
        present[j] = 1.0
    for g in range(1, model.lams.size):
        first, last = model.starts[g], model.starts[g + 1]
        size = 0.0 if present[first] else norm(model.beta[first:last])
        if size == 0.0:
            continue
        lam = model.lams[g]
        across = derivative(shape, lam, size) / size
        along = shape.ridge * lam - (0.0 if linearized else concavity(shape, lam, size))
        for j in range(first, last):
            model.factored[count] = j
            row = model.factor[count]
            source = model.hessian[j]
            for k in range(count + 1):
                row[k] = source[model.factored[k]]
            for k in range(first, j + 1):
                radial = model.beta[j] / size * (model.beta[k] / size)
                row[count - j + k] += along * radial
                if last - first > 1:
                    row[count - j + k] += across * ((k == j) - radial)
            count += 1
    model.factored[-1] = count
    return cholesky(model.factor, count, done)


@helper
def _newton_direction(model: Quadratic, shape: Shape) -> float:
    """Fill `step` with the direction, and `change` with the fall in score along it.

    Returns the Newton decrement.
    """
    count = model.factored[-1]
    penalized_score = model.change
    for g in range(1, model.lams.size):
        first, last = model.starts[g], model.starts[g + 1]
        size = norm(model.beta[first:last])
        across = derivative(shape, model.lams[g], size) / size if size else 0.0
        for j in range(first, last):
            penalized_score[j] = model.score[j] - across * model.beta[j] if size else 0.0
    solved = model.trial[:count]
    for k in range(count):
        solved[k] = penalized_score[model.factored[k]]
    solve_lower(model.factor, solved)
    decrement = dot(solved, solved)
    solve_upper(model.factor, solved)
    fill(model.change, 0.0)
    fill(model.step, 0.0)
    for k in range(count):
        j = model.factored[k]
        if model.beta[j]:
            model.step[j] = solved[k]
            add_scaled(model.change, solved[k], model.hessian[j])
    return decrement


@step
def _newton_step(model: Quadratic, shape: Shape, reuse: bool) -> bool:
    """Move the non-zero groups at once. Returns whether a coefficient reached zero on the way.

    An earlier factor gives a good direction for far less than a new one costs. If the penalty's
    concavity leaves the system no minimum, the penalty is linearized.
    """
    for way in range(_EXTEND if reuse else _RENEW, _LINEARIZE + 1):
        if way != _EXTEND:
            model.factored[-1] = 0
        if _extend_factor(model, shape, way == _LINEARIZE):
            reuse = way == _EXTEND
            break
    decrement = _newton_direction(model, shape)
    gain = dot(model.step, model.score)
    curvature = dot(model.step, model.change)
    length = min(decrement / curvature, _LONGEST_REUSED_STEP) if reuse and curvature > 0 else 1.0
    blocking = -1  # the first column that the step takes to zero
    for g in range(1, model.lams.size):
        j = model.starts[g]
        has_kink = model.starts[g + 1] == j + 1 and shape.slope * model.lams[g] > 0
        has_kink |= model.signs[g] != 0
        if has_kink and model.beta[j] * (model.beta[j] + length * model.step[j]) < 0:
            length = -model.beta[j] / model.step[j]
            blocking = j
    before = total_penalty(shape, model.lams, model.starts, model.beta)
    for _ in range(_MOST_BACKTRACKS):
        assign(model.trial, model.beta)
        add_scaled(model.trial, length, model.step)
        if blocking >= 0:
            model.trial[blocking] = 0.0
        rise = total_penalty(shape, model.lams, model.starts, model.trial) - before
        if rise + length * (0.5 * length * curvature - gain) <= 1e-14 * before:
            assign(model.beta, model.trial)
            add_scaled(model.score, -length, model.change)
            return blocking >= 0
        length *= BACKTRACK
        blocking = -1
    return False


@helper
def _worst_violator(model: Quadratic, shape: Shape) -> int:
    """The single column at zero that is furthest from optimal, or 0 if all are optimal."""
    violator = 0
    worst = 0.0
    for g in range(1, model.lams.size):
        j = model.starts[g]
        excess = abs(allowed(model.signs[g], model.score[j])) - shape.slope * model.lams[g]
        if model.starts[g + 1] == j + 1 and model.beta[j] == 0.0 and excess > worst:
            violator = g
            worst = excess
    return violator


@helper
def _objective_by_rows(model: Quadratic, shape: Shape, point: Array) -> float:
    """Of a row of the history, up to a constant. It is infinite if a sign is wrong."""
    beta = point[: model.beta.size]
    shift = point[beta.size :]
    for g in range(model.lams.size):
        if model.signs[g] * beta[model.starts[g]] < 0:
            return math.inf
    loss = dot(shift, shift) / 2 - dot(beta, model.roots.start_score)
    return loss + total_penalty(shape, model.lams, model.starts, beta)


@helper
def _finish_sweep_by_rows(model: Quadratic, roots: Roots, shape: Shape, sweeps: int) -> None:
    if roots is None:
        return
    size = model.beta.size
    place = sweeps % (MEMORY + 1)
    remember(roots, model.beta, place)
    if place == MEMORY:
        reached = _objective_by_rows(model, shape, roots.history[MEMORY])
        extrapolate(roots, size)
        point = roots.history[0]
        if _objective_by_rows(model, shape, point) < reached:
            assign(model.beta, point)
            assign(roots.shift, point[size:])
    refresh_scores(roots, model.score, as_variable(1), size)


@helper
def minimize(model: Quadratic, shape: Shape, tolerance: float) -> None:
    """Descend until the optimality conditions of the model hold to `tolerance`."""
    by_rows = model.hessian.size == 0
    reuses = 0
    previous = math.inf  # the last sweep's violation; 0 once sweeps have proved slow
    for sweeps in range(_MOST_SWEEPS):
        # Highly correlated columns that enter together push each other out again.
        admit_all = sweeps <= _PATIENCE or by_rows
        violator = 0 if admit_all else _worst_violator(model, shape)
        nonzero = 0
        for g in range(1, model.lams.size):
            j = model.starts[g]
            at_zero = model.starts[g + 1] == j + 1 and model.beta[j] == 0.0
            may_enter = abs(model.score[j]) > shape.slope * model.lams[g] or model.may_jump[g]
            if not at_zero or (may_enter and (admit_all or g == violator)):
                _update_group(model, shape, g)
                nonzero += model.beta[j] != 0.0
        _finish_sweep_by_rows(model, model.roots, shape, sweeps)
        worst = violation(shape, model.lams, model.signs, model.starts, model.beta, model.score)
        if worst <= tolerance:
            return
        slow = worst > _GOOD_PROGRESS * previous and not by_rows
        previous = 0.0 if slow else worst
        # A step cut short is followed up at once: a sweep would bring that coefficient back.
        while slow:
            reuses = reuses + 1 if reuses < nonzero // _GROUPS_PER_REUSE else 0
            slow = _newton_step(model, shape, reuses > 0)
