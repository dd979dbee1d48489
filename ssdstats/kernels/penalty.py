"""A penalty as data, and the one thresholding rule that serves them all."""

import math
from typing import NamedTuple

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, inlined, leaf
from ssdstats.kernels.linalg import dot


class Penalty(NamedTuple):
    """The derivative is slope * lam up to bend * lam, then falls linearly to 0 at flat * lam."""

    slope: float
    bend: float
    flat: float


@helper
def derivative(penalty: Penalty, lam: float, size: float) -> float:
    if size <= penalty.bend * lam:
        return penalty.slope * lam
    return penalty.slope * max(penalty.flat * lam - size, 0.0) / (penalty.flat - penalty.bend)


@helper
def concavity(penalty: Penalty, lam: float, size: float) -> float:
    bent = penalty.bend * lam < size < penalty.flat * lam
    return penalty.slope / (penalty.flat - penalty.bend) if bent else 0.0


@helper
def value(penalty: Penalty, lam: float, size: float) -> float:
    size = min(size, penalty.flat * lam)
    bent = max(size - penalty.bend * lam, 0.0)
    return penalty.slope * (lam * size - 0.5 * bent * bent / (penalty.flat - penalty.bend))


@helper
def threshold(penalty: Penalty, lam: float, pull: float, curvature: float) -> float:
    """The t >= 0 that minimizes curvature * t^2 / 2 - pull * t + penalty(t), convex or not."""
    bend, flat = penalty.bend * lam, penalty.flat * lam
    fall = penalty.slope / (penalty.flat - penalty.bend)
    linear = min(max((pull - penalty.slope * lam) / curvature, 0.0), bend)
    bent = linear
    if curvature > fall:
        bent = min(max((pull - fall * flat) / (curvature - fall), bend), flat)
    best, least = 0.0, 0.0
    for size in (linear, bent, max(pull / curvature, flat)):
        objective = (0.5 * curvature * size - pull) * size + value(penalty, lam, size)
        if objective < least:
            best, least = size, objective
    return best


@leaf
def entry_pull(penalty: Penalty, curvature: float) -> float:
    """The pull, in units of lam, beyond which `threshold` is not zero.

    A jump over the hump pays once its gain, pull^2 / (2 curvature), tops the penalty's plateau.
    """
    jump = math.sqrt(max(curvature, 1e-6) * penalty.slope * (penalty.bend + penalty.flat))
    return min(penalty.slope, jump)


@inlined
def norm(vector: Array) -> float:
    return abs(vector[0]) if vector.size == 1 else math.sqrt(dot(vector, vector))


@helper
def total_penalty(penalty: Penalty, levels: Array, starts: Array, beta: Array) -> float:
    """The penalty over groups; group g is beta[starts[g]:starts[g + 1]] at lam = levels[g]."""
    total = 0.0
    for g in range(levels.size):
        total += value(penalty, levels[g], norm(beta[starts[g] : starts[g + 1]]))
    return total


@leaf
def violation(penalty: Penalty, levels: Array, starts: Array, beta: Array, score: Array) -> float:
    """The largest departure of any group from its optimality condition."""
    worst = 0.0
    for g in range(levels.size):
        first, last = starts[g], starts[g + 1]
        size = norm(beta[first:last])
        slope = derivative(penalty, levels[g], size)
        if size == 0.0:
            departure = norm(score[first:last]) - slope
        else:
            square = 0.0
            for j in range(first, last):
                difference = score[j] - slope * beta[j] / size
                square += difference * difference
            departure = math.sqrt(square)
        if not departure <= worst:
            worst = departure if departure == departure else math.inf
    return worst
