"""Columns that hold a survival study's own follow-up time, as in years beside days."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import column_values, rows_of, take_rows
from ssdstats.rows.observations import Observations

# No predictor tells so many times of events so closely. The slack is for rounding.
_LEAST_TIMES = 10
_LEAST_CORRELATION = 0.99
_GLANCE = 6  # events, from the first to the last


def time_copies(store: Columns, gaps: Array, observations: Observations) -> list[int]:
    """The variables that do. Only events count, as a time of death is blank for the others."""
    if observations.time is None:
        return []
    events = np.flatnonzero(observations.y)
    times = observations.time[events]
    weights = observations.counts[events]
    in_order = events[np.unique(times, return_index=True)[1]]
    if in_order.size < _LEAST_TIMES:
        return []

    def is_copy(v: int) -> bool:
        values = column_values(store, v + 1)[events]
        known = ~np.isnan(values)
        if np.unique(times[known]).size < _LEAST_TIMES or not np.ptp(values[known]):
            return False
        return _agree(values[known], times[known], weights[known])

    suspects = gaps | _rises_with_time(store, in_order)
    return list(filter(is_copy, np.flatnonzero(suspects).tolist()))


def _agree(values: Array, times: Array, weights: Array) -> bool:
    """In rank too, since one long time can decide the plain correlation."""
    in_value = _correlation(values, times, weights)
    in_rank = _correlation(_mid_ranks(values, weights), _mid_ranks(times, weights), weights)
    return in_value > _LEAST_CORRELATION and in_rank > _LEAST_CORRELATION


def _mid_ranks(values: Array, weights: Array) -> Array:
    places = np.unique(values, return_inverse=True)[1]
    counts = np.bincount(places, weights)
    return (counts.cumsum() - counts / 2)[places]


def _correlation(first: Array, second: Array, weights: Array) -> float:
    (own, shared), (_, other) = np.cov(first, second, aweights=weights)
    return float(shared / np.sqrt(own) / np.sqrt(other))


def _rises_with_time(store: Columns, in_order: Array) -> Array:
    """For each variable, at a few of these rows. That rules out most of them cheaply."""
    rows = in_order[np.linspace(0, in_order.size - 1, _GLANCE).astype(int)]
    steps = np.diff(rows_of(take_rows(store, rows), np.arange(1, store.slot.size), _GLANCE))
    return (steps >= 0).all(axis=1) & (np.count_nonzero(steps, axis=1) > 1)
