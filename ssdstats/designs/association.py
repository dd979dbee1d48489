"""How far the factors of a design of any levels are from independent.

A design here is (runs, factors) of codes, which number each factor's levels from 0.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array

ALIASED = 1 - 1e-9  # Cramer's V, squared or not, from which one factor determines another


def level_counts(codes: Array) -> Array:
    return codes.max(axis=0) + 1


def level_starts(counts: Array) -> Array:
    """With the levels numbered through all the factors, each one's first; and then their number."""
    return np.append(0, np.cumsum(counts))


def indicators(codes: Array, counts: Array) -> Array:
    """(runs, levels)."""
    starts = level_starts(counts)
    flags = np.zeros((len(codes), starts[-1]))
    np.put_along_axis(flags, codes + starts[:-1], 1.0, axis=1)
    return flags


def block_sums(matrix: Array, row_starts: Array, column_starts: Array) -> Array:
    """Each block starts where the last ends."""
    if column_starts.size < matrix.shape[1]:
        matrix = np.add.reduceat(matrix, column_starts, axis=1)
    return np.add.reduceat(matrix, row_starts) if row_starts.size < len(matrix) else matrix


class Contrasts(NamedTuple):
    """Helmert's: centred columns of mean square 1, orthogonal within each factor."""

    columns: Array
    df: Array  # how many each factor has

    @classmethod
    def of(cls, codes: Array) -> Contrasts:
        df = codes.max(axis=0)
        own = np.repeat(codes, df, axis=1)
        level = 1 + np.arange(df.sum()) - np.repeat(level_starts(df)[:-1], df)
        at, below = own == level, own < level
        columns = at / at.mean(axis=0) - below / below.mean(axis=0)
        return cls(columns / np.sqrt(np.mean(columns**2, axis=0)), df)

    @property
    def starts(self) -> Array:
        return level_starts(self.df)[:-1]

    def chi2(self, other: Contrasts) -> Array:
        """Pearson's, between each factor and each of the other's."""
        squares = (self.columns.T @ other.columns) ** 2
        return block_sums(squares, self.starts, other.starts) / len(self.columns)

    def cramers_v(self, other: Contrasts) -> Array:
        """For two factors of two levels, it is the size of their correlation."""
        most = len(self.columns) * np.minimum.outer(self.df, other.df)
        return np.sqrt(self.chi2(other) / most).round(12)


def least_squares_sum(total: Array | int, parts: Array | int) -> Array:
    """Of whole numbers that add up to `total`, which is when they differ by at most one."""
    share, rest = np.divmod(total, parts)
    return parts * share**2 + rest * (2 * share + 1)


def chi2_bound(runs: int, counts: Array, balanced: bool) -> float:
    """On the sum of Pearson's chi-square over all pairs of factors.

    It is Liu and Lin's (2009), which needs no balance. With exact balance, a pair whose cells
    cannot all hold the same number of runs has a floor of its own.
    """
    df = int(np.sum(counts - 1))
    bound = max(runs * df * (df / (runs - 1) - 1) / 2, 0.0)
    if not balanced or (runs % counts).any():
        return bound
    cells = np.outer(counts, counts)[np.triu_indices(counts.size, 1)]
    return max(bound, float(np.sum(cells * least_squares_sum(runs, cells) / runs - runs)))


def repeated_runs(codes: Array) -> int:
    return len(codes) - len({run.tobytes() for run in codes})


def unavoidable_repeats(runs: int, counts: Sequence[int] | Array) -> int:
    return max(runs - math.prod(map(int, counts)), 0)


def all_runs(counts: Sequence[int] | Array) -> Array:
    """The full factorial."""
    return np.indices(tuple(counts)).reshape(len(counts), -1).T


def two_level_codes(signs: Array) -> Array:
    return (signs > 0).astype(np.int64)
