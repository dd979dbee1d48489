"""Minimizing any smooth objective, such as Firth's, with some combinations held if need be.

This is BFGS on top of the objective's own stand-in for the Hessian, which is new at every point.
What the steps have taught stays with the point, so a profile's next minimum starts from it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.regression import inverse_of, linear_predictor

_MOST_STEPS = 500
_LONGEST_STEP = 5.0  # in the linear predictor
_LEAST_GAIN = 0.05  # of the decrement, by Armijo's rule
_NOISE_ALLOWANCE = 10  # times the rounding error in a loss
_FAR = 4  # a decrement
_SMALL_DECREMENT = 1e-7  # Where rounding error allows no more, this counts as converged.
_FULL_PRECISION = 1e-13  # a decrement


class Point(NamedTuple):
    value: float
    score: Array  # the negative gradient
    inverse: Array  # of a positive definite stand-in for the Hessian
    augmented: Array | None = None  # Firth only: the rows' variances, with its pseudo-data


Objective = Callable[[Array], Point]


def full_precision(value: float) -> float:
    """The default tolerance, which is the same whatever value is forecast."""
    return _FULL_PRECISION


class _Updates(NamedTuple):
    """Any number of BFGS updates. They turn an inverse Hessian M into outer' M outer + added."""

    outer: Array
    added: Array

    @classmethod
    def none(cls, size: int) -> _Updates:
        return cls(np.eye(size), np.zeros((size, size)))

    def and_one_more(self, step: Array, change: Array) -> _Updates:
        share = step / (step @ change)
        outer = self.outer - np.outer(self.outer @ change, share)
        moved = self.added @ change
        half = np.outer((step + (change @ moved) * share) / 2 - moved, share)
        return _Updates(outer, self.added + half + half.T)


class Position(NamedTuple):
    """Where a descent stands, and the curvature that it has met on the way."""

    beta: Array
    point: Point
    updates: _Updates | None = None

    def solve(self, rows: Array) -> Array:
        """Each row times the inverse Hessian."""
        if self.updates is None:
            return rows @ self.point.inverse
        outer, added = self.updates
        return rows @ outer.T @ self.point.inverse @ outer + rows @ added


class Forecast(NamedTuple):
    """The minimum of the quadratic model at a position, with the held combinations as they are."""

    step: Array
    decrement: float  # twice the gain
    value: float
    slopes: Array  # of that value, in each held combination
    paths: Array  # how the minimum moves with each of them, by row

    @classmethod
    def at(cls, position: Position, held: Array) -> Forecast:
        score = position.point.score
        solved = position.solve(np.vstack([score, held]))
        paths = inverse_of(solved[1:] @ held.T) @ solved[1:] if len(held) else held
        slopes = -paths @ score
        step = solved[0] + slopes @ solved[1:]
        decrement = float(step @ (score + slopes @ held))
        return cls(step, decrement, position.point.value - decrement / 2, slopes, paths)


class Minimum(NamedTuple):
    position: Position
    forecast: Forecast
    converged: bool
    steps: int


@dataclass(frozen=True, eq=False)
class Descent:
    objective: Objective
    problem: Problem
    columns: Array
    check_interrupt: Callable[[], None] = lambda: None  # for a worker, which Ctrl-C does not reach

    def start(self, beta: Array) -> Position:
        return Position(beta, self.objective(beta))

    def shift(self, position: Position, held: Array, values: Array) -> Position:
        """One step, to about the minimum where held @ beta = values."""
        forecast = Forecast.at(position, held)
        step = forecast.step + (values - held @ position.beta) @ forecast.paths
        return _arrive(position, step, self.objective(position.beta + step))

    def minimize(
        self,
        position: Position,
        held: Array | None = None,
        tolerance: Callable[[float], float] = full_precision,
        is_hopeless: Callable[[Position, Forecast], bool] = lambda position, forecast: False,
    ) -> Minimum:
        """`tolerance` gives the decrement that is small enough, from the value that is forecast.

        A descent that `is_hopeless` is given up, and has not converged.
        """
        held = np.empty((0, position.beta.size)) if held is None else held
        for steps in range(_MOST_STEPS):
            self.check_interrupt()
            forecast = Forecast.at(position, held)
            is_finite = position.point.value < math.inf
            if not (is_finite and forecast.decrement > tolerance(forecast.value)):
                return Minimum(position, forecast, is_finite, steps)
            if is_hopeless(position, forecast):
                return Minimum(position, forecast, False, steps)
            following = self._search_line(position, forecast, max(_LONGEST_STEP, steps))
            if following is None:
                return Minimum(position, forecast, forecast.decrement < _SMALL_DECREMENT, steps)
            position = following
        return Minimum(position, Forecast.at(position, held), False, _MOST_STEPS)

    def _search_line(
        self, position: Position, forecast: Forecast, longest: float
    ) -> Position | None:
        step, decrement = forecast.step, forecast.decrement
        length = 1.0
        # A long step can leave a small group of rows with no information, and so no way back.
        if decrement > 1:
            reach = np.abs(linear_predictor(self.problem, self.columns, step)).max()
            length = 1 / max(reach / longest, 1.0)
        ceiling = position.point.value + _NOISE_ALLOWANCE * self.problem.noise
        while (trial := self.objective(position.beta + length * step)).value > (
            ceiling - _LEAST_GAIN * length * decrement
        ):
            length *= 0.5
            # So near the minimum, only rounding error can spoil a short step.
            if length < (1e-3 if decrement < 1e-9 else 1e-12):
                return None
        if decrement > _FAR:  # Curvature from far away would mislead.
            return Position(position.beta + length * step, trial)
        return _arrive(position, length * step, trial)


def _arrive(position: Position, step: Array, point: Point) -> Position:
    change = position.point.score - point.score
    if not (point.value < math.inf and step @ change > 0):
        return Position(position.beta + step, point)
    updates = position.updates or _Updates.none(step.size)
    return Position(position.beta + step, point, updates.and_one_more(step, change))
