"""The statistics of tables with given margins, under independence: all of them, or a sample."""

import math
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy
lazy from scipy.stats import random_table

from ssdstats.arrays import Array
from ssdstats.kernels.tables import hypergeometric
from ssdstats.numerics.contingency import associate

Margins = tuple[tuple[int, ...], tuple[int, ...]]

_MOST_LISTED = 50_000  # tables
_LEAST_CHANCE = 1e-12  # of a 2x2 table that is listed
_SAMPLED_CELLS = 2e5
_DRAWS = (499, 9999)  # the fewest and the most
_BATCH_CELLS = 10**6


class Null(NamedTuple):
    statistic: Array
    chance: Array | None  # of each value; None if they are a random sample


def margins_of(table: Array) -> Margins:
    """Sorted, so that the tables drawn do not depend on the order of the levels."""
    rows, columns = (table.sum(axis=axis).astype(np.int64).tolist() for axis in (1, 0))
    return tuple(sorted(filter(None, rows))), tuple(sorted(filter(None, columns)))


def cell_terms(statistic: str, counts: Array, expected: Array) -> Array:
    """What each cell adds to "g", "pearson" or "improbability", which orders Fisher's test."""
    if statistic == "g":
        return 2 * xlogy(counts, counts / expected)
    if statistic == "pearson":
        return (counts - expected) ** 2 / expected
    return gammaln(counts + 1)


@lru_cache(maxsize=256)
def null_of(margins: Margins, statistic: str) -> Null:
    rows, columns = margins if len(margins[1]) == 2 else margins[::-1]
    if len(rows) == len(columns) == 2 and statistic == "g":
        return _two_by_two(rows, columns)
    tables = math.prod(min(row, columns[0]) + 1 for row in rows[:-1])
    if len(columns) == 2 and tables <= _MOST_LISTED:
        return _listed(rows, columns, statistic)
    return _sampled(margins, statistic)


def _two_by_two(rows: tuple[int, ...], columns: tuple[int, ...]) -> Null:
    row, column, total = float(rows[0]), float(columns[0]), float(sum(rows))
    first, chance = hypergeometric(row, column, total)
    likely = np.flatnonzero(chance > _LEAST_CHANCE)
    a = first + likely
    cells = np.column_stack([a, row - a, column - a, total - row - column + a])
    return Null(associate(cells.reshape(-1, 2, 2)).g, chance[likely])


def _listed(rows: tuple[int, ...], columns: tuple[int, ...], statistic: str) -> Null:
    """Of two columns. The first cell of each row but the last is free, and settles the rest."""
    shares = np.array(columns)[:, None] / sum(columns)
    free = [np.arange(min(row, columns[0]) + 1) for row in rows[:-1]]
    last = columns[0] - reduce(np.add.outer, free).ravel()
    possible = (last >= 0) & (last <= rows[-1])
    last = last[possible]
    lowest = last.min()

    def summed(name: str) -> Array:
        *parts, of_last = (
            cell_terms(name, np.array([first, row - first]), row * shares).sum(axis=0)
            for row, first in zip(rows, [*free, np.arange(lowest, last.max() + 1)], strict=True)
        )
        return reduce(np.add.outer, parts).ravel()[possible] + of_last[last - lowest]

    improbability = summed("improbability")
    chance = np.exp(improbability.min() - improbability)
    return Null(summed(statistic), chance / chance.sum())


def _sampled(margins: Margins, statistic: str) -> Null:
    """A fixed seed keeps the sample repeatable."""
    cells = len(margins[0]) * len(margins[1])
    draws = int(np.clip(_SAMPLED_CELLS // cells, *_DRAWS))
    batch = max(1, min(draws, _BATCH_CELLS // cells))
    distribution = random_table(*margins, seed=np.random.default_rng(0))
    expected = distribution.mean()
    parts = []
    for first in range(0, draws, batch):
        tables = distribution.rvs(min(batch, draws - first))
        terms = cell_terms(statistic, tables, expected).reshape(len(tables), cells)
        parts.append(terms @ np.ones(cells))  # A sum over so short an axis is slower.
    return Null(np.concatenate(parts), None)
