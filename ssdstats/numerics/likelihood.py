"""Unpenalized fits: maximum likelihood where it exists, and Firth's fit where it does not.

1. Leave out the columns that are combinations of others.
2. Maximize the likelihood, in coordinates where that can be done to full precision.
3. Look for separation, which sends some estimates toward infinity.
4. If there is any, or if asked to, maximize Firth's penalized likelihood instead.
"""

from dataclasses import replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.newton import Curvature
from ssdstats.numerics.aliasing import estimable
from ssdstats.numerics.conditioning import Coordinates
from ssdstats.numerics.covariance import MODEL_BASED, Covariance
from ssdstats.numerics.descent import Descent
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.firth import firth_objective
from ssdstats.numerics.newton import Maximum, curvature_of, maximize, null_start
from ssdstats.numerics.regression import Regression, cross_products, evaluate, information
from ssdstats.numerics.rivals import best_estimate
from ssdstats.numerics.separation import diverging_columns, separating_terms
from ssdstats.numerics.variation import with_variation

MOST_COLUMNS = 5000
_FULL_PRECISION = 1e-16


def fit(regression: Regression, columns: Array, firth: bool | None = None) -> Estimate:
    """Fit the columns. By default Firth's fit is used if needed."""
    if columns.size > MOST_COLUMNS:
        raise SsdError(
            f"An unpenalized fit takes at most {MOST_COLUMNS:,} columns, not {columns.size:,}. "
            "Use penalized(), or screen first."
        )
    products = cross_products(regression.problem, columns)
    usable = estimable(regression, columns, products)
    fitted = columns[usable]
    coordinates = Coordinates.of(regression.problem, fitted, products[np.ix_(usable, usable)])
    known = _null_curvature(regression, coordinates)
    if regression.family.censored and not known.inverse.diagonal()[1:].all():
        # Some columns vary only between strata, or among rows that were never at risk.
        informed = np.append(True, known.inverse.diagonal()[1:] > 0)
        estimate = fit(regression, fitted[informed], firth)
        return replace(estimate, aliased=np.setdiff1d(columns, estimate.columns))
    maximum = maximize(coordinates.problem, coordinates.columns, None, known, _FULL_PRECISION)

    separating = fitted[:0]
    if diverging_columns(coordinates.problem, coordinates.columns, maximum).size:
        separating = separating_terms(regression, fitted, maximum)
    separated = separating.size > 0

    if separated if firth is None else firth:
        # A separated maximum lies too far out to start from.
        start = null_start(regression.problem, fitted.size) if separated else maximum.beta
        estimate = _firth_estimate(regression, coordinates, start)
    else:
        estimate = _likelihood_estimate(regression, coordinates, maximum)
        estimate = replace(estimate, converged=maximum.converged and not separated)

    running_off = None
    if separated and estimate.firth:
        infinite = np.isin(fitted, diverging_columns(regression.problem, fitted, maximum))
        running_off = infinite * np.sign(coordinates.outward(maximum.beta) - estimate.beta)
    estimate = replace(
        estimate,
        columns=fitted,
        aliased=columns[~usable],
        separating=separating,
        running_off=running_off,
    )
    return with_variation(regression, estimate, fitted.size)


def _null_curvature(regression: Regression, coordinates: Coordinates) -> Curvature:
    """For a sum over rows, the columns' cross products, already at hand, make a first Hessian."""
    variance = np.full(regression.problem.y.size, regression.null_variance)
    if regression.family.censored:
        return curvature_of(
            information(coordinates.problem, coordinates.columns, variance), variance
        )
    return curvature_of(coordinates.products * regression.null_variance, variance)


def _likelihood_estimate(
    regression: Regression, coordinates: Coordinates, maximum: Maximum
) -> Estimate:
    if regression.family.least_squares:  # Its Hessian is the same everywhere.
        covariance = Covariance(maximum.inverse, MODEL_BASED)
    else:
        covariance = information_covariance(coordinates, maximum.beta)
    covariance = coordinates.covariance(covariance)
    return Estimate(
        columns=coordinates.columns,
        beta=coordinates.outward(maximum.beta),
        covariance=covariance,
        bread=covariance.matrix,
        loss=maximum.loss,
        converged=maximum.converged,
        steps=maximum.steps,
    )


def _firth_estimate(regression: Regression, coordinates: Coordinates, start: Array) -> Estimate:
    problem = coordinates.problem
    columns = coordinates.columns
    descent = Descent(firth_objective(regression.family, problem, columns), problem, columns)
    first = descent.minimize(descent.start(start))
    found = best_estimate(descent, first)
    beta, point, _ = found.position
    assert point.augmented is not None
    covariance = Covariance.of_information(problem, columns, point.augmented)
    covariance = coordinates.covariance(covariance)
    return Estimate(
        columns=columns,
        beta=coordinates.outward(beta),
        covariance=covariance,
        bread=covariance.matrix,
        loss=evaluate(problem, columns, beta).loss,
        converged=found.converged,
        steps=found.steps,
        firth=True,
        several_maxima=found is not first,
    )


def information_covariance(coordinates: Coordinates, beta: Array) -> Covariance:
    """The inverse of the information at `beta`, in those coordinates."""
    variance = evaluate(coordinates.problem, coordinates.columns, beta).variance
    return Covariance.of_information(coordinates.problem, coordinates.columns, variance)
