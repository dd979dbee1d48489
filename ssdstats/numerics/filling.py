"""Filling gaps without the response, by the best linear prediction from a row's other columns."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.columns import Columns
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.columns import wide_store
from ssdstats.numerics.regression import Regression, cross_products, dense, with_values

_MOST_PAIRED = 1000  # columns; with more, a gap gets its column's mean


def _ridged(correlation: Array, rows: int) -> Array:
    """Many columns on few rows would otherwise predict each other too well."""
    return correlation + np.eye(len(correlation)) * len(correlation) / (rows + len(correlation))


def fill_covariance(regression: Regression, columns: Array) -> Array:
    """Of standardized columns, over the training rows."""
    problem = regression.problem
    return _ridged(cross_products(problem, columns) / problem.total, regression.n)


def _fill(values: Array, missing: Array, covariance: Array) -> None:
    """In place, for centred (columns, rows). Rows with the same gaps are solved together."""
    values[missing] = 0.0
    rows = np.flatnonzero(missing.any(axis=0))
    precision = np.linalg.inv(covariance)
    evidence = -precision @ values[:, rows]
    patterns: dict[bytes, list[int]] = {}
    for k, pattern in enumerate(np.packbits(missing[:, rows], axis=0).T):
        patterns.setdefault(pattern.tobytes(), []).append(k)
    for alike in patterns.values():
        gaps = np.flatnonzero(missing[:, rows[alike[0]]])[:, None]
        values[gaps, rows[alike]] = np.linalg.solve(precision[gaps, gaps.T], evidence[gaps, alike])


def filled(problem: Problem, columns: Array, missing: Array, covariance: Array) -> Problem:
    """The problem on these columns alone, numbered from 0, with no gaps."""
    values = dense(problem, columns)
    _fill(values, missing, covariance)
    return with_values(problem, values)


def filled_by_pairs(values: Array, missing: Array, weights: Array) -> Columns:
    """From raw (columns, rows), with correlations from the rows that have each pair."""
    present = ~missing * weights
    counts = np.maximum(present.sum(axis=1, keepdims=True), 1)
    origin = np.take_along_axis(values, missing.argmin(axis=1)[:, None], axis=1)
    means = origin + np.sum((values - origin) * present, axis=1, keepdims=True) / counts
    centred = (values - means) * ~missing
    spread = np.sqrt(np.sum(centred**2 * present, axis=1, keepdims=True) / counts)
    centred /= np.where(spread > 0, spread, 1.0)
    if len(values) <= _MOST_PAIRED:
        pairs = (centred * weights) @ centred.T / np.maximum(present @ ~missing.T, 1)
        sizes, directions = np.linalg.eigh(pairs)  # Pairs need not agree with each other.
        correlation = directions * np.maximum(sizes, 0) @ directions.T
        _fill(centred, missing, _ridged(correlation, int(weights.sum())))
    return wide_store(np.where(missing, means + spread * centred, values))
