"""Tests and intervals for an unpenalized fit. Each is worked out once, when first asked for."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ssdstats.arrays import Array
from ssdstats.models.effects import Uncertainty
from ssdstats.models.fitted import FittedModel
from ssdstats.numerics.cautious import (
    cautious_covariance,
    covariance_for_means,
    steady_covariance,
    uneven_covariance,
)
from ssdstats.numerics.covariance import MODEL_BASED, Covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.profile import Profile
from ssdstats.numerics.reference import quantile, tail
from ssdstats.numerics.regression import Regression
from ssdstats.numerics.wald import (
    events_in_rare_groups,
    first_order_bias,
    may_be_biased,
    reaches,
    tempered,
    wald_tests,
)
from ssdstats.parallel import Run

_WORTH_WORKERS = 1e7  # operations
_MOST_PROFILED = 60
_FEW_EVENTS = 10
_TOLERABLE_BIAS = 0.4  # standard errors; with that much, a 95% interval still covers 93%


def _profile_row(
    profile: Profile, alpha: float, contrast: Array, run: Run
) -> tuple[float, float, float]:
    return profile.test_and_interval(contrast, alpha, run.check_interrupt)


@dataclass(frozen=True, eq=False, kw_only=True)
class Intervals:
    regression: Regression
    estimate: Estimate
    model: FittedModel
    kind: str | None  # "wald" or "profile", if the user chose
    alpha: float
    run: Run
    # By contrast, so that both scales share the work on the slopes.
    _profiled_rows: dict[bytes, tuple[float, float, float]] = field(default_factory=dict)
    _term_tests: dict[int, tuple[float, float]] = field(default_factory=dict)

    @property
    def too_large_to_profile(self) -> bool:
        estimate = self.estimate
        return estimate.firth and not self.kind and estimate.columns.size > _MOST_PROFILED

    @property
    def by_likelihood(self) -> bool:
        """Whether likelihood ratios can be trusted."""
        if not self.regression.observations.has_likelihood:
            return False
        return bool(self.kind) or not self.widened

    @cached_property
    def widened(self) -> bool:
        """Whether the rows that tell most are also the most overdispersed."""
        return not self.kind and uneven_covariance(self.regression, self.estimate) is not None

    @property
    def profiled(self) -> bool:
        """For a linear model the t interval is the exact profile interval."""
        usual = "profile" if self.estimate.firth and not self.too_large_to_profile else "wald"
        wanted = (self.kind or usual) == "profile"
        return wanted and self.by_likelihood and not self.model.family.least_squares

    @cached_property
    def _covariance(self) -> Covariance:
        """interval="wald" asks for the textbook's."""
        if self.kind:
            return self.estimate.covariance
        return cautious_covariance(self.regression, self.estimate)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """Of predictions and effects."""
        if self.widened:
            covariance = covariance_for_means(self.regression, self.estimate)
            if not self.model.family.large_values_dominate:
                return Uncertainty(covariance, self.alpha)
            steady = steady_covariance(self.regression, self.estimate)
            return Uncertainty(covariance, self.alpha, steady)
        return Uncertainty(self._covariance, self.alpha)

    @cached_property
    def _wald_tests(self) -> tuple[Array, Array]:
        return wald_tests(self.regression, self.estimate, self._covariance)

    @cached_property
    def _profile(self) -> Profile:
        return Profile(self.regression, self.estimate)

    def term_test(self, term: int) -> tuple[float, float]:
        """The likelihood-ratio statistic, or else Wald's, and its p-value."""
        if not self.by_likelihood:
            statistics, p = self._wald_tests
            return float(statistics[term]), float(p[term])
        if term not in self._term_tests:
            dropped = self.regression.owner[self.estimate.columns] == term
            self._term_tests[term] = self._profile.ratio_test(dropped)
        return self._term_tests[term]

    def figures(self, standardized: bool) -> Array:
        """Statistic, p-value, low and high end, for each coefficient."""
        if self.profiled:
            estimate, error = self.model.estimates(standardized)
            figures = np.vstack([estimate / error, self._profile_figures(standardized)])
        else:
            figures = self._wald_figures(standardized)
        if self.model.family.censored and not self.kind:
            self._allow_for_few_events(figures, standardized)
        return figures

    def _allow_for_few_events(self, figures: Array, standardized: bool) -> None:
        """One or two early events in a small group would pass for a risk.

        The hazard that d events have met is a gamma variate, whose logarithm has a long tail on one
        side. There, t on 2d degrees of freedom stands in for it.
        """
        events, side = events_in_rare_groups(self.regression, self.estimate.columns[1:])
        few = np.flatnonzero(events < _FEW_EVENTS)
        if not few.size:
            return
        model = replace(self.model, covariance=self._covariance)
        estimate, error = (own[few] for own in model.estimates(standardized))
        df, side = 2 * np.maximum(events[few], 1), side[few]
        limit = estimate - side * quantile(1 - self.alpha / 2, df) * error
        _, p, low, high = figures
        p[few] = np.maximum(p[few], tail((estimate / error) ** 2, 1, df) * (side * estimate > 0))
        low[few] = np.minimum(low[few], np.where(side > 0, limit, np.inf))
        high[few] = np.maximum(high[few], np.where(side < 0, limit, -np.inf))

    def _profile_figures(self, standardized: bool) -> Array:
        contrasts, factor = self.model.contrasts(standardized)
        known = self._profiled_rows
        fresh = {
            row.tobytes(): row for row in contrasts if row.any() and row.tobytes() not in known
        }
        task = partial(_profile_row, self._profile, self.alpha)
        run = (
            self.run
            if self.regression.problem.y.size * factor.size**3 > _WORTH_WORKERS
            else Run(n_jobs=1)
        )
        found = run.map(task, list(fresh.values()), "Profile intervals")
        known.update(zip(fresh, found, strict=True))
        rows = [known.get(row.tobytes(), (np.nan,) * 3) for row in contrasts]
        p, low, high = np.reshape(rows, (-1, 3)).T
        return np.array([p, low * factor, high * factor])

    def _wald_figures(self, standardized: bool) -> Array:
        model = replace(self.model, covariance=self._covariance)
        divergence = np.zeros(model.places.size)
        if self.estimate.firth and not self.kind:
            signs = np.zeros(self.regression.owner.size)
            signs[self.estimate.columns] = self.estimate.divergence
            divergence = signs[model.reported[model.places]]
        estimate, error = model.estimates(standardized)
        z = tempered(estimate / error, divergence)
        bias = self.material_bias(standardized)
        toward_zero = np.maximum(np.abs(z) - np.maximum(np.sign(z) * bias, 0), 0)
        df = self._covariance.degrees_of_freedom(model.contrasts(standardized)[0])
        p = tail(toward_zero**2, 1, df)
        reach = reaches(quantile(1 - self.alpha / 2, df), divergence)
        below, above = (reach + np.maximum([bias, -bias], 0)) * error
        return np.array([z, p, estimate - below, estimate + above])

    @cached_property
    def _bias(self) -> Array | None:
        """Maximum likelihood's, if the columns are many enough for the events to cause any."""
        regression = self.regression
        estimate = self.estimate
        if self.kind or estimate.firth or not estimate.converged:
            return None
        if not may_be_biased(regression, estimate.columns.size):
            return None
        return first_order_bias(regression, estimate)

    def material_bias(self, standardized: bool) -> Array:
        """Each coefficient's, in standard errors; 0 where it is tolerable."""
        if self._bias is None:
            return np.zeros(self.model.places.size)
        contrasts, factor = self.model.contrasts(standardized)
        bias = contrasts @ self._bias * factor / self.model.estimates(standardized)[1]
        if self.regression.observations.has_design:  # Bias goes with the true variance.
            usual = Covariance(self.estimate.bread, MODEL_BASED).variances(contrasts)
            bias *= self.estimate.covariance.variances(contrasts) / usual
        return np.where(np.abs(bias) > _TOLERABLE_BIAS, bias, 0.0)
