"""Orthonormal columns that span the same space as one term's."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from ssdstats.arrays import Array
from ssdstats.kernels.columns import SPARSE, Columns
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.columns import as_entries, sparse_store
from ssdstats.numerics.regression import cross_products, independent


class Whitening(NamedTuple):
    matrix: Any  # dense or sparse; the term's coefficients are this times the orthonormal ones
    columns: Columns | None = None  # the orthonormal ones, if they are sparse
    center: Array | float = 0.0  # of those

    @property
    def dense_matrix(self) -> Array:
        return self.matrix @ np.eye(self.matrix.shape[1])


def whiten(problem: Problem, columns: Array) -> tuple[Array | bool, Whitening]:
    """Also flags the columns that are independent of the earlier ones; only they are used."""
    levels = _levels(problem, columns)
    if levels is not None:
        return True, _of_levels(problem, columns, levels)
    correlation = cross_products(problem, columns) / problem.total
    kept = independent(correlation)
    return kept, Whitening(np.linalg.inv(np.linalg.cholesky(correlation[np.ix_(kept, kept)])).T)


def _levels(problem: Problem, columns: Array) -> Array | None:
    """Each row's level, with 0 for the reference, if the columns are a factor's sparse ones."""
    places = problem.slot[columns] - SPARSE
    if places[0] < 0 or (np.diff(places) < 1).any():
        return None
    entries = problem.entries[problem.starts[places[0]] : problem.starts[places[-1] + 1]]
    counts = problem.starts[places + 1] - problem.starts[places]
    if counts.sum() != entries.size or (entries["value"] != 1).any():
        return None
    levels = np.zeros(problem.y.size, np.int64)
    levels[entries["index"]] = np.repeat(np.arange(1, columns.size + 1), counts)
    return levels if np.count_nonzero(levels) == entries.size < levels.size else None


def _of_levels(problem: Problem, columns: Array, levels: Array) -> Whitening:
    """Indicators over the roots of their shares are orthonormal, but they span the constant too.

    A Householder reflection turns one of them, the pivot, into that constant. Each of the others
    then takes on a multiple of the pivot, so the level with the fewest rows keeps them sparsest.
    """
    count = columns.size
    roots = np.sqrt(np.bincount(levels, problem.weights) / problem.total)
    pivot = 1 + int(np.bincount(levels)[1:].argmin())
    others = np.delete(np.arange(count + 1), pivot)
    center = roots[others] / (1 + roots[pivot])
    own, from_pivot = 1 / roots[others], -center / roots[pivot]

    plain, pivotal = np.flatnonzero(levels != pivot), np.flatnonzero(levels == pivot)
    owners = levels[plain] - (levels[plain] > pivot)
    values = np.append(own[owners], from_pivot.repeat(pivotal.size))
    rows = np.append(plain, np.tile(pivotal, count))
    owners = np.append(owners, np.arange(count).repeat(pivotal.size))
    order = np.argsort(owners * levels.size + rows)
    entries = as_entries(rows[order], values[order])

    # A level's coefficient is its row of values, less the reference's, which has only column 0.
    every = np.arange(count)
    coefficients = np.concatenate([others[1:] - 1, np.full(count, pivot - 1), every])
    orthonormal = np.concatenate([every[1:], every, np.zeros(count, np.int64)])
    contrasts = np.concatenate([own[1:], from_pivot, np.full(count, -own[0])])
    contrasts /= problem.scale[columns[coefficients]]
    return Whitening(
        matrix=sparse.csr_array((contrasts, (coefficients, orthonormal))),
        columns=sparse_store(entries, np.bincount(owners), levels.size),
        center=center,
    )
