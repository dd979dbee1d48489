"""Fan and Li's local quadratic approximation, started from the unpenalized fit."""

from collections.abc import Callable

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.path import Trace
from ssdstats.kernels.penalty import violation
from ssdstats.numerics.likelihood import fit
from ssdstats.numerics.path import PathSolver, empty_trace
from ssdstats.numerics.regression import evaluate, information, inverse_of
from ssdstats.numerics.sandwich import ridge_diagonal

_SMALL = 1e-3
_MOST_STEPS = 5000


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
    """Ridge-like Newton steps at one lam.

    The published algorithm deletes a small coefficient for good. Here it goes only if zero is
    optimal for it, and returns if that stops being so; the result is a true solution.
    """
    basis, problem, penalty = solver.basis, solver.problem, solver.penalty
    columns = np.arange(start.size)
    beta = start.copy()
    lams, starts = np.append(0.0, lam * solver.factors), np.append(0, basis.starts)
    entry = penalty.slope * lams[1:]
    loss, score, _, variance = evaluate(problem, columns, beta)
    for steps in range(_MOST_STEPS):
        score = score / problem.total
        worst = violation(penalty.shape, lams, np.zeros(lams.size), starts, beta, score)
        if worst <= tolerance:
            break
        if steps < 3 or steps % 25 == 0:
            hessian = information(problem, columns, variance) / problem.total
        sizes = basis.sizes(beta)
        curvature = hessian.diagonal()
        scores_at_zero = basis.sizes(score + curvature * beta)
        leaving = basis.positions(
            (sizes > 0) & (sizes < _SMALL) & (scores_at_zero <= entry + tolerance)
        )[1:]
        returning = (sizes < _SMALL) & (scores_at_zero > entry + tolerance) & solver.candidates
        moved = beta.copy()
        moved[leaving] = 0.0
        # Near zero the ridge is so stiff that a term would creep, so it is restarted.
        places = basis.positions(returning)[1:]
        share = np.repeat(1 - entry[returning] / scores_at_zero[returning], basis.widths[returning])
        moved[places] = share * (beta + score / np.maximum(curvature, 1e-3))[places]
        active = basis.positions(basis.nonzero(moved))
        ridge = ridge_diagonal(solver, lam, moved)[active]
        penalized_score = (score - hessian @ (moved - beta))[active] - ridge * moved[active]
        step = inverse_of(hessian[np.ix_(active, active)] + np.diag(ridge)) @ penalized_score
        ceiling = loss + problem.total * ridge @ moved[active] ** 2 / 2
        for length in 0.5 ** np.arange(8):
            beta = moved.copy()
            beta[active] += length * step
            loss, score, _, variance = evaluate(problem, columns, beta)
            surrogate = loss + problem.total * ridge @ beta[active] ** 2 / 2
            if surrogate <= ceiling + 1e-4 * problem.total:
                break
    return beta, loss, worst, steps
