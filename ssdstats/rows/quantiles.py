"""Quantiles of rows that have frequencies."""

import numpy as np

from ssdstats.arrays import Array


def in_order(values: Array, weights: Array) -> tuple[Array, Array]:
    """The values ascending, and the weight up to and including each."""
    if weights.min() == weights.max():
        return np.sort(values), weights[0] * np.arange(1, values.size + 1)
    order = np.argsort(values)
    return values[order], np.cumsum(weights[order])


def weighted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """The smallest values with at least these shares at or below."""
    ordered, up_to = in_order(values, weights)
    return ordered[np.searchsorted(up_to, np.round(levels * up_to[-1], 6))]


def interpolated_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """R's default quantiles, of the values repeated by their weights."""
    ordered, up_to = in_order(values, weights)
    rank = (up_to[-1] - 1) * levels
    low, high = (ordered[np.searchsorted(up_to, end(rank), "right")] for end in (np.floor, np.ceil))
    return low + (rank % 1) * (high - low)
