"""Harrell's concordance of a link with censored times."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.concordance import count_pairs
from ssdstats.rows.observations import Observations

LINK_DECIMALS = 10  # Predictions that differ only by rounding error are tied.


def concordance(link: Array, observations: Observations) -> float:
    """Of two rows in a stratum, how often the one with the higher link had its event first."""
    assert observations.time is not None
    key = 2 * np.unique(-observations.time, return_inverse=True)[1] + observations.y.astype(
        np.int64
    )
    stratum = 0 * key if observations.stratum is None else observations.stratum
    order = np.lexsort((key, stratum))
    counts = np.zeros(2)
    for rows in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        levels, rank = np.unique(link[rows].round(LINK_DECIMALS), return_inverse=True)
        counts += count_pairs(
            key[rows], rank, observations.weights[rows], np.zeros(levels.size + 1)
        )
    return float(counts[0] / counts[1]) if counts[1] else np.nan
