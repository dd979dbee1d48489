"""Minimizing the penalized model over its non-zero groups, by preconditioned conjugate gradients.

With an exact factor the first iteration is Newton's step. A group that a step takes through zero
stays there.
"""

import math

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined
from ssdstats.kernels.curvature import multiply, ridge_along
from ssdstats.kernels.groups import (
    LAM,
    SHARE,
    SIGN,
    SIZES,
    SUMS,
    convex_curvature,
    measure,
    overlap,
    total_penalty,
    violations,
)
from ssdstats.kernels.linalg import BACKTRACK, add_scaled, assign, dot
from ssdstats.kernels.model import (
    CHANGE,
    CORRECTION,
    GRADIENT,
    KINKS,
    LEFT,
    REBOUND,
    SOLVED,
    STEP,
    TRIAL,
    WASTED,
    Quadratic,
)
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.penalty import NEVER, Shape, concavity
from ssdstats.kernels.preconditioner import precondition

_MOST_ITERATIONS = 60  # in a row, besides those that take a group to zero
_USUAL_ITERATIONS = 2  # Any more are put down to the factor's age.
_GIVE_WAY = 0.2  # of the violation of a group that waits to enter
_LEAST_STIFFNESS = 0.05  # of a step's curvature, that the penalty's concavity may leave
_MOST_BACKTRACKS = 10
_MOST_PROJECTIONS = 2  # After these, the step ends at the first group that reaches zero.
_ROUNDING = 1e-14  # of the penalty
_STALLED, _FREE, _BLOCKED = range(3)


@helper
def _lengths(model: Quadratic, shape: Shape, curvature: float) -> tuple[float, float]:
    """Along the step: to the minimum, if the penalty were quadratic; and to the first kink.

    A group has its kink where it passes zero, if the penalty has a corner there.
    """
    move = model.vectors[STEP]
    kinks = model.vectors[KINKS]
    own = model.charges.values
    lams, signs, sizes, outward = own[LAM], own[SIGN], own[SIZES], own[SUMS]
    measure(model.charges, model.beta, sizes)
    overlap(model.charges, model.beta, move, outward)
    for j in range(move.size):
        has_corner = (shape.slope * lams[j] > 0) | (signs[j] != 0)
        nears_corner = has_corner & (outward[j] < 0)
        kinks[j] = -sizes[j] * sizes[j] / outward[j] if nears_corner else math.inf
    nearest = math.inf
    for j in range(move.size):
        nearest = kinks[j] if kinks[j] < nearest else nearest
    concave = 0.0
    for j in range(move.size if shape.bend < NEVER else 0):
        bend = concavity(shape, lams[j], sizes[j]) * own[SHARE, j]
        concave += bend * (outward[j] / sizes[j]) * (outward[j] / sizes[j]) if bend else 0.0
    curvature += convex_curvature(shape, model.charges, model.beta, move, move)
    stiffness = max(curvature - concave, _LEAST_STIFFNESS * curvature, 1e-300)
    return dot(move, model.vectors[GRADIENT]) / stiffness, nearest


@helper
def _project(vectors: Array, length: float) -> None:
    """Set to zero the trial's groups that have passed it, and note what that adds to the step."""
    kinks, trial, correction = vectors[KINKS], vectors[TRIAL], vectors[CORRECTION]
    for j in range(trial.size):
        correction[j] = -trial[j] * (length >= kinks[j])
        trial[j] += correction[j]


@inlined
def _advance(problem: Problem, model: Quadratic, shape: Shape) -> int:
    """Along the step, backtracking until the objective falls."""
    move = model.vectors[STEP]
    change = model.vectors[CHANGE]
    trial = model.vectors[TRIAL]
    correction = model.vectors[CORRECTION]
    rebound = model.vectors[REBOUND]  # the fall in the score that the correction brings
    multiply(problem, model.curvature, move, as_variable(1), move.size, change)
    gain = dot(move, model.score)
    curvature = dot(move, change) + ridge_along(model.curvature, move)
    length, nearest = _lengths(model, shape, curvature)
    before = total_penalty(shape, model.charges, model.beta)
    for attempt in range(_MOST_BACKTRACKS):
        assign(trial, model.beta)
        add_scaled(trial, length, move)
        fall = length * (gain - 0.5 * length * curvature)
        blocked = length >= nearest
        if blocked:
            _project(model.vectors, length)
            multiply(problem, model.curvature, correction, as_variable(1), move.size, rebound)
            fall += dot(correction, model.score) - length * dot(correction, change)
            fall -= 0.5 * dot(correction, rebound)
        rise = total_penalty(shape, model.charges, trial) - before
        if rise - fall <= _ROUNDING * before:
            assign(model.beta, trial)
            add_scaled(model.score, -length, change)
            if blocked:
                add_scaled(model.score, -1.0, rebound)
            return _BLOCKED if blocked else _FREE
        shorter = length * BACKTRACK
        to_kink = length > nearest and (shorter < nearest or attempt + 1 >= _MOST_PROJECTIONS)
        length = nearest if to_kink else shorter
    return _STALLED


@helper
def _is_bent(model: Quadratic, shape: Shape) -> bool:
    """Whether some group's penalty is concave where it stands, which no factor allows for."""
    if shape.bend == NEVER:
        return False
    own = model.charges.values
    measure(model.charges, model.beta, own[SIZES])
    bend = 0.0
    for j in range(model.beta.size):
        bend += concavity(shape, own[LAM, j], own[SIZES, j])
    return bend > 0


@helper
def minimize_nonzero(problem: Problem, model: Quadratic, shape: Shape, tolerance: float) -> bool:
    """Returns whether it met the tolerance, or came near enough to let other groups enter."""
    gradient = model.vectors[GRADIENT]
    solved = model.vectors[SOLVED]
    move = model.vectors[STEP]
    iterations = 0
    run = 0  # conjugate steps in a row
    last_decrement = math.inf
    while iterations < _MOST_ITERATIONS and model.factor.counts[LEFT] > 0:
        model.factor.counts[LEFT] -= 1
        of_any, worst = violations(shape, model.charges, model.beta, model.score, gradient)
        if worst <= tolerance or (run and worst < _GIVE_WAY * of_any):
            return True
        model.factor.counts[WASTED] += run >= _USUAL_ITERATIONS and not _is_bent(model, shape)
        shared = dot(gradient, solved)
        precondition(model, shape, solved)
        decrement = dot(gradient, solved)
        kept = max(decrement - shared, 0.0) / last_decrement if run else 0.0  # Polak and Ribiere
        if not kept or not decrement + kept * dot(gradient, move) > 0:
            assign(move, solved)
        else:
            for j in range(move.size):
                move[j] = solved[j] + kept * move[j]
        last_decrement = decrement
        outcome = _advance(problem, model, shape) if decrement > 0 else _STALLED
        if outcome == _STALLED:
            break
        iterations += outcome == _FREE
        run = run + 1 if outcome == _FREE else 0
    return False
