"""Wald tests and intervals that stay sound under separation and unequal errors."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.conditioning import Coordinates
from ssdstats.numerics.covariance import Covariance, score_covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.firth import firth_objective, leverage
from ssdstats.numerics.likelihood import information_covariance
from ssdstats.numerics.regression import (
    Regression,
    evaluate,
    inverse_of,
    lower_factor,
)


def cautious_covariance(regression: Regression, estimate: Estimate) -> Covariance:
    """Firth's own standard errors are small enough to let one row pass."""
    if not estimate.firth:
        return estimate.covariance
    coordinates = Coordinates.of(regression.problem, estimate.columns)
    own = information_covariance(coordinates, coordinates.inward(estimate.beta))
    return coordinates.covariance(own)


def robust_covariance(regression: Regression, estimate: Estimate) -> Covariance:
    """For a linear model whose errors may differ in size: HC3 (MacKinnon and White 1985)."""
    coordinates = Coordinates.of(regression.problem, estimate.columns)
    problem, columns = coordinates.problem, coordinates.columns
    _, _, residual, unit = evaluate(problem, columns, coordinates.inward(estimate.beta))
    bread = inverse_of(coordinates.products)
    hat = leverage(problem, columns, lower_factor(coordinates.products).T @ bread, unit)
    left_out = residual / np.maximum(1 - hat, 1e-6)
    meat = score_covariance(problem, columns, left_out, regression.observations.trials)
    return coordinates.covariance(Covariance.sandwich(bread, meat))


def first_order_bias(regression: Regression, estimate: Estimate) -> Array:
    """Of maximum likelihood: the reverse of the first step that Firth's fit would take from it."""
    coordinates = Coordinates.of(regression.problem, estimate.columns)
    objective = firth_objective(regression.family, coordinates.problem, coordinates.columns)
    point = objective(coordinates.inward(estimate.beta))
    if not math.isfinite(point.value):
        return np.zeros(estimate.beta.size)
    return -coordinates.outward(point.inverse @ point.score)


def reaches(quantile: float, divergence: Array) -> Array:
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
    df = np.bincount(owner, minlength=terms)
    statistic = np.zeros(terms)
    statistic[owner] = z**2
    for term in np.flatnonzero(df > 1):
        part = owner == term
        beta = (z * error)[part]
        statistic[term] = beta @ inverse_of(matrix[np.ix_(part, part)]) @ beta
    return statistic, regression.p_value(statistic, df, estimate.columns.size)
