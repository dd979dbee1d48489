"""What a penalized solution implies: effective df, standard errors, and whether it diverges."""

from dataclasses import replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.path import Trace
from ssdstats.numerics.aliasing import combinations, estimable
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.covariance import MODEL_BASED, Covariance, score_covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.likelihood import fit
from ssdstats.numerics.newton import curvature_of, maximize
from ssdstats.numerics.path import PathSolver, has_run_off
from ssdstats.numerics.regression import (
    Evaluation,
    Regression,
    cross_products,
    evaluate,
    independent,
    information,
    inverse_of,
)
from ssdstats.numerics.scores import RowParts
from ssdstats.numerics.separation import diverging_columns, one_sided_columns, separating_terms
from ssdstats.numerics.variation import dispersion_of, with_variation

_ROWS_PER_COLUMN = 4  # that residuals need to tell their own variance
_NO_RIDGE = 1e-8
MOST_INVERTED = 2500  # columns in a penalized model that has errors and effective df


def _slopes(solver: PathSolver, lam: Array | float, sizes: Array) -> Array:
    return solver.penalty.derivative(lam * solver.factors, sizes)


def ridge_diagonal(solver: PathSolver, lam: float, beta: Array) -> Array:
    """Fan and Li's Sigma: the penalty's derivative over the size, for each column."""
    sizes = solver.basis.sizes(beta)
    ridge = np.divide(_slopes(solver, lam, sizes), sizes, out=np.zeros_like(sizes), where=sizes > 0)
    return np.append(0.0, np.repeat(ridge, solver.basis.widths))


def unshrunk_terms(solver: PathSolver, lam: Array | float, beta: Array) -> Array:
    """The terms in the model where the penalty has no gradient."""
    sizes = solver.basis.sizes(beta)
    return (sizes > 0) & (_slopes(solver, lam, sizes) == 0)


def _bread(
    solver: PathSolver, lam: float, beta: Array, active: Array, fitted: Evaluation
) -> tuple[Array, Array]:
    """The Hessian H of the model's columns, and the inverse of H + n Sigma."""
    problem = solver.problem
    if problem.least_squares:  # It needs no fit, so the solver's compressed rows will do.
        hessian = cross_products(problem, active)
    else:
        hessian = information(problem, active, fitted.variance)
    ridge = problem.total * ridge_diagonal(solver, lam, beta)[active]
    return hessian, inverse_of(hessian + np.diag(ridge))


def too_large_to_invert(solver: PathSolver, beta: Array) -> bool:
    basis = solver.basis
    return min(int(basis.widths @ basis.nonzero(beta)), solver.problem.y.size) > MOST_INVERTED


def effective_df(solver: PathSolver, lam: float, beta: Array) -> float:
    """The trace of the hat matrix, from the columns or the rows, whichever are fewer."""
    problem = solver.problem
    active = solver.basis.positions(solver.basis.nonzero(beta))
    fitted = evaluate(problem, active, beta[active])
    if active.size <= problem.y.size:
        hessian, bread = _bread(solver, lam, beta, active, fitted)
        return float(np.sum(bread * hessian))
    roots = RowParts.of(problem, active, fitted).roots
    roots *= np.sqrt(problem.weights / problem.total)
    roots /= np.sqrt(np.maximum(ridge_diagonal(solver, lam, beta)[active], _NO_RIDGE))[:, None]
    shrunk = np.linalg.inv(roots.T @ roots + np.eye(problem.y.size))
    return float(problem.y.size - shrunk.trace())


def diverging(solver: PathSolver, lams: Array, trace: Trace) -> Array:
    """For each lam, whether the unshrunk terms separate the outcomes, so no minimum exists."""
    unshrunk = unshrunk_terms(solver, lams[:, None], trace.beta)

    def separates(terms: Array) -> bool:
        return bool(_separating_columns(solver.basis, terms).size)

    if not solver.basis.regression.wide and not separates(unshrunk.max(axis=0)):
        return np.zeros(lams.size, bool)
    patterns, pattern = np.unique(unshrunk, axis=0, return_inverse=True)
    return np.array([separates(terms) for terms in patterns])[pattern.ravel()]


def _separating_columns(basis: Basis, terms: Array) -> Array:
    """Places in the basis. Among very many columns, only those that do it alone are found."""
    places = basis.positions(terms)
    find = diverging_columns if places.size <= MOST_INVERTED else one_sided_columns
    return find(basis.problem, places)


def shrunk_estimate(solver: PathSolver, lam: float, point: Trace) -> Estimate:
    """One solution, without errors. Aliased columns keep their shares."""
    basis = solver.basis
    beta = point.beta[0]
    active = basis.positions(basis.nonzero(beta))
    unshrunk = unshrunk_terms(solver, lam, beta)
    if too_large_to_invert(solver, beta):
        df = None
        separating = np.unique(basis.terms[basis.owner[_separating_columns(basis, unshrunk)]])
    else:
        df = effective_df(solver, lam, beta) + basis.regression.family.censored
        separating = separating_terms(basis.regression, basis.columns[basis.positions(unshrunk)])
    estimate = Estimate(
        columns=basis.columns[active],
        beta=basis.unwhiten(beta)[active],
        covariance=Covariance.unknown(),
        bread=np.empty((0, 0)),
        loss=float(point.loss[0]),
        converged=bool(solver.converged(point)[0]),
        steps=int(point.steps[0]),
        effective_df=df,
        separating=separating,
    )
    dispersion = dispersion_of(basis.regression, estimate, df or active.size)
    return replace(estimate, dispersion=dispersion)


def penalized_estimate(solver: PathSolver, lam: float, point: Trace) -> Estimate:
    """One solution with its sandwich covariance, or a Firth refit if it diverges."""
    basis = solver.basis
    beta = point.beta[0]
    loss = float(point.loss[0])
    regression = basis.regression
    problem = basis.orthonormal
    active = basis.positions(basis.nonzero(beta))
    columns = basis.columns[active]
    if has_run_off(point)[0]:
        return fit(regression, columns)
    fitted = evaluate(problem, active, beta[active])
    hessian, bread = _bread(solver, lam, beta, active, fitted)
    refit = None
    if not problem.least_squares:
        refit = maximize(problem, active, beta[active], curvature_of(hessian, fitted.variance))
    separating = columns[:0]
    if diverging_columns(regression.problem, columns, refit).size:
        unshrunk = basis.positions(unshrunk_terms(solver, lam, beta))
        if diverging_columns(problem, unshrunk).size:
            return fit(regression, columns, firth=True)
        separating = separating_terms(regression, columns, refit)
    if separating.size or _ROWS_PER_COLUMN * active.size > regression.n:
        # Residuals that the fit has driven toward zero would claim a precision it lacks.
        covariance = Covariance.sandwich(bread, hessian, MODEL_BASED)
    else:
        meat = score_covariance(problem, active, fitted, regression.observations.trials)
        meat -= np.outer(fitted.score, fitted.score) / regression.n
        covariance = Covariance.sandwich(bread, meat)
    rotation = np.eye(active.size)
    for i, own in basis.whitening.items():
        places = np.flatnonzero((active >= basis.starts[i]) & (active < basis.starts[i + 1]))
        if places.size:
            rotation[np.ix_(places, places)] = own.dense_matrix
    estimate = Estimate(
        columns=columns,
        beta=rotation @ beta[active],
        covariance=covariance.transformed(rotation),
        bread=rotation @ bread @ rotation.T,
        loss=loss,
        converged=bool(solver.converged(point)[0]),
        steps=int(point.steps[0]),
        separating=separating,
    )
    if not independent(hessian)[1:].all():
        estimate = _without_aliases(regression, estimate)
    return with_variation(regression, estimate, float(np.sum(bread * hessian)))


def _without_aliases(regression: Regression, estimate: Estimate) -> Estimate:
    """The same fit on independent columns. A penalty shares an effect out among aliased ones."""
    usable = estimable(
        regression, estimate.columns, cross_products(regression.problem, estimate.columns)
    )
    columns, aliased = estimate.columns[usable], estimate.columns[~usable]
    fold = np.eye(usable.size)[usable]
    fold[:, ~usable] = combinations(regression, columns, aliased)
    return replace(
        estimate,
        columns=columns,
        beta=fold @ estimate.beta,
        covariance=estimate.covariance.transformed(fold),
        bread=fold @ estimate.bread @ fold.T,
        aliased=aliased,
    )
