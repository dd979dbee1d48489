"""Designs in blocks. The blocks are one more factor, the last, and the first to be kept clear."""

from dataclasses import replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.association import indicators, level_counts
from ssdstats.designs.search import Named, best_balanced, constructed, improved
from ssdstats.designs.walks import Space

_WALKS = 4
_PRIORITY = 30.0  # of main effects over interactions, for each factor


def _effects_kernel(codes: Array) -> Array:
    """Summed over the pairs of runs in a block, this is what the block shares with the effects."""
    counts = level_counts(codes)
    flags = indicators(codes, counts)
    main = (flags * np.repeat(counts, counts)) @ flags.T - counts.size
    squares = (flags * np.repeat(counts * (counts - 2), counts)) @ flags.T + counts.size
    return _PRIORITY * counts.size * main + (main**2 - squares) / 2


def assign_blocks(codes: Array, blocks: int, rng: np.random.Generator) -> Array:
    """Add blocks to these runs, clear of the main effects and then of two-factor interactions."""
    counts = np.append(level_counts(codes), blocks)
    space = Space(
        len(codes), counts, has_blocks=True, held=np.arange(counts.size) < counts.size - 1
    )
    kernel = _effects_kernel(codes)
    like = np.column_stack([codes, np.zeros(len(codes), np.int64)])
    beyond_reach = -space.weights[-1] * np.abs(kernel).sum()
    options = []
    for _ in range(_WALKS):
        start = space.random(rng, like)
        found, _ = space.walk(start, beyond_reach, rng, similarity=kernel)
        options.append(start if found is None else found)
    return min(options, key=lambda own: kernel[own[:, -1:] == own[:, -1]].sum())


def best_blocked(runs: int, counts: Array, blocks: int, rng: np.random.Generator) -> Named:
    """The best design without blocks, if it can be divided cleanly; else one made for them."""
    space = Space(runs, np.append(counts, blocks), has_blocks=True)
    name, codes = best_balanced(runs, counts, rng)
    codes = assign_blocks(codes, blocks, rng)
    only_blocks_move = replace(space, held=np.arange(counts.size + 1) < counts.size)
    rank = space.rank(codes)
    if not rank.aliased and rank.cost <= only_blocks_move.least_cost(codes):
        return name, codes
    return improved(space, [(name, codes), *constructed(runs, space.counts, rng)], rng)
