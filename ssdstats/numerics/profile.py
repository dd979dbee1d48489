"""Likelihood-ratio tests and profile intervals, for ordinary and Firth fits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.conditioning import Coordinates
from ssdstats.numerics.descent import Descent, Minimum, Objective, Point, Position
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.firth import firth_objective
from ssdstats.numerics.newton import curvature_of, maximize, null_start
from ssdstats.numerics.pseudo_data import Line, PseudoData
from ssdstats.numerics.reference import quantile, tail
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    evaluate,
    independent,
    information,
    inverse_of,
)
from ssdstats.numerics.rivals import (
    best_of_rivals,
    flat_and_steep_starts,
    may_have_rivals,
    released_starts,
)

_MOST_TRIES = 60
_NEAR_ENOUGH = 1e-3  # for one last step, which squares it
_NARROW = 0.01  # a bracket's width, over its distance
# The decrement that a held minimum may leave. Its forecast then errs by a small part of that.
_ROUGH = 0.1
_FINE = 1e-6
_FINEST = 1e-10


class _Route(NamedTuple):
    """How the minima are found, for one set of combinations."""

    descent: Descent
    line: Line | None  # in a large sample


@dataclass(frozen=True, eq=False)
class Profile:
    """The (penalized) likelihood around a fit, with some coefficients held away from it."""

    regression: Regression
    estimate: Estimate

    @cached_property
    def _coordinates(self) -> Coordinates:
        return Coordinates.of(self.regression.problem, self.estimate.columns)

    @cached_property
    def _center(self) -> Array:
        return self._coordinates.inward(self.estimate.beta)

    @cached_property
    def _curvature(self) -> tuple[Array, Array, Array]:
        problem, columns = self._coordinates.problem, self._coordinates.columns
        variance = evaluate(problem, columns, self._center).variance
        hessian = information(problem, columns, variance)
        return hessian, inverse_of(hessian), variance

    @property
    def _objective(self) -> Objective:
        problem, columns = self._coordinates.problem, self._coordinates.columns
        if self.estimate.firth:
            return firth_objective(self.regression.family, problem, columns)
        return lambda beta: Point(*evaluate(problem, columns, beta)[:2], self._curvature[1])

    @property
    def _descent(self) -> Descent:
        """Not kept, since its objective would stop a result from being pickled."""
        return Descent(self._objective, self._coordinates.problem, self._coordinates.columns)

    @cached_property
    def _start(self) -> Position:
        return self._descent.start(self._center)

    @property
    def _least(self) -> float:
        return self._start.point.value

    def _moved(self, beta: Array, held: Array, values: Array) -> Array:
        """The nearest point to `beta`, in the likelihood's metric, where held @ beta = values."""
        across = held @ self._curvature[1]
        return beta + across.T @ (inverse_of(across @ held.T) @ (values - held @ beta))

    @cached_property
    def _pseudo_data(self) -> PseudoData | None:
        if not self.estimate.firth:
            return None
        problem, columns = self._coordinates.problem, self._coordinates.columns
        return PseudoData.of(self.regression.family, problem, columns, self._center)

    def _new_route(self, descent: Descent) -> _Route:
        return _Route(descent, None if self._pseudo_data is None else Line(self._pseudo_data))

    def _hold(
        self,
        origin: Position | None,
        held: Array,
        values: Array,
        route: _Route,
        tolerance: Callable[[float], float],
    ) -> Minimum:
        """The minimum where held @ beta = values, sought from an earlier one or from the fit."""
        descent, line = route
        descent.check_interrupt()
        if line:
            found = line.hold(origin or line.data.start, held, values)
        else:
            start = descent.shift(origin or self._start, held, values)
            found = descent.minimize(start, held, tolerance)
        if not found.converged:  # Too far for the quadratic's guess: start from the null model.
            null = null_start(descent.problem, self._center.size)
            start = descent.start(null + np.linalg.lstsq(held, values - held @ null)[0])
            found = descent.minimize(start, held, tolerance)
        return found

    @cached_property
    def _may_have_rivals(self) -> bool:
        if not self.estimate.firth or self._pseudo_data is not None:
            return False
        hessian, _, variance = self._curvature
        problem, columns = self._coordinates.problem, self._coordinates.columns
        return may_have_rivals(problem, columns, hessian, variance)

    @cached_property
    def _rival_starts(self) -> list[Array]:
        problem, columns = self._coordinates.problem, self._coordinates.columns
        starts = flat_and_steep_starts(problem, self._center)
        if self.estimate.several_maxima:  # Only then are more worth their time.
            starts += released_starts(problem, columns, self._center)
        return starts

    def _confirmed(
        self, found: Minimum, held: Array, route: _Route, tolerance: Callable[[float], float]
    ) -> Minimum:
        """`found` itself, or a lower minimum under the same constraint."""
        if not (found.converged and self._may_have_rivals):
            return found
        moved = partial(self._moved, held=held, values=held @ found.position.beta)
        return best_of_rivals(route.descent, found, map(moved, self._rival_starts), held, tolerance)

    def _compare(self, value: float, converged: bool, df: int) -> tuple[float, float]:
        if not converged:
            return math.nan, math.nan
        dispersion = self.estimate.dispersion
        statistic = max(2 * (value - self._least) / dispersion.value, 0.0)
        return float(statistic), float(tail(statistic, df, dispersion.df))

    def _held_test(self, contrasts: Array, route: _Route) -> tuple[float, float]:
        held = np.linalg.qr(self._coordinates.contrasts(contrasts).T)[0].T

        def tolerance(value: float) -> float:
            """A p-value near 1 goes with the root of the statistic, and so needs more digits."""
            return max(_FINE * min(value - self._least, 1.0), _FINEST)

        found = self._hold(None, held, np.zeros(len(held)), route, tolerance)
        found = self._confirmed(found, held, route, tolerance)
        return self._compare(found.forecast.value, found.converged, len(held))

    def ratio_test(self, dropped: Array, spare: Array | None = None) -> tuple[float, float]:
        """The statistic and p-value for setting the flagged coefficients to zero.

        A coefficient that the `spare` (aliased) columns could stand in for cannot be tested.
        """
        problem = self.regression.problem
        columns = self.estimate.columns
        held = np.eye(dropped.size)[dropped]
        if spare is not None and spare.size:
            rest = np.append(columns[~dropped], spare)
            if independent(cross_products(problem, rest)).sum() >= columns.size:
                return math.nan, math.nan
        # Firth's penalty stays that of the whole model, so its columns cannot just be left out.
        if self.estimate.firth or self._coordinates.rotation is not None:
            return self._held_test(held, self._new_route(self._descent))
        kept = ~dropped
        hessian, _, variance = self._curvature
        start = self._moved(self._center, held, np.zeros(len(held)))[kept]
        reduced = maximize(
            problem, columns[kept], start, curvature_of(hessian[np.ix_(kept, kept)], variance)
        )
        return self._compare(reduced.loss, reduced.converged, len(held))

    def test_and_interval(
        self, contrast: Array, alpha: float, check_interrupt: Callable[[], None]
    ) -> tuple[float, float, float]:
        """The p-value for contrast @ beta = 0, and its interval; NaN where not found."""
        route = self._new_route(replace(self._descent, check_interrupt=check_interrupt))
        low, high = (self._limit(contrast, p, route) for p in (alpha / 2, 1 - alpha / 2))
        return self._held_test(contrast[None], route)[1], low, high

    def _limit(self, contrast: Array, probability: float, route: _Route) -> float:
        dispersion = self.estimate.dispersion
        root = float(quantile(probability, dispersion.df)) * math.sqrt(dispersion.value)
        side = math.copysign(1, root)
        last: Minimum | None = None
        contrast = self._coordinates.contrasts(contrast)
        center = contrast @ self._center

        def tolerance(value: float) -> float:
            """A minimum that is far from the limit has only to point the way."""
            miss = value - self._least - root**2 / 2
            return min(max(miss * miss, _FINE), _ROUGH)

        def rise_at(distance: float) -> tuple[float, float]:
            nonlocal last
            values = np.array([center + side * distance])
            origin = last.position if last else None
            found = self._hold(origin, contrast[None], values, route, tolerance)
            if not found.converged:
                return math.inf, 0.0
            last = found
            return found.forecast.value - self._least, side * found.forecast.slopes[0]

        spread = math.sqrt(contrast @ self._curvature[1] @ contrast)
        distance = distance_to(abs(root), spread, rise_at)
        if last and (best := self._confirmed(last, contrast[None], route, tolerance)) is not last:
            last = best
            # The search goes on from where the lower minimum was found.
            spread = abs((contrast @ best.position.beta - center) / root)
            distance = np.fmax(distance, distance_to(abs(root), spread, rise_at))
        return float(center + side * distance)


def distance_to(
    goal: float, spread: float, rise_at: Callable[[float], tuple[float, float]]
) -> float:
    """How far from a loss's minimum the root of the likelihood ratio reaches `goal`; NaN if never.

    `rise_at` gives the loss over its least, and its slope. `spread` is about one standard error.
    This is Newton's method, kept inside a bracket.
    """
    distance = goal * spread
    inside = 0.0
    outside = math.inf
    for _ in range(_MOST_TRIES):
        rise, slope = rise_at(distance)
        reached = math.sqrt(max(2 * rise, 1e-300))
        proposal = math.inf
        if slope > 0:
            proposal = distance + (goal - reached) * reached / slope
            if abs(reached - goal) < _NEAR_ENOUGH:
                return proposal
        if outside - inside < _NARROW * distance:  # An end may rest on a minimum that was local.
            inside, outside = 0.0, math.inf
        if reached < goal:
            inside = distance
        else:
            outside = distance
        furthest = min(outside, 3 * distance)
        distance = proposal if inside < proposal < furthest else (inside + furthest) / 2
    return math.nan
