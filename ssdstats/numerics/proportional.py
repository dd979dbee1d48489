"""Whether hazards are proportional: the score test of Grambsch and Therneau, as in R's cox.zph."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.partial_likelihood import AtRisk
from ssdstats.numerics.reference import tail
from ssdstats.numerics.regression import Regression, dense, evaluate, information, inverse_of
from ssdstats.rows.observations import Observations


def _time_scale(observations: Observations) -> Array:
    """For each slot, the Kaplan-Meier chance of the event before its time, over all strata."""
    assert observations.time is not None
    times, place = np.unique(observations.time, return_inverse=True)
    at_risk = np.bincount(place, observations.weights)[::-1].cumsum()[::-1]
    survival = np.cumprod(1 - np.bincount(place, observations.weights * observations.y) / at_risk)
    before = np.maximum(1 - np.append(1, survival), 0)
    return before[np.searchsorted(times, observations.event_times.time)]


def proportionality_tests(regression: Regression, estimate: Estimate, groups: list[Array]) -> Array:
    """For each group of the estimate's columns, test a trend in their coefficients over time.

    Returns the statistics and the p-values.
    """
    problem = regression.problem
    columns = estimate.columns
    fitted = evaluate(problem, columns, estimate.beta)
    scale = _time_scale(regression.observations)

    def information_times(factor: Array) -> Array:
        slots = problem.risk_sets.slots.copy()
        slots["weight"] *= factor
        own = problem._replace(risk_sets=problem.risk_sets._replace(slots=slots))
        return information(own, columns, fitted.variance)

    at_risk = AtRisk(problem, fitted.variance)
    residual = at_risk.at_own_event(scale[None])[0] - at_risk.accrued(scale[None])[0]
    hessian = information(problem, columns, fitted.variance)
    inverse = inverse_of(hessian)
    shared = information_times(scale)
    score = dense(problem, columns) @ (problem.weights * residual) - shared @ inverse @ fitted.score
    variance = information_times(scale**2) - shared @ inverse @ shared

    effects = np.ones(columns.size)
    if not regression.observations.has_likelihood:  # A trend is taken to share its column's.
        usual = np.diag(estimate.bread @ hessian @ estimate.bread)
        np.divide(estimate.covariance.errors**2, usual, effects, where=usual > 0)
    statistics = np.array(
        [
            score[k] @ inverse_of(variance[np.ix_(k, k)]) @ score[k] / effects[k].mean()
            for k in groups
        ]
    )
    return np.array([statistics, tail(statistics, np.array([k.size for k in groups]), np.inf)])
