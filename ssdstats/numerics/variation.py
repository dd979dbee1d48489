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


def with_variation(regression: Regression, estimate: Estimate, df: float) -> Estimate:
    """Finish an estimate whose covariance takes the rows for independent, at a dispersion of 1.

    `df` is the number of coefficients that it has in effect.
    """
    observations = regression.observations
    dispersion = Dispersion(observations.dispersion or 1.0)
    if regression.family.least_squares:
        dispersion = Dispersion(
            regression.dispersion(estimate.loss, df), regression.residual_df(df)
        )
    elif is_estimated(regression):
        dispersion = estimate_dispersion(regression, fitted_rows(regression, estimate), df)

    covariance = estimate.covariance
    if observations.has_design:
        covariance = design_covariance(regression, estimate.bread, row_parts(regression, estimate))
    elif covariance.kind == MODEL_BASED:
        covariance = covariance.scaled(dispersion)
    else:  # A sandwich has measured the residuals itself.
        covariance = replace(covariance, df=dispersion.df)
    if observations.copy is not None:
        # Each copy's own estimate is one Newton step from that of the stack.
        steps = estimate.bread @ observations.between_copies(row_parts(regression, estimate).scores)
        covariance = covariance.pooled(steps @ steps.T, observations.copies)
    return replace(estimate, covariance=covariance, dispersion=dispersion)
