"""Wald tests and intervals that stay sound under separation, bias and few events."""

import math
from collections.abc import Sequence

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.cautious import cautious_covariance
from ssdstats.numerics.conditioning import Coordinates
from ssdstats.numerics.covariance import DESIGN_BASED, Covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.firth import firth_objective
from ssdstats.numerics.reference import quantile, tail
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    dense,
    inverse_of,
    lower_factor,
)

_GLANCE = 16  # rows that show most columns to have more than two values


def may_be_biased(regression: Regression, size: int) -> bool:
    """Whether so many coefficients are enough, for the events, to bias maximum likelihood."""
    crowded = (size - 1) ** 2 > regression.observations.scarcest[0]
    return crowded and regression.family.has_firth_fit


def first_order_bias(regression: Regression, estimate: Estimate) -> Array:
    """Of maximum likelihood: the reverse of the first step that Firth's fit would take from it.

    In Cox's model that step misses most of it. Simulated estimates are too large by the columns an
    event, times a quarter under heavy censoring and three quarters under none.
    """
    if regression.family.censored:
        events = regression.observations.events or 1
        share = (estimate.columns.size - 1) / events
        return estimate.beta * min(share, 1) * (0.25 + 0.5 * events / regression.n)
    coordinates = Coordinates.of(regression.problem, estimate.columns)
    objective = firth_objective(regression.family, coordinates.problem, coordinates.columns)
    point = objective(coordinates.inward(estimate.beta))
    if not math.isfinite(point.value):
        return np.zeros(estimate.beta.size)
    return -coordinates.outward(point.inverse @ point.score)


def events_in_rare_groups(regression: Regression, columns: Array) -> tuple[Array, Array]:
    """For a column of two values, the events at the rarer, and +1 if that is the higher or else -1.

    Any other column has infinitely many.
    """
    observations = regression.observations
    events = observations.counts * observations.y
    found = np.full(columns.size, np.inf)
    sides = np.ones(columns.size)
    first_rows = np.sort(dense(regression.problem, columns, count=_GLANCE), axis=1)
    for k in np.flatnonzero(np.count_nonzero(np.diff(first_rows, axis=1), axis=1) < 2):
        (values,) = dense(regression.problem, columns[k : k + 1])
        low, high = values.min(), values.max()
        if abs(low * high + 1) < 1e-9:  # Only then is a standardized column at its two ends.
            sides[k] = 1 if high > -low else -1
            found[k] = events @ (values * sides[k] > 0)
    return found, sides


def reaches(quantile: Array, divergence: Array) -> Array:
    """How many standard errors an interval spans below and above each estimate, as two rows.

    On the side where maximum likelihood runs off, Firth's likelihood falls along a line of slope
    a half, not a parabola. With the cautious standard error, of at least sqrt(2), that puts the
    limit within (z^2 + 1) / sqrt(2) of them.
    """
    sides = np.array([[-1], [1]])
    return np.where(divergence == sides, (quantile**2 + 1) / math.sqrt(2), quantile)


def tempered(z: Array, divergence: Array) -> Array:
    """The z statistics that agree with those intervals.

    Two rows without an event get a huge odds ratio from Firth's fit if events are rare, although
    the likelihood points the other way.
    """
    on_the_line = np.sign(z) * np.sqrt(np.maximum(math.sqrt(2) * np.abs(z) - 1, 0))
    return np.where(z * divergence < 0, on_the_line, z)


def widest_intervals(
    estimate: Estimate,
    covariances: Sequence[Covariance],
    alpha: float,
    places: Array | slice = slice(None),
) -> Array:
    """Some coefficients' estimate, low and high end, and p-value, by the widest covariance.

    Where the data cannot tell a coefficient's variance, they rule nothing out.
    """
    beta = estimate.beta[places]
    divergence = estimate.divergence[places]
    contrasts = np.eye(estimate.beta.size)[places]
    each = []
    for covariance in covariances:
        error = covariance.errors[places]
        error = np.where(error > 0, error, np.nan)
        df = covariance.degrees_of_freedom(contrasts)
        below, above = reaches(quantile(1 - alpha / 2, df), divergence) * error
        each.append([below, above, tail(tempered(beta / error, divergence) ** 2, 1, df)])
    below, above, p = np.max(each, axis=0)
    below, above = np.nan_to_num([below, above], nan=np.inf, posinf=np.inf)
    return np.array([beta, beta - below, beta + above, np.nan_to_num(p, nan=1.0)])


def wald_tests(
    regression: Regression, estimate: Estimate, covariance: Covariance | None = None
) -> tuple[Array, Array]:
    """Each term's Wald statistic and p-value; 0 and 1 for a term outside the model."""
    if covariance is None:
        covariance = cautious_covariance(regression, estimate)
    owner = regression.owner[estimate.columns]
    z = _z_statistics(estimate, covariance)[1:]
    df: Array | float = covariance.df
    if not regression.observations.has_likelihood:
        df = covariance.degrees_of_freedom(np.eye(owner.size)[1:])
    statistic = np.zeros(regression.keep.size)
    p = np.ones(regression.keep.size)
    statistic[owner[1:]] = z**2
    p[owner[1:]] = np.nan_to_num(tail(z**2, 1, df), nan=1.0)
    for term in np.flatnonzero(np.bincount(owner[1:]) > 1):
        places = np.flatnonzero(owner == term)
        statistic[term], p[term] = joint_test(regression, estimate, covariance, places)
    return statistic, p


def _z_statistics(estimate: Estimate, covariance: Covariance) -> Array:
    error = covariance.errors
    z = np.divide(estimate.beta, error, out=np.zeros_like(error), where=error > 0)
    return tempered(z, estimate.divergence)


def joint_test(
    regression: Regression, estimate: Estimate, covariance: Covariance, places: Array
) -> tuple[float, float]:
    """Wald's statistic and its p-value, for several of the estimate's coefficients."""
    beta = (_z_statistics(estimate, covariance) * covariance.errors)[places]
    statistic = float(beta @ inverse_of(covariance.matrix[np.ix_(places, places)]) @ beta)
    df = covariance.df
    if covariance.kind == DESIGN_BASED or covariance.between is not None:
        df = _joint_df(regression, estimate, covariance, places)
    # Hotelling's rule, where a whole matrix was estimated
    lost = places.size - 1 if covariance.kind == DESIGN_BASED else 0
    if not df > lost:
        return statistic, 1.0
    return statistic, float(tail(statistic * (1 - lost / df), places.size, df - lost))


def _joint_df(
    regression: Regression, estimate: Estimate, covariance: Covariance, part: Array
) -> float:
    """The harmonic mean over a term's principal contrasts, which no choice of reference changes."""
    root = lower_factor(cross_products(regression.problem, estimate.columns[part]))
    directions = np.linalg.eigh(root.T @ estimate.bread[np.ix_(part, part)] @ root)[1]
    contrasts = np.zeros((len(root), estimate.columns.size))
    contrasts[:, part] = (root @ directions).T
    return float(1 / np.maximum(np.mean(1 / covariance.degrees_of_freedom(contrasts)), 1e-300))
