"""Design effects for tests of independence: of clusters, sampling weights and extra variation.

Pearson's statistic is the squared length of a sum over rows, each of which adds its centred
indicators of level times those of class. Its variance under independence says what to divide it
by, and its shape gives the degrees of freedom (Rao and Scott 1984).
"""

import math

import numpy as np
lazy from scipy.sparse import csr_array

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.numerics.contingency import Correction
from ssdstats.numerics.dispersion import detected
from ssdstats.rows.observations import Observations
from ssdstats.rows.units import Blocks

_MOST_CELLS = 2000
_LEAST_EFFECT = 1e-9


def _renumbered(codes: Array) -> tuple[Array, int]:
    used = np.bincount(codes) > 0
    return (used.cumsum() - 1)[codes], int(used.sum())


def _metric(codes: Array, weights: Array) -> Array:
    """The inner products of centred indicators, under which Pearson's statistic is a length."""
    return np.diag(weights.sum() / np.bincount(codes, weights)) - 1


class _Rows:
    """The rows in which a term is present, with weights that sum to their count."""

    def __init__(self, present: Array, blocks: Blocks, count: float) -> None:
        self.block = np.flatnonzero(present) if blocks.block is None else blocks.block[present]
        self.repeats = blocks.repeats
        weights = blocks.weights[present]
        self.in_block = weights * (count / (weights @ self.repeats[self.block]))
        self.weights = self.in_block * self.repeats[self.block]

    def products(self, codes: Array, size: int) -> Array:
        """Of each block's weights by code with themselves, summed over the blocks."""
        values = self.in_block * np.sqrt(self.repeats[self.block])
        sums = csr_array((values, (self.block, codes)), shape=(self.repeats.size, size))
        return (sums.T @ sums).toarray()


def design_correction(levels: Array, classes: Array, blocks: Blocks, counts: Array) -> Correction:
    """`levels` is -1 where the term is missing, and `counts` are the rows' outcomes."""
    present = levels >= 0
    total = float(counts[present].sum())
    if not total:
        return Correction()
    x, height = _renumbered(levels[present])
    y, width = _renumbered(classes[present])
    df = (height - 1) * (width - 1)
    if not df:
        return Correction()
    if height * width > _MOST_CELLS:
        raise SsdError(
            f"With cluster= or sampling_weights=, a table has at most {_MOST_CELLS:,} cells, not "
            f"{height:,} by {width:,}. Merge some levels."
        )
    rows = _Rows(present, blocks, total)
    metrics = _metric(x, rows.weights), _metric(y, rows.weights)
    products = rows.products(x * width + y, height * width)
    variance = products @ np.kron(*metrics) / total
    trace = max(np.trace(variance), _LEAST_EFFECT)
    shape_df = np.clip(trace**2 / max(np.sum(variance * variance.T), _LEAST_EFFECT**2), 1, df)

    # A rare level without an event shows no variance of its own. So the effect is at least what
    # the likeness of levels within blocks, and that of classes, would make it.
    squares = rows.weights**2 / counts[present]
    pairs = products.sum() - squares.sum()
    alone = [squares @ metric.diagonal()[own] for own, metric in zip((x, y), metrics, strict=True)]
    by_cell = products.reshape(height, width, height, width)
    margins = by_cell.sum(axis=(1, 3)), by_cell.sum(axis=(0, 2))
    shared = [np.sum(margins[k] * metrics[k]) - alone[k] for k in range(2)]
    least = alone[1] * (height - 1)
    if pairs > _LEAST_EFFECT * total:
        least += shared[0] * shared[1] / pairs
    return Correction(max(trace, least / total) / df, float(shape_df), math.inf)


def dispersion_correction(levels: Array, observations: Observations) -> Correction:
    """For successes out of trials, from how much the rows of one level differ."""
    present = levels >= 0
    if not present.any():
        return Correction()
    x, height = _renumbered(levels[present])
    if observations.dispersion is not None:
        return Correction(observations.dispersion, height - 1, math.inf)
    y, counts = observations.y[present], observations.counts[present]
    frequency = observations.frequency[present]
    trials = counts / frequency
    shares = (np.bincount(x, counts * y) / np.bincount(x, counts))[x]
    variance = shares * (1 - shares)
    squares = np.divide(trials * (y - shares) ** 2, variance, 0 * y, where=variance > 0)
    df = frequency.sum() - height
    if not detected(frequency @ squares, df):
        return Correction()
    # Where the rows' true rates differ, those of many trials are the most overdispersed.
    mean = max(np.average(squares, weights=frequency), np.average(squares, weights=counts))
    return Correction(mean * frequency.sum() / df, height - 1, df)
