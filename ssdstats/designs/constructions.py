"""Constructions of balanced two-level designs, (runs, factors)."""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.association import two_level_codes
from ssdstats.designs.criteria import most_balanced_columns
from ssdstats.designs.fields import residue_signs
from ssdstats.designs.stacking import copies_for, stacked

LARGEST_CYCLIC = 22


def circulant(row: Array) -> Array:
    places = np.arange(row.size)
    return row[(places[None] - places[:, None]) % row.size]


@cache
def orthogonal_columns(n: int) -> Array | None:
    """n - 1 balanced orthogonal columns: a Hadamard matrix by Paley's or Sylvester's method."""
    if n == 2:
        return np.array([[1], [-1]])
    if n % 4:
        return None
    if (signs := residue_signs(n - 1)) is not None:
        return np.vstack([signs + np.eye(n - 1, dtype=int), -np.ones(n - 1, int)])
    if n % 8 == 4 and (signs := residue_signs(n // 2 - 1)) is not None:
        conference = np.pad(signs, (1, 0), constant_values=1)
        conference[0, 0] = 0
        matrix = np.kron(conference, [[1, 1], [1, -1]]) + np.kron(
            np.eye(n // 2, dtype=int), [[1, -1], [-1, -1]]
        )
        return (matrix * matrix[:, :1])[:, 1:]
    if (half := orthogonal_columns(n // 2)) is not None:
        return np.kron([[1, 1], [1, -1]], np.column_stack([np.ones(n // 2, int), half]))[:, 1:]
    return None


def _rotations(words: Array, length: int) -> Iterator[Array]:
    for shift in range(length):
        yield ((words << shift) | (words >> (length - shift))) & ((1 << length) - 1)


@cache
def cyclic(n: int) -> Array:
    """Two circulant blocks and a constant row: E(s2)-optimal, and the best such by s_max.

    The bound is met exactly when the two generators' periodic autocorrelations sum to -2, so
    generators are matched on those and every matching pair is compared.
    """
    length = n - 1
    words = np.arange(1 << length, dtype=np.uint32)
    words = words[np.bitwise_count(words) == n // 2]
    for shift in range(1, length):  # Keep one word of each necklace.
        words = words[words <= next(itertools.islice(_rotations(words, length), shift, None))]

    def inner(a: Array, b: Array) -> Array:
        """Of one generator with each rotation of another, the constant row included."""
        return (
            n
            - 2
            * np.array([np.bitwise_count(a ^ turned) for turned in _rotations(b, length)], int).T
        )

    own = inner(words, words)[:, 1 : n // 2]
    partners: dict[bytes, list[int]] = {}
    for k, correlations in enumerate(own):
        partners.setdefault((-correlations).tobytes(), []).append(k)
    a, b = np.array(
        [
            (k, other)
            for k, row in enumerate(own)
            for other in partners.get(row.tobytes(), ())
            if k < other
        ]
    ).T
    sizes = np.abs(np.hstack([own[a], own[b], inner(words[a], words[b])]))
    largest = sizes.max(axis=1)
    best = np.lexsort(((sizes == largest[:, None]).sum(axis=1), largest))[0]
    generators = (words[[a[best], b[best]]][:, None] >> np.arange(length)) & 1
    blocks = np.hstack([circulant(2 * row.astype(int) - 1) for row in generators])
    return np.vstack([blocks, -np.ones(2 * length, int)])


def tang_wu(n: int, m: int, rng: np.random.Generator) -> Array | None:
    """Hadamard blocks with their rows permuted."""
    block = orthogonal_columns(n)
    codes = None if block is None else stacked(copies_for(two_level_codes(block), m), rng)
    return None if codes is None else 2 * codes - 1


def half_fraction(n: int) -> Array | None:
    """Lin's design: the runs of a Hadamard design of 2n runs at one level of its first column."""
    whole = orthogonal_columns(2 * n)
    return None if whole is None or n % 2 else whole[whole[:, 0] > 0, 1:]


def interaction_columns(n: int, m: int) -> Array | None:
    """Wu's design: a Hadamard design, then its first column's products, its second's, and so on."""
    block = orthogonal_columns(n)
    if block is None:
        return None
    first, second = (own[: max(m - n + 1, 0)] for own in np.triu_indices(n - 1, 1))
    return np.hstack([block, block[:, first] * block[:, second]])


def supersaturated(n: int, m: int, rng: np.random.Generator) -> list[tuple[str, Array]]:
    """Every construction that gives this size, with its name. Some may have aliased columns."""
    is_cyclic = n - 1 < m <= 2 * n - 2 and n % 2 == 0 and 6 <= n <= LARGEST_CYCLIC
    options = {
        "cyclic": cyclic(n) if is_cyclic else None,
        "Tang-Wu": tang_wu(n, m, rng),
        "Lin's half fraction": half_fraction(n) if m <= 2 * n - 2 else None,
        "Wu's interaction columns": interaction_columns(n, m),
    }
    return [
        (name, design[:, :m])
        for name, design in options.items()
        if design is not None and design.shape[1] >= m
    ]


def random_design(n: int, m: int, rng: np.random.Generator) -> Array:
    """Columns as balanced as possible, no two aliased; beyond those, any distinct columns."""
    if n <= 16 and 2 * m > most_balanced_columns(n):
        every = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=n - 1)][1:])
        every = rng.permutation(every)
        return every[np.argsort(np.abs(every.sum(axis=1)), kind="stable")[:m]].T
    columns: dict[bytes, Array] = {}
    while len(columns) < m:
        column = rng.permutation(np.resize([1, -1], n))
        columns[(column * column[0]).tobytes()] = column
    return np.column_stack(list(columns.values()))
