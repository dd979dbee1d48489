"""Counts: the log-linear model."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.family import Family, SlabPrior, Spread, WorkingResponse, offset_of
from ssdstats.families.reading import MOST_COUNT, ResponseColumns, check_counts, read_numbers
from ssdstats.kernels.families import POISSON
from ssdstats.rows.observations import Observations

_LARGEST_LINK = 700  # Its exponential is still a float.


class Poisson(Family):
    name = "poisson"
    code = POISSON
    mean_range = (0.0, math.inf)
    model_name = "Poisson"
    ratio_name = "Rate ratio"
    prediction_text = "count = exp(link)"
    statsmodels_name = "Poisson"
    large_values_dominate = True
    has_firth_fit = True
    slab_prior = SlabPrior(slabs=2.0 ** np.arange(-4, 2), fixed_precision=1 / 100, sweeps=200)

    def read(self, response: ResponseColumns) -> Observations:
        observations = read_numbers(response, self.name)
        check_counts(observations.y, f"family='poisson' needs counts, but {response.name!r} holds")
        return observations

    def mean(self, link: Array) -> Array:
        return np.exp(np.minimum(link, _LARGEST_LINK))

    def variance(self, mean: Array) -> Array:
        return mean

    def on_even_scale(self, mean: Array) -> tuple[Array, Array]:
        return np.log1p(mean), mean / (1 + mean) / (1 + mean)

    def draw(self, mean: Array, rng: np.random.Generator, spread: Spread) -> Array:
        if mean.max() > MOST_COUNT:
            raise SsdError("These coefficients give Poisson means above 1e15; make them smaller.")
        return rng.poisson(mean).astype(float)

    def working(self, observations: Observations, center: float, scale: float) -> WorkingResponse:
        y = observations.y
        log_y = np.log(np.maximum(y, 1))
        magnitude = float(observations.weights @ (y * (1 + log_y)))
        return WorkingResponse(y, offset_of(observations), log_y, magnitude=magnitude)

    def null_intercept(self, observations: Observations) -> float:
        if observations.offset is None:
            return math.log(observations.mean)
        log_exposure = logsumexp(observations.offset, b=observations.weights / observations.total)
        return math.log(observations.mean) - float(log_exposure)

    def empirical_link(self, observations: Observations) -> Array:
        return np.log(observations.y + 0.5)

    def outcome_features(self, observations: Observations) -> list[Array]:
        return [np.log1p(observations.y)]

    def firth_terms(self, mean: Array, hat: Array) -> tuple[Array, Array]:
        return hat / 2, np.ones_like(hat)

    def saturated_log_likelihood(self, observations: Observations) -> float:
        y = observations.y
        return float(observations.weights @ (xlogy(y, y) - y - gammaln(y + 1)))

    def may_overdisperse(self, observations: Observations) -> bool:
        return bool(observations.y.max() > 1)
