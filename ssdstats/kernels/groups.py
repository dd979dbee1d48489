"""The penalty over many groups: its value, its slope and the optimality conditions.

These go column by column, which vectorizes. Only a group of several columns has a loop of its own.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, leaf
from ssdstats.kernels.linalg import dot, fill, largest
from ssdstats.kernels.penalty import Shape, allowed, derivative, norm, value
from ssdstats.kernels.references import by_reference


@by_reference
class Groups(NamedTuple):
    """Some groups of a problem's columns, side by side. Group 0 is the intercept."""

    columns: Array
    starts: Array  # group g has columns[starts[g]:starts[g + 1]]
    factors: Array  # a group's lam, over the path's
    signs: Array  # that a group of one column must have; 0 if either will do


@by_reference
class Charges(NamedTuple):
    """What each column has from its group."""

    spans: Array  # the start and stop of each group that has several columns
    values: Array  # with these rows


# SHARE is 1 over the group's width. The last two are scratch.
FACTOR, SIGN, SHARE, LAM, SIZES, SUMS = range(6)


def charges_of(groups: Groups) -> Charges:
    """At a lam of 1."""
    starts = groups.starts
    widths = starts[1:] - starts[:-1]
    values = np.empty((SUMS + 1, starts[-1]))
    by_group = np.array([groups.factors, groups.signs, 1 / widths, groups.factors])
    values[:SIZES] = by_group.repeat(widths, axis=1) if widths.size < starts[-1] else by_group
    several = widths > 1
    return Charges(np.column_stack([starts[:-1][several], starts[1:][several]]), values)


@helper
def set_lam(charges: Charges, lam: float) -> None:
    for j in range(charges.values.shape[1]):
        charges.values[LAM, j] = lam * charges.values[FACTOR, j]


@leaf
def measure(charges: Charges, vector: Array, out: Array) -> None:
    """For each column, the Euclidean norm of its group."""
    for j in range(vector.size):
        out[j] = abs(vector[j])
    for k in range(len(charges.spans)):
        first, last = charges.spans[k, 0], charges.spans[k, 1]
        fill(out[first:last], norm(vector[first:last]))


@helper
def overlap(charges: Charges, left: Array, right: Array, out: Array) -> None:
    """For each column, the inner product over its group."""
    for j in range(left.size):
        out[j] = left[j] * right[j]
    for k in range(len(charges.spans)):
        first, last = charges.spans[k, 0], charges.spans[k, 1]
        fill(out[first:last], dot(left[first:last], right[first:]))


@helper
def total_penalty(shape: Shape, charges: Charges, beta: Array) -> float:
    own = charges.values
    measure(charges, beta, own[SIZES])
    total = 0.0
    for j in range(beta.size):
        total += own[SHARE, j] * value(shape, own[LAM, j], own[SIZES, j])
    return total


@leaf
def violations(
    shape: Shape, charges: Charges, beta: Array, score: Array, gradient: Array
) -> tuple[float, float]:
    """The largest departure from optimality: of any group, and of the penalized ones not at zero.

    `gradient` receives the score less the penalty's gradient, but 0 in groups at zero.
    """
    own = charges.values
    lams, signs, sizes, departures = own[LAM], own[SIGN], own[SIZES], own[SUMS]
    measure(charges, beta, sizes)
    for j in range(beta.size):
        direction = beta[j] / (sizes[j] if sizes[j] else 1.0)
        free = score[j] - derivative(shape, lams[j], sizes[j]) * direction
        at_zero = allowed(signs[j], score[j])
        gradient[j] = free if sizes[j] else at_zero
    measure(charges, gradient, departures)
    for j in range(beta.size):
        is_zero = sizes[j] == 0.0
        sizes[j] = 0.0 if is_zero else departures[j]
        departures[j] -= is_zero * shape.slope * lams[j]
        gradient[j] = 0.0 if is_zero else gradient[j]
    gradient[0] = score[0]
    worst = largest(departures)
    return worst if worst == worst else math.inf, largest(sizes[1:])


@helper
def convex_curvature(
    shape: Shape, charges: Charges, beta: Array, left: Array, right: Array
) -> float:
    """The penalty's second derivative along two directions, less its concave part.

    It curves a group in one way along its coefficients, and in another across them.
    """
    lams = charges.values[LAM]
    total = 0.0
    for j in range(beta.size if shape.ridge else 0):
        total += shape.ridge * lams[j] * left[j] * right[j]
    for k in range(len(charges.spans)):
        first, last = charges.spans[k, 0], charges.spans[k, 1]
        own = beta[first:last]
        size = norm(own)
        if size:
            radial = dot(own, left[first:]) / size * dot(own, right[first:]) / size
            across = derivative(shape, lams[first], size) / size - shape.ridge * lams[first]
            total += across * (dot(left[first:last], right[first:]) - radial)
    return total
