"""The best balanced design that construction and search can find, as codes (runs, factors)."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs import criteria, multilevel
from ssdstats.designs.aberration import moments
from ssdstats.designs.association import all_runs, chi2_bound, repeated_runs, two_level_codes
from ssdstats.designs.constructions import random_design, supersaturated
from ssdstats.designs.fractions import orthogonal_design
from ssdstats.designs.walks import Rank, Space
from ssdstats.errors import TooFewRuns

Named = tuple[str, Array]

_MOST_WALKS = 16
_CAPPED_WALKS = 4  # that try to lower the largest overlap
_RIVALS = 6  # equally good designs to choose among by aberration, if runs are ample
_RESIZINGS = 12
_LEAST_LACKING = 4  # runs; nothing smaller is constructed


def _resized(signs: Array, runs: int, rng: np.random.Generator) -> Iterator[Array]:
    """Some ways to delete a run, or to add one or a mirror pair. All keep the columns balanced."""
    for run in rng.permutation(len(signs))[:_RESIZINGS]:
        if runs < len(signs):
            yield np.delete(signs, run, axis=0)
        else:
            added = rng.choice([-1, 1], signs.shape[1])
            yield np.vstack([signs, added, -added])[:runs]


def _two_level(runs: int, factors: int, rng: np.random.Generator) -> Iterator[Named]:
    """Constructions of this size, or of one that is a run or two away."""
    size = runs + runs % 2
    if factors < runs - runs % 4 and runs % 4 < 3:
        size = runs - runs % 4
    orthogonal = orthogonal_design(size, factors, rng)
    for name, signs in [orthogonal] if orthogonal else supersaturated(size, factors, rng):
        if size == runs:
            yield name, two_level_codes(signs)
            continue
        change = {-1: "less a run", 1: "and a run", 2: "and two runs"}[runs - size]
        for own in _resized(signs, runs, rng):
            yield f"{name}, {change}", two_level_codes(own)


def _complements(runs: int, factors: int, rng: np.random.Generator) -> Iterator[Named]:
    """The runs of the full factorial that a smaller design lacks, which correlate just as little.

    Over half of a factorial, the other constructions repeat runs, and search is slow to part them.
    """
    lacking = 2**factors - runs
    if not _LEAST_LACKING <= lacking < runs:
        return
    every = all_runs([2] * factors)
    places = 1 << np.arange(factors)
    for _, codes in _two_level(lacking, factors, rng):
        if not repeated_runs(codes):
            yield "full factorial less a fraction", every[~np.isin(every @ places, codes @ places)]


def constructed(runs: int, counts: Array, rng: np.random.Generator) -> list[Named]:
    if counts.max() > 2:
        return list(multilevel.constructions(runs, counts, rng))
    return [*_two_level(runs, counts.size, rng), *_complements(runs, counts.size, rng)]


def _goal(space: Space, like: Array) -> float:
    """A lower bound on the cost."""
    runs, counts = space.runs, space.counts
    least = space.least_cost(like)
    if space.has_blocks or space.held is not None:
        return least
    if counts.max() > 2:
        return max(least, runs * chi2_bound(runs, counts, balanced=False))
    return (criteria.es2_bound(runs, counts.size) + 2 * (runs % 2)) * math.comb(counts.size, 2)


def _overlap_could_fall(space: Space, codes: Array) -> bool:
    if space.has_blocks or space.held is not None or space.counts.max() > 2:
        return space.rank(codes).cost > space.least_cost(codes)
    es2, s_max, _ = criteria.rank(2 * codes - 1)
    # No |s| below the root mean square can be the largest.
    return s_max > 2 and (s_max - (2 if space.runs % 2 else 4)) ** 2 >= es2


class _Leader:
    """The best design so far. Ties go to less aberration, and then to the earlier."""

    def __init__(self, space: Space, options: Iterable[Named]) -> None:
        self.space = space
        (self.name, self.codes), *others = options
        self.rank: Rank = space.rank(self.codes)
        for name, codes in others:
            self.offer(codes, name)

    def offer(self, codes: Array | None, name: str = "search") -> None:
        if codes is None:
            return
        rank = self.space.rank(codes)
        if rank < self.rank or (rank == self.rank and moments(codes) < moments(self.codes)):
            self.name, self.codes, self.rank = name, codes, rank

    def reaches(self, goal: float) -> bool:
        aliased, repeats, cost, *_ = self.rank
        return not aliased and repeats <= self.space.least_repeats and cost <= goal + 1e-2


def improved(space: Space, options: Iterable[Named], rng: np.random.Generator) -> Named:
    """The best of the options, or a better design by `Rank` that search finds from there."""
    leader = _Leader(space, options)
    goal = _goal(space, leader.codes)
    ends = [leader.codes, space.random(rng, leader.codes)]
    walks = 0
    while walks < _MOST_WALKS and not leader.reaches(goal):
        found, ends[walks % 2] = space.walk(ends[walks % 2], goal, rng)
        leader.offer(found)
        walks += 1
    if leader.rank.aliased:
        raise TooFewRuns(
            f"No design of {space.runs} runs was found in which no factor determines another. Use "
            "more runs, or fewer factors, levels or blocks."
        )
    if 0 < walks < _RIVALS and np.sum(space.counts - 1) < space.runs:
        for _ in range(_RIVALS):
            leader.offer(space.walk(space.random(rng, leader.codes), goal, rng)[0])
    end = leader.codes
    for _ in range(_CAPPED_WALKS):
        if not _overlap_could_fall(space, leader.codes):
            break
        found, end = space.walk(end, leader.rank.cost, rng, below=leader.rank.overlap)
        leader.offer(found)
    return leader.name, leader.codes


def best_balanced(runs: int, counts: Array, rng: np.random.Generator) -> Named:
    """No needless repeat, then least chi-square or E(s2), then the least largest overlap."""
    space = Space(runs, counts)
    options = constructed(runs, counts, rng)
    if counts.max() > 2:
        return improved(space, [*options, ("search", space.random(rng))], rng)
    if options and options[0][0] == "cyclic" and counts.size == 2 * runs - 2:
        return options[0]  # Every pair of generators has been compared, and no walk does better.
    start = two_level_codes(random_design(runs, counts.size, rng))
    return improved(space, [*options, ("search", start)], rng)
