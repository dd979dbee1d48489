"""The inner step of the penalized solver: a penalized quadratic, by coordinate descent."""

import math
from typing import NamedTuple

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, inlined
from ssdstats.kernels.linalg import (
    add_scaled,
    assign,
    cholesky,
    dot,
    fill,
    solve_lower,
    solve_upper,
)
from ssdstats.kernels.penalty import (
    Penalty,
    concavity,
    derivative,
    norm,
    threshold,
    total_penalty,
    violation,
)

_PATIENCE = 8  # sweeps


class Quadratic(NamedTuple):
    """A model of the loss around some point. Group 0 is the intercept."""

    hessian: Array  # with the intercept profiled out
    score: Array  # at `beta`
    beta: Array
    starts: Array
    levels: Array  # each group's lam
    may_jump: Array  # groups that go to their global minimum, not just downhill
    jumped: Array  # groups that did
    factor: Array  # Cholesky factor of an earlier Newton system, on the columns in `listed`
    listed: Array  # integers, (columns + 1,); the last is how many
    scratch: Array  # (3, columns)


@inlined
def _update_group(model: Quadratic, penalty: Penalty, g: int) -> None:
    first, width = model.starts[g], model.starts[g + 1] - model.starts[g]
    beta, score = model.beta[first : first + width], model.score[first : first + width]
    move, lam = model.scratch[0, :width], model.levels[g]
    slope = derivative(penalty, lam, norm(beta))
    curvature = 1e-14
    for k in range(width):
        curvature += max(model.hessian[first + k, first + k], 0.0) / width
    # A group is given one curvature, raised until it covers the direction that is taken.
    for _ in range(40):
        for k in range(width):
            move[k] = curvature * beta[k] + score[k]
        pull = norm(move)
        size = max((pull - slope) / curvature, 0.0)
        jumps = False
        if model.may_jump[g]:
            downhill, size = size, threshold(penalty, lam, pull, curvature)
            jumps = (size == 0.0) != (downhill == 0.0) or abs(size - downhill) > lam
        for k in range(width):
            move[k] = (move[k] * (size / pull) if size > 0 else 0.0) - beta[k]
        along = 0.0
        for k in range(width):
            along += move[k] * dot(move, model.hessian[first + k, first:])
        if along <= curvature * dot(move, move) * (1 + 1e-9):
            model.jumped[g] |= jumps
            break
        curvature = 1.05 * along / dot(move, move)
    for k in range(width):
        if move[k] != 0.0:
            beta[k] += move[k]
            add_scaled(model.score, -move[k], model.hessian[first + k])


@helper
def _extend_factor(model: Quadratic, penalty: Penalty, concave: float) -> bool:
    """Add the non-zero groups that the factor lacks. False if the system has no minimum."""
    done = count = model.listed[-1]
    present = model.scratch[1]
    fill(present, 0.0)
    for j in model.listed[:done]:
        present[j] = 1.0
    for g in range(1, model.levels.size):
        first, last = model.starts[g], model.starts[g + 1]
        size = 0.0 if present[first] else norm(model.beta[first:last])
        if size == 0.0:
            continue
        across = derivative(penalty, model.levels[g], size) / size
        along = -concave * concavity(penalty, model.levels[g], size)
        for j in range(first, last):
            model.listed[count] = j
            row, source = model.factor[count], model.hessian[j]
            for k in range(count + 1):
                row[k] = source[model.listed[k]]
            for k in range(first, j + 1):
                radial = model.beta[j] / size * (model.beta[k] / size)
                row[count - j + k] += along * radial
                if last - first > 1:
                    row[count - j + k] += across * ((k == j) - radial)
            count += 1
    model.listed[-1] = count
    return cholesky(model.factor, count, done)


@helper
def _newton_step(model: Quadratic, penalty: Penalty, reuse: bool) -> bool:
    """Move the non-zero groups at once, where single coordinates would crawl.

    An earlier factor gives a good direction for far less than a new one costs. Returns whether
    the step was cut short by a coefficient reaching zero.
    """
    # Failing that, factor anew; if the penalty's concavity leaves no minimum, linearize it.
    for attempt in range(not reuse, 3):
        if attempt:
            model.listed[-1] = 0
        if _extend_factor(model, penalty, 1.0 * (attempt < 2)):
            reuse = attempt == 0
            break
    count = model.listed[-1]
    step, change, trial = model.scratch[0, :count], model.scratch[1], model.scratch[2]
    for g in range(1, model.levels.size):
        first, last = model.starts[g], model.starts[g + 1]
        size = norm(model.beta[first:last])
        across = derivative(penalty, model.levels[g], size) / size if size else 0.0
        for j in range(first, last):
            trial[j] = model.score[j] - across * model.beta[j] if size else 0.0
    for k in range(count):
        step[k] = trial[model.listed[k]]
    solve_lower(model.factor, step)
    descent = dot(step, step)
    solve_upper(model.factor, step)
    fill(change, 0.0)
    fill(trial, 0.0)
    for k in range(count):
        j = model.listed[k]
        trial[j] = step[k] = step[k] if model.beta[j] else 0.0
        add_scaled(change, step[k], model.hessian[j])
    gain, bend = dot(trial, model.score), dot(trial, change)
    length, stopper = min(descent / bend, 2.0) if reuse and bend > 0 else 1.0, -1
    for g in range(1, model.levels.size):
        j = model.starts[g]
        single = model.starts[g + 1] == j + 1 and model.levels[g] > 0
        if single and model.beta[j] * (model.beta[j] + length * trial[j]) < 0:
            length, stopper = -model.beta[j] / trial[j], j
    before = total_penalty(penalty, model.levels, model.starts, model.beta)
    for _ in range(8):
        assign(trial, model.beta)
        for k in range(count):
            trial[model.listed[k]] += length * step[k]
        if stopper >= 0:
            trial[stopper] = 0.0
        rise = total_penalty(penalty, model.levels, model.starts, trial) - before
        if rise + length * (0.5 * length * bend - gain) <= 1e-14 * before:
            assign(model.beta, trial)
            add_scaled(model.score, -length, change)
            return stopper >= 0
        length, stopper = 0.4 * length, -1
    return False


@helper
def _most_pulled(model: Quadratic, penalty: Penalty) -> int:
    """The single column at zero that is furthest from optimal, or 0 if all are optimal."""
    leader, most = 0, 0.0
    for g in range(1, model.levels.size):
        j = model.starts[g]
        excess = abs(model.score[j]) - penalty.slope * model.levels[g]
        if model.starts[g + 1] == j + 1 and model.beta[j] == 0.0 and excess > most:
            leader, most = g, excess
    return leader


@helper
def minimize(model: Quadratic, penalty: Penalty, tolerance: float) -> None:
    """Descend until the optimality conditions of the model hold to `tolerance`."""
    reused, previous = 0, math.inf
    for sweeps in range(300):
        # Highly correlated columns that enter together push each other out again, so when
        # progress is slow they are admitted one at a time.
        leader = _most_pulled(model, penalty) if sweeps > _PATIENCE else -1
        nonzero = 0
        for g in range(1, model.levels.size):
            j = model.starts[g]
            resting = model.starts[g + 1] == j + 1 and model.beta[j] == 0.0
            pulled = abs(model.score[j]) > penalty.slope * model.levels[g] or model.may_jump[g]
            if not resting or (pulled and (leader < 0 or leader == g)):
                _update_group(model, penalty, g)
                nonzero += model.beta[j] != 0.0
        worst = violation(penalty, model.levels, model.starts, model.beta, model.score)
        if worst <= tolerance:
            return
        # A step cut short is followed up at once: a sweep would bring that coefficient back.
        unsettled = worst > 0.2 * previous
        while unsettled:
            reused = reused + 1 if reused < nonzero // 10 else 0
            unsettled = _newton_step(model, penalty, reused > 0)
        previous = worst if previous == math.inf or worst < 0.2 * previous else 0.0
