"""Extra variation in counts and trials: whether there is any, and how it is spread over rows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ssdstats.arrays import Array
from ssdstats.numerics.regression import Evaluation, Regression

_DETECTION_LEVEL = 0.05
_LEAST_VARIANCE = 1e-12
_REWEIGHTINGS = 4


class Dispersion(NamedTuple):
    """The factor on the family's variance, and its degrees of freedom."""

    value: float = 1.0
    df: float = math.inf


def detected(pearson: Array | float, df: Array | float) -> Array:
    """Whether Pearson's statistic shows extra variation."""
    return (np.asarray(df) >= 1) & (chdtrc(np.maximum(df, 1), pearson) < _DETECTION_LEVEL)


def is_estimated(regression: Regression) -> bool:
    """Whether extra variation is to be looked for. A design's sandwich holds it anyway."""
    observations = regression.observations
    free = observations.dispersion is None and not observations.has_design
    return free and regression.family.may_overdisperse(observations)


def _pearson_squares(regression: Regression, fitted: Evaluation) -> Array:
    trials = regression.observations.trials
    squares = fitted.residual**2 / np.maximum(fitted.variance, _LEAST_VARIANCE)
    return squares if trials is None else squares * trials


def pearson_statistic(regression: Regression, fitted: Evaluation) -> float:
    return float(regression.observations.frequency @ _pearson_squares(regression, fitted))


def estimate_dispersion(regression: Regression, fitted: Evaluation, df: float) -> Dispersion:
    """By Pearson's statistic, as in quasi-likelihood, for a fit with `df` coefficients."""
    pearson = pearson_statistic(regression, fitted)
    residual_df = regression.residual_df(df)
    if not detected(pearson, residual_df):
        return Dispersion()
    return Dispersion(pearson / residual_df, residual_df)


def row_dispersions(regression: Regression, fitted: Evaluation, df: float) -> Array:
    """Each row's own, as a line in its size: its trials if those vary, or else its variance.

    Quasi-likelihood takes the line to be level. Where rows differ in their true rates, as under a
    negative binomial, it rises, and the rows that decide the fit are the most overdispersed.
    """
    trials = regression.observations.trials
    size = trials if trials is not None and np.ptp(trials) else fitted.variance
    squares = _pearson_squares(regression, fitted)
    squares *= regression.n / regression.residual_df(df)
    frequency = regression.observations.frequency
    level = np.full(squares.size, max(np.average(squares, weights=frequency), 1.0))
    line = level
    for _ in range(_REWEIGHTINGS):
        weights = frequency / line**2
        centre = np.average(size, weights=weights)
        distance = size - centre
        spread = weights @ distance**2
        if not spread > _LEAST_VARIANCE * centre**2 * weights.sum():
            return level
        slope = weights @ (distance * squares) / spread
        if slope <= 0:
            return level
        intercept = np.average(squares, weights=weights) - slope * centre
        if intercept < 1:  # No row varies less than its family says.
            intercept = 1.0
            slope = weights @ (size * (squares - 1)) / (weights @ size**2)
        line = intercept + max(slope, 0.0) * size
    return line
