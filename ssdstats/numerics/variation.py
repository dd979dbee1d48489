"""An estimate's covariance, once all that makes the data vary is allowed for."""

from dataclasses import replace

from ssdstats.numerics.clustered import design_covariance
from ssdstats.numerics.covariance import MODEL_BASED
from ssdstats.numerics.dispersion import Dispersion, estimate_dispersion, is_estimated
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.regression import Evaluation, Regression, evaluate
from ssdstats.numerics.scores import RowParts


def fitted_rows(regression: Regression, estimate: Estimate) -> Evaluation:
    return evaluate(regression.problem, estimate.columns, estimate.beta)


def row_parts(regression: Regression, estimate: Estimate) -> RowParts:
    return RowParts.of(regression.problem, estimate.columns, fitted_rows(regression, estimate))


def dispersion_of(regression: Regression, estimate: Estimate, df: float) -> Dispersion:
    """`df` is the number of coefficients that the estimate has in effect."""
    if regression.family.least_squares:
        return Dispersion(regression.dispersion(estimate.loss, df), regression.residual_df(df))
    if is_estimated(regression):
        return estimate_dispersion(regression, fitted_rows(regression, estimate), df)
    return Dispersion(regression.observations.dispersion or 1.0)


def with_variation(regression: Regression, estimate: Estimate, df: float) -> Estimate:
    """Finish an estimate whose covariance takes the rows for independent, at a dispersion of 1."""
    observations = regression.observations
    dispersion = dispersion_of(regression, estimate, df)
    parts = None if observations.has_likelihood else row_parts(regression, estimate)
    covariance = estimate.covariance
    if parts is not None and observations.has_design:
        covariance = design_covariance(regression, estimate.bread, parts)
    elif covariance.kind == MODEL_BASED:
        covariance = covariance.scaled(dispersion)
    else:  # A sandwich has measured the residuals itself.
        covariance = replace(covariance, df=dispersion.df)
    if parts is not None and observations.copy is not None:
        # Each copy's own estimate is one Newton step from that of the stack.
        steps = estimate.bread @ observations.between_copies(parts.scores)
        covariance = covariance.pooled(steps @ steps.T, observations.copies)
    return replace(estimate, covariance=covariance, dispersion=dispersion)
