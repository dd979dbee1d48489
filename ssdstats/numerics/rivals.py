"""Other starts for a minimum of Firth's objective, which need not be convex.

The penalty rewards fitting a few outlying rows near even odds, and each choice of those rows can be
a minimum of its own. The null model and much steeper ones are starts that reach other choices.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.descent import Descent, Forecast, Minimum, Position, full_precision
from ssdstats.numerics.firth import leverage
from ssdstats.numerics.newton import null_start
from ssdstats.numerics.regression import dense, evaluate, information, inverse_of, lower_factor

_LOOSE_LINK = 3.0  # a variance
_STRETCH = 4.0  # times the fit
_MOST_OBSERVATIONS = 100  # in a fit that is challenged; with more, it is dear and seldom beaten
_ROWS_RELEASED = 3
_RELEASE = 4.0  # how far a row's link is moved
_FULL_LEVERAGE = 1 - 1e-6
_LEAST_GAIN = 1e-3  # that marks another minimum, and not more digits of the same one
_SETTLED = 0.01  # a decrement
_SAME_BASIN = 1.0  # a squared distance, in standard errors


def _link_variances(problem: Problem, columns: Array, hessian: Array) -> Array:
    half_inverse = lower_factor(hessian).T @ inverse_of(hessian)
    return leverage(problem, columns, half_inverse, np.ones(problem.y.size))


def may_have_rivals(problem: Problem, columns: Array, hessian: Array, variance: Array) -> bool:
    """Whether some row could swing toward even odds at little cost, and take over leverage.

    A row that has all its leverage already, such as a level's only one, has nothing to take.
    """
    link_variance = _link_variances(problem, columns, hessian)
    hat = link_variance * variance * problem.weights
    return bool(np.max(link_variance * (1 - hat)) > _LOOSE_LINK)


def flat_and_steep_starts(problem: Problem, fit: Array) -> list[Array]:
    return [null_start(problem, fit.size), _STRETCH * fit]


def released_starts(problem: Problem, columns: Array, fit: Array) -> list[Array]:
    """Steep starts, in each of which one of the rows with most leverage leaves it to others.

    That row's link is first moved toward its response, by the least change in standard errors.
    """
    _, _, residual, variance = evaluate(problem, columns, fit)
    hessian = information(problem, columns, variance)
    link_variance = _link_variances(problem, columns, hessian)
    hat = link_variance * variance * problem.weights
    by_leverage = np.argsort(-hat, kind="stable")
    rows = by_leverage[hat[by_leverage] < _FULL_LEVERAGE][:_ROWS_RELEASED]
    unit_moves = inverse_of(hessian) @ dense(problem, columns)[:, rows] / link_variance[rows]
    moves = _RELEASE * np.sign(residual[rows]) * unit_moves
    return list(_STRETCH * (fit + moves.T))


def best_of_rivals(
    descent: Descent,
    found: Minimum,
    starts: Iterable[Array],
    held: Array | None = None,
    tolerance: Callable[[float], float] = full_precision,
) -> Minimum:
    """`found` itself, unless another start leads lower. The starts must obey what is held."""

    def challenge(best: Minimum, start: Array) -> Minimum:
        hessian = inverse_of(best.position.point.inverse)
        to_beat = best.forecast.value - _LEAST_GAIN

        def is_hopeless(position: Position, forecast: Forecast) -> bool:
            gap = position.beta + forecast.step - best.position.beta
            is_ending = forecast.decrement < _SETTLED or gap @ hessian @ gap < _SAME_BASIN
            return bool(is_ending and position.point.value > to_beat)

        rival = descent.minimize(descent.start(start), held, tolerance, is_hopeless)
        return rival if rival.converged and rival.position.point.value < to_beat else best

    return reduce(challenge, starts, found)


def best_estimate(descent: Descent, found: Minimum) -> Minimum:
    """The same with nothing held. A rival that wins is challenged in its turn."""
    problem, columns = descent.problem, descent.columns
    if problem.total > _MOST_OBSERVATIONS or not found.converged:
        return found
    fit = found.position.beta
    variance = evaluate(problem, columns, fit).variance
    if not may_have_rivals(problem, columns, information(problem, columns, variance), variance):
        return found
    starts = flat_and_steep_starts(problem, fit) + released_starts(problem, columns, fit)
    best = best_of_rivals(descent, found, starts)
    return found if best is found else best_estimate(descent, best)
