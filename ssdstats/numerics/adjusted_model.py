"""A term beside the columns that it is adjusted for, and the test that suits the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from ssdstats.arrays import Array
from ssdstats.numerics.aliasing import estimable, identified
from ssdstats.numerics.dispersion import is_estimated, pearson_statistic
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.far_rows import without_far_rows
from ssdstats.numerics.held_out import HeldOutFits
from ssdstats.numerics.likelihood import fit
from ssdstats.numerics.line_tests import Anchor, Plane, Planes
from ssdstats.numerics.regression import Regression, cross_products, with_intercept
from ssdstats.numerics.term_tests import LikelihoodTests, WaldTests
from ssdstats.numerics.ties import first_least
from ssdstats.numerics.variation import fitted_rows
from ssdstats.numerics.wald import first_order_bias, wald_tests

# Coefficients for each effective row. A fit that separates the outcomes has about 0.3 or more.
_SATURATED = 0.25
_BEYOND_CHANCE = 1e-8  # a p-value that the best of thousands of idle terms seldom reaches


class Finding(NamedTuple):
    term: int
    columns: Array  # of the term, that the data identify
    figures: Array  # (4, columns): estimate, low and high end on the data's scale, and p-value
    p: float
    is_trimmed: bool  # whether its test left out a few far rows

    def retested(self, p: float, alpha: float) -> Finding:
        """With another test's p-value, and for one column an inner limit that agrees with it."""
        if self.columns.size > 1:
            return self._replace(p=p)
        estimate, low, high, _ = self.figures[:, 0]
        side = 1.0 if estimate > 0 else -1.0
        inner, outer = sorted([side * low, side * high])
        z, critical = -ndtri(np.array([p, alpha]) / 2)
        implied = abs(estimate) * (1 - critical / z if z > critical else z / critical - 1)
        inner = implied if inner <= 0 < implied else min(inner, implied)
        figures = np.array([[estimate, *sorted([side * inner, side * outer]), p]]).T
        return self._replace(figures=figures, p=p)


@dataclass(frozen=True, eq=False)
class OutcomeFit:
    """An unpenalized model of the response."""

    regression: Regression
    estimate: Estimate
    reduces_bias: bool = False
    blur: float = 1.0  # the factor on the family's variance, for terms that are left out

    @property
    def has_known_variance(self) -> bool:
        dispersion = self.estimate.dispersion
        is_fixed_at_one = dispersion.value == 1 and dispersion.df == np.inf
        return is_fixed_at_one and self.regression.observations.has_likelihood

    @cached_property
    def anchor(self) -> Anchor:
        anchor = Anchor.of(self.regression, self.estimate, self.reduces_bias)
        return anchor._replace(inflation=anchor.inflation * self.blur)

    @property
    def design_effect(self) -> float:
        """The coefficients' mean variance, over what the likelihood alone would give each."""
        plain = self.estimate.bread.diagonal()
        ratios = self.estimate.covariance.errors[plain > 0] ** 2 / plain[plain > 0]
        return float(ratios.mean()) if ratios.size else 1.0

    @cached_property
    def unbiased(self) -> Array:
        """The coefficients, to first order."""
        estimate = self.estimate
        if estimate.firth or not estimate.converged:
            return estimate.beta
        return estimate.beta - first_order_bias(self.regression, estimate)

    @property
    def is_saturated(self) -> bool:
        """Whether so few outcomes are left in doubt that a line from here misses the profile."""
        return self.anchor.overfit * self.estimate.columns.size > _SATURATED

    def refitted(self, columns: Array, firth: bool | None = None) -> OutcomeFit:
        return OutcomeFit(self.regression, fit(self.regression, columns, firth), blur=self.blur)

    def without(self, columns: Array) -> OutcomeFit:
        return self.refitted(np.setdiff1d(self.estimate.columns, columns))

    def including(self, columns: Array) -> OutcomeFit:
        return self.refitted(np.union1d(self.estimate.columns, columns))

    def blurred(self) -> OutcomeFit:
        """A few terms left out make counts or trials vary more, by less than a test can detect."""
        regression = self.regression
        if not is_estimated(regression):
            return self
        pearson = pearson_statistic(regression, fitted_rows(regression, self.estimate))
        ratio = pearson / regression.residual_df(self.estimate.columns.size)
        return replace(self, blur=max(ratio, 1.0))

    def tamed(self) -> OutcomeFit:
        """Firth's fit if this nearly separates, as its first-order bias can then exceed itself."""
        has_own_rule = self.estimate.firth or self.regression.family.censored
        if has_own_rule or not (self.has_known_variance and self.is_saturated):
            return self
        return self.refitted(self.estimate.columns, firth=True)

    def unsaturated(self) -> OutcomeFit:
        """By backward elimination, which spares the kept terms and the last of the others.

        Among many candidates a search can find idle terms that explain away the last few
        outcomes. Every coefficient then grows severalfold. If real terms do so, the fit stands.
        """
        regression = self.regression
        outcome = self
        while outcome.has_known_variance and outcome.is_saturated:
            free = np.flatnonzero(regression.terms_of(outcome.estimate.columns) & ~regression.keep)
            if free.size <= 1:
                break
            _, p = wald_tests(regression, outcome.estimate)
            weakest = free[first_least(-p[free])]
            columns = np.flatnonzero(regression.owner == weakest)
            smaller = outcome.without(columns)
            ratio = 2 * (smaller.estimate.loss - outcome.estimate.loss)
            if chdtrc(columns.size, ratio) < _BEYOND_CHANCE:
                break
            outcome = smaller
        return outcome

    def at(self, columns: Array, values: Array) -> Array:
        """Values by the estimate's columns, for these columns; 0 for one that it lacks."""
        own = self.estimate.columns
        places = np.minimum(np.searchsorted(own, columns), own.size - 1)
        return np.where(own[places] == columns, values[places], 0.0)


@dataclass(frozen=True, eq=False)
class AdjustedModel:
    """Some terms to be tested side by side, and a fit of those that predict the response."""

    regression: Regression  # with just the columns to adjust for
    source: Array  # each one's number in the whole regression; -1 for a principal component
    passed_over: Array  # flags those that are there only as they predict the term
    outcome: OutcomeFit
    alpha: float

    @cached_property
    def _estimate(self) -> Estimate:
        if self.regression is self.outcome.regression:
            return self.outcome.estimate
        return fit(self.regression, self.regression.varying)

    @cached_property
    def _columns(self) -> Array:
        """The independent ones."""
        regression = self.regression
        if regression is self.outcome.regression or not self.outcome.has_known_variance:
            return self._estimate.columns
        columns = regression.varying
        return columns[estimable(regression, columns, cross_products(regression.problem, columns))]

    @cached_property
    def _aliased(self) -> Array:
        return np.setdiff1d(self.regression.varying, self._columns)

    @cached_property
    def _start(self) -> OutcomeFit:
        """The response's fit, unless a column of it is aliased here, as a grouping of levels is."""
        outcome = self.outcome
        if not outcome.at(self.source[self._aliased], outcome.estimate.beta).any():
            return outcome
        columns = self.source[self._columns]
        return outcome.refitted(columns[columns >= 0])

    def _planes(self, outcome: OutcomeFit, beta: Array) -> Planes:
        columns = self.source[self._columns]
        return Planes(
            problem=self.regression.problem,
            columns=self._columns,
            anchor=outcome.anchor,
            beta=outcome.at(columns, beta),
            running_off=outcome.at(columns, outcome.estimate.divergence) != 0,
            passed_over=self.passed_over[self._columns],
        )

    def _without(self, places: Array) -> Planes:
        reduced = self._start.without(self.source[self._columns[places]])
        return self._planes(reduced, reduced.estimate.beta)

    def _including(self, places: Array) -> Planes | None:
        """None if the larger fit would be no anchor."""
        larger = self._start.including(self.source[self._columns[places]])
        if larger.estimate.firth or not larger.estimate.converged or larger.is_saturated:
            return None
        return self._planes(larger, larger.unbiased)

    @cached_property
    def _tests(self) -> LikelihoodTests | WaldTests:
        if not self.outcome.has_known_variance:
            return WaldTests(self.regression, self._estimate, self.alpha)
        planes = self._planes(self._start, self._start.unbiased)
        return LikelihoodTests(planes, self._without, self._including, self.alpha)

    @cached_property
    def _terms(self) -> Array:
        """Each independent column's term, in the outcome's model."""
        return np.append(self.outcome.regression.owner, -1)[self.source[self._columns]]

    @cached_property
    def _owner(self) -> Array:
        """The same, but -1 if the data do not identify the column's coefficient."""
        known = identified(self.regression, self._columns, self._aliased)
        if isinstance(self._tests, LikelihoodTests):
            known &= self._tests.planes.informed
        return np.where(known, self._terms, -1)

    def held_out(self, term: int, fits: HeldOutFits, needed: Array) -> Plane | None:
        """The term's plane from a fit without it, adjusted only for the terms flagged `needed`.

        A term that was passed over stays out of that fit too, or it would take this one's place.
        """
        used = with_intercept(needed)[self._terms]
        columns = self._columns[used]
        passed_over = self.passed_over[columns]
        places = np.flatnonzero(self._owner[used] == term)
        adjusted_for = int(np.sum(~passed_over)) - places.size
        anchor = fits.without(np.append(self._terms[used][passed_over], term), adjusted_for)
        if anchor is None:
            return None
        zeros = np.zeros(columns.size)
        planes = Planes(self.regression.problem, columns, anchor, zeros, zeros != 0, passed_over)
        return planes.moving(places) if planes.informed[places].all() else None

    def findings(self, terms: Sequence[int]) -> Iterator[Finding]:
        for term in terms:
            places = np.flatnonzero(self._owner == term)
            if places.size:
                whole = self.outcome.regression
                columns = self.source[self._columns[places]]
                trimmed = None
                if isinstance(self._tests, WaldTests) and places.size == 1:
                    trimmed = without_far_rows(self._tests, places[0])
                figures, p = trimmed or self._tests.of(places)
                figures[:3] *= whole.problem.scale[columns] * whole.y_scale
                yield Finding(term, columns, figures, p, trimmed is not None)
