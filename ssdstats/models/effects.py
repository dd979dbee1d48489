"""What a model predicts on average if every row had one value of a column, and with what error."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, gammainccinv, gammaincinv, logit, ndtr

from ssdstats.arrays import Array
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.new_rows import read_new_rows, read_new_strata
from ssdstats.frame.table import Header
from ssdstats.kernels.columns import Columns
from ssdstats.kernels.passes import add_products
from ssdstats.models.fitted import FittedModel
from ssdstats.numerics.columns import column_values, store_blocks, take_rows
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.partial_likelihood import AtRisk
from ssdstats.numerics.reference import quantile
from ssdstats.numerics.regression import Regression, dense, linear_predictor, lower_factor
from ssdstats.rows.cells import take

_CHUNK_CELLS = 2_000_000
_ANGLES = 720  # points on an ellipse


class Scale(NamedTuple):
    """One on which means are compared, and their errors are close to normal."""

    forward: Callable[[Any], Any]
    back: Callable[[Any], Any]
    slope: Callable[[Any], Any]


SCALES = {
    "difference": Scale(lambda mean: mean, lambda value: value, lambda mean: 1.0),
    "ratio": Scale(np.log, np.exp, lambda mean: 1 / mean),
    "odds_ratio": Scale(logit, expit, lambda mean: 1 / (mean * (1 - mean))),
}


class Uncertainty(NamedTuple):
    """Of a model whose intervals are valid."""

    covariance: Covariance
    alpha: float
    steady: Covariance | None = None  # if a few large counts decide a mean; see `skewed_difference`

    def reach(self, gradient: Array) -> float:
        """Half an interval. Entries beyond the coefficients are for independent unit errors."""
        own, others = np.split(gradient, [len(self.covariance.matrix)])
        variance = self.covariance.variances(own[None])[0] + others @ others
        if variance <= 0:
            return 0.0
        df = self.covariance.degrees_of_freedom(own[None])[0]
        return float(quantile(1 - self.alpha / 2, df) * np.sqrt(variance))

    def link_reaches(self, model: FittedModel, store: Columns, gaps: Array) -> Array:
        """Of each row's link; NaN for a row with a gap, whose filling adds an unknown error."""
        problem = model.standardized(store, gaps)
        columns = np.arange(model.beta.size)
        rows = store.narrow.shape[1]
        step = _CHUNK_CELLS // columns.size + 1
        parts = (dense(problem, columns, first, step).T for first in range(0, rows, step))
        variances = np.concatenate([[], *map(self.covariance.variances, parts)])
        if gaps.any():
            variances[model.spec.missing(store, gaps, model.columns).any(axis=0)] = np.nan
        df = np.min(self.covariance.degrees_of_freedom(np.eye(columns.size)))
        return quantile(1 - self.alpha / 2, df) * np.sqrt(np.maximum(variances, 0)) * model.y_scale


class Mean(NamedTuple):
    value: float
    gradient: Array  # in the standardized coefficients

    def on(self, scale: Scale) -> Mean:
        with np.errstate(divide="ignore", invalid="ignore"):
            value = np.float64(self.value)
            return Mean(float(scale.forward(value)), self.gradient * scale.slope(value))

    def less(self, other: Mean) -> Mean:
        return Mean(self.value - other.value, self.gradient - other.gradient)

    def with_ends(self, uncertainty: Uncertainty | None) -> Array:
        is_known = uncertainty is not None and np.isfinite(self.gradient).all()
        reach = uncertainty.reach(self.gradient) if uncertainty and is_known else np.nan
        return self.value + np.array([0, -reach, reach])


def skewed_difference(low: Mean, high: Mean, uncertainty: Uncertainty) -> Array:
    """A difference and its ends, where a few large counts decide the means.

    It is their common level times a function of their ratio. The ratio's logarithm has a normal
    error, but the level errs by a gamma factor, as those counts do, and falls far short more often
    than it overshoots. The ends are the extremes on the ellipse that gives the ratio its own.
    """
    lower, upper = (mean.on(SCALES["ratio"]) for mean in (low, high))
    ratio = upper.less(lower)
    gradients = np.array([ratio.gradient, (lower.gradient + upper.gradient) / 2])
    covariance = gradients @ uncertainty.covariance.matrix @ gradients.T
    if uncertainty.steady is None or not (covariance.diagonal() > 0).all():
        return high.less(low).with_ends(uncertainty)
    root = lower_factor(covariance)
    angles = np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False)
    radius = uncertainty.reach(ratio.gradient) / root[0, 0]
    in_ratio, in_level = radius * root @ np.array([np.cos(angles), np.sin(angles)])
    # Counts that fall short take the fit's own variance down with them.
    shape = 1 / max(covariance[1, 1], uncertainty.steady.variances(gradients)[1])
    tails = ndtr(-np.abs(in_level) / np.sqrt(covariance[1, 1]))
    factors = np.where(in_level > 0, gammaincinv(shape, tails), gammainccinv(shape, tails)) / shape
    with np.errstate(divide="ignore", over="ignore"):
        levels = np.sqrt(low.value * high.value) / factors
        differences = 2 * levels * np.sinh((ratio.value + in_ratio) / 2)
    estimate = high.value - low.value
    return np.array(
        [estimate, differences.min(initial=estimate), differences.max(initial=estimate)]
    )


class Horizon(NamedTuple):
    """A time in Cox's model, and for each stratum what its baseline hazard by then rests on."""

    time: float
    strata: tuple[str, ...]
    moments: Array  # (strata, columns): minus that hazard's gradient
    errors: Array  # its standard error, if the coefficients were known

    @classmethod
    def of(cls, regression: Regression, estimate: Estimate, time: float) -> Horizon:
        observations = regression.observations
        link = linear_predictor(regression.problem, estimate.columns, estimate.beta)
        offset = 0.0 if observations.offset is None else observations.offset
        at_risk = AtRisk(regression.problem, regression.family.mean(link + offset))
        slots = observations.event_times
        strata = np.arange(len(observations.strata))[:, None]
        hazards = (slots.stratum == strata) * (slots.time <= time) * at_risk.hazard
        means = at_risk.means(dense(regression.problem, estimate.columns))
        errors = np.sqrt(hazards**2 @ (1 / slots.sets.slots["weight"]))
        return cls(time, observations.strata, hazards @ means.T, errors)


@dataclass(frozen=True, eq=False)
class Averages:
    """Over the fitted rows, and over their imputations if they had gaps."""

    model: FittedModel  # for new rows
    frame: ModelFrame  # of its terms alone
    horizon: Horizon | None = None
    most_rows: int | None = None  # If there are more, evenly spaced ones stand for them.

    @cached_property
    def _sample(self) -> tuple[pl.DataFrame, Columns, Array]:
        """The columns that the model reads, its variables without gaps, and the weights."""
        frame = self.frame
        rows, store, observations = np.arange(frame.y.size), frame.store, frame.observations
        if frame.has_gaps:
            rows = frame.draws.stacked_rows(frame)
            store, observations = frame.draws.stacked(frame)
        used = np.arange(0, rows.size, rows.size // (self.most_rows or rows.size + 1) + 1)
        names = frame.formula.columns
        table = [take(own, frame.rows[rows[used]]) for own in frame.data if own.name in names]
        weights = observations.weights[used]
        return pl.DataFrame(table), take_rows(store, used), weights / weights.sum()

    def _filled(self, store: Columns) -> Columns:
        """A gap gets what was imputed before the change, or else it would follow the change."""
        _, whole, weights = self._sample

        def columns() -> Iterator[Array]:
            for j in range(store.slot.size):
                own = column_values(store, j)
                yield np.where(np.isnan(own), column_values(whole, j), own)[None]

        return store_blocks(columns(), store.slot.size, weights.size)[0]

    def at(self, column: str, value: Any) -> Mean:
        """In Cox's model without a horizon, it is the geometric mean of the relative hazards."""
        model = self.model
        table, _, weights = self._sample
        setting = take(pl.Series(column, [value]), np.zeros(weights.size, np.int64))
        header = Header(pl.DataFrame([setting, *(own for own in table if own.name != column)]))
        rows = read_new_rows(header, model.spec)
        store = self._filled(rows.store) if rows.gaps.any() else rows.store
        problem = model.standardized(store, np.zeros_like(rows.gaps))
        link = model.link_of(problem, rows.offset)

        def summed(slopes: Array) -> Array:
            gradient = np.zeros(model.beta.size)
            add_products(problem, np.arange(gradient.size), 0, weights * slopes, gradient)
            return gradient * model.y_scale

        means = model.family.mean(link)
        if model.baseline is None:
            return Mean(float(weights @ means), summed(model.family.variance(means)))
        if self.horizon is None:
            typical = float(np.exp(weights @ link))
            return Mean(typical, summed(np.full(link.size, typical)))
        strata = read_new_strata(header, model.spec)
        risks = model.on_scale(link, "risk", self.horizon.time, lambda: strata)
        slopes = (1 - risks) * means  # in the baseline hazard
        places = strata.recoded(np.array(list(map(self.horizon.strata.index, strata.levels or ()))))
        totals = np.bincount(places.astype(np.int64), weights * slopes, len(self.horizon.strata))
        gradient = summed(slopes * model.baseline.at(self.horizon.time, strata))
        gradient -= totals @ self.horizon.moments
        return Mean(float(weights @ risks), np.append(gradient, totals * self.horizon.errors))

    @property
    def measures(self) -> list[str]:
        """By which two means can be compared. The last suits a band around one."""
        family = self.model.family
        if family.censored and self.horizon is None:
            return ["ratio"]
        if family.censored or family.mean_range[1] == 1:
            return list(SCALES)
        return ["difference", "ratio"] if family.mean_range[0] == 0 else ["ratio", "difference"]
