"""Quantiles of rows that have frequencies."""

import numpy as np

from ssdstats.arrays import Array


def in_order(values: Array, weights: Array) -> tuple[Array, Array]:
    """The values ascending, and the weight up to and including each."""
    if weights.min() == weights.max():
        return np.sort(values), weights[0] * np.arange(1, values.size + 1)
    order = np.argsort(values)
    return values[order], np.cumsum(weights[order])


def weighted_quantiles(values: Array, weights: Array, levels: Array, upper: bool = False) -> Array:
    """The smallest values with at least (or with `upper`, more than) these shares at or below."""
    ordered, below = in_order(values, weights)
    wanted = np.round(levels * below[-1], 6)
    return ordered[np.searchsorted(below, wanted, side="right" if upper else "left")]


def weighted_median(values: Array, weights: Array) -> float:
    half = np.array([0.5])
    return float(np.mean([weighted_quantiles(values, weights, half, up) for up in (False, True)]))


def interpolated_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """R's default quantiles, of the values repeated by their weights."""
    ordered, up_to = in_order(values, weights)
    rank = (up_to[-1] - 1) * levels
    low, high = (ordered[np.searchsorted(up_to, end(rank), "right")] for end in (np.floor, np.ceil))
    return low + (rank % 1) * (high - low)
