"""Minimizing any smooth objective, such as Firth's, with some combinations held if need be."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.regression import inverse_of, linear_predictor

_MOST_STEPS = 500
_MEMORY = 8  # steps
_LONGEST_STEP = 5.0  # in the linear predictor
_LEAST_GAIN = 0.05  # of the decrement, by Armijo's rule
_NOISE_ALLOWANCE = 10  # times the rounding error in a loss
_FAR = 4  # a decrement
_SMALL_DECREMENT = 1e-7  # Where rounding error allows no more, this counts as converged.


class Point(NamedTuple):
    value: float
    score: Array  # the negative gradient
    inverse: Array  # of a positive definite stand-in for the Hessian
    augmented: Array | None = None  # Firth only: the rows' variances, with its pseudo-data


Objective = Callable[[Array], Point]


class Minimum(NamedTuple):
    beta: Array
    point: Point
    converged: bool
    steps: int


def constrain(inverse: Array, held: Array) -> Array:
    """An inverse Hessian whose steps leave the combinations `held` (rows) unchanged."""
    across = held @ inverse
    return inverse - across.T @ inverse_of(across @ held.T) @ across


def minimize(
    objective: Objective,
    beta: Array,
    problem: Problem,
    columns: Array,
    held: Array | None = None,
    tolerance: float = 1e-13,
) -> Minimum:
    """Limited-memory BFGS on top of the objective's own stand-in for the Hessian."""
    point = objective(beta)
    history: list[tuple[Array, Array]] = []
    for steps in range(_MOST_STEPS):
        inverse = point.inverse if held is None else constrain(point.inverse, held)
        step = _direction(point.score, inverse, history)
        decrement = step @ point.score
        if not decrement > tolerance or point.value == math.inf:
            return Minimum(beta, point, point.value < math.inf, steps)
        # A long step can leave a small group of rows with no information, and so no way back.
        reach = np.abs(linear_predictor(problem, columns, step)).max() if decrement > 1 else 0.0
        length = 1 / max(reach / max(_LONGEST_STEP, steps), 1.0)
        while (trial := objective(beta + length * step)).value > (
            point.value - _LEAST_GAIN * length * decrement + _NOISE_ALLOWANCE * problem.noise
        ):
            length *= 0.5
            # So near the minimum, only rounding error can spoil a short step.
            if length < (1e-3 if decrement < 1e-9 else 1e-12):
                return Minimum(beta, point, bool(decrement < _SMALL_DECREMENT), steps)
        step = length * step
        change = point.score - trial.score
        if decrement > _FAR or step @ change <= 0:
            history.clear()  # Curvature from far away would mislead.
        else:
            history = [*history[1 - _MEMORY :], (step, change)]
        beta = beta + step
        point = trial
    return Minimum(beta, point, False, steps)


def _direction(score: Array, inverse: Array, history: list[tuple[Array, Array]]) -> Array:
    if not history:
        return inverse @ score
    step, change = history[-1]
    share = step @ score / (step @ change)
    direction = _direction(score - share * change, inverse, history[:-1])
    return direction + (share - change @ direction / (step @ change)) * step
