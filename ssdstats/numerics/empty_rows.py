"""Rare columns leave most rows alike, so that a fit need cost only by their non-zero entries."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.columns import SPARSE
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.columns import sparse_store

_LEAST_ROWS = 4000  # With fewer, merging costs more than it saves.
_MOST_ENTRIES = 0.25  # for each row


class Merged(NamedTuple):
    problem: Problem  # with the same loss at any coefficients
    columns: Array
    places: Array | slice  # of the original rows, among its own


def merge_empty_rows(problem: Problem, columns: Array) -> Merged:
    """Rows that are zero in every column but the intercept become one for each outcome."""
    rows = problem.y.size
    whole = Merged(problem, columns, slice(None))
    if rows < _LEAST_ROWS or problem.censored or problem.least_squares or problem.offset.size:
        return whole
    listed = problem.slot[columns[1:]] - SPARSE
    if columns[0] or not listed.size or listed.min() < 0:
        return whole
    firsts, lasts = problem.starts[listed], problem.starts[listed + 1]
    if (lasts - firsts).sum() > _MOST_ENTRIES * rows:
        return whole

    entries = np.concatenate([problem.entries[a:b] for a, b in zip(firsts, lasts, strict=True)])
    filled, entries["index"] = np.unique(entries["index"], return_inverse=True)
    outcomes = np.unique(problem.y)
    places = filled.size + np.searchsorted(outcomes, problem.y)
    examples = np.empty(filled.size + outcomes.size, np.int64)  # a row for each place
    examples[places] = np.arange(rows)
    examples[: filled.size] = filled
    places[filled] = np.arange(filled.size)

    store = sparse_store(entries, lasts - firsts, examples.size)
    store = store._replace(
        narrow=np.ones((1, examples.size), np.int8), slot=np.append(0, store.slot)
    )
    merged = problem._replace(
        **store._asdict(),
        center=problem.center[columns],
        scale=problem.scale[columns],
        y=problem.y[examples],
        log_y=problem.log_y[examples] if problem.log_y.size else problem.log_y,
        weights=np.bincount(places, problem.weights, examples.size),
    )
    return Merged(merged, np.arange(columns.size), places)
