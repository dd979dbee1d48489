"""Tests and intervals for terms, given the others of a small model, that hold far out in the tail.

Both kinds answer `of(places)`, for a term's places among the model's columns. They give the
standardized estimate, low end, high end and p-value of each, (4, places), and the term's p-value.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.cautious import cautious_covariance, robust_with_own_df
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.line_tests import Plane, Planes
from ssdstats.numerics.regression import Regression
from ssdstats.numerics.wald import joint_test, widest_intervals

# Between these likelihood ratios, a p-value is worth a fit without its term.
_UNREMARKABLE, _BEYOND_DOUBT = 2.0, 64.0
_TELLING = 4.0  # From this ratio, an estimate is worth a fit with its term.
_NEAR = 0.5  # in a row's link; up to there the weights hardly change, and a line is exact enough
_AMPLE_DF = 40  # for a variance that is measured in the residuals alone


@dataclass(frozen=True, eq=False)
class WaldTests:
    """For data whose variance has to be measured."""

    regression: Regression
    estimate: Estimate
    alpha: float

    @cached_property
    def _usual(self) -> Covariance:
        return cautious_covariance(self.regression, self.estimate)

    @cached_property
    def _robust(self) -> Covariance:
        return robust_with_own_df(self.regression, self.estimate)

    def _covariances(self, places: Array) -> list[Covariance]:
        """A linear model's errors may differ in size, but a few rows can seem to have none."""
        if not self.regression.family.least_squares or self.regression.observations.has_design:
            return [self._usual]
        contrasts = np.eye(self.estimate.columns.size)[places]
        if self._robust.within.degrees_of_freedom(contrasts).min() >= _AMPLE_DF:
            return [replace(self._usual, matrix=self._robust.matrix)]
        return [self._usual, self._robust]

    def of(self, places: Array) -> tuple[Array, float]:
        covariances = self._covariances(places)
        figures = widest_intervals(self.estimate, covariances, self.alpha, places)
        if places.size == 1:
            return figures, float(figures[3, 0])
        tests = [joint_test(self.regression, self.estimate, own, places) for own in covariances]
        return figures, max(p for _, p in tests)


@dataclass(frozen=True, eq=False)
class LikelihoodTests:
    """For data whose family says how they vary.

    A line is accurate near its anchor. So where the fit holds a term, its p-value and any limit
    near zero come from a second anchor: the fit that `without` gives, with those places left out.
    Where the fit lacks a term, its estimate and outer limit come from the fit `including` it.
    """

    planes: Planes
    without: Callable[[Array], Planes]
    including: Callable[[Array], Planes | None]
    alpha: float

    def of(self, places: Array) -> tuple[Array, float]:
        plane = self.planes.moving(places)
        at_peak = self._nearer_peak(plane, places)
        if places.size == 1:
            figures = np.array([self._column(places, plane, at_peak)]).T
            return figures, float(figures[3, 0])
        each = [self._column(own, self.planes.moving(own), at_peak) for own in places[:, None]]
        return np.array(each).T, self._nearest_zero(plane, places).p_value

    def _nearer_peak(self, plane: Plane, places: Array) -> Planes | None:
        """A strong term makes the others' coefficients grow, which a line cannot follow."""
        is_left_out = not plane.start.any()
        if is_left_out and plane.distance_from_peak > _NEAR and plane.statistic > _TELLING:
            return self.including(places)
        return None

    def _nearest_zero(self, plane: Plane, places: Array) -> Plane:
        if plane.distance_from_zero > _NEAR and _UNREMARKABLE < plane.statistic < _BEYOND_DOUBT:
            return self.without(places).moving(places)
        return plane

    def _column(self, place: Array, line: Plane, at_peak: Planes | None) -> list[float]:
        at_zero = self._nearest_zero(line, place)
        if at_peak is not None:
            line = at_peak.moving(place)
        if at_zero.estimate * line.estimate < 0:
            line = at_zero
        side = 1.0 if line.estimate > 0 else -1.0
        inner = side * at_zero.limit(-side, self.alpha)
        halfway = abs(line.estimate) / 2
        if at_zero is not line and inner > halfway:
            inner = max(side * line.limit(-side, self.alpha), halfway)
        unbounded = self.planes.runs_off(place[0], side)
        outer = side * np.inf if unbounded else line.limit(side, self.alpha)
        low, high = sorted([side * inner, outer])
        estimate = line.estimate
        if self.planes.running_off[place[0]]:
            estimate = float(np.clip(self.planes.beta[place[0]], low, high))
        return [estimate, low, high, at_zero.p_value]
