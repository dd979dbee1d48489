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


def leverage(problem: Problem, columns: Array, half_inverse: Array, variance: Array) -> Array:
    """The hat value of one observation in each row."""
    spread = np.empty(variance.size)
    for start in range(0, variance.size, _BLOCK):
        whitened = half_inverse @ dense(problem, columns, start, _BLOCK)
        spread[start : start + _BLOCK] = np.einsum("ji,ji->i", whitened, whitened)
    return spread * variance


def firth_objective(family: Family, problem: Problem, columns: Array) -> Objective:
    """Half the deviance, less half the log determinant of the information (Firth 1993)."""

    def objective(beta: Array) -> Point:
        loss, score, residual, variance = evaluate(problem, columns, beta)
        hessian = information(problem, columns, variance)
        factor = lower_factor(hessian)
        diagonal = factor.diagonal()[family.censored :]  # Cox's intercept has no information.
        if not (diagonal.all() and loss < math.inf):
            return Point(math.inf, score, hessian, variance)
        inverse = inverse_of(hessian)
        if family.censored:
            whitened = factor.T @ inverse @ dense(problem, columns)
            added = AtRisk(problem, variance).firth_residuals(whitened)
            inflation = np.ones(1)
        else:
            hat = leverage(problem, columns, factor.T @ inverse, variance)
            added, inflation = family.firth_terms(problem.y - residual, hat)
        add_products(problem, columns, 0, problem.weights * added, score)
        return Point(loss - np.log(diagonal).sum(), score, inverse, variance * inflation)

    return objective
