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
    information,
    inverse_of,
)
from ssdstats.numerics.scores import RowParts

MODEL_BASED, SANDWICH, DESIGN_BASED = "model-based", "sandwich", "design-based"
UNKNOWN = "none"


@dataclass(frozen=True, eq=False)
class Covariance:
    """The "bread" is the inverse of the objective's Hessian."""

    matrix: Array
    kind: str
    df: float = math.inf  # on which it would be estimated from complete data
    between: Array | None = None  # the part of `matrix` that is due to imputation
    copies: int = 1

    @classmethod
    def of_information(cls, problem: Problem, columns: Array, variance: Array) -> Covariance:
        """Model-based, given the rows' variances."""
        return cls(inverse_of(information(problem, columns, variance)), MODEL_BASED)

    @classmethod
    def unknown(cls) -> Covariance:
        """For estimates whose error is mostly bias. It takes no memory, however many they are."""
        return cls(np.empty((0, 0)), UNKNOWN)

    @property
    def known(self) -> bool:
        return self.kind != UNKNOWN

    @classmethod
    def sandwich(cls, bread: Array, meat: Array, kind: str = SANDWICH) -> Covariance:
        """`meat` is the covariance of the score: see `score_covariance`."""
        return cls(bread @ meat @ bread.T, kind)

    def transformed(self, matrix: Array) -> Covariance:
        """Of `matrix` @ the estimates."""
        return replace(self, matrix=matrix @ self.matrix @ matrix.T)

    def pooled(self, between: Array | None, copies: int) -> Covariance:
        """By Rubin's rules. This is the last step: no other method carries `between` along."""
        if between is None:
            return self
        return replace(self, matrix=self.matrix + between, between=between, copies=copies)

    @property
    def within(self) -> Covariance:
        if self.between is None:
            return self
        return replace(self, matrix=self.matrix - self.between, between=None, copies=1)

    def missing_information(self, contrasts: Array) -> Array:
        """The share of each contrast's variance that is due to imputation."""
        if self.between is None:
            return np.zeros(len(contrasts))
        between = np.einsum("ij,ij->i", contrasts @ self.between, contrasts)
        return between / np.maximum(self.variances(contrasts), 1e-300)

    def scaled(self, dispersion: Dispersion) -> Covariance:
        return replace(self, matrix=self.matrix * dispersion.value, df=dispersion.df)

    def at_least(self, variances: Array) -> Covariance:
        """With the same correlations, and none of its variances under these."""
        own = self.matrix.diagonal()
        factor = np.sqrt(
            np.divide(variances, own, np.ones(own.size), where=(variances > own) & (own > 0))
        )
        return replace(self, matrix=self.matrix * np.outer(factor, factor))

    def degrees_of_freedom(self, contrasts: Array) -> Array:
        """Of each contrast's variance; NaN if the data cannot tell that variance."""
        df = self._complete_df(contrasts)
        if self.between is None:
            return df
        share = self.missing_information(contrasts)  # As Barnard and Rubin (1999) allow for it.
        observed = df * (1 - 2 / (df + 3)) * np.maximum(1 - share, 1e-9)
        return 1 / np.maximum(share**2 / (self.copies - 1) + 1 / observed, 1e-300)

    def _complete_df(self, contrasts: Array) -> Array:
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
    if problem.censored:
        scores = RowParts.of(problem, columns, fitted).scores
        return (scores * problem.weights) @ scores.T
    return cross_products(
        problem, columns, fitted.residual**2 * (1.0 if trials is None else trials)
    )
