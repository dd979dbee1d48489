"""Harrell's concordance of a link with censored times."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.concordance import count_pairs
from ssdstats.rows.observations import Observations

LINK_DECIMALS = 10  # Predictions that differ only by rounding error are tied.


def _ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _by_row(link: Array, observations: Observations, within: Array | None, as_event: bool) -> Array:
    """The weight of each row's pairs and of its concordant ones, in one of the two roles."""
    size = link.size
    group = np.zeros(size, np.int64) if observations.stratum is None else observations.stratum
    group = group if within is None else _ranks(group * size + _ranks(within))
    lateness = 0 if observations.time is None else _ranks(-observations.time)
    key = 2 * (group * size + lateness) + observations.y.astype(np.int64)
    rank = _ranks(group * size + _ranks(link.round(LINK_DECIMALS)))
    weights = observations.weights
    if not as_event:  # Then everything runs the other way, and only events are partners.
        group, key, rank = -group, -key, rank.max(initial=0) - rank
        weights = weights * observations.y
    order = np.argsort(key)
    room = np.zeros((3, size + 1))
    count_pairs(group[order], key[order], rank[order], weights[order], room)
    counts = np.empty((2, size))
    counts[:, order] = room[:2, :size]
    return counts * observations.y if as_event else counts


def pairs_by_row(link: Array, observations: Observations, as_event: bool = True) -> Array:
    """(2, rows): for a unit of each row's weight, its pairs and its concordant pairs.

    A pair is an event and a row of its stratum that outlasted it; without times, an event and a
    non-event. Pairs within a cluster are too easy to tell apart, and are left out.
    """
    if observations.trials is not None:
        rows, single = observations.single_trials()
        counts = pairs_by_row(link[rows], single, as_event) * single.weights
        return np.array([np.bincount(rows, own) for own in counts]) / observations.weights
    counts = _by_row(link, observations, None, as_event)
    if observations.cluster is not None:
        counts -= _by_row(link, observations, observations.cluster, as_event)
    return counts


def concordance(link: Array, observations: Observations) -> float:
    """Of two rows in a stratum, how often the one with the higher link had its event first."""
    pairs, concordant = _by_row(link, observations, None, as_event=True) @ observations.weights
    return float(concordant / pairs) if pairs else np.nan


def concordance_influence(link: Array, observations: Observations) -> Array:
    """Of a unit of each row's weight. For a yes or no, these are DeLong's placements."""
    as_event = pairs_by_row(link, observations)
    pairs, concordant = as_event @ observations.weights
    if not pairs > 0:
        return np.full(link.size, np.nan)
    own_pairs, own_concordant = as_event + pairs_by_row(link, observations, as_event=False)
    return (own_concordant - concordant / pairs * own_pairs) / pairs
