"""Contingency tables of factors against a response, and measures of their association."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.columns import Columns
from ssdstats.kernels.tables import count
from ssdstats.numerics.columns import column_values, pick_columns

_MOST_CELLS = 10**8
_EMPTY = 1e-30  # stands in for a count of 0, which is then multiplied by it
_FIXED_POINT = 2.0**28  # The kernel adds whole numbers, so fractional weights are scaled by this.
_MOST_COUNTERS = 4096  # for a bundle of columns, so that they stay in the cache
_ROWS_PER_COUNTER = 100
_COPIES = 8  # of each counter, where there is room; a power of two
_BLOCK = 2048  # rows
_WORTH_MERGING = 200  # tables
_EXACT_BITS = 52  # of a float, in which a table's cells are packed as its key


class Association(NamedTuple):
    """One value per table. Entropies are in bits; empty rows and columns do not count."""

    n: Array
    entropy: Array
    response_entropy: Array
    gain: Array
    su: Array
    pearson: Array
    g: Array
    df: Array
    least_expected: Array


def _ordered_sum(values: Array) -> Array:
    """Sum each row in sorted order, so that tables equal up to relabelling tie exactly."""
    rows = values.reshape(len(values), math.prod(values.shape[1:]))
    return np.sort(rows, axis=1).cumsum(axis=1)[:, -1]


def associate(tables: Array) -> Association:
    """Measure tables of counts, (tables, levels, classes)."""
    rows, columns = tables.sum(axis=2), tables.sum(axis=1)
    n = rows.sum(axis=1)
    total = np.maximum(n, 1.0)
    bits = total * math.log(2)
    entropy, response_entropy = (
        _ordered_sum(margin * np.log(total[:, None] / np.maximum(margin, _EMPTY))) / bits
        for margin in (rows, columns)
    )
    margins = rows[:, :, None] * columns[:, None, :]
    scaled = tables * total[:, None, None]
    divisor = np.maximum(margins, _EMPTY)
    half_g = np.maximum(_ordered_sum(tables * np.log(np.maximum(scaled, _EMPTY) / divisor)), 0.0)
    gain = half_g / bits
    su = np.minimum(2 * gain / np.maximum(entropy + response_entropy, 1e-300), 1.0)
    pearson = _ordered_sum((scaled - margins) ** 2 / divisor) / total
    df = np.maximum((rows > 0).sum(axis=1) - 1, 0) * np.maximum((columns > 0).sum(axis=1) - 1, 0)
    least = np.where(margins > 0, margins, np.inf).min(axis=(1, 2)) / total
    return Association(n, entropy, response_entropy, gain, su, pearson, 2 * half_g, df, least)


class Correction(NamedTuple):
    """A table's statistic over `effect` and its df has an F distribution with these two."""

    effect: float = 1.0
    tested_df: float = 0.0  # 0 if the table needs no correction
    variance_df: float = math.inf


@dataclass(frozen=True, eq=False)
class Tables:
    """A table for each data set and factor. Each distinct table is held, and measured, once."""

    stacks: Sequence[Array]  # each (tables, levels, classes)
    index: Array  # (data sets, factors), into the stacks laid end to end
    corrections: Array | None = None  # (tables, 3), as in Correction; each table is then a stack
    # Of the tests run so far, by name and options.
    p_values: dict[tuple[object, ...], Array] = field(default_factory=dict)

    @cached_property
    def distinct(self) -> Association:
        parts = [associate(stack) for stack in self.stacks] or [associate(np.zeros((0, 1, 1)))]
        return (
            parts[0]
            if len(parts) == 1
            else Association(*map(np.concatenate, zip(*parts, strict=True)))
        )

    @cached_property
    def first(self) -> Association:
        """The measures of the first data set."""
        return Association(*(values[self.index[0]] for values in self.distinct))

    @cached_property
    def effective(self) -> Tables:
        """The simple random samples that would tell as much."""
        if self.corrections is None:
            return self
        pairs = zip(self.stacks, self.corrections[:, 0], strict=True)
        return Tables([(table / effect).round() for table, effect in pairs], self.index)

    def corrected(self, corrections: Sequence[Correction], counts: Array) -> Tables:
        """One table for each factor, with its correction, and scaled to sum to its count."""
        stacks = [self.table(position)[None] for position in self.index[0].tolist()]
        stacks = [own * (n / (own.sum() or 1)) for own, n in zip(stacks, counts, strict=True)]
        return Tables(stacks, np.arange(counts.size)[None], np.reshape(corrections, (-1, 3)))

    def table(self, position: int) -> Array:
        for stack in self.stacks:
            if position < len(stack):
                return stack[position]
            position -= len(stack)
        raise IndexError(position)


def side_by_side(parts: Sequence[Tables]) -> Tables:
    """The factors of several sets of tables, in one."""
    offsets = np.cumsum([0, *(sum(map(len, part.stacks)) for part in parts)])
    indices = [part.index + offset for part, offset in zip(parts, offsets, strict=False)]
    index = np.hstack([np.empty((1, 0), np.int64), *indices])
    corrections = [part.corrections for part in parts if part.corrections is not None]
    stacks = [stack for part in parts for stack in part.stacks]
    return Tables(stacks, index, np.concatenate(corrections) if corrections else None)


@dataclass(frozen=True, eq=False)
class Factors:
    """Discrete columns: a value's level is its excess over `low`, and is under `levels`."""

    store: Columns
    low: Array
    levels: Array
    weights: Array
    fractional: bool = False  # whether any of those may be

    def codes(self, j: int) -> Array:
        """Levels from 0, and -1 where missing."""
        return np.nan_to_num(column_values(self.store, j) - self.low[j], nan=-1).astype(np.int64)

    def pick(self, columns: Array) -> Factors:
        store = pick_columns(self.store, columns)
        return replace(self, store=store, low=self.low[columns], levels=self.levels[columns])

    def cross(self, classes: Array) -> Tables:
        """Tables against each row of `classes`. A class of -1 leaves that observation out."""
        weights = np.ceil(self.weights * _FIXED_POINT) if self.fractional else self.weights
        weights = weights.astype(np.int64)
        if classes.min() < 0:
            weights = weights * (classes >= 0).all(axis=0)
            classes = np.maximum(classes, 0)
        classes = np.ascontiguousarray(classes, np.int64)
        width = int(classes.max()) + 1
        if int(self.levels.sum()) * width * len(classes) > _MOST_CELLS:
            raise SsdError(
                f"Crossing factors of up to {self.levels.max():,} levels with {width:,} classes "
                f"needs over {_MOST_CELLS:,} cells. Leave out identifier-like columns."
            )
        stacks = []
        index = np.empty((len(classes), self.levels.size), np.int64)
        held = 0
        # Factors of like size are counted together, in tables padded to a power of two.
        padded = np.maximum(2 ** np.ceil(np.log2(self.levels)).astype(np.int64), 4)
        for size in set(padded.tolist()):
            group = np.flatnonzero(padded == size)
            tables = self._count(group, classes, weights, width)
            stack, place = _distinct(tables.reshape(-1, *tables.shape[2:]), weights)
            index[:, group] = held + place.reshape(len(classes), -1)
            stacks.append(stack / _FIXED_POINT if self.fractional else stack)
            held += len(stack)
        return Tables(stacks, index)

    def _count(self, group: Array, classes: Array, weights: Array, width: int) -> Array:
        """(data sets, factors, levels, classes). Many rows repay larger tables of counters."""
        levels = int(self.levels[group].max()) + 1
        room = min(weights.size // _ROWS_PER_COUNTER, _MOST_COUNTERS) // width
        copies = _COPIES if room >= _COPIES * levels else 1
        size = max(int(math.log(max(room // copies, 1), levels) + 1e-9), 1)
        padded = np.resize(group, -(-group.size // size) * size)
        counts = np.zeros(
            (len(classes), padded.size // size, levels**size, width, copies), np.int64
        )
        scratch = np.empty((2, _BLOCK), np.uint32)
        count(
            pick_columns(self.store, padded),
            self.low[padded],
            levels,
            classes,
            weights,
            counts,
            scratch,
        )
        joint = counts.sum(axis=-1, dtype=float).reshape(*counts.shape[:2], *[levels] * size, width)
        own = [
            joint.sum(axis=tuple(2 + other for other in range(size) if other != k))
            for k in range(size)
        ]
        return np.stack(own, axis=2).reshape(len(classes), -1, levels, width)[:, : group.size, :-1]


def _distinct(tables: Array, weights: Array) -> tuple[Array, Array]:
    """The tables without their repeats, if that pays, and each one's place among those."""
    cells = tables[0].size
    total = float(weights.sum())
    if len(tables) < _WORTH_MERGING or cells * math.log2(total + 1) > _EXACT_BITS:
        return tables, np.arange(len(tables))
    keys = tables.reshape(-1, cells) @ (total + 1) ** np.arange(cells)
    values = np.unique(keys)
    place = np.searchsorted(values, keys)
    example = np.empty(values.size, np.int64)
    example[place] = np.arange(keys.size)
    return tables[example], place
