"""Harrell's concordance of a link with censored times."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.concordance import count_pairs
from ssdstats.rows.observations import Observations

LINK_DECIMALS = 10  # Predictions that differ only by rounding error are tied.


def _ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def pair_counts(link: Array, observations: Observations, within: Array | None = None) -> Array:
    """The weight of concordant pairs and of all pairs, inside each stratum and value of `within`.

    A pair is an event and a row that outlasted it; without times, an event and a non-event.
    """
    size = link.size
    group = np.zeros(size, np.int64) if observations.stratum is None else observations.stratum
    group = group if within is None else _ranks(group * size + _ranks(within))
    lateness = 0 if observations.time is None else _ranks(-observations.time)
    key = 2 * (group * size + lateness) + observations.y.astype(np.int64)
    rank = _ranks(group * size + _ranks(link.round(LINK_DECIMALS)))
    order = np.argsort(key)
    weights = observations.weights[order]
    return np.array(count_pairs(group[order], key[order], rank[order], weights, np.zeros(size + 1)))


def concordance(link: Array, observations: Observations) -> float:
    """Of two rows in a stratum, how often the one with the higher link had its event first."""
    concordant, pairs = pair_counts(link, observations)
    return float(concordant / pairs) if pairs else np.nan
