"""How far the terms that a search missed have shrunk the others' odds or hazard ratios.

A ratio shrinks toward 1 when any predictor is left out, confounder or not, by about the share of
variance that it would explain. The tests of the terms left out understate that share, since a term
is missed just when its test falls short. So the sizes of effects are learnt from all the tests
together, by maximum likelihood over their mixture (Kiefer and Wolfowitz 1956), and each term left
out counts by its posterior size.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, hyp0f1

from ssdstats.arrays import Array

_SIZES = np.arange(8.0)  # in standard errors; no search misses more
_LEAST_P = 1e-12  # that of the largest size
_MIXING_STEPS = 200
_MOST_SHARE = 0.6


def posterior_of_sizes(p: Array, df: Array) -> Array:
    """For each chi-square test, the probability of each size: (tests, sizes)."""
    statistics = chdtri(df, np.maximum(p, _LEAST_P))[:, None]
    # The noncentral density, over the central one.
    ratios = np.exp(-(_SIZES**2) / 2) * hyp0f1(df[:, None] / 2, statistics * _SIZES**2 / 4)
    prior = np.full(_SIZES.size, 1 / _SIZES.size)
    for _ in range(_MIXING_STEPS):
        prior *= (1 / (ratios @ prior)) @ ratios / p.size
    return ratios * prior / (ratios @ prior)[:, None]


class MissedShare(NamedTuple):
    mean: float
    error: float

    @classmethod
    def of(cls, p: Array, df: Array, is_left_out: Array, unit: float) -> MissedShare:
        """From every term's test. `unit` is the share of an effect of one standard error."""
        posterior = posterior_of_sizes(p, df)[is_left_out]
        # The number missed at each size is itself estimated, so it varies as a count does.
        counts = posterior.sum(axis=0)
        return cls(min(unit * counts @ _SIZES**2, _MOST_SHARE), unit * np.sqrt(counts @ _SIZES**4))

    def upper_end(self, estimate: Array, end: Array, quantile: float) -> Array:
        """An interval's upper end, undoing the shrinkage. One under 0 stays, as its test does.

        The share's error is allowed for by the delta method, to this normal quantile.
        """
        moved = end.copy()
        at = np.flatnonzero((end > 0) & np.isfinite(end))
        doubt = quantile * self.error * end[at] / (1 - self.mean)
        unshrunk = (estimate[at] + np.hypot(end[at] - estimate[at], doubt)) / (1 - self.mean)
        moved[at] = np.minimum(unshrunk, end[at] / (1 - _MOST_SHARE))
        return moved
