"""Fan and Li's local quadratic approximation, started from the unpenalized fit."""

from collections.abc import Callable

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.groups import charges_of, violations
from ssdstats.kernels.path import Trace
from ssdstats.numerics.likelihood import fit
from ssdstats.numerics.path import PathSolver, empty_trace
from ssdstats.numerics.regression import evaluate, information, inverse_of
from ssdstats.numerics.sandwich import ridge_diagonal

_SMALL = 1e-3  # a term's size, under which it may leave or be restarted
_MOST_STEPS = 5000
_EARLY_STEPS = 3  # Each of these forms a new Hessian,
_HESSIAN_LIFE = 25  # and later ones keep it for this many.
_LEAST_CURVATURE = 1e-3
_HALVINGS = 8
_TOLERATED_RISE = 1e-4  # in the surrogate, per unit of weight


def unpenalized(solver: PathSolver) -> Array:
    """The starting point: maximum likelihood, or Firth's fit under separation."""
    basis = solver.basis
    if basis.regression.wide:
        raise SsdError(
            "algorithm='lqa' starts from the unpenalized fit, which needs more rows than columns. "
            "Use the default algorithm."
        )
    estimate = fit(basis.regression, basis.columns[basis.positions(solver.candidates)])
    beta = np.zeros(basis.columns.size)
    beta[np.searchsorted(basis.columns, estimate.columns)] = estimate.beta
    for i, own in basis.whitening.items():
        beta[basis.span(i)] = np.linalg.solve(own.dense_matrix, beta[basis.span(i)])
    return beta


def solve_lqa(
    solver: PathSolver, lams: Array, start: Array, advance: Callable[[int], object] | None = None
) -> Trace:
    trace = empty_trace(lams.size, start.size)
    for i, lam in enumerate(lams):
        trace.beta[i], trace.loss[i], trace.violation[i], trace.steps[i] = iterate(
            solver, lam, start, solver.tolerance
        )
        if advance:
            advance(1)
    return trace


def iterate(
    solver: PathSolver, lam: float, start: Array, tolerance: float
) -> tuple[Array, float, float, int]:
    """Ridge-like Newton steps at one lam. Returns coefficients, loss, violation and steps."""
    basis = solver.basis
    problem = solver.problem
    penalty = solver.penalty
    columns = np.arange(start.size)
    beta = start.copy()
    charges = charges_of(solver.groups._replace(factors=lam * solver.groups.factors))
    loss, score, _, variance = evaluate(problem, columns, beta)
    for steps in range(_MOST_STEPS):
        score = score / problem.total
        worst, _ = violations(penalty.shape, charges, beta, score, np.empty(beta.size))
        if worst <= tolerance:
            break
        if steps < _EARLY_STEPS or steps % _HESSIAN_LIFE == 0:
            hessian = information(problem, columns, variance) / problem.total
        moved = _leave_and_return(solver, lam, beta, score, hessian.diagonal(), tolerance)
        active = basis.positions(basis.nonzero(moved))
        ridge = ridge_diagonal(solver, lam, moved)[active]
        penalized_score = (score - hessian @ (moved - beta))[active] - ridge * moved[active]
        step = inverse_of(hessian[np.ix_(active, active)] + np.diag(ridge)) @ penalized_score
        ceiling = loss + problem.total * ridge @ moved[active] ** 2 / 2
        for length in 0.5 ** np.arange(_HALVINGS):
            beta = moved.copy()
            beta[active] += length * step
            loss, score, _, variance = evaluate(problem, columns, beta)
            surrogate = loss + problem.total * ridge @ beta[active] ** 2 / 2
            if surrogate <= ceiling + _TOLERATED_RISE * problem.total:
                break
    return beta, loss, worst, steps


def _leave_and_return(
    solver: PathSolver, lam: float, beta: Array, score: Array, curvature: Array, tolerance: float
) -> Array:
    """The coefficients, with each small term either set to zero or restarted.

    The published algorithm deletes a small coefficient for good. Here it goes only if zero is
    optimal for it, and returns if that stops being so; the result is a true solution.
    """
    basis = solver.basis
    entry = solver.penalty.slope * (lam * solver.factors)
    small = basis.sizes(beta) < _SMALL
    scores_at_zero = basis.sizes(score + curvature * beta)
    leaving = small & (scores_at_zero <= entry + tolerance)
    returning = small & (scores_at_zero > entry + tolerance) & solver.candidates
    moved = beta.copy()
    moved[basis.positions(leaving)[1:]] = 0.0
    # Near zero the ridge is so stiff that a term would creep, so it is restarted.
    places = basis.positions(returning)[1:]
    share = np.repeat(1 - entry[returning] / scores_at_zero[returning], basis.widths[returning])
    moved[places] = share * (beta + score / np.maximum(curvature, _LEAST_CURVATURE))[places]
    return moved
