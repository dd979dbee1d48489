"""Measurements: the linear model."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.family import (
    FINEST_UNIT,
    NO_VALUES,
    Family,
    SlabPrior,
    Spread,
    WorkingResponse,
)
from ssdstats.families.reading import ResponseColumns, read_numbers
from ssdstats.kernels.families import GAUSSIAN
from ssdstats.rows.observations import Observations


def _less_offset(observations: Observations) -> Array:
    """With an identity link an offset just moves the response, so no kernel sees it."""
    return observations.y if observations.offset is None else observations.y - observations.offset


class Gaussian(Family):
    name = "gaussian"
    code = GAUSSIAN
    mean_range = (-math.inf, math.inf)
    model_name = "Linear"
    ratio_name = None
    prediction_text = "prediction = link"
    statsmodels_name = "Gaussian"
    least_squares = True
    discrete = False
    # Slabs are in units of the error's standard deviation. Sweeps are cheap, and modes sharp.
    slab_prior = SlabPrior(slabs=2.0 ** np.arange(-3, 5), fixed_precision=1e-8, sweeps=1000)

    def read(self, response: ResponseColumns) -> Observations:
        return read_numbers(response, self.name)

    def mean(self, link: Array) -> Array:
        return link

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def draw(self, mean: Array, rng: np.random.Generator, spread: Spread) -> Array:
        return rng.normal(mean, spread.sigma or 1.0)

    def scaling(self, observations: Observations) -> tuple[float, float]:
        y = _less_offset(observations)
        if observations.offset is not None and y.min() == y.max():
            raise SsdError(f"The response {observations.name!r} less its offset does not vary.")
        center = float(y[0] + observations.weights @ (y - y[0]) / observations.total)
        scale = math.sqrt(observations.weights @ (y - center) ** 2 / observations.total)
        if not 0 < scale < math.inf:
            raise SsdError("The response is too large or too small to square; rescale it.")
        return center, scale

    def working(self, observations: Observations, center: float, scale: float) -> WorkingResponse:
        y = _less_offset(observations) - center
        y /= scale
        return WorkingResponse(y, NO_VALUES)

    def null_intercept(self, observations: Observations) -> float:
        return 0.0

    def score_unit(self, observations: Observations, scale: float) -> float:
        """The tolerance holds for the response both standardized and in its own units."""
        return max(min(1.0, 1 / scale), FINEST_UNIT)

    def saturated_log_likelihood(self, observations: Observations) -> float:
        return math.inf

    def log_likelihood(self, deviance: Array, n: int, saturated: float) -> Array:
        return -n / 2 * (np.log(2 * np.pi * deviance / n) + 1)

    def dispersion(self, deviance: float, residual_df: float) -> float:
        return deviance / residual_df
