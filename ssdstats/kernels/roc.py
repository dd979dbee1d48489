"""ROC curves of many small rankings at once."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import kernel


@kernel
def rank_quality(scores: Array, active: Array, auc: Array, curves: Array) -> None:
    """For each row of `scores`, the AUC for its active factors, and its ROC curve.

    Row r of `curves` gets the true positive rate at evenly spaced false positive rates from 0
    to 1; ties are joined by straight lines. Without both kinds of factor, the AUC is NaN.
    """
    steps = curves.shape[1] - 1
    for r in range(len(scores)):
        row, flags, curve = scores[r], active[r], curves[r]
        hits = 0
        for j in range(row.size):
            hits += flags[j]
        for g in range(steps + 1):
            curve[g] = 0.0
        others = row.size - hits
        total = 0.0
        for j in range(row.size if others else 0):
            if flags[j]:
                above = level = 0
                for k in range(row.size):
                    above += (row[k] > row[j]) & (not flags[k])
                    level += (row[k] == row[j]) & (not flags[k])
                total += 1 - (above + level / 2) / others
                # This factor is found as the false positives go from `above` to `above + level`.
                start, slope = above * steps / others, others / (steps * max(level, 1e-9))
                for g in range(steps + 1):
                    curve[g] += min(max((np.int32(g) - start + 1e-9) * slope, 0.0), 1.0) / hits
        auc[r] = total / hits if hits and others else np.nan
