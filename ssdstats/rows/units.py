"""Resampling schemes. A row of weight w is w rows, and a sample is a new count for each row."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError

MOST_UNITS = 10**8


def check_units(weights: Array) -> None:
    if weights.sum() > MOST_UNITS:
        raise SsdError(
            f"Resampling treats weights as repeated rows, and takes at most {MOST_UNITS:,}; "
            f"these weights sum to {weights.sum():,.0f}."
        )


def effective_rows(weights: Array, frequency: Array) -> float:
    """Kish's number of equal rows that would tell as much. A row's repeats share its weight."""
    return float(weights.sum() ** 2 / np.sum(weights**2 / frequency))


class Fold(NamedTuple):
    shuffle: int  # a seed, which the folds of one round share
    number: int
    of: int


def make_folds(count: int, of: int, rng: np.random.Generator) -> list[Fold]:
    """`count` folds, reshuffling after every `of`."""
    shuffles = rng.integers(2**63, size=-(-count // of)).tolist()
    return [Fold(shuffles[k // of], k % of, of) for k in range(count)]


@dataclass(frozen=True, eq=False)
class Units:
    """What is drawn, by stratum: the row of every observation, or else whole clusters."""

    strata: tuple[Array, ...]
    frequency: Array  # of the rows
    cluster: Array | None = None  # of each row, numbered from 0

    @classmethod
    def of(cls, frequency: Array, events: Array | None = None) -> Units:
        check_units(frequency)
        row = np.repeat(np.arange(frequency.size), frequency.astype(np.int64))
        if events is None:
            return cls((row,), frequency)
        return cls((row[events[row] > 0], row[events[row] == 0]), frequency)

    @classmethod
    def of_clusters(cls, cluster: Array, frequency: Array, events: Array | None) -> Units:
        """Clusters with any event are one stratum."""
        any_event = None if events is None else np.bincount(cluster, events)
        return cls(cls.of(np.ones(cluster.max() + 1), any_event).strata, frequency, cluster)

    def count(self, units: Array, times: Array | None = None) -> Array:
        """How often each row appears among these units, each taken once or so many times."""
        counts = np.bincount(units, times, self.frequency.size).astype(float)
        return counts if self.cluster is None else counts[self.cluster] * self.frequency

    def shuffled(self, rng: np.random.Generator) -> Array:
        """All units in random order within strata; every k-th of them is a stratified share."""
        return np.concatenate([rng.permutation(stratum) for stratum in self.strata])

    def split(self, fold: Fold) -> tuple[Array, Array]:
        """The counts outside a fold, and inside it."""
        order = self.shuffled(np.random.default_rng(fold.shuffle))
        held = self.count(order[fold.number :: fold.of])
        return self.count(order) - held, held

    def bootstrap(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """The counts in a stratified bootstrap sample, and of the observations it leaves out."""
        units = np.concatenate(self.strata)
        times = np.concatenate(
            [
                np.bincount(rng.integers(s.size, size=s.size), minlength=s.size)
                for s in self.strata
                if s.size
            ]
        )
        return self.count(units, times), self.count(units[times == 0])


@dataclass(frozen=True, eq=False)
class Blocks:
    """Parts of a sample that are independent: its clusters, or else each repeat of each row."""

    block: Array | None  # of each row; None if the rows are the blocks
    repeats: Array  # of each block
    weights: Array  # of each row, within one repeat of its block

    @property
    def size(self) -> int:
        return round(self.repeats.sum())

    def sums(self, values: Array) -> Array:
        """From (columns, rows) to weighted sums, (columns, blocks)."""
        weighted = values * self.weights
        if self.block is None:
            return weighted
        order, starts = self._runs
        return np.add.reduceat(weighted if order is None else weighted[:, order], starts, axis=1)

    @cached_property
    def _runs(self) -> tuple[Array | None, Array]:
        """The order that brings each block's rows together, if needed, and where each starts."""
        assert self.block is not None
        sizes = np.bincount(self.block)
        is_sorted = (self.block[1:] >= self.block[:-1]).all()
        return None if is_sorted else np.argsort(self.block), sizes.cumsum() - sizes

    def to_rows(self, values: Array) -> Array:
        """From (columns, blocks) to (columns, rows)."""
        return values if self.block is None else values[:, self.block]
