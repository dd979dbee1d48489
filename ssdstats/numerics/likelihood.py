"""Unpenalized fits: maximum likelihood where it exists, and Firth's fit where it does not."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc, fdtrc

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.families import BINOMIAL, GAUSSIAN
from ssdstats.kernels.newton import CONVERGED, Curvature, Goal, Workspace, newton
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.numerics.aliasing import estimable
from ssdstats.numerics.conditioning import Coordinates
from ssdstats.numerics.firth import firth_objective, minimize
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    evaluate,
    independent,
    inverse_of,
    linear_predictor,
    row_scratch,
)

MOST_COLUMNS = 5000
_CERTAIN = 1e-5  # A row fitted this closely to the edge of its range may be separated.


def _no_terms() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Standardized coefficients for some columns of a regression; the others are 0."""

    columns: Array  # the intercept first
    beta: Array
    covariance: Array
    loss: float
    converged: bool
    steps: int
    firth: bool = False
    separating: Array = field(default_factory=_no_terms)  # terms
    aliased: Array = field(default_factory=_no_terms)  # columns left out as dependent
    running_off: Array | None = None  # in Firth's fit; see `divergence`

    @property
    def divergence(self) -> Array:
        """For each column, -1 or +1 if maximum likelihood sends it to that infinity, or else 0."""
        return np.zeros(self.columns.size) if self.running_off is None else self.running_off


@dataclass(frozen=True, eq=False)
class Maximum:
    """Where the likelihood is greatest, or under separation a point far along the way there."""

    beta: Array
    loss: float
    converged: bool
    steps: int
    curvature: Curvature
    rows: Array  # as `evaluate` gives them


def null_start(problem: Problem, size: int) -> Array:
    beta = np.zeros(size)
    beta[0] = problem.null_intercept
    return beta


def maximize(
    problem: Problem,
    columns: Array,
    start: Array | None = None,
    hessian: Array | None = None,
    variance: Array | None = None,
    tolerance: float = 1e-10,
) -> Maximum:
    """Run the Newton solver, lending it a Hessian and its row variances if there is one."""
    size, rows = columns.size, row_scratch(problem)
    beta = null_start(problem, size) if start is None else start.copy()
    if hessian is None or variance is None:
        known = Curvature(np.empty((size, size)), np.empty((size, size)), np.empty(0))
    else:
        known = Curvature(np.array(hessian, order="C"), inverse_of(hessian), variance)
    outcome = newton(problem, columns, beta, known, Goal(tolerance), Workspace(rows, rows[3]))
    known = known._replace(variance=rows[3]) if outcome.renewed else known
    return Maximum(beta, outcome.loss, outcome.status == CONVERGED, outcome.steps, known, rows)


def diverging_columns(problem: Problem, columns: Array, maximum: Maximum | None = None) -> Array:
    """The columns whose maximum-likelihood estimates are infinite.

    These are the ones that the rows not fitted perfectly leave undetermined, unless the other
    rows pull both ways on them.
    """
    if problem.family == GAUSSIAN or columns.size == 1:
        return columns[:0]
    residual, variance = (maximum or maximize(problem, columns)).rows[:2]
    informative = np.abs(residual) > _CERTAIN
    if problem.family != BINOMIAL:
        informative |= problem.y > 0
    if informative.all():
        return columns[:0]
    rest = cross_products(problem, columns, informative.astype(float))
    loose = ~independent(rest)
    if loose.any():
        loose &= independent(cross_products(problem, columns))
    if not loose.any():
        return columns[:0]
    directions = np.eye(columns.size)[:, loose] - inverse_of(rest) @ rest[:, loose]
    # At a true maximum a Newton step is nil. Toward infinity, it moves some row by about 1.
    certain = ~informative
    moves = np.array([linear_predictor(problem, columns, way)[certain] for way in directions.T]).T
    root = np.sqrt(problem.weights * variance)[certain]
    step, _, rank, _ = np.linalg.lstsq(
        moves * root[:, None], root * (residual / variance)[certain], 1e-7
    )
    if rank == loose.sum() and np.abs(moves @ step).max() < 0.5:
        return columns[:0]
    return columns[1:][(np.abs(directions[1:]) > 1e-6).any(axis=1)]


def separating_terms(
    regression: Regression, columns: Array, maximum: Maximum | None = None
) -> Array:
    """The terms to name for separation: those that do it alone, then those that do it together."""
    problem, owner = regression.problem, regression.owner
    suspects = np.unique(owner[diverging_columns(problem, columns, maximum)])
    alone = [
        term
        for term in suspects
        if diverging_columns(problem, columns[np.isin(owner[columns], (-1, term))]).size
    ]
    if not alone:
        return suspects
    others = columns[~np.isin(owner[columns], alone)]
    return np.union1d(alone, owner[diverging_columns(problem, others)])


def fit(regression: Regression, columns: Array, firth: bool | None = None) -> Estimate:
    """Fit the columns, leaving dependent ones out. By default Firth's fit is used if needed."""
    problem = regression.problem
    if columns.size > MOST_COLUMNS:
        raise SsdError(
            f"An unpenalized fit takes at most {MOST_COLUMNS:,} columns, not {columns.size:,}. "
            "Use penalized(), or screen first."
        )
    products = cross_products(problem, columns)
    usable = estimable(regression, columns, products)
    columns, aliased = columns[usable], columns[~usable]
    coordinates = Coordinates.of(problem, columns, products[np.ix_(usable, usable)])
    own = coordinates.problem, coordinates.columns
    null_variance = evaluate(problem, columns[:1], null_start(problem, 1))[2][1]
    null_hessian = coordinates.products * null_variance[0]
    maximum = maximize(*own, None, null_hessian, null_variance, tolerance=1e-16)
    beta, loss, converged, steps = maximum.beta, maximum.loss, maximum.converged, maximum.steps
    separating = _no_terms()
    if diverging_columns(*own, maximum).size:
        separating = separating_terms(regression, columns, maximum)
        converged = converged and not separating.size
    firth = bool(separating.size) if firth is None else firth
    if firth:
        start = null_start(problem, columns.size) if separating.size else beta
        beta, point, converged, steps = minimize(firth_objective(*own), start, *own)
        loss, covariance = (
            evaluate(*own, beta)[0],
            inverse_of(cross_products(*own, point.augmented)),
        )
    elif regression.gaussian:
        covariance = maximum.curvature.inverse * dispersion(problem, loss, columns.size)
    else:
        covariance = inverse_information(coordinates, beta)
    beta, running_off = coordinates.outward(beta), None
    if firth and separating.size:
        infinite = np.isin(columns, diverging_columns(problem, columns, maximum))
        running_off = infinite * np.sign(coordinates.outward(maximum.beta) - beta)
    return Estimate(
        columns=columns,
        beta=beta,
        covariance=coordinates.covariance(covariance),
        loss=loss,
        converged=converged,
        steps=steps,
        firth=firth,
        separating=separating,
        aliased=aliased,
        running_off=running_off,
    )


def inverse_information(coordinates: Coordinates, beta: Array) -> Array:
    own = coordinates.problem, coordinates.columns
    return inverse_of(cross_products(*own, evaluate(*own, beta)[2][1]))


def dispersion(problem: Problem, loss: float, df: float) -> float:
    if problem.family != GAUSSIAN:
        return 1.0
    return 2 * max(loss, PERFECT_FIT * problem.null_loss) / max(problem.total - df, 1e-9)


def chi_square_p(regression: Regression, estimate: Estimate, statistic: Array, df: Array) -> Array:
    """The upper tail of a Wald or likelihood-ratio statistic; by F for a Gaussian response."""
    statistic, df = np.maximum(statistic, 0.0), np.maximum(df, 1)
    if regression.gaussian:
        residual_df = max(regression.problem.total - estimate.columns.size, 1e-9)
        return fdtrc(df, residual_df, statistic / df)
    return chdtrc(df, statistic)
