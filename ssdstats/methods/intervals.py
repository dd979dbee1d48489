"""P-values and intervals for the coefficients of an unpenalized fit."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from ssdstats.arrays import Array
from ssdstats.numerics.profile import Profile
from ssdstats.numerics.wald import cautious_covariance, first_order_bias, reaches, tempered
from ssdstats.parallel import Run
from ssdstats.report.model import Model

_MOST_PROFILED = 60
_TOLERABLE_BIAS = 0.4  # standard errors; with that much, a 95% interval still covers 93%


def _profile_row(
    profile: Profile, alpha: float, contrast: Array, run: Run
) -> tuple[float, float, float]:
    low, high = (profile.limit(contrast, p) for p in (alpha / 2, 1 - alpha / 2))
    return profile.contrast_test(contrast), low, high


@dataclass(frozen=True, eq=False)
class Intervals:
    model: Model
    kind: str | None  # "wald" or "profile", if the user chose
    alpha: float
    run: Run
    # By contrast, so that both scales share the work on the slopes.
    _profiled_rows: dict[bytes, tuple[float, float, float]] = field(default_factory=dict)

    @property
    def too_large_to_profile(self) -> bool:
        estimate = self.model.estimate
        return estimate.firth and not self.kind and estimate.columns.size > _MOST_PROFILED

    @property
    def profiled(self) -> bool:
        """For a linear model the t interval is the exact profile interval."""
        usual = "profile" if self.model.estimate.firth and not self.too_large_to_profile else "wald"
        return (self.kind or usual) == "profile" and self.model.frame.family != "gaussian"

    @cached_property
    def profile(self) -> Profile:
        return Profile(self.model.frame.regression, self.model.estimate)

    def figures(self, standardized: bool) -> Array:
        """Statistic, p-value, low and high end, for each coefficient."""
        if not self.profiled:
            return self._wald_figures(standardized)
        estimate, error = self.model.estimates(standardized)
        return np.vstack([estimate / error, self._profile_figures(standardized)])

    def _profile_figures(self, standardized: bool) -> Array:
        (contrasts, factor), known = self.model.contrasts(standardized), self._profiled_rows
        fresh = {
            row.tobytes(): row for row in contrasts if row.any() and row.tobytes() not in known
        }
        task = partial(_profile_row, self.profile, self.alpha)
        run = self.run if self.model.frame.y.size * factor.size**3 > 1e7 else Run(n_jobs=1)
        found = run.map(task, list(fresh.values()), "Profile intervals")
        known.update(zip(fresh, found, strict=True))
        p, low, high = np.array([known.get(row.tobytes(), (np.nan,) * 3) for row in contrasts]).T
        return np.array([p, low * factor, high * factor])

    def _wald_figures(self, standardized: bool) -> Array:
        model, frame, level = self.model, self.model.frame, 1 - self.alpha / 2
        divergence = np.zeros(model.places.size)
        if self.too_large_to_profile:
            divergence = model.divergence
            cautious = cautious_covariance(frame.regression, model.estimate)
            model = replace(model, estimate=replace(model.estimate, covariance=cautious))
        estimate, error = model.estimates(standardized)
        z, bias = tempered(estimate / error, divergence), self.material_bias(standardized)
        if frame.family == "gaussian":
            df = frame.n - model.estimate.columns.size
            p, quantile = 2 * stdtr(df, -np.abs(z)), stdtrit(df, level)
        else:
            away_from_zero = np.maximum(np.sign(z) * bias, 0)
            p, quantile = 2 * ndtr(np.minimum(away_from_zero - np.abs(z), 0)), ndtri(level)
        below, above = (reaches(quantile, divergence) + np.maximum([bias, -bias], 0)) * error
        return np.array([z, p, estimate - below, estimate + above])

    @cached_property
    def _bias(self) -> Array | None:
        """Maximum likelihood's, if the columns are many enough for the events to cause any."""
        frame, estimate = self.model.frame, self.model.estimate
        if self.kind or estimate.firth or not estimate.converged or frame.family == "gaussian":
            return None
        events = frame.sample.events
        scarcest = frame.n if events is None else min(events, frame.n - events)
        if (estimate.columns.size - 1) ** 2 <= scarcest:
            return None
        return first_order_bias(frame.regression, estimate)

    def material_bias(self, standardized: bool) -> Array:
        """Each coefficient's, in standard errors; 0 where it is tolerable."""
        if self._bias is None:
            return np.zeros(self.model.places.size)
        contrasts, factor = self.model.contrasts(standardized)
        bias = contrasts @ self._bias * factor / self.model.estimates(standardized)[1]
        return np.where(np.abs(bias) > _TOLERABLE_BIAS, bias, 0.0)
