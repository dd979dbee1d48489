"""Screening a LazyFrame in a stream.

polars' streaming engine counts the distinct values of each term and the response. Those counts
are a small weighted table, and the ordinary front end reads that.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.build import read_predictors
from ssdstats.frame.discrete import Counted, Discrete, refuse_offsets
from ssdstats.frame.formula import Formula, columns_of
from ssdstats.frame.held import HeldTable
from ssdstats.frame.model_frame import ModelFrame, Sample
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import Outcomes, parse_against, read_outcomes
from ssdstats.frame.set_aside import EMPTY, IDENTIFIER, RUN_NUMBER, set_aside_lines
from ssdstats.frame.table import Header
from ssdstats.numerics.contingency import side_by_side
from ssdstats.parallel import Run

HEAD_CELLS = 4_000_000
_MOST_DISTINCT = 20_000
_SHARED_SCAN = 100  # terms counted in one pass
_COUNT = "count"


def head_rows(data: pl.LazyFrame) -> int:
    """A table of no more rows than this is simply collected."""
    return max(HEAD_CELLS // max(len(data.collect_schema()), 1), 1000)


@dataclass(frozen=True, eq=False)
class Stream:
    """Inside queries a column is named by its position; polars reads some names as patterns."""

    held: HeldTable[pl.LazyFrame]
    options: DataOptions
    bins: int | None = None

    @classmethod
    def open(
        cls, formula: str, data: pl.LazyFrame, head: pl.DataFrame, options: DataOptions
    ) -> Stream:
        header = Header(head.head(100))
        parsed = parse_against(formula, header, options)
        refuse_offsets(parsed)
        return cls(HeldTable(data, parsed, options.roles(header)), options)

    @property
    def data(self) -> pl.LazyFrame:
        return self.held.table

    @property
    def formula(self) -> Formula:
        return self.held.formula

    def _query(self, terms: list[int]) -> pl.LazyFrame:
        """The columns that the response, these terms and the weights read."""
        formula = self.formula
        variables = [formula.variables[v] for t in terms for v in formula.terms[t]]
        names = [name for own in (formula.response, *variables) for name in columns_of(own)]
        names += self.held.roles.columns
        places = map(self.held.names.index, dict.fromkeys(names))
        return self.data.select(pl.nth(place).alias(str(place)) for place in places)

    def _tally(self, terms: list[int]) -> pl.LazyFrame:
        return self._query(terms).group_by(pl.all()).len(_COUNT)

    def _blank_rows(self) -> int:
        blank = self.data.select(pl.all_horizontal(pl.all().is_null()).sum())
        return int(blank.collect(engine="streaming").item())

    def _outcomes(self, terms: list[int], table: pl.DataFrame) -> Outcomes:
        """From numbered columns, and perhaps their counts."""
        repeats = np.ones(table.height)
        if _COUNT in table:
            repeats = table[_COUNT].cast(pl.Float64).to_numpy(writable=True)
        names = self.held.names
        table = pl.DataFrame([c.alias(names[int(c.name)]) for c in table if c.name != _COUNT])
        formula = self.formula.with_terms(self.formula.terms[t] for t in terms)[0]
        kept = self.formula.find_terms(self.options.keep, "keep=")[terms].any()
        options = replace(self.options, keep=formula.labels if kept else None)
        return read_outcomes(formula, table, options, repeats)

    def _frame(self, terms: list[int], table: pl.DataFrame) -> ModelFrame:
        """The ordinary frame of some terms. Its notes are on those alone."""
        return read_predictors(replace(self._outcomes(terms, table), dropped={}, untried=0))

    def _sample(self) -> Sample:
        """A tally cannot tell a wholly empty row from one that only lacks the response."""
        outcomes = self._outcomes([], self._tally([]).collect(engine="streaming"))
        blank = self._blank_rows() if outcomes.dropped else 0
        dropped = {name: count - blank for name, count in outcomes.dropped.items() if count > blank}
        return read_predictors(replace(outcomes, blank=blank, dropped=dropped)).sample

    def _whole(self, terms: list[int]) -> ModelFrame:
        """Exact quantiles need a whole column. Text with too many levels shows it at once."""
        with suppress(SsdError):  # The first rows may all have one outcome.
            frame = self._frame(terms, self._query(terms).head(_MOST_DISTINCT).collect())
            if any(
                reason not in (IDENTIFIER, RUN_NUMBER, EMPTY) for reason in frame.set_aside.values()
            ):
                return frame
        return self._frame(terms, self._query(terms).collect(engine="streaming"))

    def _tallies(self, groups: list[list[int]]) -> Iterator[pl.DataFrame | None]:
        """For each group of terms; None if the first rows show too many distinct values."""
        for first in range(0, len(groups), _SHARED_SCAN):
            part = groups[first : first + _SHARED_SCAN]
            heads = pl.collect_all(
                self._query(terms).head(_MOST_DISTINCT).unique() for terms in part
            )
            few = [2 * head.height < _MOST_DISTINCT for head in heads]
            tallies = iter(
                pl.collect_all(map(self._tally, itertools.compress(part, few)), engine="streaming")
            )
            yield from (next(tallies) if tallied else None for tallied in few)

    def count(self, run: Run) -> tuple[Sample, Counted]:
        groups = [[t] for t in range(len(self.formula.terms))]
        sample = self._sample()
        notes = dict.fromkeys(sample.notes)
        set_aside: dict[str, str] = {}
        usable: list[int] = []
        cuts: dict[int, Array] = {}
        tables = []
        with run.bar("Screening", len(groups)) as advance:
            for terms, tally in zip(groups, self._tallies(groups), strict=True):
                frame = self._whole(terms) if tally is None else self._frame(terms, tally)
                set_aside |= frame.set_aside
                if frame.formula.terms:
                    notes |= dict.fromkeys(frame.notes)
                    counted = Discrete.of(frame, self.bins).counted
                    notes |= dict.fromkeys(counted.notes)
                    cuts |= {len(usable): term_cuts for term_cuts in counted.cuts.values()}
                    usable += terms
                    tables.append(counted.tables)
                del frame  # It may hold a whole column.
                advance(1)
        formula = self.formula.with_terms(self.formula.terms[t] for t in usable)[0]
        sample = replace(
            sample,
            formula=formula,
            cautions=set_aside_lines(set_aside, routine=False),
            notes=(*notes, *set_aside_lines(set_aside, routine=True)),
        )
        return sample, Counted(side_by_side(tables), cuts, ())

    def partitions(self, terms: list[int]) -> Iterator[bytes]:
        """As `Discrete.partitions`, on the distinct combinations of these terms' values."""
        distinct = self._tally(terms).collect(engine="streaming")
        return Discrete.of(self._frame(terms, distinct), self.bins).partitions(
            list(range(len(terms)))
        )
