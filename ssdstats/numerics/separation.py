"""Finding the coefficients, and the terms, whose maximum-likelihood estimates are infinite."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.columns import nonzero_values
from ssdstats.numerics.newton import Maximum, maximize
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    independent,
    information,
    inverse_of,
    linear_predictor,
    store_of,
)

_CERTAIN = 1e-5  # A row fitted this closely to the edge of its range may be separated.
# At a true maximum a Newton step is nil. Toward infinity, it moves some row's link by about 1.
_STILL_MOVING = 0.5
_RANK_TOLERANCE = 1e-7
# The share of its information that a direction has left, if the hazards' range let the fit go all
# the way and if it did not.
_VANISHED = 1e-6
_VANISHING = 1e-2
_MINOR = 1e-2  # of the largest coefficient in such a direction
_NEGLIGIBLE = 1e-6  # a standardized coefficient in a direction


def diverging_columns(problem: Problem, columns: Array, maximum: Maximum | None = None) -> Array:
    """The columns whose maximum-likelihood estimates are infinite.

    These are the ones that the rows not fitted perfectly leave undetermined, unless the other
    rows pull both ways on them.
    """
    none = columns[:0]
    if problem.least_squares or columns.size == 1:
        return none
    maximum = maximum or maximize(problem, columns)
    if problem.censored:
        return _monotone_columns(problem, columns, maximum)
    low, high = problem.mean_range
    certain = (np.abs(maximum.residual) <= _CERTAIN) & ((problem.y <= low) | (problem.y >= high))
    if not certain.any():
        return none
    products = cross_products(problem, columns, (~certain).astype(float))
    undetermined = ~independent(products)
    if undetermined.any():
        undetermined &= independent(cross_products(problem, columns))
    if not undetermined.any():
        return none

    directions = np.eye(columns.size) - inverse_of(products) @ products
    directions = directions[:, undetermined]
    moves = np.array([linear_predictor(problem, columns, way)[certain] for way in directions.T]).T
    root = np.sqrt(problem.weights * maximum.variance)[certain]
    working_residual = (maximum.residual / maximum.variance)[certain]
    step, _, rank, _ = np.linalg.lstsq(
        moves * root[:, None], root * working_residual, _RANK_TOLERANCE
    )
    if rank == undetermined.sum() and np.abs(moves @ step).max() < _STILL_MOVING:
        return none
    return columns[1:][(np.abs(directions[1:]) > _NEGLIGIBLE).any(axis=1)]


def one_sided_columns(problem: Problem, columns: Array) -> Array:
    """The columns of one sign whose non-zero rows all have the lowest outcome, or the highest."""
    if problem.least_squares:
        return columns[:0]
    store = store_of(problem)
    low, high = problem.mean_range
    found = []
    for j in columns[1:].tolist():
        rows, values = nonzero_values(store, j)
        y = problem.y[rows]
        at_edge = (y <= low).all() or (not problem.censored and (y >= high).all())
        found += [j] * bool(at_edge and abs(np.sign(values).sum()) == values.size)
    return np.array(found, np.int64)


def _monotone_columns(problem: Problem, columns: Array, maximum: Maximum) -> Array:
    """Along a direction in which a partial likelihood never falls, its information vanishes."""
    if maximum.variance.min() > _CERTAIN * maximum.variance.max():
        return columns[:0]
    null = information(problem, columns, np.ones(problem.y.size))
    usable = independent(null)
    whitening = np.linalg.inv(np.linalg.cholesky(null[np.ix_(usable, usable)]))
    left = whitening @ information(problem, columns[usable], maximum.variance) @ whitening.T
    shares, directions = np.linalg.eigh(left)
    vanished = shares < (_VANISHED if maximum.converged else _VANISHING)
    moves = np.abs(whitening.T @ directions[:, vanished])
    return columns[usable][(moves > _MINOR * moves.max(axis=0, initial=0)).any(axis=1)]


def separating_terms(
    regression: Regression, columns: Array, maximum: Maximum | None = None
) -> Array:
    """The terms to name for separation: those that do it alone, then those that do it together."""
    problem = regression.problem
    owner = regression.owner
    suspects = np.unique(owner[diverging_columns(problem, columns, maximum)])

    def separates(term: int) -> bool:
        own = columns[np.isin(owner[columns], (-1, term))]
        # A rare column mostly shows it without a fit. Risk sets may ignore its rows.
        is_plain = not problem.censored and one_sided_columns(problem, own).size
        return bool(is_plain or diverging_columns(problem, own).size)

    alone = list(filter(separates, suspects))
    if not alone:
        return suspects
    others = columns[~np.isin(owner[columns], alone)]
    return np.union1d(alone, owner[diverging_columns(problem, others)])
