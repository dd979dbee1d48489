"""Firth's objective near its minimum, in a large sample, at the cost of an ordinary likelihood.

With the leverages held as they are at the minimum, the penalty is the loss of some pseudo-data. The
remainder is then so small and smooth that it barely moves a constrained minimum, and is just added
to the value there.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.descent import Descent, Minimum, Point, Position
from ssdstats.numerics.firth import leverage
from ssdstats.numerics.regression import (
    evaluate,
    information,
    inverse_of,
    linear_predictor,
    lower_factor,
    with_values,
)

_LEAST_INFORMATION = 5000  # the sum of the rows' variances
_MOST_LINK_VARIANCE = 0.02  # of any row's fitted link
_LAST_DECREMENT = 1e-3  # From here, the quadratic model tells what is left to gain.
_REMAINDER_ERROR = 2e-5  # that scaling one along its line may bring
_FURTHEST_SCALED = 2.0  # times the squared distance at which it was found


@dataclass(frozen=True, eq=False)
class PseudoData:
    problem: Problem
    augmented: Problem
    columns: Array
    center: Array
    hessian: Array  # of the augmented loss there
    inverse: Array

    @classmethod
    def of(
        cls, family: Family, problem: Problem, columns: Array, center: Array
    ) -> PseudoData | None:
        """None unless the sample is large enough."""
        _, _, residual, variance = evaluate(problem, columns, center)
        if family.censored or problem.weights @ variance < _LEAST_INFORMATION:
            return None
        factor = lower_factor(information(problem, columns, variance))
        half_inverse = factor.T @ inverse_of(factor @ factor.T)
        link_variance = leverage(problem, columns, half_inverse, np.ones(variance.size))
        if link_variance.max() > _MOST_LINK_VARIANCE:
            return None
        mean = problem.y - residual
        added, inflation = family.firth_terms(mean, link_variance * variance)
        augmented = problem._replace(
            y=mean + (residual + added) / inflation, weights=problem.weights * inflation
        )
        hessian = information(augmented, columns, variance)
        return cls(problem, augmented, columns, center, hessian, inverse_of(hessian))

    def point(self, beta: Array) -> Point:
        return Point(*evaluate(self.augmented, self.columns, beta)[:2], self.inverse)

    @property
    def descent(self) -> Descent:
        return Descent(self.point, self.problem, self.columns)

    @cached_property
    def start(self) -> Position:
        return self.descent.start(self.center)

    def remainder(self, beta: Array) -> float:
        """Firth's objective, less the augmented loss."""
        link = with_values(self.problem, linear_predictor(self.problem, self.columns, beta)[None])
        alone = (np.zeros(1, np.int64), np.ones(1))  # One pass over the columns serves both losses.
        loss, _, _, variance = evaluate(link, *alone)
        augmented = link._replace(y=self.augmented.y, weights=self.augmented.weights)
        factor = lower_factor(information(self.problem, self.columns, variance))
        return float(loss - np.log(factor.diagonal()).sum() - evaluate(augmented, *alone).loss)

    @cached_property
    def remainder_at_center(self) -> float:
        return self.remainder(self.center)


@dataclass(eq=False)
class Line:
    """Holds one set of combinations at several values. The remainder is a parabola along them."""

    data: PseudoData
    found_at: float = 0.0  # a squared distance, in standard errors
    rise: float = 0.0  # of the remainder there

    def hold(self, origin: Position, held: Array, values: Array) -> Minimum:
        descent = self.data.descent
        found = descent.minimize(
            descent.shift(origin, held, values), held, lambda value: _LAST_DECREMENT
        )
        forecast = found.forecast
        value = forecast.value + self._remainder(found.position.beta + forecast.step)
        return found._replace(forecast=forecast._replace(value=value))

    def _remainder(self, beta: Array) -> float:
        move = beta - self.data.center
        distance = float(move @ self.data.hessian @ move)
        link_move = math.sqrt(distance / self.data.hessian[0, 0])
        is_near = distance < _FURTHEST_SCALED * self.found_at
        if not (is_near and abs(self.rise) * link_move < _REMAINDER_ERROR):
            self.found_at = distance
            self.rise = self.data.remainder(beta) - self.data.remainder_at_center
        share = distance / self.found_at if distance else 0.0
        return self.data.remainder_at_center + share * self.rise
