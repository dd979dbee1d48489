"""Where the penalized solver anchors its quadratic model.

The model's Hessian is an old one, so it errs in proportion to the distance from its anchor. A mix
of earlier points has nearly the same mix of their scores. So the anchor can move close to the
solution, without a pass over the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper
from ssdstats.kernels.groups import convex_curvature, violations
from ssdstats.kernels.linalg import add_scaled, assign, dot, solve_pair
from ssdstats.kernels.model import GRADIENT, Quadratic
from ssdstats.kernels.penalty import Shape, norm
from ssdstats.kernels.references import by_reference

# A point is a (2, columns) array of these rows.
BETA, SCORE = range(2)
_SOLUTIONS = 4  # the most that a polynomial in lam goes through
_MOST_WEIGHT = 5.0  # of any one point in a mix


@by_reference
class History(NamedTuple):
    """The latest comes first."""

    differences: Array  # Newton's divided differences of the solutions, as points; and scratch
    lams: Array  # of those solutions; NaN where there is none
    sizes: Array  # of the working set at those; later columns have no score there
    steps: Array  # the last two, as differences of points; zeros where there is none


def new_history(size: int) -> History:
    return History(
        differences=np.zeros((_SOLUTIONS + 1, 2, size)),
        lams=np.full(_SOLUTIONS, math.nan),
        sizes=np.zeros(_SOLUTIONS, np.int64),
        steps=np.zeros((2, 2, size)),
    )


@helper
def record_solution(history: History, lam: float, point: Array) -> None:
    for row in range(2):
        new = history.differences[_SOLUTIONS, row]
        assign(new, point[row])
        for k in range(_SOLUTIONS):
            old = history.differences[k, row]
            per_lam = 1 / (lam - history.lams[k])
            for j in range(new.size):
                old[j], new[j] = new[j], (new[j] - old[j]) * per_lam
    for k in range(_SOLUTIONS - 1, -1, -1):
        history.lams[k] = history.lams[k - 1] if k else lam
        history.sizes[k] = history.sizes[k - 1] if k else point.shape[1]


@helper
def is_last_solution(history: History, beta: Array) -> bool:
    same = not math.isnan(history.lams[0])
    for j in range(beta.size):
        same &= beta[j] == history.differences[0, BETA, j]
    return same


@helper
def record_step(history: History, start: Array, end: Array) -> None:
    for row in range(2):
        for j in range(start.shape[1]):
            history.steps[1, row, j] = history.steps[0, row, j]
            history.steps[0, row, j] = end[row, j] - start[row, j]


@helper
def forget(history: History) -> None:
    """After a jump, earlier points say nothing about the next."""
    for k in range(_SOLUTIONS):
        history.lams[k] = math.nan
    for j in range(history.steps.shape[2]):
        history.steps[0, BETA, j] = history.steps[1, BETA, j] = 0.0


@helper
def extrapolate(history: History, lam: float, anchor: Array) -> int:
    """Move the anchor on from the last solution to where the path is heading.

    Returns how many columns then have a score; 0 if it has not moved.
    """
    lams = history.lams
    if not abs(lam - lams[0]) < _MOST_WEIGHT * abs(lams[0] - lams[1]):
        return 0
    factor, last_size, scored = 1.0, math.inf, 0
    for k in range(1, _SOLUTIONS):
        factor *= lam - lams[k - 1]
        difference = history.differences[k]
        size = abs(factor) * norm(difference[BETA])
        if not size < last_size:  # Terms grow where they reach back past a kink, or into noise.
            break
        for row in range(2):
            add_scaled(anchor[row], factor, difference[row])
        last_size, scored = size, history.sizes[k]
    return scored


@helper
def _curvature_between(
    model: Quadratic, shape: Shape, beta: Array, left: Array, right: Array
) -> float:
    """Of the objective, along two steps."""
    of_loss = -(dot(left[BETA], right[SCORE]) + dot(right[BETA], left[SCORE])) / 2
    return of_loss + convex_curvature(shape, model.charges, beta, left[BETA], right[BETA])


@helper
def accelerate(history: History, model: Quadratic, shape: Shape, anchor: Array) -> bool:
    """Move the anchor to the least objective in the plane of the last two steps, if it can."""
    beta = anchor[BETA]
    gradient = model.vectors[GRADIENT]
    violations(shape, model.charges, beta, anchor[SCORE], gradient)
    last, before = history.steps[0], history.steps[1]
    own = _curvature_between(model, shape, beta, last, last)
    if not own > 0:
        return False
    shared = _curvature_between(model, shape, beta, last, before)
    other = _curvature_between(model, shape, beta, before, before)
    slopes = dot(gradient, last[BETA]), dot(gradient, before[BETA])
    of_last, of_before = solve_pair((own, shared, other), slopes[0], slopes[1])
    shrink = min(1.0, _MOST_WEIGHT / max(abs(of_last), abs(of_before)))
    for row in range(2):
        add_scaled(anchor[row], shrink * of_last, last[row])
        add_scaled(anchor[row], shrink * of_before, before[row])
    return True
