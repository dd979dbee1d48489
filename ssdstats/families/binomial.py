"""Yes/no outcomes, singly or as successes out of trials: the logistic model."""

import numpy as np
from scipy.special import entr, expit, gammaln, logit
lazy from scipy.optimize import brentq

from ssdstats.arrays import Array
from ssdstats.families.events import read_event
from ssdstats.families.family import Family, SlabPrior, Spread, WorkingResponse, offset_of
from ssdstats.families.reading import ResponseColumns
from ssdstats.families.trials import read_trials
from ssdstats.kernels.families import BINOMIAL
from ssdstats.rows.observations import Observations


def _entropy(observations: Observations) -> float:
    """Of the outcomes within rows, summed over all trials."""
    y = observations.y
    return (
        0.0
        if observations.trials is None
        else float(observations.weights @ (entr(y) + entr(1 - y)))
    )


class Binomial(Family):
    name = "binomial"
    code = BINOMIAL
    mean_range = (0.0, 1.0)
    model_name = "Logistic"
    ratio_name = "Odds ratio"
    prediction_text = "risk = 1 / (1 + exp(-link))"
    statsmodels_name = "Binomial"
    metrics = ("auc", "brier")
    takes_trials = True
    has_firth_fit = True
    slab_prior = SlabPrior(
        slabs=2.0 ** np.arange(-2, 3), fixed_precision=1 / 25, sweeps=200, has_polya_gamma=True
    )

    def read(self, response: ResponseColumns) -> Observations:
        return read_trials(response) or read_event(response)

    def mean(self, link: Array) -> Array:
        return expit(link)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def draw(self, mean: Array, rng: np.random.Generator, spread: Spread) -> Array:
        if spread.trials is None:
            return (rng.random(mean.shape) < mean).astype(float)
        return rng.binomial(spread.trials.astype(np.int64), mean) / spread.trials

    def working(self, observations: Observations, center: float, scale: float) -> WorkingResponse:
        offset = offset_of(observations)
        return WorkingResponse(observations.y, offset, saturated_loss=_entropy(observations))

    def null_intercept(self, observations: Observations) -> float:
        log_odds = float(logit(observations.mean))
        offset = observations.offset
        if offset is None:
            return log_odds

        def excess(intercept: float) -> float:
            fitted = np.average(expit(intercept + offset), weights=observations.weights)
            return float(fitted - observations.mean)

        return float(brentq(excess, log_odds - offset.max() - 1, log_odds - offset.min() + 1))

    def empirical_link(self, observations: Observations) -> Array:
        trials = 1 if observations.trials is None else observations.trials
        return logit((observations.y * trials + 0.5) / (trials + 1))

    def firth_terms(self, mean: Array, hat: Array) -> tuple[Array, Array]:
        """It adds half the hat value to each row's events, and half to its non-events."""
        return hat * (0.5 - mean), 1 + hat

    def intercept_shift(self, population: Observations, sample: Observations) -> float:
        """Sampling by outcome shifts the intercept and nothing else."""
        return float(logit(population.mean) - logit(sample.mean)) if sample.binary else 0.0

    def saturated_log_likelihood(self, observations: Observations) -> float:
        trials = observations.trials
        if trials is None:
            return 0.0
        events = observations.y * trials
        log_ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
        return float(observations.weights @ (log_ways / trials)) - _entropy(observations)

    def overfit(self, observations: Observations, variance: Array) -> float:
        """The variance is concave in the mean, so it loses the variance of the fitted mean."""
        weights = observations.weights
        return float(weights @ variance**2 / (weights @ variance) ** 2)

    def may_overdisperse(self, observations: Observations) -> bool:
        return observations.trials is not None
