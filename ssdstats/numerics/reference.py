"""Reference distributions, for a variance that is estimated on some degrees of freedom or known."""

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtrit

from ssdstats.arrays import Array

_AS_GOOD_AS_KNOWN = 1e10  # degrees of freedom


def tail(statistic: Array | float, tested: Array | float, df: Array | float) -> Array:
    """The p-value of a Wald or likelihood-ratio statistic: from F, or chi-square if df is inf."""
    statistic = np.maximum(statistic, 0.0)
    tested = np.maximum(tested, 1)
    known = np.isinf(df)
    if known.all():
        return chdtrc(tested, statistic)
    estimated = fdtrc(tested, np.minimum(df, _AS_GOOD_AS_KNOWN), statistic / tested)
    return np.where(known, chdtrc(tested, statistic), estimated)


def quantile(probability: float, df: Array | float) -> Array:
    """Of an estimate's error, in standard errors."""
    return stdtrit(np.minimum(df, _AS_GOOD_AS_KNOWN), probability)
