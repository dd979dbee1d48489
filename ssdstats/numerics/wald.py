"""Wald tests and intervals that stay sound under separation, bias and few events."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.cautious import cautious_covariance
from ssdstats.numerics.conditioning import Coordinates
from ssdstats.numerics.covariance import DESIGN_BASED, Covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.firth import firth_objective
from ssdstats.numerics.reference import tail
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    dense,
    inverse_of,
    lower_factor,
)

_GLANCE = 16  # rows that show most columns to have more than two values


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
    found, sides = np.full(columns.size, np.inf), np.ones(columns.size)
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


def wald_tests(
    regression: Regression, estimate: Estimate, covariance: Covariance | None = None
) -> tuple[Array, Array]:
    """Each term's Wald statistic and p-value; 0 and 1 for a term outside the model."""
    if covariance is None:
        covariance = cautious_covariance(regression, estimate)
    owner = regression.owner[estimate.columns][1:]
    terms = regression.keep.size
    matrix = covariance.matrix[1:, 1:]
    error = covariance.errors[1:]
    z = np.divide(estimate.beta[1:], error, out=np.zeros_like(error), where=error > 0)
    z = tempered(z, estimate.divergence[1:])
    widths = np.bincount(owner, minlength=terms)
    statistic = np.zeros(terms)
    statistic[owner] = z**2
    for term in np.flatnonzero(widths > 1):
        part = owner == term
        beta = (z * error)[part]
        statistic[term] = beta @ inverse_of(matrix[np.ix_(part, part)]) @ beta

    df = np.full(terms, covariance.df)
    if not regression.observations.has_likelihood:
        df[owner] = covariance.degrees_of_freedom(np.eye(owner.size + 1)[1:])
        for term in np.flatnonzero(widths > 1):
            df[term] = _joint_df(regression, estimate, covariance, np.append(False, owner == term))
    shrunk = statistic
    if covariance.kind == DESIGN_BASED:  # Hotelling's rule, since a whole matrix was estimated
        lost = np.maximum(widths - 1, 0)
        shrunk = statistic * (1 - lost / df)
        df = np.where(df > lost, df - lost, np.nan)
    return statistic, np.nan_to_num(tail(shrunk, widths, df), nan=1.0)


def _joint_df(
    regression: Regression, estimate: Estimate, covariance: Covariance, part: Array
) -> float:
    """The harmonic mean over a term's principal contrasts, which no choice of reference changes."""
    root = lower_factor(cross_products(regression.problem, estimate.columns[part]))
    directions = np.linalg.eigh(root.T @ estimate.bread[np.ix_(part, part)] @ root)[1]
    contrasts = np.zeros((len(root), part.size))
    contrasts[:, part] = (root @ directions).T
    return float(1 / np.maximum(np.mean(1 / covariance.degrees_of_freedom(contrasts)), 1e-300))
