"""Orthogonal designs for when runs are ample, chosen to keep interactions off the main effects."""

from collections.abc import Iterator

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.aberration import least_aberrant, moments
from ssdstats.designs.association import all_runs, repeated_runs, two_level_codes
from ssdstats.designs.constructions import orthogonal_columns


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


def _regular_fraction(n: int, m: int, rng: np.random.Generator) -> Array:
    """For a power of two runs. It starts from the highest resolution, which exchanges then keep."""
    basic = n.bit_length() - 1
    attempts = (_generators(basic, m, resolution) for resolution in range(basic + 1, 2, -1))
    words = next(found for found in attempts if found is not None)
    pool = 1 - np.bitwise_count(~np.arange(n)[:, None] & np.arange(1, n)).astype(np.int64) % 2
    return least_aberrant(pool, np.array(words) - 1, rng, is_regular=True)


def _orthogonal_codes(n: int, m: int, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    copies, rest = divmod(n, 2**m)
    factorials = np.tile(all_runs([2] * m), (copies, 1)) if copies else None
    if factorials is not None and not rest:
        yield "full factorial", factorials
        return
    if n.bit_count() == 1:
        yield "regular fraction", _regular_fraction(n, m, rng)
        return
    if factorials is not None and (fraction := orthogonal_design(rest, m, rng)):
        yield "full factorial and a fraction", np.vstack([factorials, two_level_codes(fraction[1])])
    if (block := orthogonal_columns(n)) is not None:
        yield "Hadamard", least_aberrant(two_level_codes(block), np.arange(m), rng)
    if 2 * m <= n and (half := orthogonal_columns(n // 2)) is not None:
        half = np.column_stack([half, np.ones(n // 2, int)])
        folded = two_level_codes(np.vstack([half, -half]))
        yield "folded Hadamard", least_aberrant(folded, np.arange(m), rng)


def orthogonal_design(n: int, m: int, rng: np.random.Generator) -> tuple[str, Array] | None:
    """The best that a construction gives, with its name: fewest repeats, then least aberration."""
    options = list(_orthogonal_codes(n, m, rng)) if m < n and n % 4 == 0 else []
    if not options:
        return None
    name, codes = min(options, key=lambda own: (repeated_runs(own[1]), moments(own[1])))
    return name, 2 * codes - 1
