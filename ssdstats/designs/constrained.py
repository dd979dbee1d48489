"""Designs without forbidden runs.

Balance may be impossible for the factors that a constraint reads, or only by aliasing them. So they
are set first, by exchanging runs, with imbalance counted as overlap with the intercept. The other
factors are then balanced around them.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.association import ALIASED, Contrasts, indicators
from ssdstats.designs.constraint import Constraint, neighbours
from ssdstats.designs.search import Named, improved
from ssdstats.designs.walks import Space
from ssdstats.errors import SsdError, TooFewRuns

_CANDIDATES = 256  # allowed combinations that are tried for a run at one time
_VISITS = 1500  # to a run, over all the starts
_MOST_STARTS = 12
_SWEEPS = 6
_REPEAT_COST = 1e12


def _unused_level(codes: Array, counts: Array) -> tuple[int, int] | None:
    """A factor, and a level of it."""
    for c, count in enumerate(counts.tolist()):
        if not (used := np.bincount(codes[:, c], minlength=count)).all():
            return c, int(used.argmin())
    return None


def _aliased_pair(codes: Array) -> Array:
    """Empty if there is none."""
    contrasts = Contrasts.of(codes)
    return np.argwhere(np.triu(contrasts.cramers_v(contrasts), 1) >= ALIASED)[:1].ravel()


def _refuse_impossible(constraint: Constraint) -> None:
    levels = [constraint.levels[c] for c in constraint.factors]
    if unused := _unused_level(constraint.allowed, constraint.counts[constraint.factors]):
        own = levels[unused[0]]
        raise SsdError(
            f"forbid rules out every run with {own.name} = {own[unused[1]]!r}"
            f"{constraint.reservation}. Leave that level out, or loosen the rule."
        )
    if (pair := _aliased_pair(constraint.allowed)).size:
        raise SsdError(
            f"Under forbid, {levels[pair[0]].name} and {levels[pair[1]].name} always change "
            "together, so their effects could not be told apart. Make them one factor."
        )


@dataclass(frozen=True, eq=False)
class _Exchange:
    """Of the constrained factors alone."""

    constraint: Constraint
    counts: Array
    base: Array  # each two runs' similarity by the intercept and the blocks
    capacity: int  # how many runs the other factors can tell apart
    _verdicts: dict[bytes, Array] = field(default_factory=dict)

    def _similarity(self, candidates: Array, codes: Array) -> Array:
        weighted = indicators(codes, self.counts) * np.repeat(self.counts, self.counts)
        return indicators(candidates, self.counts) @ weighted.T - self.counts.size

    def _costs(self, candidates: Array, codes: Array, run: int) -> Array:
        others = np.arange(len(codes)) != run
        similarity = self._similarity(candidates, codes[others])
        repeats = np.sum(similarity == np.sum(self.counts - 1), axis=1) // self.capacity
        return np.sum((similarity + self.base[run, others]) ** 2, axis=1) + _REPEAT_COST * repeats

    def _allowed_neighbours(self, run: Array) -> Array:
        """The rule's verdicts are kept, since it is slow and later sweeps move few runs."""
        key, near = run.tobytes(), neighbours(run, self.counts)
        if key not in self._verdicts:
            self._verdicts[key] = self.constraint.allows(near)
        return near[self._verdicts[key]]

    def _candidates(self, run: Array, rng: np.random.Generator) -> Array:
        allowed = self.constraint.allowed
        if len(allowed) <= _CANDIDATES and self.constraint.is_enumerated:
            return rng.permutation(allowed)
        far = allowed[rng.integers(len(allowed), size=_CANDIDATES)]
        return np.vstack([self._allowed_neighbours(run), far])

    def from_random_start(self, rng: np.random.Generator) -> Array:
        allowed = self.constraint.allowed
        codes = allowed[rng.integers(len(allowed), size=len(self.base))]
        for run in list(range(len(codes))) * _SWEEPS:
            candidates = self._candidates(codes[run], rng)
            codes[run] = candidates[self._costs(candidates, codes, run).argmin()]
        return codes

    def rank(self, codes: Array) -> tuple[bool, float]:
        """Whether it is unusable, and then its cost."""
        is_unusable = bool(_unused_level(codes, self.counts) or _aliased_pair(codes).size)
        return is_unusable, float(np.sum((self._similarity(codes, codes) + self.base) ** 2))


def best_allowed(runs: int, constraint: Constraint, blocks: int, rng: np.random.Generator) -> Named:
    """With more than one block, the blocks are a last factor."""
    _refuse_impossible(constraint)
    factors = constraint.factors
    counts = np.append(constraint.counts, [blocks] * (blocks > 1)).astype(np.int64)
    held = np.isin(np.arange(counts.size), [*factors, constraint.counts.size])
    space = Space(runs, counts, has_blocks=blocks > 1, held=held)
    codes = space.random(rng)
    base = np.ones((runs, runs))
    if blocks > 1:
        base += space.weights[-1] * ((codes[:, -1:] == codes[:, -1]) - 1 / blocks)
    capacity = min(math.prod(counts[~held].tolist()), runs)
    exchange = _Exchange(constraint, counts[factors], base, capacity)
    starts = int(np.clip(_VISITS / (_SWEEPS * runs), 1, _MOST_STARTS))
    best = min((exchange.from_random_start(rng) for _ in range(starts)), key=exchange.rank)
    if exchange.rank(best)[0]:
        raise TooFewRuns(
            f"Under forbid, no design of {runs} runs was found that uses every level and tells all "
            "the factors apart. Use more runs."
        )
    codes[:, factors] = best
    return improved(space, [("search", codes)], rng)
