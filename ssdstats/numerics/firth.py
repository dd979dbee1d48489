"""Firth's penalized likelihood, and the descent that it and profile likelihoods use."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.kernels.passes import Problem, add_products
from ssdstats.numerics.partial_likelihood import AtRisk
from ssdstats.numerics.regression import (
    dense,
    evaluate,
    information,
    inverse_of,
    linear_predictor,
    lower_factor,
)

_BLOCK = 1024
_MEMORY = 8
_LONGEST_STEP = 5.0  # in the linear predictor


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


def leverage(problem: Problem, columns: Array, half_inverse: Array, variance: Array) -> Array:
    """The hat value of one observation in each row."""
    spread = np.empty(variance.size)
    for start in range(0, variance.size, _BLOCK):
        whitened = half_inverse @ dense(problem, columns, start, _BLOCK)
        spread[start : start + _BLOCK] = np.einsum("ji,ji->i", whitened, whitened)
    return spread * variance


def firth_objective(family: Family, problem: Problem, columns: Array) -> Objective:
    """Half the deviance, less half the log determinant of the information (Firth 1993)."""

    def objective(beta: Array) -> Point:
        loss, score, residual, variance = evaluate(problem, columns, beta)
        hessian = information(problem, columns, variance)
        factor = lower_factor(hessian)
        diagonal = factor.diagonal()[family.censored :]  # Cox's intercept has no information.
        if not (diagonal.all() and loss < math.inf):
            return Point(math.inf, score, hessian, variance)
        inverse = inverse_of(hessian)
        if family.censored:
            whitened = factor.T @ inverse @ dense(problem, columns)
            added, inflation = AtRisk(problem, variance).firth_residuals(whitened), np.ones(1)
        else:
            hat = leverage(problem, columns, factor.T @ inverse, variance)
            added, inflation = family.firth_terms(problem.y - residual, hat)
        add_products(problem, columns, 0, problem.weights * added, score)
        return Point(loss - np.log(diagonal).sum(), score, inverse, variance * inflation)

    return objective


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
    for steps in range(500):
        inverse = point.inverse if held is None else constrain(point.inverse, held)
        step = _direction(point.score, inverse, history)
        decrement = step @ point.score
        if not decrement > tolerance or point.value == math.inf:
            return Minimum(beta, point, point.value < math.inf, steps)
        # A long step can leave a small group of rows with no information, and so no way back.
        reach = np.abs(linear_predictor(problem, columns, step)).max() if decrement > 1 else 0.0
        length = 1 / max(reach / max(_LONGEST_STEP, steps), 1.0)
        while (trial := objective(beta + length * step)).value > (
            point.value - 0.05 * length * decrement + 10 * problem.noise
        ):
            length *= 0.5
            # So near the minimum, only rounding error can spoil a short step.
            if length < (1e-3 if decrement < 1e-9 else 1e-12):
                return Minimum(beta, point, bool(decrement < 1e-7), steps)
        step = length * step
        change = point.score - trial.score
        if decrement > 4 or step @ change <= 0:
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
