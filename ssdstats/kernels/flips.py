"""Simulated annealing over two-level designs that need not be balanced."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, inlined, kernel
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import add_scaled, dot, multiply

UNBALANCED, VARIANCE, BAYES = 0, 1, 2
_LEAST_MEAN = 0.01  # of s, which Var(s+) wants positive
_CHARGE = 10  # for each unit by which that criterion's limits are broken
_LEAST_RATIO = 1e-300  # of two determinants, which rounding could make negative


@helper
def _spread_cost(criterion: int, sums: tuple[float, float], pairs: float, limit: float) -> float:
    """From the sums of s and of s squared over all pairs, the intercept's included."""
    first, second = sums
    mean, mean_square = first / pairs, second / pairs
    if criterion == UNBALANCED:
        return mean_square
    broken_by = max(mean_square - limit, 0.0) + max(_LEAST_MEAN - mean, 0.0)
    return mean_square - mean * mean + _CHARGE * broken_by


@helper
def _sums_over_pairs(inner: Array) -> tuple[float, float]:
    """Of s and of s squared."""
    first = 0.0
    second = 0.0
    for c in range(len(inner)):
        second += dot(inner[c], inner[c]) / 2
        for d in range(c):
            first += inner[c, d]
    return first, second


@inlined
def _try_flip(
    row: Array, c: int, inner: Array, runs: int, sums: tuple[float, float]
) -> tuple[tuple[float, float], int]:
    """Those sums if entry `c` were flipped, and how many columns would then be aliased with it."""
    first, second = sums
    level = row[c]
    row_sum = 0.0
    aliased = 0
    for d in range(row.size):
        row_sum += row[d]
        aliased += abs(inner[c, d] - 2 * level * row[d]) >= runs
    first = first - 2 * level * (row_sum - level)
    second = second - 4 * level * dot(inner[c], row) + 4 * (row.size - 1)
    return (first, second), aliased


@inlined
def _bayes_rise(row: Array, c: int, inverse: Array, image: Array) -> float:
    """What that flip takes from the precision's log determinant. `image` is inverse @ row."""
    old = dot(row, image)
    cross = old - 2 * row[c] * image[c]
    new = cross - 2 * row[c] * image[c] + 4 * inverse[c, c]
    return -math.log(max((1 + new) * (1 - old) + cross * cross, _LEAST_RATIO))


@inlined
def _flip(row: Array, c: int, inner: Array) -> None:
    level = row[c]
    for d in range(row.size):
        if d != c:
            inner[c, d] = inner[d, c] = inner[c, d] - 2 * level * row[d]
    row[c] = -level


@inlined
def _update_inverse(row: Array, c: int, inverse: Array, image: Array) -> None:
    """After entry `c` was flipped, by Sherman and Morrison's formula. It also renews `image`."""
    for sign in (1.0, -1.0):  # Add the new row, then take out the old.
        multiply(inverse, row, image)
        scale = -sign / (1 + sign * dot(row, image))
        for d in range(row.size):
            add_scaled(inverse[d], scale * image[d], image)
        row[c] = -row[c]
    multiply(inverse, row, image)


@kernel
def anneal(
    rows: Array,
    inner: Array,
    inverse: Array,
    criterion: int,
    limit: float,
    heat: Array,
    rng: np.random.Generator,
) -> None:
    """Flip single entries of `rows` (runs, 1 + factors), a sweep at each temperature in `heat`.

    No flip makes two columns aliased. `inner` holds their inner products, with 0 on its diagonal.
    `inverse` is that of the posterior precision, for the Bayesian criterion; `limit` caps UE(s2)
    for the variance one.
    """
    runs, width = rows.shape
    pairs = width * (width - 1) / 2
    sums = _sums_over_pairs(inner)
    image = np.empty(width)
    operations = 0.0
    for temperature in heat:
        for i in range(runs):
            row = rows[i]
            if criterion == BAYES:
                multiply(inverse, row, image)
            for c in range(1, width):
                operations = allow_interrupt(operations + width)
                new_sums, aliased = _try_flip(row, c, inner, runs, sums)
                if criterion == BAYES:
                    rise = _bayes_rise(row, c, inverse, image)
                else:
                    new_cost = _spread_cost(criterion, new_sums, pairs, limit)
                    rise = pairs * (new_cost - _spread_cost(criterion, sums, pairs, limit))
                if aliased or rise > -temperature * math.log(1 - rng.random()):
                    continue
                _flip(row, c, inner)
                sums = new_sums
                if criterion == BAYES:
                    operations += 5 * width * width
                    _update_inverse(row, c, inverse, image)
