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

    @property
    def scarcest(self) -> int:
        return min(stratum.size for stratum in self.strata)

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


def in_order(values: Array, weights: Array) -> tuple[Array, Array]:
    """The values ascending, and the weight up to and including each."""
    if weights.min() == weights.max():
        return np.sort(values), weights[0] * np.arange(1, values.size + 1)
    order = np.argsort(values)
    return values[order], np.cumsum(weights[order])


def weighted_quantiles(values: Array, weights: Array, levels: Array, upper: bool = False) -> Array:
    """The smallest values with at least (or with `upper`, more than) these shares at or below."""
    ordered, below = in_order(values, weights)
    wanted = np.round(levels * below[-1], 6)
    return ordered[np.searchsorted(below, wanted, side="right" if upper else "left")]


def weighted_median(values: Array, weights: Array) -> float:
    half = np.array([0.5])
    return float(np.mean([weighted_quantiles(values, weights, half, up) for up in (False, True)]))
