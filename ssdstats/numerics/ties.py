"""The one tie rule: values within rounding error are equal, and the earlier one wins."""

import numpy as np

from ssdstats.arrays import Array

_RELATIVE = 1e-9


def at_least(values: Array, bound: Array | float) -> Array:
    return values >= bound - _RELATIVE * np.abs(bound)


def at_most(values: Array, bound: Array | float) -> Array:
    return at_least(-values, -bound)


def first_least(values: Array) -> int:
    return int(np.argmax(at_most(values, values.min())))


def strongest_first(scores: Array) -> Array:
    """Indices by falling score, with missing scores last."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order]
    rank = np.cumsum(np.append(False, ~at_least(ranked[1:], ranked[:-1])))[: order.size]
    return order[np.lexsort((order, rank))]


def among_largest(values: Array, count: int) -> Array:
    """Flags the `count` largest, and any that equal the last of those, without sorting them all."""
    return ~(values < np.partition(values, -count)[-count])
