"""The figures by which predictions are judged: pooled over samples, and with one's intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.models.calibration import UPPER, calibration_intercept, calibration_slope, slope_ends
from ssdstats.numerics.concordance import concordance_influence, pairs_by_row
from ssdstats.numerics.metrics import area
from ssdstats.numerics.reference import quantile
from ssdstats.rows.observations import Observations
from ssdstats.workflows.scoring import Scored

_SIDES = np.array([-1, 1])
_ROUNDING = 1e-12


def _reach(influence: Array, observations: Observations) -> Array:
    """From the influence of a unit of each row's weight, to the two ends less the estimate."""
    blocks = observations.blocks
    variance = blocks.sums(influence[None])[0] ** 2 @ blocks.repeats
    if observations.cluster is None:
        return _SIDES * quantile(UPPER, np.inf) * np.sqrt(variance)
    df = blocks.size - 1 or np.nan
    return _SIDES * quantile(UPPER, df) * np.sqrt(variance * blocks.size / df)


def _mean(values: Array, observations: Observations) -> float:
    return float(observations.weights @ values / observations.total) if values.size else np.nan


def _ratio_reach(top: Array, bottom: Array, observations: Observations) -> Array:
    """Of the logarithm of a ratio of two means."""
    shares = top / _mean(top, observations) - bottom / _mean(bottom, observations)
    return _reach(shares / observations.total, observations)


def _auc(samples: list[Scored]) -> float:
    """Averaged over samples by their information. Pooling would compare different models."""
    if samples[0].observations.cluster is not None:
        return _concordance(samples)
    areas = []
    weights = []
    for sample in samples:
        if points := sample.roc():
            share = sample.observations.mean
            areas.append(area(*points))
            weights.append(sample.observations.total * share * (1 - share))
    return float(np.average(areas, weights=weights)) if areas else np.nan


def _concordance(samples: list[Scored]) -> float:
    """Over the pairs within each sample."""
    counts = np.zeros(2)
    for sample in samples:
        observations = sample.observations
        own = pairs_by_row(sample.link, observations) @ observations.weights
        counts += own * observations.mean_sampling_weight**2
    return float(counts[1] / counts[0]) if counts[0] > 0 else np.nan


def _concordance_ends(sample: Scored, value: float) -> Array:
    if (
        abs(value - 0.5) > 0.5 - _ROUNDING
    ):  # With no pair out of order, there is no spread to go by.
        return np.full(2, np.nan)
    observations = sample.observations
    influence = concordance_influence(sample.link, observations)
    if observations.binary and observations.time is None and observations.cluster is None:
        events = observations.events or 0
        alike = np.where(observations.y, events, observations.n - events)
        influence *= np.sqrt(alike / np.where(alike > 1, alike - 1, np.nan))  # As DeLong has it.
    return np.clip(value + _reach(influence, observations), 0, 1)


def _squares(sample: Scored) -> Array:
    with np.errstate(over="ignore"):
        return (sample.observations.y - sample.expected) ** 2


def _squared_error(samples: list[Scored]) -> float:
    pooled = Scored.pooled(samples)
    return _mean(_squares(pooled), pooled.observations)


def _loss_ends(losses: Array, observations: Observations, value: float) -> Array:
    influence = (losses - value) / observations.total
    return np.maximum(value + _reach(influence, observations), 0)


def _squared_error_ends(sample: Scored, value: float) -> Array:
    return _loss_ends(_squares(sample), sample.observations, value)


def _brier_losses(sample: Scored) -> tuple[Array, Observations]:
    """Of single trials, which also vary about their row's share."""
    risks = sample.at_horizon()
    y = risks.observations.y
    return _squares(risks) + y * (1 - y), risks.observations


def _brier(samples: list[Scored]) -> float:
    return _mean(*_brier_losses(Scored.pooled(samples)))


def _null_squares(sample: Scored) -> Array:
    """Of the model without terms, so that an offset gets no credit."""
    family, observations = sample.family, sample.observations
    center, scale = family.scaling(observations)
    link = center + scale * family.null_intercept(observations)
    offset = np.zeros(observations.y.size) if observations.offset is None else observations.offset
    return _squares(sample._replace(expected=family.mean(link + offset)))


def _r2(samples: list[Scored]) -> float:
    pooled = Scored.pooled(samples)
    if not pooled.observations.varies:
        return np.nan
    return 1 - _squared_error([pooled]) / _mean(_null_squares(pooled), pooled.observations)


def _r2_ends(sample: Scored, value: float) -> Array:
    if value == 1:
        return np.ones(2)
    reach = _ratio_reach(_squares(sample), _null_squares(sample), sample.observations)
    return 1 - (1 - value) * np.exp(-reach)


def _slope(samples: list[Scored]) -> float:
    # Refits that differ only in their average would otherwise show a slope.
    pooled = Scored.pooled(samples)
    return calibration_slope(pooled.centred, pooled.observations, pooled.family)


def _observed_over_expected(samples: list[Scored]) -> float:
    pooled = Scored.pooled(samples)
    observed, expected = (
        _mean(own, pooled.observations) for own in (pooled.observed, pooled.expected)
    )
    has_a_zero = pooled.observed.min(initial=0) >= 0  # A ratio needs a scale that starts there.
    return observed / expected if has_a_zero and expected > 0 else np.nan


def _oe_ends(sample: Scored, value: float) -> Array:
    if not value:
        return np.full(2, np.nan)
    return value * np.exp(_ratio_reach(sample.observed, sample.expected, sample.observations))


def _intercept_with_ends(sample: Scored) -> Array:
    """For hazards it is the logarithm of observed over expected (Crowson and others 2016)."""
    if not sample.family.censored:
        return calibration_intercept(sample.link, sample.observations, sample.family)
    ratio = _observed_over_expected([sample]) or np.nan
    return np.log([ratio, *_oe_ends(sample, ratio)])


class Metric(NamedTuple):
    label: str
    measure: Callable[[list[Scored]], float]
    ends: Callable[[Scored, float], Array]  # of one sample's 95% interval, given its figure
    ideal: float | None = None


METRICS = {
    "auc": Metric("AUC", _auc, _concordance_ends),
    "brier": Metric(
        "Brier score", _brier, lambda own, value: _loss_ends(*_brier_losses(own), value)
    ),
    "mse": Metric("Mean squared error", _squared_error, _squared_error_ends),
    "r2": Metric("R2", _r2, _r2_ends),
    "slope": Metric(
        "Calibration slope",
        _slope,
        lambda own, _: slope_ends(own.centred, own.observations, own.family),
        ideal=1,
    ),
    "concordance": Metric("Concordance", _concordance, _concordance_ends),
    "intercept": Metric(
        "Calibration intercept",
        lambda samples: float(_intercept_with_ends(Scored.pooled(samples))[0]),
        lambda own, _: _intercept_with_ends(own)[1:],
        ideal=0,
    ),
    "oe": Metric("Observed over expected", _observed_over_expected, _oe_ends, ideal=1),
}


def metric_names(family: Family, elsewhere: bool) -> list[str]:
    """Only rows from elsewhere can show that the average prediction is off."""
    if not elsewhere:
        return [*family.metrics, "slope"]
    return [*family.metrics, *["brier"] * family.censored, "slope", "intercept", "oe"]


def metrics_of(samples: list[Scored], names: list[str]) -> dict[str, float]:
    return {name: METRICS[name].measure(samples) for name in names}


def with_intervals(sample: Scored, names: list[str]) -> pl.DataFrame:
    """`metric`, `estimate`, `conf_low` and `conf_high`."""
    rows = []
    for name, value in metrics_of([sample], names).items():
        ends = METRICS[name].ends(sample, value).tolist() if np.isfinite(value) else [np.nan] * 2
        rows.append((name, value, *ends))
    schema = {"metric": str, "estimate": float, "conf_low": float, "conf_high": float}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)
