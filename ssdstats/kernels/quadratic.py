"""The inner step of the penalized solver: a penalized quadratic, by coordinate descent."""

from typing import NamedTuple

from ssdstats.kernels.compiler import Array, helper, plain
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


class Quadratic(NamedTuple):
    """A model of the loss around some point. Group 0 is the intercept."""

    hessian: Array  # with the intercept profiled out
    score: Array  # at `beta`
    beta: Array
    starts: Array
    levels: Array  # each group's lam
    may_jump: Array  # groups that go to their global minimum, not just downhill
    jumped: Array  # groups that did
    factor: Array  # scratch, as large as `hessian`
    scratch: Array  # (3, columns)
    active: Array  # integer scratch, (columns,)


@helper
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
def _newton_system(model: Quadratic, penalty: Penalty, concave: float) -> int:
    """Fill the Newton system of the non-zero groups, and return its size."""
    count = 0
    for g in range(1, model.levels.size):
        first, last = model.starts[g], model.starts[g + 1]
        size = norm(model.beta[first:last])
        if size == 0.0:
            continue
        across = derivative(penalty, model.levels[g], size) / size
        along = -concave * concavity(penalty, model.levels[g], size)
        for j in range(first, last):
            model.active[count] = j
            model.scratch[0, count] = model.score[j] - across * model.beta[j]
            row, source = model.factor[count], model.hessian[j]
            for k in range(count + 1):
                row[k] = source[model.active[k]]
            for k in range(first, j + 1):
                radial = model.beta[j] / size * (model.beta[k] / size)
                row[count - j + k] += along * radial
                if last - first > 1:
                    row[count - j + k] += across * ((k == j) - radial)
            count += 1
    return count


@helper
def _newton_step(model: Quadratic, penalty: Penalty) -> None:
    """Solve for the non-zero groups at once, where single coordinates would crawl."""
    count = 0
    for attempt in range(2):  # If the penalty's concavity leaves no minimum, linearize it.
        count = _newton_system(model, penalty, 1.0 - attempt)
        if cholesky(model.factor, count, plain(0)):
            break
    step, change, trial = model.scratch[0, :count], model.scratch[1], model.scratch[2]
    solve_lower(model.factor, step)
    solve_upper(model.factor, step)
    fill(change, 0.0)
    fill(trial, 0.0)
    for k in range(count):
        trial[model.active[k]] = step[k]
        add_scaled(change, step[k], model.hessian[model.active[k]])
    gain, bend = dot(trial, model.score), dot(trial, change)
    length, stopper = 1.0, -1
    for g in range(1, model.levels.size):
        j = model.starts[g]
        single = model.starts[g + 1] == j + 1 and model.levels[g] > 0
        if single and model.beta[j] * (model.beta[j] + length * trial[j]) < 0:
            length, stopper = -model.beta[j] / trial[j], j
    before = total_penalty(penalty, model.levels, model.starts, model.beta)
    for _ in range(8):
        assign(trial, model.beta)
        for k in range(count):
            trial[model.active[k]] += length * step[k]
        if stopper >= 0:
            trial[stopper] = 0.0
        rise = total_penalty(penalty, model.levels, model.starts, trial) - before
        if rise + length * (0.5 * length * bend - gain) <= 1e-14 * before:
            assign(model.beta, trial)
            add_scaled(model.score, -length, change)
            return
        length, stopper = 0.4 * length, -1


@helper
def minimize(model: Quadratic, penalty: Penalty, tolerance: float) -> None:
    """Descend until the optimality conditions of the model hold to `tolerance`."""
    waited = 0
    for _ in range(300):
        nonzero = 0
        for g in range(1, model.levels.size):
            j = model.starts[g]
            resting = model.starts[g + 1] == j + 1 and model.beta[j] == 0.0
            pulled = abs(model.score[j]) > penalty.slope * model.levels[g]
            if pulled or model.may_jump[g] or not resting:
                _update_group(model, penalty, g)
                nonzero += model.beta[j] != 0.0
        if violation(penalty, model.levels, model.starts, model.beta, model.score) <= tolerance:
            return
        waited += 1
        if waited > 1 + nonzero // 24:
            _newton_step(model, penalty)
            waited = 0
