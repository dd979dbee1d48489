"""Searches over two-level designs. A design is held by columns: (factors, runs)."""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, kernel
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import add_scaled, assign, dot, multiply

UNBALANCED, VARIANCE, BAYES = 0, 1, 2


class Walk(NamedTuple):
    """A design and the sums that score a move. All hold whole numbers as floats."""

    columns: Array
    inner: Array  # columns' inner products, 0 on the diagonal
    outer: Array  # rows' inner products
    image: Array  # columns @ outer
    free_from: Array  # the step from which each entry may change again


@helper
def _over_cap(walk: Walk, rows: Array, c: int, i: int, j: int, cap: float) -> int:
    """The pairs above `cap` that column c would be in, after +1 at i and -1 at j trade places."""
    inner = walk.inner[c]
    plus = rows[i]
    minus = rows[j]
    count = 0
    for d in range(inner.size):
        count += abs(inner[d] + 2 * (minus[d] - plus[d])) > cap
    return count - (i != j and cap < 4)  # The column's own entry is no pair.


@helper
def _swap(walk: Walk, rows: Array, c: int, i: int, j: int) -> None:
    column = walk.columns[c]
    runs = len(rows)
    for a in range(runs):
        if a != i and a != j:
            walk.outer[a, i] = walk.outer[i, a] = walk.outer[i, a] - 2 * column[a]
            walk.outer[a, j] = walk.outer[j, a] = walk.outer[j, a] + 2 * column[a]
    column[i] = rows[i, c] = -1.0
    column[j] = rows[j, c] = 1.0
    for d in range(len(walk.columns)):
        if d != c:
            old = walk.inner[c, d]
            change = 2 * (rows[j, d] - rows[i, d])
            walk.inner[c, d] = walk.inner[d, c] = old + change
            if change != 0:
                add_scaled(walk.image[d], change, column)
            walk.image[d, i] -= 2 * old
            walk.image[d, j] += 2 * old
    multiply(walk.outer, column, walk.image[c])


@kernel
def tabu_search(
    walk: Walk, cap: float, goal: float, steps: int, rng: np.random.Generator, best: Array
) -> float:
    """Lower the sum of squared inner products by swaps within columns, which keep balance.

    Pairs above `cap` are charged for. The best design without any goes into `best`, and its
    sum is returned (infinity if there was none). Stops on reaching `goal`.
    """
    factors, runs = walk.columns.shape
    rows, excess = np.empty((runs, factors)), np.empty(factors)
    plus, minus = np.empty(runs, np.int64), np.empty(runs, np.int64)
    total = 0.0
    for c in range(factors):
        total += dot(walk.inner[c], walk.inner[c]) / 2
        for i in range(runs):
            rows[i, c] = walk.columns[c, i]
    least = math.inf
    charge = 16.0 * max(2, runs // 6)
    for step in range(1, steps + 1):
        offending = 0.0
        for c in range(factors):
            excess[c] = _over_cap(walk, rows, c, as_variable(0), as_variable(0), cap)
            offending += excess[c]
        if offending == 0 and total < least:
            least = total
            for c in range(factors):
                assign(best[c], walk.columns[c])
            if least <= goal:
                break
        lowest = math.inf
        move = (-1, 0, 0, 0.0)
        ties = 0
        for c in range(factors):
            ups = downs = 0
            for i in range(runs):
                if walk.free_from[c, i] <= step:
                    up = walk.columns[c, i] > 0
                    plus[ups] = minus[downs] = i
                    ups, downs = ups + up, downs + (not up)
            image = walk.image[c]
            relief = charge * excess[c]
            for i in plus[:ups]:
                base = 8.0 * (factors - 2 + runs) - 4 * image[i]
                outer = walk.outer[i]
                for j in minus[:downs]:
                    change = base + 4 * image[j] - 8 * outer[j]
                    if change - relief <= lowest:
                        cost = change - relief + charge * _over_cap(walk, rows, c, i, j, cap)
                        ties = 1 if cost < lowest else ties + (cost == lowest)
                        if cost < lowest or (cost == lowest and rng.random() * ties < 1):
                            lowest = cost
                            move = (c, i, j, change)
        c, i, j, change = move
        if c >= 0:
            _swap(walk, rows, c, i, j)
            total += change
            walk.free_from[c, i] = step + 2 + int(rng.random() * 12)
            walk.free_from[c, j] = step + 2 + int(rng.random() * 12)
    return least


@helper
def _spread_cost(criterion: int, first: float, second: float, pairs: float, limit: float) -> float:
    """From the sums of s and of s squared over all pairs, the intercept's included."""
    mean, mean_square = first / pairs, second / pairs
    if criterion == UNBALANCED:
        return mean_square
    return mean_square - mean * mean + 10 * (max(mean_square - limit, 0.0) + max(0.01 - mean, 0.0))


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

    No flip makes two columns aliased. `inner` is as in `Walk`; `inverse` is that of the
    posterior precision, for the Bayesian criterion; `limit` caps UE(s2) for the variance one.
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
