"""Setting up tabu walks, and ranking what they find. Effort is counted, so a seed repeats."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs import association
from ssdstats.designs.association import ALIASED, block_sums, indicators, level_starts
from ssdstats.kernels.swaps import Aim, Walk, tabu_search

WALK = 6e7  # operations, about a twentieth of a second
_BLOCK_WEIGHT = 8  # Confounding with blocks counts this many times as much as with a factor.
_TENURES = (4, 4, 6, 24)  # Each walk draws one. Short ones suit all but the smallest designs.
_ANY_SLACK = 2**30
_LARGEST_KEY = 2**52


class Rank(NamedTuple):
    """Less is better, field by field."""

    aliased: int  # pairs of factors
    repeats: int  # runs
    cost: float
    overlap: float  # the largest between two factors
    worst_pairs: int  # that have it


@dataclass(frozen=True, eq=False)
class Space:
    """The designs with these numbers of levels, as codes. Any blocks are the last factor."""

    runs: int
    counts: Array
    has_blocks: bool = False
    held: Array | None = None  # flags the factors that stay as a walk's start has them

    @cached_property
    def _starts(self) -> Array:
        return level_starts(self.counts)

    @cached_property
    def _is_factor(self) -> Array:
        return np.arange(self.counts.size) < self.counts.size - self.has_blocks

    @cached_property
    def weights(self) -> Array:
        return self.counts * np.where(self._is_factor, 1.0, _BLOCK_WEIGHT)

    @cached_property
    def _is_held(self) -> Array:
        return np.zeros(self.counts.size, bool) if self.held is None else self.held

    @cached_property
    def _can_change(self) -> Array:
        """Flags the pairs of factors."""
        return ~(np.outer(self._is_held, self._is_held) | np.eye(self.counts.size, dtype=bool))

    @cached_property
    def least_repeats(self) -> int:
        return association.unavoidable_repeats(self.runs, self.counts[self._is_factor])

    def random(self, rng: np.random.Generator, like: Array | None = None) -> Array:
        """Levels as equally common as they can be. Held factors are copied from `like`."""
        codes = rng.permuted(np.arange(self.runs)[:, None] % self.counts, axis=0)
        return codes if like is None else np.where(self._is_held, like, codes)

    def _coincidences(self, codes: Array) -> tuple[Array, Array]:
        """The runs that two levels share, and the pairs of runs that coincide in two factors."""
        flags = indicators(codes, self.counts).astype(np.float32)
        joint = flags.T @ flags
        return joint, block_sums(joint**2, self._starts[:-1], self._starts[:-1]).astype(float)

    def _overlap_scale(self, shared: Array) -> tuple[Array, Array]:
        """The coincidences of independent factors, and how many more aliased ones have.

        The share of those that a pair has is its overlap: with balance, Cramer's V squared.
        """
        own = shared.diagonal()
        independent = np.outer(own, own) / self.runs**2
        return independent, np.minimum.outer(own, own) - independent

    def _cost(self, shared: Array) -> float:
        """With exact balance and no blocks, the runs times the sum of chi-square over pairs."""
        excess = shared - self.runs**2 / np.outer(self.counts, self.counts)
        return round(float(self.weights @ np.triu(excess, 1) @ self.weights), 3)

    def rank(self, codes: Array) -> Rank:
        _, shared = self._coincidences(codes)
        independent, span = self._overlap_scale(shared)
        overlaps = ((shared - independent) / span)[np.triu_indices(self.counts.size, 1)].round(10)
        return Rank(
            aliased=int(np.sum(overlaps >= ALIASED)),
            repeats=association.repeated_runs(codes[:, self._is_factor]),
            cost=self._cost(shared),
            overlap=float(overlaps.max()),
            worst_pairs=int(np.sum(overlaps == overlaps.max())),
        )

    def least_cost(self, like: Array) -> float:
        """If each level's runs were spread evenly over every other factor's levels."""
        joint, shared = self._coincidences(like)
        spread = association.least_squares_sum(joint.diagonal()[:, None], self.counts)
        floors = np.add.reduceat(spread, self._starts[:-1])
        return self._cost(np.where(self._can_change, np.maximum(floors, floors.T), shared))

    def walk(
        self,
        start: Array,
        goal: float,
        rng: np.random.Generator,
        below: float = 1.0,
        similarity: Array | float = 0.0,
    ) -> tuple[Array | None, Array]:
        """The best design met with every overlap `below` that, if any, and where the walk ended.

        It stops at a cost of `goal`. `similarity` is added to that of each two runs.
        """
        joint, shared = self._coincidences(start)
        independent, span = self._overlap_scale(shared)
        slack = np.ceil(independent + below * span - 1e-4) - 1 - shared
        flags = indicators(start, self.counts)
        similarity = similarity + (flags * np.repeat(self.weights, self.counts)) @ flags.T
        rows = np.ascontiguousarray(start + self._starts[:-1])
        is_counted = np.repeat(self._is_factor, self.counts)
        keys = rng.integers(_LARGEST_KEY, size=is_counted.size) * is_counted
        walk = Walk(
            rows=rows,
            starts=self._starts,
            members=np.ascontiguousarray(np.argsort(-flags.T, axis=1, kind="stable")),
            weights=self.weights,
            movable=np.flatnonzero(~self._is_held),
            joint=joint.astype(np.int32),
            slack=np.where(self._can_change, slack, _ANY_SLACK).astype(np.int32, order="C"),
            similarity=similarity,
            sums=np.ascontiguousarray(flags.T @ similarity),
            level_keys=keys,
            run_keys=keys[rows].sum(axis=1),
            free_from=np.zeros(start.T.shape, np.int64),
        )
        aim = Aim(
            gap=self._cost(shared) - goal - 1e-2,
            repeats=self.least_repeats,
            charge=4 * float(np.mean(self.counts)) ** 2 * max(2, self.runs // 6),
            tenure=int(rng.choice(_TENURES)),
            effort=WALK,
        )
        best = np.empty_like(rows)
        was_found = tabu_search(walk, aim, rng, best)
        return best - self._starts[:-1] if was_found else None, rows - self._starts[:-1]
