"""Other starts for a held minimum of Firth's objective, which need not be convex.

The penalty rewards fitting a few outlying rows near even odds, and each choice of those rows can be
a minimum of its own. The null model and a much steeper one are starts that reach other choices.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.descent import Descent, Forecast, Minimum, Position
from ssdstats.numerics.firth import leverage
from ssdstats.numerics.newton import null_start
from ssdstats.numerics.regression import inverse_of, lower_factor

_LOOSE_LINK = 3.0  # a variance
_STRETCH = 4.0  # times the fit
_LEAST_GAIN = 1e-3  # that marks another minimum, and not more digits of the same one
_SETTLED = 0.01  # a decrement
_SAME_BASIN = 1.0  # a squared distance, in standard errors


def may_have_rivals(problem: Problem, columns: Array, hessian: Array, variance: Array) -> bool:
    """Whether some row could swing toward even odds at little cost, and take over leverage.

    A row that has all its leverage already, such as a level's only one, has nothing to take.
    """
    half_inverse = lower_factor(hessian).T @ inverse_of(hessian)
    link_variance = leverage(problem, columns, half_inverse, np.ones(variance.size))
    hat = link_variance * variance * problem.weights
    return bool(np.max(link_variance * (1 - hat)) > _LOOSE_LINK)


def best_of_rivals(
    descent: Descent,
    found: Minimum,
    held: Array,
    *,
    fit: Array,
    moved: Callable[[Array], Array],
    tolerance: Callable[[float], float],
) -> Minimum:
    """`found` itself, unless another start leads lower. `moved` makes a start obey what is held."""

    def challenge(best: Minimum, start: Array) -> Minimum:
        hessian = inverse_of(best.position.point.inverse)
        to_beat = best.forecast.value - _LEAST_GAIN

        def is_hopeless(position: Position, forecast: Forecast) -> bool:
            gap = position.beta + forecast.step - best.position.beta
            is_ending = forecast.decrement < _SETTLED or gap @ hessian @ gap < _SAME_BASIN
            return bool(is_ending and position.point.value > to_beat)

        rival = descent.minimize(descent.start(moved(start)), held, tolerance, is_hopeless)
        return rival if rival.converged and rival.position.point.value < to_beat else best

    starts = null_start(descent.problem, fit.size), _STRETCH * fit
    return reduce(challenge, starts, found)
