"""Each family's mean, variance and loss, in a form that vectorizes: the kernels' one switch.

Calls into the C maths library would keep these loops scalar, so `exp` and the logarithms are
series that are accurate to rounding error on the ranges used here.
"""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import inlined, leaf

BINOMIAL, GAUSSIAN, POISSON = 0, 1, 2
COX = 3  # Its loss is no sum over rows; see risk_sets.py.

_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(1, 13)])  # of expm1(x) / x
_ATANH_SERIES = np.array([2 / (2 * k + 1) for k in range(16)])
LARGEST_EXPONENT = 300.0  # Its exponential can still be squared.
_LOG_TWO = math.log(2)
_EXPONENT_BIAS = 1023
_MANTISSA_BITS = 52


@inlined
def _series(terms: Array, x: float) -> float:
    """A power series as four chains of products, which the processor can run side by side."""
    square = x * x
    fourth = square * square
    top = terms.size - 4
    a, b, c, d = terms[top], terms[top + 1], terms[top + 2], terms[top + 3]
    for k in range(top - 4, -1, -4):
        a = a * fourth + terms[k]
        b = b * fourth + terms[k + 1]
        c = c * fourth + terms[k + 2]
        d = d * fourth + terms[k + 3]
    return a + b * x + square * (c + d * x)


@inlined
def exp(x: float) -> float:
    x = -LARGEST_EXPONENT if x < -LARGEST_EXPONENT else x
    x = LARGEST_EXPONENT if x > LARGEST_EXPONENT else x
    power = np.floor(x * (1 / _LOG_TWO) + 0.5)
    rest = x - power * _LOG_TWO
    value = 1.0 + rest * _series(_EXP_SERIES, rest)
    bits = (np.int64(np.int32(power)) + _EXPONENT_BIAS) << _MANTISSA_BITS  # of 2 ** power
    return value * np.int64(bits).view(np.float64)


@inlined
def _log1p_unit(x: float) -> float:
    """log(1 + x) for x in [0, 1]."""
    ratio = x / (2.0 + x)
    return ratio * _series(_ATANH_SERIES, ratio * ratio)


@inlined
def log(x: float) -> float:
    """Of a positive number that is neither infinite nor subnormal."""
    bits = np.float64(x).view(np.int64)
    power = (bits >> _MANTISSA_BITS) - _EXPONENT_BIAS
    mantissa = np.int64(bits - (power << _MANTISSA_BITS)).view(np.float64)
    return np.int32(power) * _LOG_TWO + _log1p_unit(mantissa - 1.0)


@leaf
def respond(
    family: int, y: Array, log_y: Array, weights: Array, residual: Array, variance: Array
) -> float:
    """Turn the linear predictor held in `residual` into y - mean; return the loss.

    That is half the deviance, plus a constant that the family knows. It is NaN for an unknown code.
    """
    loss = 0.0
    if family == BINOMIAL:  # Short loops overlap their rows better than one long one.
        for i in range(y.size):
            variance[i] = exp(-abs(residual[i]))
        for i in range(y.size):
            loss += weights[i] * _log1p_unit(variance[i])
        for i in range(y.size):
            eta = residual[i]
            odds = variance[i]
            larger = 1.0 / (1.0 + odds)
            smaller = odds * larger
            miss = y[i] - 1.0 if eta > 0 else y[i]
            loss -= weights[i] * miss * eta
            residual[i] = miss + (smaller if eta > 0 else -smaller)
            variance[i] = smaller * larger
    elif family == POISSON:
        for i in range(y.size):
            eta = LARGEST_EXPONENT if residual[i] > LARGEST_EXPONENT else residual[i]
            mean = exp(eta)
            loss += weights[i] * (mean - y[i] + y[i] * (log_y[i] - eta))
            residual[i] = y[i] - mean
            variance[i] = mean
    elif family == GAUSSIAN:
        for i in range(y.size):
            residual[i] = y[i] - residual[i]
            loss += 0.5 * weights[i] * residual[i] * residual[i]
            variance[i] = 1.0
    else:
        loss = math.nan
    return loss
