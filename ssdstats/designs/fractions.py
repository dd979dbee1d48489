"""Orthogonal designs for when runs are ample, chosen to keep interactions off the main effects."""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.constructions import orthogonal_columns
from ssdstats.designs.criteria import aberration

_TRIES = 60


def _generators(basic: int, factors: int, resolution: int) -> list[int] | None:
    """Columns as sets of basic factors, in bits, with no word shorter than `resolution`.

    Each is the first that is not a product of too few earlier ones. That gives a lexicode, and
    up to 256 runs no regular fraction holds more factors.
    """
    words = np.arange(1 << basic)
    shortest = np.bitwise_count(words)  # the fewest chosen columns whose product is each word
    # Products of an odd number of factors never make a word of three, so they go first.
    order = np.argsort(shortest % 2 == 0, kind="stable") if resolution <= 4 else words
    columns = [1 << k for k in range(min(basic, factors))]
    while len(columns) < factors:
        usable = order[shortest[order] >= resolution - 1]
        if not usable.size:
            return None
        columns.append(int(usable[0]))
        shortest = np.minimum(shortest, 1 + shortest[words ^ usable[0]])
    return columns


def regular_fraction(n: int, m: int) -> Array:
    """The fraction of highest resolution, for a power of two runs and fewer factors."""
    basic = n.bit_length() - 1
    attempts = (_generators(basic, m, resolution) for resolution in range(basic + 1, 2, -1))
    columns = next(found for found in attempts if found is not None)
    lows = np.bitwise_count(~np.arange(n)[:, None] & np.array(columns))
    return np.where(lows % 2, -1, 1)


def orthogonal_design(n: int, m: int, rng: np.random.Generator) -> tuple[str, Array] | None:
    """The best orthogonal design that a construction gives, with its name."""
    if m >= n or n % 4:
        return None
    if n.bit_count() == 1:
        return "full factorial" if 2**m <= n else "regular fraction", regular_fraction(n, m)
    options = []
    if (block := orthogonal_columns(n)) is not None:
        options.append(("Hadamard", block))
    if 2 * m <= n and (half := orthogonal_columns(n // 2)) is not None:
        half = np.column_stack([half, np.ones(n // 2, int)])
        options.append(("folded Hadamard", np.vstack([half, -half])))
    choices = [
        (name, (rng.permutation(columns, axis=1) if attempt else columns)[:, :m])
        for name, columns in options
        for attempt in range(_TRIES)
    ]
    if m < n.bit_length() and n % 2**m == 0:
        choices.append(("full factorial", np.tile(regular_fraction(2**m, m), (n // 2**m, 1))))
    return min(choices, key=lambda choice: aberration(choice[1]), default=None)
