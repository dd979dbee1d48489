"""Regressing outcomes on predictions: the calibration slope, intercept and curve."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.frame.bases import RestrictedSplines
from ssdstats.numerics.cautious import covariance_for_means
from ssdstats.numerics.columns import store_blocks
from ssdstats.numerics.concordance import LINK_DECIMALS
from ssdstats.numerics.likelihood import fit
from ssdstats.numerics.newton import maximize
from ssdstats.numerics.reference import quantile
from ssdstats.numerics.regression import Regression, Terms, standardize
from ssdstats.numerics.separation import diverging_columns
from ssdstats.rows.observations import Observations
from ssdstats.rows.quantiles import weighted_quantiles

UPPER = 0.975  # the quantile at the top of an interval
_KNOTS_FROM = (0, 0, 0, 100, 500)  # events or rows
_LEAST_FOR_A_CURVE = 7  # distinct predictions
_LEAST_KNOTS = 3
_FEW = 3  # rows
_GRID = 100
_NEGLIGIBLE = 1e-6  # of an interval's width
_TRIMMED = 0.005  # of the rows at each end
_UNKNOWN = (np.nan, np.nan, np.nan)


def _regression(columns: Array, observations: Observations, family: Family) -> Regression:
    count, rows = columns.shape
    store = store_blocks([np.ones((1, rows)), *columns[:, None]], 1 + count, rows)[0]
    no = np.zeros(count, bool)
    terms = Terms(owner=np.arange(-1, count), keep=no, degree=np.ones(count, int), computed=no)
    return standardize(store, terms, observations, family)


def _fitted_at(regression: Regression, points: Array) -> Array:
    """Combinations of the coefficients on the data's scale, with their ends: (3, points)."""
    estimate = fit(regression, regression.varying)
    problem, columns = regression.problem, estimate.columns
    contrasts = (points[:, columns] - points[:, :1] * problem.center[columns]) * problem.scale[
        columns
    ]
    covariance = covariance_for_means(regression, estimate)
    errors = np.sqrt(np.maximum(covariance.variances(contrasts), 0))
    reach = quantile(UPPER, covariance.degrees_of_freedom(contrasts)) * errors
    values = contrasts @ estimate.beta + np.outer([0, -1, 1], reach)
    return regression.y_center * points[:, 0] + regression.y_scale * values


def _on_link(link: Array, observations: Observations, family: Family) -> Regression | None:
    """None if the slope has no finite estimate."""
    # Only a linear model's link has the response's units, and so may be truly tiny.
    rounding = 1e-9 * np.abs(link).max() + (0.0 if family.least_squares else 1e-12)
    if not observations.varies or np.ptp(link) <= rounding:
        return None
    regression = _regression(link[None], observations, family)
    return regression if regression.varying.size == 2 else None


def calibration_slope(link: Array, observations: Observations, family: Family) -> float:
    """The coefficient of the linear predictor when the outcome is regressed on it; NaN if none.

    `link` leaves out any offset, which stays an offset here.
    """
    regression = _on_link(link, observations, family)
    if regression is None:
        return np.nan
    maximum = maximize(regression.problem, regression.varying)
    if diverging_columns(regression.problem, regression.varying, maximum).size:
        return np.nan
    return float(regression.to_data_scale(maximum.beta)[1])


def slope_ends(link: Array, observations: Observations, family: Family) -> Array:
    regression = _on_link(link, observations, family)
    assert regression is not None, "There is no interval without an estimate."
    return _fitted_at(regression, np.array([[0.0, 1.0]]))[1:, 0]


def calibration_intercept(link: Array, observations: Observations, family: Family) -> Array:
    """With the slope held at 1, and its two ends. Here `link` includes any offset."""
    shifted = replace(observations, offset=link)
    if not observations.varies or (family.least_squares and not np.ptp(observations.y - link)):
        return np.array(_UNKNOWN)
    figures = _fitted_at(_regression(np.empty((0, link.size)), shifted, family), np.ones((1, 1)))[
        :, 0
    ]
    # On the fitted rows it is 0, to the solver's tolerance.
    return np.where(np.abs(figures) < _NEGLIGIBLE * np.ptp(figures), 0.0, figures)


class Curve(NamedTuple):
    """Mean outcomes against predictions."""

    predicted: Array
    observed: Array
    low: Array
    high: Array
    is_smooth: bool  # or else a point for each of a few predictions


def _informed(
    knots: tuple[float, ...], link: Array, observations: Observations, family: Family
) -> tuple[float, ...]:
    """Less any outer knot near which all outcomes are alike, for the curve would run off there."""
    lowest, highest = family.mean_range
    while len(knots) >= _LEAST_KNOTS:
        if observations.frequency @ ((link < knots[1]) & (observations.y > lowest)) < _FEW:
            knots = knots[1:]
        elif observations.frequency @ ((link > knots[-2]) & (observations.y < highest)) < _FEW:
            knots = knots[:-1]
        else:
            return knots
    return ()


def _smoother(
    link: Array, observations: Observations, family: Family
) -> tuple[Array, Callable[[Array], Array]]:
    """Where to draw the curve, and its columns: a restricted cubic spline, as Harrell advises."""
    distinct = np.unique(link)
    if distinct.size < _LEAST_FOR_A_CURVE:
        return distinct, lambda x: 1.0 * (x == distinct[1:, None])
    ends = weighted_quantiles(link, observations.frequency, np.array([_TRIMMED, 1 - _TRIMMED]))
    first, last = ends if np.ptp(ends) else distinct[[0, -1]]
    grid = np.linspace(first, last, _GRID)
    count = int(np.searchsorted(_KNOTS_FROM, observations.scarcest[0], side="right"))
    try:
        knots = RestrictedSplines.learn(link, observations.frequency, count).knots
    except ValueError:  # Most predictions are tied.
        knots = ()
    knots = _informed(knots, link, observations, family)
    return grid, RestrictedSplines(knots).columns if knots else lambda x: x[None]


def calibration_curve(
    link: Array, observations: Observations, family: Family, copies: float = 1.0
) -> Curve:
    """If each row appears in several `copies`, the band is as wide as one would leave it."""
    link = link if family.least_squares else link.round(LINK_DECIMALS)
    observations = replace(observations, offset=None)
    grid, columns = _smoother(link, observations, family)
    if not observations.varies:
        unknown = np.full(grid.size, np.nan)
        return Curve(family.mean(grid), unknown, unknown, unknown, is_smooth=False)
    points = np.vstack([np.ones(grid.size), columns(grid)]).T
    fitted = _fitted_at(_regression(columns(link), observations, family), points)
    if observations.cluster is None:  # Copies of a cluster are one cluster already.
        fitted[1:] = fitted[0] + (fitted[1:] - fitted[0]) * np.sqrt(max(copies, 1.0))
    observed, low, high = family.mean(fitted)
    return Curve(family.mean(grid), observed, low, high, is_smooth=grid.size == _GRID)
