"""The covariance of estimates, from the bread and the scores."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.dispersion import Dispersion
from ssdstats.numerics.regression import (
    Evaluation,
    cross_products,
    has_risk_sets,
    information,
    inverse_of,
)
from ssdstats.numerics.scores import RowParts

MODEL_BASED, SANDWICH, DESIGN_BASED = "model-based", "sandwich", "design-based"


@dataclass(frozen=True, eq=False)
class Covariance:
    """The "bread" is the inverse of the objective's Hessian."""

    matrix: Array
    kind: str
    df: float = math.inf  # on which it is estimated

    @classmethod
    def of_information(cls, problem: Problem, columns: Array, variance: Array) -> "Covariance":
        """Model-based, given the rows' variances."""
        return cls(inverse_of(information(problem, columns, variance)), MODEL_BASED)

    @classmethod
    def sandwich(cls, bread: Array, meat: Array, kind: str = SANDWICH) -> "Covariance":
        """`meat` is the covariance of the score: see `score_covariance`."""
        return cls(bread @ meat @ bread.T, kind)

    def transformed(self, matrix: Array) -> "Covariance":
        """Of `matrix` @ the estimates."""
        return replace(self, matrix=matrix @ self.matrix @ matrix.T)

    def scaled(self, dispersion: Dispersion) -> "Covariance":
        return replace(self, matrix=self.matrix * dispersion.value, df=dispersion.df)

    def at_least(self, variances: Array) -> "Covariance":
        """With the same correlations, and none of its variances under these."""
        own = self.matrix.diagonal()
        factor = np.sqrt(
            np.divide(variances, own, np.ones(own.size), where=(variances > own) & (own > 0))
        )
        return replace(self, matrix=self.matrix * np.outer(factor, factor))

    def degrees_of_freedom(self, contrasts: Array) -> Array:
        """Of each contrast's variance; NaN if the data cannot tell that variance."""
        return np.full(len(contrasts), self.df)

    @property
    def errors(self) -> Array:
        return np.sqrt(np.maximum(self.matrix.diagonal(), 0))

    def variances(self, contrasts: Array) -> Array:
        """Of each row of `contrasts` @ the estimates."""
        return np.einsum("ij,ij->i", contrasts @ self.matrix, contrasts)


def score_covariance(
    problem: Problem, columns: Array, fitted: Evaluation, trials: Array | None
) -> Array:
    """As the residuals show it. Rows are independent, but the trials within one need not be."""
    if has_risk_sets(problem):
        scores = RowParts.of(problem, columns, fitted).scores
        return (scores * problem.weights) @ scores.T
    return cross_products(
        problem, columns, fitted.residual**2 * (1.0 if trials is None else trials)
    )
