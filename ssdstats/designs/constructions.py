"""Algebraic constructions of balanced two-level designs, (runs, factors)."""

import itertools
import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.criteria import has_aliases, rank

LARGEST_CYCLIC = 22


def _circulant(row: Array) -> Array:
    places = np.arange(row.size)
    return row[(places[None] - places[:, None]) % row.size]


def _residue_signs(q: int) -> Array | None:
    """The quadratic character of each difference modulo q, if q is an odd prime."""
    if q < 3 or any(q % k == 0 for k in range(2, math.isqrt(q) + 1)):
        return None
    signs = np.full(q, -1)
    signs[np.arange(q) ** 2 % q] = 1
    signs[0] = 0
    return _circulant(signs)


@cache
def orthogonal_columns(n: int) -> Array | None:
    """n - 1 balanced orthogonal columns: a Hadamard matrix by Paley's or Sylvester's method."""
    if n == 2:
        return np.array([[1], [-1]])
    if n % 4:
        return None
    if (signs := _residue_signs(n - 1)) is not None:
        return np.vstack([signs + np.eye(n - 1, dtype=int), -np.ones(n - 1, int)])
    if n % 8 == 4 and (signs := _residue_signs(n // 2 - 1)) is not None:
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
    blocks = np.hstack([_circulant(2 * row.astype(int) - 1) for row in generators])
    return np.vstack([blocks, -np.ones(2 * length, int)])


def tang_wu(n: int, m: int, rng: np.random.Generator, tries: int = 60) -> Array | None:
    """Hadamard blocks with their rows permuted, each chosen for a small s_max."""
    block = orthogonal_columns(n)
    if block is None:
        return None
    design = block[:, :m]
    while design.shape[1] < m:
        options = [rng.permutation(block)[:, : m - design.shape[1]] for _ in range(tries)]
        sizes = [np.abs(design.T.astype(float) @ option) for option in options]
        k = min(range(tries), key=lambda k: (sizes[k].max(), np.sum(sizes[k] == sizes[k].max())))
        if sizes[k].max() == n:
            return None
        design = np.hstack([design, options[k]])
    return design


def half_fraction(n: int) -> Array | None:
    """Lin's design: the runs of a Hadamard design of 2n runs at one level of its first column."""
    whole = orthogonal_columns(2 * n)
    return None if whole is None or n % 2 else whole[whole[:, 0] > 0, 1:]


def interaction_columns(n: int) -> Array | None:
    """Wu's design: a Hadamard design, and the interactions of its first column with the rest."""
    block = orthogonal_columns(n)
    return None if block is None else np.hstack([block, block[:, :1] * block[:, 1:]])


def supersaturated(n: int, m: int, rng: np.random.Generator) -> list[tuple[str, Array]]:
    """Every construction that gives this size without aliasing, best first, with its name."""
    two_blocks = n - 1 < m <= 2 * n - 2
    options = {
        "cyclic": cyclic(n) if two_blocks and n % 2 == 0 and 6 <= n <= LARGEST_CYCLIC else None,
        "Tang-Wu": tang_wu(n, m, rng),
        "Lin's half fraction": half_fraction(n) if m <= 2 * n - 2 else None,
        "Wu's interaction columns": interaction_columns(n) if two_blocks else None,
    }
    sized = [
        (name, design[:, :m])
        for name, design in options.items()
        if design is not None and design.shape[1] >= m
    ]
    return sorted(
        ((name, design) for name, design in sized if not has_aliases(design)),
        key=lambda option: rank(option[1]),
    )
