"""A penalty as data, and the one thresholding rule that serves them all."""

import math
from typing import NamedTuple

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, inlined, leaf
from ssdstats.kernels.linalg import dot

NEVER = 1e100  # The bend of a convex penalty. Infinity would give NaN at a lam of 0.
_LEAST_CURVATURE = 1e-6


class Shape(NamedTuple):
    """A penalty's derivative at size t.

    It is slope * lam up to t = bend * lam, and then falls linearly to 0 at t = flat * lam. The
    ridge part adds ridge * lam * t.
    """

    slope: float
    bend: float
    flat: float
    ridge: float


@helper
def derivative(shape: Shape, lam: float, size: float) -> float:
    level = lam
    if size > shape.bend * lam:
        level = max(shape.flat * lam - size, 0.0) / (shape.flat - shape.bend)
    return shape.slope * level + shape.ridge * lam * size


@helper
def concavity(shape: Shape, lam: float, size: float) -> float:
    """How fast the derivative falls, the ridge part aside."""
    bent = shape.bend * lam < size < shape.flat * lam
    return shape.slope / (shape.flat - shape.bend) if bent else 0.0


@helper
def value(shape: Shape, lam: float, size: float) -> float:
    rising = min(size, shape.flat * lam)
    bent = max(rising - shape.bend * lam, 0.0)
    sparse_part = shape.slope * (lam * rising - 0.5 * bent * bent / (shape.flat - shape.bend))
    return sparse_part + 0.5 * shape.ridge * lam * size * size


@helper
def threshold(shape: Shape, lam: float, score: float, curvature: float) -> float:
    """The t >= 0 that minimizes curvature * t^2 / 2 - score * t + penalty(t), convex or not.

    The minimum is at 0, or at the best point of one of the penalty's three pieces.
    """
    bend = shape.bend * lam
    flat = shape.flat * lam
    fall = shape.slope / (shape.flat - shape.bend)
    stiffness = curvature + shape.ridge * lam
    on_linear = min(max((score - shape.slope * lam) / stiffness, 0.0), bend)
    on_bent = on_linear
    if stiffness > fall:
        on_bent = min(max((score - fall * flat) / (stiffness - fall), bend), flat)
    on_flat = max(score / stiffness, flat)
    best = 0.0
    least = 0.0
    for size in (on_linear, on_bent, on_flat):
        objective = (0.5 * curvature * size - score) * size + value(shape, lam, size)
        if objective < least:
            best = size
            least = objective
    return best


@leaf
def entry_score(shape: Shape, curvature: float) -> float:
    """The score, in units of lam, beyond which `threshold` may not be zero.

    A jump over the hump pays once its gain, score^2 / (2 curvature), tops the penalty's plateau.
    """
    plateau = shape.slope * (shape.bend + shape.flat) / 2
    return min(shape.slope, math.sqrt(2 * max(curvature, _LEAST_CURVATURE) * plateau))


@inlined
def norm(vector: Array) -> float:
    return abs(vector[0]) if vector.size == 1 else math.sqrt(dot(vector, vector))


@helper
def allowed(sign: float, value: float) -> float:
    """The value, or 0 if it goes against a sign of -1 or +1."""
    return 0.0 if sign * value < 0 else value
