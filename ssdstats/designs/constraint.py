"""The `forbid=` option: which runs an expression on the real levels allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.designs.association import all_runs
from ssdstats.errors import SsdError, listing
from ssdstats.rows.cells import take

_MOST_CELLS = 2_000_000  # in a table of runs to try
_PROBES = 2000
# Runs drawn at random lean to some level, so that a rule such as "at most two high" is met too.
_LEANING = 0.3


def neighbours(run: Array, counts: Array) -> Array:
    """The run itself, then every run that differs from it in one factor."""
    factor = np.repeat(np.arange(counts.size), counts - 1)
    step = 1 + np.arange(factor.size) - np.searchsorted(factor, factor)
    runs = np.tile(run, (1 + factor.size, 1))
    runs[np.arange(1, len(runs)), factor] = (run[factor] + step) % counts[factor]
    return runs


def _varied_runs(counts: Array, number: int) -> Array:
    rng = np.random.default_rng(0)
    to_last, to_first = rng.gamma(1 / _LEANING, _LEANING, (2, number, 1))
    places = rng.beta(to_last, to_first, (number, counts.size))
    return np.minimum((places * counts).astype(np.int64), counts - 1)


@dataclass(frozen=True, eq=False)
class Constraint:
    """Runs are codes, (runs, factors), which index each factor's `levels`."""

    forbid: pl.Expr
    levels: Sequence[pl.Series]

    def __post_init__(self) -> None:
        if not isinstance(self.forbid, pl.Expr):
            raise SsdError(
                "forbid must be a polars expression that is true for runs that cannot be made, "
                "such as (pl.col('temp') > 100) & (pl.col('solvent') == 'water')."
            )
        names = [own.name for own in self.levels]
        if unknown := [name for name in self.forbid.meta.root_names() if name not in names]:
            raise SsdError(
                f"forbid names {unknown[0]!r}, which is not one of the factors: {listing(names)}."
            )

    @cached_property
    def counts(self) -> Array:
        return np.array([len(own) for own in self.levels])

    def _allows(self, codes: Array, factors: Array) -> Array:
        table = pl.DataFrame(
            [take(self.levels[c], own) for c, own in zip(factors, codes.T, strict=True)]
        )
        try:
            verdict = table.select(self.forbid)
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise SsdError(f"forbid cannot be worked out on the factors' levels: {cause}") from None
        if verdict.dtypes != [pl.Boolean] or verdict.height not in (1, table.height):
            raise SsdError("forbid must give one true or false for each run.")
        return np.broadcast_to(~verdict.to_series().fill_null(False).to_numpy(), table.height)

    @cached_property
    def factors(self) -> Array:
        """The numbers of those that it reads. An expression does not name those of a selector."""
        every = np.arange(self.counts.size)
        probes = _varied_runs(self.counts, _PROBES)
        verdicts = self._allows(probes, every)
        names = self.forbid.meta.root_names()
        named = np.flatnonzero([own.name in names for own in self.levels])
        try:
            suffice = names and np.array_equal(self._allows(probes[:, named], named), verdicts)
        except SsdError:
            return every
        return named if suffice else every

    def allows(self, codes: Array) -> Array:
        """`codes` has a column for each of `factors`."""
        return self._allows(codes, self.factors)

    @cached_property
    def is_enumerated(self) -> bool:
        return math.prod(self.counts[self.factors].tolist()) * self.factors.size <= _MOST_CELLS

    @cached_property
    def _tried(self) -> Array:
        counts = self.counts[self.factors]
        if self.is_enumerated:
            return all_runs(counts)
        return _varied_runs(counts, _MOST_CELLS // counts.size)

    @cached_property
    def allowed(self) -> Array:
        """The combinations of `factors` that can be run; a sample, if there are very many."""
        allowed = self._tried[self.allows(self._tried)]
        if not len(allowed):
            raise SsdError(f"forbid rules out every run{self.reservation}.")
        return allowed

    @property
    def reservation(self) -> str:
        """For a claim about all runs."""
        return "" if self.is_enumerated else f", of {len(self._tried):,} that were tried"

    @property
    def cautions(self) -> tuple[str, ...]:
        if len(self.allowed) < len(self._tried):
            return ()
        return (f"forbid rules out no run{self.reservation}. Check the levels that it names.",)

    def check(self, codes: Array) -> None:
        """The finished runs, of all the factors."""
        if not self._allows(codes, np.arange(self.counts.size)).all():
            raise SsdError("forbid must judge each run alone, and not against other runs.")
