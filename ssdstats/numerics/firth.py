"""Firth's penalized likelihood, and the leverages that it is made of."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.kernels.passes import Problem, add_products
from ssdstats.numerics.descent import Objective, Point
from ssdstats.numerics.partial_likelihood import AtRisk
from ssdstats.numerics.regression import (
    dense,
    evaluate,
    information,
    inverse_of,
    lower_factor,
)

_BLOCK = 1024
# Shares of a column's information that the earlier columns leave.
_SOUND_SHARE = 1e-9  # Below this, cross products have too few digits for the determinant.
_LEAST_SHARE = 1e-26  # Below this, so have the rows themselves.


def leverage(problem: Problem, columns: Array, half_inverse: Array, variance: Array) -> Array:
    """The hat value of one observation in each row."""
    spread = np.empty(variance.size)
    for start in range(0, variance.size, _BLOCK):
        whitened = half_inverse @ dense(problem, columns, start, _BLOCK)
        spread[start : start + _BLOCK] = np.einsum("ji,ji->i", whitened, whitened)
    return spread * variance


def _factor_from_rows(problem: Problem, columns: Array, variance: Array) -> Array:
    """The information's lower factor by QR, which keeps twice the digits of Cholesky's."""
    roots = np.sqrt(problem.weights * variance)
    triangle = np.zeros((columns.size, columns.size))
    for start in range(0, variance.size, _BLOCK):
        rows = (dense(problem, columns, start, _BLOCK) * roots[start : start + _BLOCK]).T
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows]), mode="r"))
    return triangle.T * np.sign(triangle.diagonal())


def _leaves(share: float, factor: Array, hessian: Array) -> bool:
    return bool(np.all(factor.diagonal() ** 2 > share * hessian.diagonal()))


def firth_objective(family: Family, problem: Problem, columns: Array) -> Objective:
    """Half the deviance, less half the log determinant of the information (Firth 1993)."""

    def objective(beta: Array) -> Point:
        loss, score, residual, variance = evaluate(problem, columns, beta)
        hessian = information(problem, columns, variance)
        infinite = Point(math.inf, score, hessian, variance)
        if not loss < math.inf:
            return infinite
        factor = lower_factor(hessian)
        if family.censored or _leaves(_SOUND_SHARE, factor, hessian):
            inverse = inverse_of(hessian)
            half_inverse = factor.T @ inverse
        else:  # A coefficient held far away can leave a group of rows almost no information.
            factor = _factor_from_rows(problem, columns, variance)
            if not _leaves(_LEAST_SHARE, factor, hessian):
                return infinite
            # The ridge only steadies the steps. It does not move the minimum.
            inverse = inverse_of(hessian + np.diag(_SOUND_SHARE * hessian.diagonal()))
            half_inverse = np.linalg.inv(factor.T).T
        diagonal = factor.diagonal()[family.censored :]  # Cox's intercept has no information.
        if not diagonal.all():
            return infinite
        if family.censored:
            whitened = half_inverse @ dense(problem, columns)
            added = AtRisk(problem, variance).firth_residuals(whitened)
            inflation = np.ones(1)
        else:
            hat = leverage(problem, columns, half_inverse, variance)
            added, inflation = family.firth_terms(problem.y - residual, hat)
        add_products(problem, columns, 0, problem.weights * added, score)
        return Point(loss - np.log(diagonal).sum(), score, inverse, variance * inflation)

    return objective
