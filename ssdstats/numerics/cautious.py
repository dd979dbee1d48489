"""The covariances that tests rest on, where an estimate's own is known to be too small."""

from dataclasses import replace

import numpy as np

from ssdstats.numerics.clustered import SmallSampleCovariance
from ssdstats.numerics.conditioning import Coordinates
from ssdstats.numerics.covariance import Covariance, score_covariance
from ssdstats.numerics.design_effects import balanced_fit
from ssdstats.numerics.dispersion import Dispersion, is_estimated, row_dispersions
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.firth import leverage
from ssdstats.numerics.likelihood import information_covariance
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    evaluate,
    inverse_of,
    lower_factor,
)
from ssdstats.numerics.variation import fitted_rows, row_parts
from ssdstats.rows.units import effective_rows

# Quasi-likelihood's variances stand unless the rows' own dispersions raise them by more than this.
_TOLERABLE_SHORTFALL = 1.1
_CROWDED, _MOST_CROWDED = 0.05, 0.9  # columns an event


def cautious_covariance(regression: Regression, estimate: Estimate) -> Covariance:
    """What tests rest on. It is the estimate's own, unless that is known to be too small."""
    return _pooled(_cautious_within_copies(regression, estimate), estimate)


def covariance_for_means(regression: Regression, estimate: Estimate) -> Covariance:
    """A mean prediction rests on the correlations too, which uneven dispersion changes."""
    uneven = uneven_covariance(regression, estimate)
    return (
        cautious_covariance(regression, estimate) if uneven is None else _pooled(uneven, estimate)
    )


def _pooled(covariance: Covariance, estimate: Estimate) -> Covariance:
    return covariance.pooled(estimate.covariance.between, estimate.covariance.copies)


def _cautious_within_copies(regression: Regression, estimate: Estimate) -> Covariance:
    if regression.observations.has_design:
        parts = row_parts(regression, estimate)
        covariance: Covariance = SmallSampleCovariance.of(regression, estimate.bread, parts)
        if estimate.separating.size:  # Rows that are predicted perfectly show no variance.
            covariance = covariance.at_least(_by_information(regression, estimate).errors ** 2)
        return covariance
    covariance = estimate.covariance.within
    if estimate.firth:
        covariance = _by_information(regression, estimate).scaled(estimate.dispersion)
    if (factor := crowding(regression, estimate)) > 1:
        covariance = covariance.scaled(Dispersion(factor, covariance.df))
    uneven = uneven_covariance(regression, estimate)
    return covariance if uneven is None else covariance.at_least(uneven.errors**2)


def crowding(regression: Regression, estimate: Estimate) -> float:
    """How much Cox's information understates the variance, with few events for each column."""
    if not regression.family.censored:
        return 1.0
    share = (estimate.columns.size - 1) / (regression.observations.events or 1)
    return 1.0 if share < _CROWDED else 1 / (1 - min(share, _MOST_CROWDED))


def _by_information(regression: Regression, estimate: Estimate) -> Covariance:
    """Firth's own standard errors are small enough to let one row pass."""
    coordinates = Coordinates.of(regression.problem, estimate.columns)
    own = information_covariance(coordinates, coordinates.inward(estimate.beta))
    return coordinates.covariance(own)


def uneven_covariance(regression: Regression, estimate: Estimate) -> Covariance | None:
    """Under each row's own dispersion, if the variances are then clearly larger."""
    if not (estimate.dispersion.value > 1 and is_estimated(regression)):
        return None
    fitted = fitted_rows(regression, estimate)
    variance = fitted.variance * row_dispersions(regression, fitted, estimate.columns.size)
    meat = cross_products(regression.problem, estimate.columns, variance)
    observations = regression.observations
    # The rows that tell the most decide how large it is, and may be few.
    deciding = effective_rows(observations.weights * fitted.variance, observations.frequency)
    df = min(estimate.dispersion.df, deciding)
    uneven = replace(Covariance.sandwich(estimate.bread, meat), df=df)
    usual = np.maximum(estimate.covariance.within.errors**2, 1e-300)
    return uneven if np.mean(uneven.errors**2 / usual) > _TOLERABLE_SHORTFALL else None


def steady_covariance(regression: Regression, estimate: Estimate) -> Covariance:
    """Under each row's own dispersion, at means that the largest counts' luck has not moved."""
    fitted, dispersions = balanced_fit(regression, estimate.columns)
    hessian, meat = (
        cross_products(regression.problem, estimate.columns, fitted.variance * factor)
        for factor in (1.0, dispersions)
    )
    return _pooled(Covariance.sandwich(inverse_of(hessian), meat), estimate)


def robust_with_own_df(regression: Regression, estimate: Estimate) -> Covariance:
    """For a linear model whose errors may differ in size: HC2, on each contrast's own df."""
    parts = row_parts(regression, estimate)
    return _pooled(SmallSampleCovariance.of(regression, estimate.bread, parts), estimate)


def robust_covariance(regression: Regression, estimate: Estimate) -> Covariance:
    """For a linear model whose errors may differ in size: HC3 (MacKinnon and White 1985)."""
    coordinates = Coordinates.of(regression.problem, estimate.columns)
    problem, columns = coordinates.problem, coordinates.columns
    fitted = evaluate(problem, columns, coordinates.inward(estimate.beta))
    bread = inverse_of(coordinates.products)
    hat = leverage(problem, columns, lower_factor(coordinates.products).T @ bread, fitted.variance)
    left_out = fitted._replace(residual=fitted.residual / np.maximum(1 - hat, 1e-6))
    meat = score_covariance(problem, columns, left_out, regression.observations.trials)
    covariance = coordinates.covariance(Covariance.sandwich(bread, meat))
    return _pooled(replace(covariance, df=estimate.dispersion.df), estimate)
