"""Coordinates in which nearly collinear columns can be fitted to full precision."""

from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.regression import cross_products, dense, lower_factor, with_values

_WELL_CONDITIONED = 1e-6  # The least share of a column's square that earlier columns may leave.
_DEPENDENT = 1e-10  # of its length


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A problem on independent columns; the original coefficients are rotation @ its own."""

    problem: Problem
    columns: Array
    products: Array
    rotation: Array | None = None

    @classmethod
    def of(cls, problem: Problem, columns: Array, products: Array | None = None) -> Coordinates:
        """The columns as they are if that is safe, or else an orthonormal basis of them."""
        products = cross_products(problem, columns) if products is None else products
        factor = lower_factor(products / problem.total)
        if factor.diagonal().min() ** 2 >= _WELL_CONDITIONED or columns.size > problem.y.size:
            return cls(problem, columns, products)
        values = dense(problem, columns)
        weighted = values * np.sqrt(problem.weights / problem.total)
        triangle = np.asarray(np.linalg.qr(weighted.T, mode="r"))
        if np.abs(triangle.diagonal()).min() < _DEPENDENT:
            return cls(problem, columns, products)
        rotation = np.triu(np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None]))
        own = np.arange(columns.size)
        rotated = with_values(problem, rotation.T @ values)
        return cls(rotated, own, cross_products(rotated, own), rotation)

    def outward(self, beta: Array) -> Array:
        return beta if self.rotation is None else self.rotation @ beta

    def inward(self, beta: Array) -> Array:
        return beta if self.rotation is None else np.linalg.solve(self.rotation, beta)

    def contrasts(self, rows: Array) -> Array:
        """Combinations of the original coefficients, as combinations of these."""
        return rows if self.rotation is None else rows @ self.rotation

    def covariance(self, own: Covariance) -> Covariance:
        return own if self.rotation is None else own.transformed(self.rotation)
