"""Resampling schemes. A row of weight w is w rows, and a sample is a new count for each row."""

from dataclasses import dataclass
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
    """The row of every observation, by stratum."""

    strata: tuple[Array, ...]
    rows: int

    @classmethod
    def of(cls, weights: Array, events: Array | None = None) -> "Units":
        check_units(weights)
        row = np.repeat(np.arange(weights.size), weights.astype(np.int64))
        if events is None:
            return cls((row,), weights.size)
        return cls((row[events[row] > 0], row[events[row] == 0]), weights.size)

    def count(self, units: Array) -> Array:
        return np.bincount(units, minlength=self.rows).astype(float)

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
            [np.bincount(rng.integers(s.size, size=s.size), minlength=s.size) for s in self.strata]
        )
        return np.bincount(units, times, self.rows), self.count(units[times == 0])
