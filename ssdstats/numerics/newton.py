"""Running the Newton solver to the maximum of the likelihood."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.newton import CONVERGED, Curvature, Goal, Workspace, newton
from ssdstats.kernels.passes import RESIDUAL, SPARE, VARIANCE, Problem, row_scratch
from ssdstats.numerics.empty_rows import merge_empty_rows
from ssdstats.numerics.regression import inverse_of

_TOLERANCE = 1e-10  # on the loss still to gain


class Maximum(NamedTuple):
    """Where the likelihood is greatest, or under separation a point far along the way there."""

    beta: Array
    loss: float
    converged: bool
    steps: int
    inverse: Array  # of the last Hessian used
    residual: Array  # of each row, as is the next
    variance: Array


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
    places: Array | slice = slice(None)
    if known is None:  # A Hessian that is lent goes with the variances of all the rows.
        problem, columns, places = merge_empty_rows(problem, columns)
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
    )


def maximize_among(
    problem: Problem, columns: Array, tolerance: float = _TOLERANCE, start: Array | None = None
) -> Array:
    """A coefficient for each of the problem's columns: the fit of these, and 0 for the others."""
    beta = np.zeros(problem.slot.size)
    own_start = None if start is None else start[columns]
    beta[columns] = maximize(problem, columns, own_start, tolerance=tolerance).beta
    return beta
