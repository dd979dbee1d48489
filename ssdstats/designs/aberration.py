"""Aliasing with interactions: measuring it, and choosing columns that have little."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.association import Contrasts, block_sums, indicators, level_counts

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


def least_aberrant(
    pool: Array, start: Array, rng: np.random.Generator, is_regular: bool = False
) -> Array:
    """As many of the pool's columns as `start` names, by exchanges from there and from others.

    They repeat the fewest runs, and then have the least power sums. In a regular design every run
    has the same similarities to the rest, so the first stands for all.
    """
    runs, size = pool.shape
    first, second = np.triu_indices(runs, 1)
    if is_regular:
        first, second = first[: runs - 1], second[: runs - 1]
    coincide = np.ascontiguousarray((pool[first] == pool[second]).T, float)
    agreements = np.arange(start.size + 1.0)
    centred = agreements * level_counts(pool)[0] - start.size
    costs = np.column_stack([agreements == start.size, *(centred**power for power in _POWERS)])
    rises = np.diff(costs, axis=0)
    steps = int(_EFFORT / (coincide.size * costs.shape[1] + _OVERHEAD))
    found: list[tuple[tuple[float, ...], Array]] = []
    while steps > 0 and len(found) < _MOST_STARTS:
        chosen = rng.permutation(size)[: start.size] if found else start.copy()
        shared = coincide[chosen].sum(axis=0).astype(np.int64)
        unchanged = 0
        while unchanged < chosen.size and steps > 0:
            place = steps % chosen.size
            shared -= coincide[chosen[place]].astype(np.int64)
            options = np.setdiff1d(np.arange(size), chosen, assume_unique=True)
            options = np.append(chosen[place], rng.permutation(options))  # It wins a tie.
            best = options[np.lexsort((coincide @ rises[shared])[options].T[::-1])[0]]
            unchanged = unchanged + 1 if best == chosen[place] else 0
            chosen[place] = best
            shared += coincide[best].astype(np.int64)
            steps -= 1
        found.append((tuple(costs[shared].sum(axis=0)), chosen))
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
