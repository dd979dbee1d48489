"""Scoring a model's predictions for some rows, and pooling the scores over resamples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.fitted import FittedModel
from ssdstats.numerics.concordance import LINK_DECIMALS, pair_counts
from ssdstats.numerics.metrics import area, calibration_slope, roc_points
from ssdstats.rows.observations import Observations


class Scored(NamedTuple):
    """A model's predictions for some observations."""

    observations: Observations
    effect: Array  # the link, less any offset
    expected: Array  # of `y`
    mean_effect: float  # over the rows that the model was fitted to

    @classmethod
    def of(cls, model: FittedModel, frame: ModelFrame, counts: Array) -> Scored:
        """For each of the frame's rows this many times. The frame may have more terms."""
        part = frame.reweighted(counts)
        if model.spec.formula is not frame.formula:
            part = part.with_terms(frame.formula.find_terms(model.spec.formula.labels, ""))
        effect = model.link(part.store, part.gaps) if part.y.size else np.empty(0)
        observations = part.observations
        link = effect if observations.offset is None else effect + observations.offset
        return cls(observations, effect, model.expected(link, observations), model.mean_link)

    @classmethod
    def pooled(cls, samples: list[Scored]) -> Scored:
        observations = Observations.joined([sample.observations for sample in samples])
        effect = np.concatenate([sample.effect for sample in samples])
        expected = np.concatenate([sample.expected for sample in samples])
        return cls(observations, effect, expected, np.nan)

    @property
    def link(self) -> Array:
        offset = self.observations.offset
        return self.effect if offset is None else self.effect + offset

    def roc(self) -> tuple[Array, Array] | None:
        if not self.observations.varies:
            return None
        y = self.observations.y
        weights = self.observations.weights
        return roc_points(self.link.round(LINK_DECIMALS), weights * y, weights * (1 - y))


def _auc(frame: ModelFrame, samples: list[Scored]) -> float:
    """Averaged over samples, since pooling would compare different models' scales."""
    if frame.observations.cluster is not None:
        return _concordance(frame, samples)
    areas = [area(*points) for sample in samples if (points := sample.roc())]
    return float(np.mean(areas)) if areas else np.nan


def _concordance(frame: ModelFrame, samples: list[Scored]) -> float:
    """Over the pairs within each sample. Those within a cluster are too easy to tell apart."""
    counts = np.zeros(2)
    for sample in samples:
        observations, link = sample.observations, sample.link
        if observations.trials is not None:
            rows, observations = observations.single_trials()
            link = link[rows]
        own = pair_counts(link, observations)
        if observations.cluster is not None:
            own -= pair_counts(link, observations, observations.cluster)
        counts += own * observations.mean_sampling_weight**2
    return float(counts[0] / counts[1]) if counts[1] > 0 else np.nan


def _squared_error(frame: ModelFrame, samples: list[Scored]) -> float:
    pooled = Scored.pooled(samples)
    with np.errstate(over="ignore"):
        squares = (pooled.observations.y - pooled.expected) ** 2
        return float(np.average(squares, weights=pooled.observations.weights))


def _brier(frame: ModelFrame, samples: list[Scored]) -> float:
    """Of single trials, which also vary about their row's share."""
    pooled = Scored.pooled(samples).observations
    within_rows = np.average(pooled.y * (1 - pooled.y), weights=pooled.weights)
    return _squared_error(frame, samples) + float(within_rows)


def _r2(frame: ModelFrame, samples: list[Scored]) -> float:
    """Against the model without terms, so that an offset gets no credit."""
    observations = frame.observations
    center, scale = frame.family.scaling(observations)
    intercept = center + scale * frame.family.null_intercept(observations)
    effect = np.full(frame.y.size, intercept)
    link = effect if observations.offset is None else effect + observations.offset
    null = Scored(observations, effect, frame.family.mean(link), intercept)
    return 1 - _squared_error(frame, samples) / _squared_error(frame, [null])


def _slope(frame: ModelFrame, samples: list[Scored]) -> float:
    # Refits that differ only in their average would otherwise show a slope.
    centred = np.concatenate([sample.effect - sample.mean_effect for sample in samples])
    return calibration_slope(centred, Scored.pooled(samples).observations, frame.family)


class Metric(NamedTuple):
    label: str
    measure: Callable[[ModelFrame, list[Scored]], float]


METRICS = {
    "auc": Metric("AUC", _auc),
    "brier": Metric("Brier score", _brier),
    "mse": Metric("Mean squared error", _squared_error),
    "r2": Metric("R2", _r2),
    "slope": Metric("Calibration slope", _slope),
    "concordance": Metric("Concordance", _concordance),
}


def metrics_of(frame: ModelFrame, samples: list[Scored]) -> dict[str, float]:
    names = (*frame.family.metrics, "slope")
    return {name: METRICS[name].measure(frame, samples) for name in names}
