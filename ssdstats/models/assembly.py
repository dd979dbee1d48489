"""From an estimate on a frame to a FittedModel, which no longer needs the frame."""

from dataclasses import replace
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.models.baseline import Baseline
from ssdstats.models.fitted import FittedModel
from ssdstats.numerics.columns import rows_of
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.criteria import Criterion, DesignEffects
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.filling import fill_covariance
from ssdstats.numerics.regression import Regression, information, with_intercept
from ssdstats.numerics.variation import fitted_rows

_GLANCE = 8  # rows, which rule out most columns


def fitted_model(frame: ModelFrame, estimate: Estimate) -> FittedModel:
    regression = frame.regression
    candidates = regression.varying
    if estimate.aliased.size:
        candidates = np.setdiff1d(candidates, estimate.aliased)
    return FittedModel(
        spec=frame.spec,
        family=frame.family,
        columns=estimate.columns,
        center=regression.problem.center[estimate.columns],
        scale=regression.problem.scale[estimate.columns],
        beta=estimate.beta,
        covariance=estimate.covariance,
        y_center=regression.y_center,
        y_scale=regression.y_scale,
        candidates=candidates,
        signed=signed_variables(frame, regression.terms_of(estimate.columns)),
        baseline=Baseline.of(regression, estimate) if frame.family.censored else None,
        fill_covariance=fill_covariance(regression, estimate.columns) if frame.imputes else None,
        figures=_figures(regression, estimate),
        cautions=cautions_of(frame, estimate),
    )


def signed_variables(frame: ModelFrame, terms: Array) -> frozenset[str]:
    """The numbers in these terms that take both -1 and +1, and nothing else."""
    formula = frame.formula
    used = {*formula.terms[t] for t in np.flatnonzero(terms).tolist()}
    numbers = np.array(sorted(used - frame.levels.keys() - frame.spec.bases.keys()), np.int64)
    first_rows = np.nan_to_num(rows_of(frame.store, numbers + 1, _GLANCE), nan=1)
    return frozenset(
        formula.variable_labels[v]
        for v in numbers[(np.abs(first_rows) == 1).all(axis=1)].tolist()
        if not (np.abs(np.abs(frame.values(v)) - 1) > 0).any()  # A gap compares as False.
    )


def for_new_rows(model: FittedModel, frame: ModelFrame) -> FittedModel:
    """The same model, with a spec of its own terms alone."""
    terms = frame.formula.with_parents(model.terms)
    spec = frame.with_terms(terms).spec
    kept_columns = np.flatnonzero(with_intercept(terms)[model.spec.owner])
    columns = np.searchsorted(kept_columns, model.columns)
    return replace(model, spec=spec, columns=columns, candidates=columns)


def aliased_terms(frame: ModelFrame, estimate: Estimate) -> Array:
    """The terms that were to be fitted, but that the others wholly determine."""
    terms_of = frame.regression.terms_of
    return terms_of(estimate.aliased) & ~terms_of(estimate.columns)


def _figures(regression: Regression, estimate: Estimate) -> dict[str, Any]:
    df = estimate.columns.size
    charged = estimate.effective_df or df
    effects = DesignEffects(_mean_design_effect(regression, estimate))
    return {
        "log_likelihood": float(regression.log_likelihood(estimate.loss)),
        "deviance": float(regression.deviance(estimate.loss)),
        "aic": float(Criterion(regression, "aic", effects).value(estimate.loss, charged)),
        "bic": float(Criterion(regression, "bic", effects).value(estimate.loss, charged)),
        "converged": bool(estimate.converged),
        "null_deviance": float(regression.deviance(regression.problem.null_loss)),
        "df": df - regression.family.censored,
        "firth": estimate.firth,
        "separated": estimate.separating.size > 0,
        "dispersion": estimate.dispersion.value * regression.y_scale**2,
    }


def _mean_design_effect(regression: Regression, estimate: Estimate) -> float:
    """Of a fit's coefficients: their covariance, over what the likelihood alone would give."""
    error_variance = regression.dispersion(estimate.loss, estimate.columns.size)
    if regression.observations.has_likelihood:
        return 1.0 if regression.family.least_squares else estimate.dispersion.value
    if not estimate.covariance.known:
        return np.nan
    variance = fitted_rows(regression, estimate).variance
    hessian = information(regression.problem, estimate.columns, variance)
    usual = np.sum(Covariance.sandwich(estimate.bread, hessian).matrix * hessian) * error_variance
    return float(np.sum(estimate.covariance.matrix * hessian) / usual) if usual > 0 else 1.0


def cautions_of(frame: ModelFrame, estimate: Estimate) -> tuple[str, ...]:
    cautions = []
    if estimate.separating.size and (estimate.firth or not estimate.converged):
        names = listing(frame.formula.labels[t] for t in estimate.separating)
        outcome = "maximum likelihood has no finite answer"
        if estimate.firth:
            outcome = "the estimates are Firth's bias-reduced ones"
        cause = "the order of some events is" if frame.family.censored else "some outcomes are"
        cautions.append(f"Separation by {names}: {cause} predicted perfectly, so {outcome}.")
    if not estimate.converged:
        forced = estimate.separating.size and not estimate.firth
        advice = "leave firth= unset" if forced else "look for nearly collinear or extreme columns"
        cautions.append(f"The fit did not converge, and its estimates are not usable; {advice}.")
    problem = frame.regression.problem
    if problem.least_squares and estimate.loss <= PERFECT_FIT * problem.null_loss:
        cautions.append(
            "The fit is perfect, so standard errors and criteria reflect only rounding error."
        )
    return tuple(cautions)
