"""Running the Newton solver to the maximum of the likelihood."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.newton import CONVERGED, Curvature, Goal, Workspace, newton
from ssdstats.kernels.passes import RESIDUAL, SPARE, VARIANCE, Problem, row_scratch
from ssdstats.kernels.ranking import Surrogate
from ssdstats.numerics.empty_rows import merge_empty_rows
from ssdstats.numerics.regression import inverse_of

LEAST_TO_BORROW = 12  # columns; with fewer, a new Hessian costs less than `maximize_within` saves
_TOLERANCE = 1e-10  # on the loss still to gain
_NO_WEIGHT = 1e-300  # An outcome may have no empty row.


class Maximum(NamedTuple):
    """Where the likelihood is greatest, or under separation a point far along the way there."""

    beta: Array
    loss: float
    converged: bool
    steps: int
    inverse: Array  # of the last Hessian used
    residual: Array  # of each row, as is the next
    variance: Array
    hessian: Array  # the last one used, and the rows' variances that it was formed from
    hessian_variance: Array


def null_start(problem: Problem, size: int) -> Array:
    beta = np.zeros(size)
    beta[0] = problem.null_intercept
    return beta


def curvature_of(hessian: Array, variance: Array) -> Curvature:
    """A Hessian to lend the solver, with the rows' variances that it was formed from."""
    return Curvature(np.array(hessian, order="C"), inverse_of(hessian), variance)


def maximize(
    problem: Problem,
    columns: Array,
    start: Array | None = None,
    known: Curvature | None = None,
    tolerance: float = _TOLERANCE,
) -> Maximum:
    size = columns.size
    weights = problem.weights
    problem, columns, places = merge_empty_rows(problem, columns)
    if known is not None and not isinstance(places, slice):  # Mean variances give the same Hessian.
        totals = np.bincount(places, weights * known.variance, problem.y.size)
        known = known._replace(variance=totals / np.maximum(problem.weights, _NO_WEIGHT))
    rows = row_scratch(problem)
    beta = null_start(problem, size) if start is None else start.copy()
    known = known or Curvature(np.empty((size, size)), np.empty((size, size)), np.empty(0))
    outcome = newton(problem, columns, beta, known, Goal(tolerance), Workspace(rows, rows[SPARE]))
    return Maximum(
        beta=beta,
        loss=outcome.loss,
        converged=outcome.status == CONVERGED,
        steps=outcome.steps,
        inverse=known.inverse,
        residual=rows[RESIDUAL, places],
        variance=rows[VARIANCE, places],
        hessian=known.hessian,
        hessian_variance=(rows[SPARE] if outcome.renewed else known.variance)[places],
    )


def maximize_within(
    problem: Problem, columns: Array, surrogate: Surrogate, tolerance: float
) -> Maximum:
    """Over some of a surrogate's columns. It gives the start, and lends its Hessian."""
    own = np.searchsorted(surrogate.columns, columns)
    known = curvature_of(surrogate.hessian[own][:, own], surrogate.variance)
    nearly = known.inverse @ surrogate.score_at_zero[own]
    return maximize(problem, columns, nearly, known, tolerance)


def maximize_among(
    problem: Problem, columns: Array, tolerance: float = _TOLERANCE, start: Array | None = None
) -> Array:
    """A coefficient for each of the problem's columns: the fit of these, and 0 for the others."""
    beta = np.zeros(problem.slot.size)
    own_start = None if start is None else start[columns]
    beta[columns] = maximize(problem, columns, own_start, tolerance=tolerance).beta
    return beta
