"""Aliasing with interactions: measuring it, and choosing columns that have little."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ssdstats.arrays import Array
from ssdstats.designs.association import Contrasts, block_sums, indicators, level_counts
from ssdstats.kernels.exchanges import exchange_columns

_POWERS = (2, 3, 4, 5, 6)
_EFFORT = 6e8  # operations in one choice of columns
_OVERHEAD = 1e5  # of a step, in the same units
_MOST_STARTS = 40
_MOST_OPERATIONS = 3e10  # in measuring aliasing
_MOST_PAIRED = 1500  # distinct runs
_LONGEST_WORD = 12
_NO_WORDS = 1e-7


def moments(codes: Array) -> tuple[float, ...]:
    """Aliasing among three factors, four and five: less is better.

    Power sums of the runs' similarities rank as the generalized word length pattern does (Xu 2003).
    """
    counts = level_counts(codes)
    flags = indicators(codes, counts)
    similarity = (flags * np.repeat(counts, counts)) @ flags.T - counts.size
    cubes = similarity * similarity * similarity
    return (
        float(cubes.sum()),
        float(np.vdot(cubes, similarity)),
        float(np.vdot(cubes, similarity**2)),
    )


def _coincidences(pool: Array, is_regular: bool) -> Array:
    """For each column and pair of runs, whether they have the same level.

    In a regular design every run has the same similarities to the rest, so one stands for all.
    """
    runs, size = pool.shape
    codes = np.ascontiguousarray(pool.T, np.uint8)
    if is_regular:
        return codes[:, :1] == codes[:, 1:]
    # Around a circle, the runs that are up to halfway further on. Opposite ones would count twice.
    later = sliding_window_view(np.tile(codes, 2), runs, axis=1)[:, 1 : runs // 2 + 1]
    return (codes[:, None] == later).reshape(size, -1)[:, : math.comb(runs, 2)]


def _packed(flags: Array) -> Array:
    """Along the last axis, as the bits of whole words."""
    bits = np.packbits(flags, axis=-1)
    words = np.zeros((*bits.shape[:-1], math.ceil(bits.shape[-1] / 8)), np.uint64)
    words.view(np.uint8)[..., : bits.shape[-1]] = bits
    return words


def least_aberrant(
    pool: Array, start: Array, rng: np.random.Generator, is_regular: bool = False
) -> Array:
    """As many of the pool's columns as `start` names, by exchanges from there and from others.

    They repeat the fewest runs, and then have the least power sums.
    """
    size = pool.shape[1]
    coincide = _coincidences(pool, is_regular)
    pairs = coincide.shape[1]
    columns, every_pair = _packed(coincide), _packed(np.ones(pairs, bool))
    agreements = np.arange(start.size + 1.0)
    centred = agreements * level_counts(pool)[0] - start.size
    costs = np.column_stack([agreements == start.size, *(centred**power for power in _POWERS)])
    steps = int(_EFFORT / (coincide.size * costs.shape[1] + _OVERHEAD))
    found: list[tuple[tuple[float, ...], Array]] = []
    while steps > 0 and len(found) < _MOST_STARTS:
        chosen = rng.permutation(size)[: start.size] if found else start.copy()
        classes = np.zeros((start.size + 1, every_pair.size), np.uint64)
        classes[0] = every_pair
        steps = exchange_columns(columns, costs, chosen, classes, steps, rng)
        found.append((tuple(np.bitwise_count(classes).sum(axis=1) @ costs), chosen))
    return pool[:, min(found, key=lambda own: own[0])[1] if found else start]


def interaction_aliasing(contrasts: Contrasts) -> float:
    """The most that a main effect shares with an interaction of two other factors, from 0 to 1.

    For balanced two-level factors it is the mean of their product. NaN if there are too many.
    """
    columns, df = contrasts
    if df.size < 3 or columns.size * columns.shape[1] ** 2 > _MOST_OPERATIONS:
        return np.nan
    starts = contrasts.starts
    largest = 0.0
    for a in range(df.size - 2):
        later = columns[:, starts[a + 1] :]
        own = columns[:, starts[a] : starts[a + 1]].T
        squares = np.sum(((later.T * own[:, None]) @ later / len(columns)) ** 2, axis=0)
        places = starts[a + 1 :] - starts[a + 1]
        fewest = np.minimum(df[a], np.minimum.outer(df[a + 1 :], df[a + 1 :]))
        largest = max(largest, np.triu(block_sums(squares, places, places) / fewest, 1).max())
    return min(round(float(np.sqrt(largest)), 12), 1.0)


def resolution(codes: Array) -> int | None:
    """The fewest factors whose combinations of levels are not all equally common.

    None for a full factorial, and if there are too many runs to tell.
    """
    distinct, copies = np.unique(codes, axis=0, return_counts=True)
    if len(distinct) > _MOST_PAIRED:
        return None
    shares = copies / len(codes)
    # Sums over all sets of k factors, for each two runs (Xu and Wu 2001).
    words = np.zeros((min(codes.shape[1], _LONGEST_WORD) + 1, len(distinct), len(distinct)))
    words[0] = 1
    for column, count in zip(distinct.T, level_counts(codes), strict=True):
        words[1:] += words[:-1] * (count * (column[:, None] == column) - 1)
    lengths = np.flatnonzero(words[1:] @ shares @ shares > _NO_WORDS)
    return int(lengths[0]) + 1 if lengths.size else None
