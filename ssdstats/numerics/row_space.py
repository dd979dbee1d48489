"""Ridge on more columns than rows, as ridge on as many as the rows (Hastie and Tibshirani 2004)."""

from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.basis import Basis, make_basis
from ssdstats.numerics.regression import Terms, dense

_NEGLIGIBLE = 1e-12  # of the largest component's variance


@dataclass(frozen=True, eq=False)
class RowSpace:
    """Some columns of a basis as they are, and then the principal components of the others."""

    basis: Basis  # in which every column is a term
    fixed: Array  # the places of the columns that stay, the intercept first
    fixed_terms: Array  # their terms
    rotated: Array  # the places of the others
    roots: Array  # of their multiples of lam
    loadings: Array  # (components, rotated), orthonormal

    @classmethod
    def of(cls, basis: Basis, factors: Array) -> RowSpace:
        """Terms are rotated unless their factor, or multiple of lam, is 0. Components have 1."""
        problem = basis.orthonormal
        by_column = np.append(0.0, factors[basis.owner[1:]])
        fixed, rotated = np.flatnonzero(by_column == 0), np.flatnonzero(by_column)
        roots = np.sqrt(by_column[rotated])
        values = dense(problem, rotated)
        values /= roots[:, None]
        variances, scores = np.linalg.eigh(values.T @ values)
        large = variances > _NEGLIGIBLE * variances[-1]
        lengths = np.sqrt(variances[large, None])
        scores = scores[:, large].T
        columns = np.concatenate([dense(problem, fixed), lengths * scores])
        count = len(columns) - 1
        terms = Terms(
            owner=np.arange(-1, count),
            keep=np.zeros(count, bool),
            degree=np.ones(count, np.int64),
            computed=np.zeros(count, bool),
        )
        regression = basis.regression.on_values(columns, terms)
        loadings = (scores / lengths) @ values.T
        return cls(make_basis(regression), fixed, basis.owner[fixed[1:]], rotated, roots, loadings)

    def for_terms(self, values: Array, of_components: float) -> Array:
        return np.append(values[self.fixed_terms], np.full(len(self.loadings), of_components))

    def inward(self, beta: Array) -> Array:
        return np.append(beta[self.fixed], self.loadings @ (beta[self.rotated] * self.roots))

    def outward(self, beta: Array) -> Array:
        """For a row of coefficients at each lam."""
        whole = np.empty((len(beta), self.fixed.size + self.rotated.size))
        whole[:, self.fixed] = beta[:, : self.fixed.size]
        whole[:, self.rotated] = beta[:, self.fixed.size :] @ self.loadings / self.roots
        return whole
