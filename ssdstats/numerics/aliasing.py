"""Columns that are combinations of others: which of them go, and what that leaves identified."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.linalg import DEPENDENT
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    dense,
    independent,
    inverse_of,
    linear_predictor,
)

_NEGLIGIBLE = 1e-6  # a standardized coefficient in a combination
_ROUNDING = 1e-11  # of a computed column's values, as R's glm allows
_LEAST_RESIDUAL = 1e-9


def estimable(regression: Regression, columns: Array, products: Array) -> Array:
    """Flag the most columns that are independent, given their cross products.

    Main effects come before interactions, then kept terms first, then wider terms. So a grouping
    of a factor's levels goes whole, and the factor's contrasts keep their meaning.
    """
    usable = independent(products)
    if usable.all() or not regression.keep.size:
        return usable
    owner = regression.owner[columns[1:]]
    widths = np.bincount(owner)[owner]
    order = 1 + np.lexsort((-widths, ~regression.keep[owner], regression.degree[owner]))
    order = np.append(0, order)
    usable[order] = independent(products[np.ix_(order, order)])
    doubtful = ~usable & np.append(False, regression.computed[owner])
    if doubtful.any() and _leave_a_residual(regression, columns, products, usable, doubtful):
        usable[order] = _independent_by_rows(
            regression, columns[order], usable[order], doubtful[order]
        )
    return usable


def _least_residual(problem: Problem, columns: Array) -> Array:
    """That is more than rounding error, in standard deviations of each column."""
    distance = np.abs(problem.center[columns]) * problem.scale[columns]
    return np.maximum(_ROUNDING * distance, _LEAST_RESIDUAL)


def _leave_a_residual(
    regression: Regression, columns: Array, products: Array, usable: Array, doubtful: Array
) -> bool:
    """Cross products resolve only half the digits, too few for the cube of a year."""
    problem = regression.problem
    inverse = inverse_of(products[np.ix_(usable, usable)])
    for k in np.flatnonzero(doubtful):
        combination = np.append(inverse @ products[usable, k], -1.0)
        residual = linear_predictor(problem, np.append(columns[usable], columns[k]), combination)
        size = np.sqrt(problem.weights @ residual**2 / problem.total)
        if size > _least_residual(problem, columns[k]):
            return True
    return False


def _independent_by_rows(
    regression: Regression, columns: Array, usable: Array, doubtful: Array
) -> Array:
    """Gram-Schmidt on the columns that might stay, each projected twice for full precision."""
    problem = regression.problem
    values = dense(problem, columns) * np.sqrt(problem.weights / problem.total)
    least = _least_residual(problem, columns)
    kept = np.zeros(columns.size, bool)
    for k in np.flatnonzero(usable | doubtful):
        earlier = values[kept]
        for _ in range(2):
            values[k] -= (earlier @ values[k]) @ earlier
        size = np.linalg.norm(values[k])
        kept[k] = size > least[k]
        values[k] /= max(size, least[k])
    return kept


def combinations(regression: Regression, columns: Array, aliased: Array) -> Array:
    """Each aliased column as a combination of the independent `columns`: (columns, aliased)."""
    products = cross_products(regression.problem, np.append(columns, aliased))
    size = columns.size
    return inverse_of(products[:size, :size]) @ products[:size, size:]


def identified(regression: Regression, columns: Array, aliased: Array) -> Array:
    """Flag the columns whose coefficients do not hinge on the choice of columns to leave out.

    The exception is a whole term that one wider term determines. Without it, the wider term's
    coefficients are its plain contrasts.
    """
    flags = np.ones(columns.size, bool)
    if not aliased.size:
        return flags
    owner, lost_owner = regression.owner[columns], regression.owner[aliased]
    involved = np.abs(combinations(regression, columns, aliased)) > _NEGLIGIBLE
    involved[0] = False
    for term in np.unique(lost_owner):
        shared = involved[:, lost_owner == term].any(axis=1)
        hosts = np.unique(owner[shared])
        nested = hosts.size == 1 and term not in owner
        if not (nested and np.sum(owner == hosts[0]) > np.sum(lost_owner == term)):
            flags &= ~shared
    return flags


def determined_by(basis: Basis, hosts: Array) -> dict[int, int]:
    """The terms that one of the flagged terms determines and goes beyond, each with that term.

    Terms are numbered as in the basis. An example is a factor and a grouping of its levels.
    """
    found: dict[int, int] = {}
    for host in np.flatnonzero(hosts & (basis.widths > 1)).tolist():
        narrower = basis.positions(basis.widths < basis.widths[host])
        overlap = basis.products_between(np.r_[basis.span(host)], narrower) / basis.problem.total
        explained = np.zeros(basis.columns.size)
        explained[narrower] = np.sum(overlap**2, axis=0)
        inside = basis.sums(explained) > basis.widths * (1 - DEPENDENT)
        found |= dict.fromkeys(np.flatnonzero(inside).tolist(), host)
    return found
