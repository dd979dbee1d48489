"""The inner step of the penalized solver: minimizing a quadratic plus the penalty.

Thresholding decides which groups are non-zero, and conjugate gradients then move all of those at
once (conjugate.py). Coordinate descent would crawl among correlated columns.
"""

import numpy as np

from ssdstats.kernels.compiler import as_flag, helper, inlined
from ssdstats.kernels.conjugate import minimize_nonzero
from ssdstats.kernels.curvature import column_curvature, multiply
from ssdstats.kernels.groups import LAM, SIGN
from ssdstats.kernels.linalg import add_scaled, dot, fill
from ssdstats.kernels.model import CHANGE, LEFT, STEP, TRIAL, Quadratic, violation_at
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.penalty import (
    NEVER,
    Shape,
    allowed,
    derivative,
    norm,
    threshold,
    value,
)

_MOST_ROUNDS = 100
_LEAST_CURVATURE = 1e-14
_MOST_CURVATURE_RAISES = 40
_CURVATURE_MARGIN = 1.05
_LEAST_GAIN = 0.25  # of what thresholding promised


@inlined
def _may_move(model: Quadratic, shape: Shape, g: int) -> bool:
    """A quick test, which most groups fail, of whether one might enter, leave or jump."""
    j = np.uint64(model.starts[g])
    may_enter = (
        not model.beta[j] and abs(model.score[j]) > shape.slope * model.charges.values[LAM, j]
    )
    return may_enter or model.may_jump[g] or model.starts[g + 1] - model.starts[g] > 1


@inlined
def _propose(
    model: Quadratic, shape: Shape, g: int, stiffness: float, moves_all: bool
) -> tuple[float, float]:
    """A group's move to its minimum, if it had one curvature: its columns' mean, times `stiffness`.

    Unless it `moves_all`, only entering, leaving and jumping count. Returns the move's curvature,
    and the fall in the objective that it promises.
    """
    first, last = model.starts[g], model.starts[g + 1]
    beta = model.beta[first:last]
    score = model.score[first:last]
    move = model.vectors[STEP, first:last]
    lam = model.charges.values[LAM, first]
    curvature = _LEAST_CURVATURE
    for j in range(first, last):
        curvature += column_curvature(model.curvature.edges, model.curvature.adjustments, j)
    curvature *= stiffness / beta.size
    for k in range(beta.size):
        move[k] = curvature * beta[k] + score[k]
    move[0] = allowed(model.charges.values[SIGN, first], move[0])
    score_at_zero = norm(move)

    start_size = norm(beta)
    ridge = shape.ridge * lam
    slope = derivative(shape, lam, start_size) - ridge * start_size
    size = max((score_at_zero - slope) / (curvature + ridge), 0.0)
    jumps = False
    if model.may_jump[g]:
        downhill = size
        size = threshold(shape, lam, score_at_zero, curvature)
        jumps = (size == 0.0) != (downhill == 0.0) or abs(size - downhill) > lam
    model.vectors[TRIAL, g] = jumps
    if not (moves_all or jumps or (size == 0.0) != (start_size == 0.0)):
        for k in range(beta.size):
            move[k] = 0.0
        return 0.0, 0.0
    for k in range(beta.size):
        move[k] = (move[k] * (size / score_at_zero) if size > 0 else 0.0) - beta[k]
    along = curvature * dot(move, move)
    rise = value(shape, lam, size) - value(shape, lam, start_size)
    return along, max(dot(move, score) - along / 2 - rise, 0.0)


@helper
def _threshold_groups(problem: Problem, model: Quadratic, shape: Shape, moves_all: bool) -> None:
    """One by one; or all together if there is no matrix, since any move then costs a whole pass.

    Curvatures are raised until they nearly cover the move.
    """
    count = model.jumped.size
    together = 1 if model.curvature.matrix.size else count
    change = model.vectors[CHANGE]
    fill(model.vectors[STEP], 0.0)
    fill(model.vectors[TRIAL], 0.0)
    for first in range(1, count, together):
        if together == 1 and not (moves_all or _may_move(model, shape, first)):
            continue
        last = min(first + together, count)
        start = model.starts[first]
        move = model.vectors[STEP, start : model.starts[last]]
        stiffness = 1.0
        for _ in range(_MOST_CURVATURE_RAISES):
            covered = promised = 0.0
            for g in range(first, last):
                if moves_all or _may_move(model, shape, g):
                    along, fall = _propose(model, shape, g, stiffness, moves_all)
                    covered += along
                    promised += fall
            if covered == 0.0:
                break
            multiply(
                problem, model.curvature, model.vectors[STEP], start, start + move.size, change
            )
            along = dot(move, change[start:])
            if (along - covered) / 2 <= (1 - _LEAST_GAIN) * promised + 1e-9 * covered:
                add_scaled(model.beta[start : start + move.size], 1.0, move)
                add_scaled(model.score, -1.0, change)
                for g in range(first, last):
                    model.jumped[g] |= model.vectors[TRIAL, g] != 0.0
                break
            stiffness *= _CURVATURE_MARGIN * along / covered


@inlined
def minimize(problem: Problem, model: Quadratic, shape: Shape, tolerance: float) -> None:
    """Descend until the optimality conditions of the model hold to `tolerance`."""
    stalled = as_flag(False)
    for done in range(_MOST_ROUNDS):
        # Until the non-zero groups have followed lam, many others only seem due to enter.
        if done or shape.bend < NEVER:
            _threshold_groups(problem, model, shape, stalled)
        worst = violation_at(model, shape, model.beta, model.score)
        if worst <= tolerance or model.factor.counts[LEFT] <= 0:
            break
        stalled = not minimize_nonzero(problem, model, shape, tolerance)
