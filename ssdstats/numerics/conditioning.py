"""Coordinates in which nearly collinear columns can be fitted to full precision."""

from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.regression import cross_products, dense, lower_factor

_WELL_CONDITIONED = 1e-6  # The least share of a column's square that earlier columns may leave.


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A problem on independent columns; the original coefficients are turn @ its own."""

    problem: Problem
    columns: Array
    products: Array
    turn: Array | None = None

    @classmethod
    def of(cls, problem: Problem, columns: Array, products: Array | None = None) -> "Coordinates":
        """The columns as they are if that is safe, or else an orthonormal basis of them."""
        products = cross_products(problem, columns) if products is None else products
        factor = lower_factor(products / problem.total)
        if not 0 < factor.diagonal().min() ** 2 < _WELL_CONDITIONED:
            return cls(problem, columns, products)
        turn, own = np.triu(np.linalg.inv(factor).T), np.arange(columns.size)
        turned = problem._replace(
            wide=turn.T @ dense(problem, columns),
            slot=~own,
            center=np.zeros(own.size),
            scale=np.ones(own.size),
        )
        return cls(turned, own, cross_products(turned, own), turn)

    def outward(self, beta: Array) -> Array:
        return beta if self.turn is None else self.turn @ beta

    def inward(self, beta: Array) -> Array:
        return beta if self.turn is None else np.linalg.solve(self.turn, beta)

    def contrasts(self, rows: Array) -> Array:
        """Combinations of the original coefficients, as combinations of these."""
        return rows if self.turn is None else rows @ self.turn

    def covariance(self, own: Array) -> Array:
        return own if self.turn is None else self.turn @ own @ self.turn.T
