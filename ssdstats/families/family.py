"""What a family of response must say about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.reading import ResponseColumns
from ssdstats.kernels.risk_sets import NO_RISK_SETS, RiskSets
from ssdstats.rows.observations import Observations

NO_VALUES = np.empty(0)
FINEST_UNIT = 1e-6  # Beyond this, a tolerance on scores is relative to the response's size.


class WorkingResponse(NamedTuple):
    """Some rows' outcomes as the kernels take them."""

    y: Array
    offset: Array  # empty if there is none
    log_y: Array = NO_VALUES  # for a loss that needs it
    saturated_loss: float = 0.0  # what the kernel's loss would be for a perfect fit
    magnitude: float = 0.0  # of the terms of that loss, beyond 1 for each unit of weight
    risk_sets: RiskSets = NO_RISK_SETS


class Spread(NamedTuple):
    """What simulated outcomes depend on besides their means. None is the family's default."""

    sigma: float | None = None
    trials: Array | None = None


class SlabPrior(NamedTuple):
    """The prior of `bayes_screen` on standardized coefficients, and its usual length of chain."""

    slabs: Array  # possible standard deviations of an active term's
    fixed_precision: float  # of the intercept and the kept terms
    sweeps: int
    has_polya_gamma: bool = False  # whether such weights make its likelihood normal


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with its canonical link. The defaults are for one without a scale to fit."""

    name: ClassVar[str]
    code: ClassVar[int]  # of its loss, in kernels/families.py
    mean_range: ClassVar[tuple[float, float]]

    # Its words.
    model_name: ClassVar[str]
    ratio_name: ClassVar[str | None]  # of an exponentiated coefficient, if that means anything
    prediction_text: ClassVar[str]  # in R, from the link
    statsmodels_name: ClassVar[str | None]  # of its GLM family

    # What it is like, and what it supports.
    least_squares: ClassVar[bool] = False  # a quadratic loss, with an error variance to estimate
    censored: ClassVar[bool] = False  # follow-up times; a baseline hazard replaces the intercept
    discrete: ClassVar[bool] = True
    large_values_dominate: ClassVar[bool] = False  # whether the variance grows without bound
    metrics: ClassVar[tuple[str, ...]] = ("mse", "r2")  # by which predictions are judged
    takes_trials: ClassVar[bool] = False
    has_firth_fit: ClassVar[bool] = False
    slab_prior: ClassVar[SlabPrior | None] = None

    @abstractmethod
    def read(self, response: ResponseColumns) -> Observations:
        """Check and code a response that has no missing values."""

    @abstractmethod
    def mean(self, link: Array) -> Array: ...

    def variance(self, mean: Array) -> Array:
        """Of one trial or row, at a dispersion of 1. Censored times have none, and no draws."""
        raise NotImplementedError

    def draw(self, mean: Array, rng: np.random.Generator, spread: Spread) -> Array:
        """A value of `Observations.y` for each mean."""
        raise NotImplementedError

    def on_even_scale(self, mean: Array) -> tuple[Array, Array]:
        """The mean and the variance, on a scale where large outcomes do not swamp the rest."""
        return mean, self.variance(mean)

    # Fitting.

    def scaling(self, observations: Observations) -> tuple[float, float]:
        """The centre and scale by which the solvers see the response."""
        return 0.0, 1.0

    @abstractmethod
    def working(self, observations: Observations, center: float, scale: float) -> WorkingResponse:
        """Of any rows, under the `scaling` of the training rows."""

    @abstractmethod
    def null_intercept(self, observations: Observations) -> float:
        """The fit without terms, to the working response."""

    def score_unit(self, observations: Observations, scale: float) -> float:
        """The size of mean score that a path's tolerance is relative to.

        It is one count a row, unless the counts are too large to hold that many digits.
        """
        counts = observations.y * (1.0 if observations.trials is None else observations.trials)
        per_row = max(1.0, FINEST_UNIT * float(counts.max()))
        return max(per_row * observations.n / observations.total, FINEST_UNIT)

    def firth_terms(self, mean: Array, hat: Array) -> tuple[Array, Array]:
        """What Firth's penalty adds to each row's residual, and the factor on its variance."""
        raise NotImplementedError

    def intercept_shift(self, population: Observations, sample: Observations) -> float:
        """What corrects the intercept of a fit to rows that were drawn in balanced plans."""
        return 0.0

    def empirical_link(self, observations: Observations) -> Array:
        """Each row's own outcome on the link's scale, kept finite; if it `may_overdisperse`."""
        raise NotImplementedError

    def outcome_features(self, observations: Observations) -> list[Array]:
        """The response, in the form in which it predicts a missing covariate."""
        return [observations.y]

    # Inference.

    @abstractmethod
    def saturated_log_likelihood(self, observations: Observations) -> float: ...

    def log_likelihood(self, deviance: Array, n: int, saturated: float) -> Array:
        return saturated - deviance / 2

    def sample_size(self, observations: Observations) -> int:
        """As BIC counts it."""
        return observations.n

    def dispersion(self, deviance: float, residual_df: float) -> float:
        return 1.0

    def overfit(self, observations: Observations, variance: Array) -> float:
        """The share by which each coefficient fitted makes the rows' variances too small."""
        return 0.0

    def may_overdisperse(self, observations: Observations) -> bool:
        """Whether outcomes could vary more than `variance` says. A single yes or no cannot."""
        return False


def offset_of(observations: Observations) -> Array:
    return NO_VALUES if observations.offset is None else observations.offset
