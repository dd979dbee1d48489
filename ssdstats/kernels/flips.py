"""Simulated annealing over two-level designs that need not be balanced."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, kernel
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import add_scaled, dot, multiply

UNBALANCED, VARIANCE, BAYES = 0, 1, 2
_LEAST_MEAN = 0.01  # of s, which Var(s+) wants positive
_CHARGE = 10  # for each unit by which that criterion's limits are broken


@helper
def _spread_cost(criterion: int, first: float, second: float, pairs: float, limit: float) -> float:
    """From the sums of s and of s squared over all pairs, the intercept's included."""
    mean, mean_square = first / pairs, second / pairs
    if criterion == UNBALANCED:
        return mean_square
    broken_by = max(mean_square - limit, 0.0) + max(_LEAST_MEAN - mean, 0.0)
    return mean_square - mean * mean + _CHARGE * broken_by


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
    first = 0.0
    second = 0.0
    for c in range(width):
        second += dot(inner[c], inner[c]) / 2
        for d in range(c):
            first += inner[c, d]
    image = np.empty(width)
    operations = 0.0
    for temperature in heat:
        for i in range(runs):
            row = rows[i]
            if criterion == BAYES:
                multiply(inverse, row, image)
            for c in range(1, width):
                operations = allow_interrupt(operations + width)
                level = row[c]
                row_sum = 0.0
                aliased = 0
                for d in range(width):
                    row_sum += row[d]
                    aliased += abs(inner[c, d] - 2 * level * row[d]) >= runs
                new_first = first - 2 * level * (row_sum - level)
                new_second = second - 4 * level * dot(inner[c], row) + 4 * (width - 1)
                if criterion == BAYES:
                    old = dot(row, image)
                    cross = old - 2 * level * image[c]
                    new = cross - 2 * level * image[c] + 4 * inverse[c, c]
                    rise = -math.log(max((1 + new) * (1 - old) + cross * cross, 1e-300))
                else:
                    rise = _spread_cost(criterion, new_first, new_second, pairs, limit)
                    rise = pairs * (rise - _spread_cost(criterion, first, second, pairs, limit))
                if aliased or rise > -temperature * math.log(1 - rng.random()):
                    continue
                for d in range(width):
                    if d != c:
                        inner[c, d] = inner[d, c] = inner[c, d] - 2 * level * row[d]
                first = new_first
                second = new_second
                if criterion == BAYES:
                    operations += 5 * width * width
                    for sign in (1.0, -1.0):  # Add the new row, then take out the old.
                        row[c] = -sign * level
                        multiply(inverse, row, image)
                        scale = -sign / (1 + sign * dot(row, image))
                        for d in range(width):
                            add_scaled(inverse[d], scale * image[d], image)
                row[c] = -level
                if criterion == BAYES:
                    multiply(inverse, row, image)
