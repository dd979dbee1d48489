"""Constructions of balanced designs with more than two levels, as codes (runs, factors)."""

import math
from collections.abc import Iterator

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.aberration import least_aberrant
from ssdstats.designs.association import ALIASED, Contrasts, all_runs
from ssdstats.designs.constructions import circulant
from ssdstats.designs.fields import prime_power, primitive_powers
from ssdstats.designs.stacking import copies_for, stacked

_LARGEST_CYCLIC = 24  # runs; beyond, a word drawn at random almost never serves
_WORDS = 150_000
_MOST_MATCHES = 30


def _orthogonal_arrays(field: tuple[int, int], counts: Array) -> list[Array]:
    """Rao and Hamming's, as few as hold the factors, which come with the most levels first.

    The runs are a field's elements, and a factor reads them through a coset of a subfield. Factors
    are orthogonal if their cosets are disjoint, and cosets of one subfield fill the field.
    """
    prime, exponent = field
    runs = prime**exponent
    powers = primitive_powers(prime, exponent)[:, 0]
    linear = np.pad(circulant(powers), ((1, 0), (0, 0)))
    arrays: list[list[Array]] = [[]]
    used = np.zeros(runs - 1, bool)
    for count in counts.tolist():
        cosets = (runs - 1) // (count - 1)
        if used.reshape(-1, cosets).any(axis=0).all():
            arrays.append([])
            used[:] = False
        coset = int(used.reshape(-1, cosets).any(axis=0).argmin())
        used[coset::cosets] = True
        digits = np.arange(round(math.log(count, prime)))
        arrays[-1].append(linear[:, coset + cosets * digits] @ prime**digits)
    return [np.column_stack(columns) for columns in arrays]


def _kronecker_sum(prime: int, rng: np.random.Generator) -> Array | None:
    """2p^2 runs, with one factor fewer and every two runs equally alike (Liu and Lin).

    Runs come in groups of p. Factors from a difference matrix take every level within a group,
    and those from a round-robin tournament tell the groups apart. The first 2p + 1 are orthogonal.
    """
    x, y = np.indices((prime, prime))
    residues = {k * k % prime for k in range(prime)}
    other = next(k for k in range(prime) if k not in residues)
    quarter = pow(4, -1, prime) * x * x
    lower = x * y - y * y - quarter
    differences = np.block(
        [[x * y + quarter, x * y + other * quarter], [lower, pow(other, -1, prime) * lower]]
    )
    within = (differences[:, None] + np.arange(prime)[:, None]).reshape(-1, 2 * prime) % prime
    players = np.arange(2 * prime - 1)
    rounds = np.pad(circulant(np.minimum(players, players[::-1] + 1)), ((0, 1), (0, 0)))
    between = np.repeat(rounds, prime, axis=0)
    parts = [np.hstack([within, between]), *[within] * (prime - 2)]
    return stacked(parts, rng, group=prime)


def _cyclic(runs: int, count: int, generators: int, rng: np.random.Generator) -> Array | None:
    """One or two circulant blocks and a constant run, with every two runs equally alike.

    That meets the chi-square bound. Generators are drawn at random, and matched on how often each
    coincides with its own rotations.
    """
    word = np.repeat(np.arange(count, dtype=np.int8), runs // count)[1:]
    words = np.ascontiguousarray(rng.permuted(np.tile(word, (_WORDS, 1)), axis=1).T)
    keys = np.zeros(_WORDS, np.int64)  # The excesses of coincidences, as digits.
    for shift in range(1, runs // 2 + runs % 2):
        coincidences = np.sum(words == np.roll(words, shift, axis=0), axis=0, dtype=np.int8)
        keys = keys * (2 * runs) + (coincidences - (runs // count - 1))
    matches = np.flatnonzero(keys == 0)[:, None]
    if generators == 2:
        matches = np.column_stack(np.intersect1d(keys, -keys, return_indices=True)[1:])
    options = []
    for match in rng.permutation(matches)[:_MOST_MATCHES]:
        blocks = np.hstack([circulant(own) for own in words.T[match]])
        design = np.pad(blocks.astype(np.int64), ((0, 1), (0, 0)))
        contrasts = Contrasts.of(design)
        options.append((np.triu(contrasts.cramers_v(contrasts), 1).max(), design))
    largest, best = min(options, key=lambda option: option[0], default=(1.0, None))
    return best if largest < ALIASED else None


def _equidistant(
    runs: int, count: int, is_crowded: bool, rng: np.random.Generator
) -> Iterator[tuple[str, Array | None]]:
    if runs == 2 * count**2 and prime_power(count) == (count, 1):
        yield "Kronecker sum", _kronecker_sum(count, rng)
    if is_crowded and runs <= _LARGEST_CYCLIC:
        for generators in (1, 2):
            yield "cyclic", _cyclic(runs, count, generators, rng)


def constructions(
    runs: int, counts: Array, rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    """Every one that gives this size, with its name."""
    factors = counts.size
    count = int(counts.max())
    is_pure = count == counts.min()
    combinations = math.prod(counts.tolist())
    if runs % combinations == 0:
        yield "full factorial", np.tile(all_runs(counts), (runs // combinations, 1))
        return
    order = np.argsort(-counts, kind="stable")
    field = prime_power(runs)
    if field and not ((runs - 1) % (counts - 1) + runs % counts).any():
        arrays = _orthogonal_arrays(field, counts[order])
        name = "orthogonal array" if len(arrays) == 1 else "stacked orthogonal arrays"
        if is_pure and len(arrays) == 1:
            (pool,) = _orthogonal_arrays(field, np.full((runs - 1) // (count - 1), count))
            yield name, least_aberrant(pool, np.arange(factors), rng, is_regular=True)
        elif (design := stacked(arrays, rng)) is not None:
            yield name, design[:, np.argsort(order)]
    elif is_pure and runs % count == 0:
        for name, part in _equidistant(runs, count, 2 * factors > runs, rng):
            if part is not None and (design := stacked(copies_for(part, factors), rng)) is not None:
                yield name, design
