"""How far the terms that a search missed have shrunk the others' odds or hazard ratios.

A ratio shrinks toward 1 when any predictor is left out, confounder or not, by about the share of
variance that it would explain. The tests of the terms left out understate that share, since a term
is missed just when its test falls short. So the sizes of effects are learnt from all the tests
together, by maximum likelihood over their mixture (Kiefer and Wolfowitz 1956), and each term left
out counts by its posterior size.

A term that was left out is shrunk once more, since the others were chosen in part for how well
they stand in for it by chance. They take the share of its effect that the search's own degrees of
freedom are of the rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, gammaln, hyp0f1

from ssdstats.arrays import Array

_SIZES = np.arange(8.0)  # in standard errors; no search misses more
_LEAST_P = 1e-12  # that of the largest size
_MOST_CUT = 0.05  # a p-value; no search takes terms that show less
_MIXING_STEPS = 200
_MOST_SHARE = 0.6


def _density_ratios(statistics: Array, df: Array) -> Array:
    """The noncentral chi-square density over the central one: (tests, sizes)."""
    return np.exp(-(_SIZES**2) / 2) * hyp0f1(df[:, None] / 2, statistics[:, None] * _SIZES**2 / 4)


def posterior_of_sizes(p: Array, df: Array) -> Array:
    """For each chi-square test, the probability of each size: (tests, sizes)."""
    ratios = _density_ratios(chdtri(df, np.maximum(p, _LEAST_P)), df)
    prior = np.full(_SIZES.size, 1 / _SIZES.size)
    for _ in range(_MIXING_STEPS):
        prior *= (1 / (ratios @ prior)) @ ratios / p.size
    return ratios * prior / (ratios @ prior)[:, None]


def search_df(p: Array, df: Array, posterior: Array, count: int) -> float:
    """What picking the `count` best of these tests costs, beyond the coefficients picked.

    By Stein's lemma that is twice the cut, times the density of the statistics there (Tibshirani
    2015). It is large where many effects are about as strong as the weakest one picked.
    """
    if not 0 < count < p.size:
        return 0.0
    cut = chdtri(df, np.clip(np.sort(p)[count - 1], _LEAST_P, _MOST_CUT))
    central = np.exp(df / 2 * np.log(cut / 2) - cut / 2 - gammaln(df / 2))  # times the cut
    return float(2 * central @ np.sum(posterior * _density_ratios(cut, df), axis=1))


class MissedShare(NamedTuple):
    mean: float
    error: float

    @classmethod
    def of(cls, posterior: Array, unit: float) -> MissedShare:
        """Given the sizes of the terms left out. One of a standard error has the share `unit`."""
        # The number missed at each size is itself estimated, so it varies as a count does.
        counts = posterior.sum(axis=0)
        return cls(min(unit * counts @ _SIZES**2, _MOST_SHARE), unit * np.sqrt(counts @ _SIZES**4))

    def plus(self, share: float) -> MissedShare:
        return self._replace(mean=min(self.mean + share, _MOST_SHARE))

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
