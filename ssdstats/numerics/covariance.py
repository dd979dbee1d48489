"""The covariance of estimates, from the bread and the scores."""

from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.regression import cross_products, inverse_of

MODEL_BASED, SANDWICH = "model-based", "sandwich"


@dataclass(frozen=True, eq=False)
class Covariance:
    """The "bread" is the inverse of the objective's Hessian."""

    matrix: Array
    kind: str

    @classmethod
    def model_based(cls, bread: Array, dispersion: float = 1.0) -> "Covariance":
        """For maximum likelihood, if the model's variances are right."""
        return cls(bread * dispersion, MODEL_BASED)

    @classmethod
    def of_information(
        cls, problem: Problem, columns: Array, variance: Array | None
    ) -> "Covariance":
        """Model-based, given the rows' variances."""
        return cls(inverse_of(cross_products(problem, columns, variance)), MODEL_BASED)

    @classmethod
    def sandwich(cls, bread: Array, meat: Array, kind: str = SANDWICH) -> "Covariance":
        """`meat` is the covariance of the score: see `score_covariance`."""
        return cls(bread @ meat @ bread.T, kind)

    def transformed(self, matrix: Array) -> "Covariance":
        """Of `matrix` @ the estimates."""
        return Covariance(matrix @ self.matrix @ matrix.T, self.kind)

    @property
    def errors(self) -> Array:
        return np.sqrt(np.maximum(self.matrix.diagonal(), 0))

    def variances(self, contrasts: Array) -> Array:
        """Of each row of `contrasts` @ the estimates."""
        return np.einsum("ij,ij->i", contrasts @ self.matrix, contrasts)


def score_covariance(
    problem: Problem, columns: Array, residual: Array, trials: Array | None
) -> Array:
    """As the residuals show it. Rows are independent, but the trials within one need not be."""
    return cross_products(problem, columns, residual**2 * (1.0 if trials is None else trials))
