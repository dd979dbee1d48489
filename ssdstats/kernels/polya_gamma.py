"""Polya-Gamma variates (Polson, Scott and Windle 2013).

A few are drawn one by one, by the alternating-series sampler. The sum of many, or of a fractional
number, is drawn at once from its series of gamma variates, so that a row's cost does not grow with
its trials.
"""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import kernel, step

_SPLIT = 0.64  # Where the two series expansions of the density meet.
_LEAST_SERIES = 0.99  # The density's series, over its first term, never falls below this.
_LARGEST_TILT = 300.0
_LEAST_TILT = 5e-4  # Below it the variance's closed form loses its digits.
_MOST_SINGLY = 20
_GAMMA_TERMS = 4


@step
def _add_singly(z: float, count: float, rng: np.random.Generator) -> float:
    """The sum of `count` PG(1, 2 z) variates, each by rejection."""
    rate = math.pi**2 / 8 + z * z / 2
    right = math.pi / (2 * rate) * math.exp(-rate * _SPLIT)
    # The left proposal is an inverse Gaussian. For small z it is drawn without its tilt,
    # which then thins it; for large z without its truncation. Neither needs its true mass.
    untilted = z < 1 / _SPLIT
    left = 2 * math.erfc(1 / math.sqrt(2 * _SPLIT)) if untilted else 2 * math.exp(-z)
    total = 0.0
    drawn = 0
    while drawn < count:
        pick = rng.random() * (left + right)
        if pick < right:
            x = _SPLIT - math.log(1 - pick / right) / rate
        elif untilted:
            gap = rng.standard_exponential()
            while gap * gap > 2 * rng.standard_exponential() / _SPLIT:
                gap = rng.standard_exponential()
            x = _SPLIT / (1 + _SPLIT * gap) ** 2
            if (pick - right) / left > math.exp(-z * z * x / 2):
                continue
        else:
            half = rng.standard_normal() ** 2 / (2 * z)
            x = 1 / (z * (1 + half + math.sqrt(half * (half + 2))))
            if (pick - right) / left > 1 / (1 + x * z):
                x = 1 / (z * z * x)
            if x > _SPLIT:
                continue
        uniform = rng.random()
        series = 1.0
        if uniform > _LEAST_SERIES:
            decay = math.pi**2 * x / 2 if x > _SPLIT else 2 / x
            for n in range(1, 4):
                series += (-1) ** n * (2 * n + 1) * math.exp(-n * (n + 1) * decay)
        if uniform <= series:
            total += x / 4
            drawn += 1
    return total


@step
def _add_at_once(z: float, count: float, rng: np.random.Generator) -> float:
    """The same sum: its series' first terms, and one gamma with the rest's mean and variance."""
    z = max(z, _LEAST_TILT)
    mean = math.tanh(z) / (4 * z)
    variance = (math.sinh(2 * z) - 2 * z) / (32 * z**3 * math.cosh(z) ** 2)
    total = 0.0
    for k in range(_GAMMA_TERMS):
        weight = 0.5 / ((math.pi * (k + 0.5)) ** 2 + z * z)
        total += weight * rng.standard_gamma(count)
        mean -= weight
        variance -= weight * weight
    return total + variance / mean * rng.standard_gamma(count * mean * mean / variance)


@kernel
def draw_polya_gamma(eta: Array, counts: Array, rng: np.random.Generator, out: Array) -> None:
    """For each row, the mean of `counts` independent PG(1, eta) variates."""
    for i in range(eta.size):
        z = min(abs(eta[i]) / 2, _LARGEST_TILT)
        if counts[i] > _MOST_SINGLY or counts[i] != int(counts[i]):
            out[i] = _add_at_once(z, counts[i], rng) / counts[i]
        else:
            out[i] = _add_singly(z, counts[i], rng) / counts[i]
