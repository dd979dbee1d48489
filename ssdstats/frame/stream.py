"""Screening a LazyFrame in a stream.

polars' streaming engine counts the distinct values of each term and the response. Those counts
are a small weighted table, and the ordinary front end reads that.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.families.reading import read_weights
from ssdstats.frame.build import read_predictors
from ssdstats.frame.discrete import Counted, Discrete, refuse_offsets
from ssdstats.frame.formula import Formula, columns_of
from ssdstats.frame.model_frame import ModelFrame, Sample
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import parse_against, read_outcomes
from ssdstats.frame.table import Header
from ssdstats.numerics.contingency import side_by_side
from ssdstats.parallel import Run
from ssdstats.rows.cells import is_missing, read_column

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

    data: pl.LazyFrame
    names: list[str]
    formula: Formula
    options: DataOptions
    weights: str | None

    @classmethod
    def open(
        cls, formula: str, data: pl.LazyFrame, head: pl.DataFrame, options: DataOptions
    ) -> "Stream":
        header = Header(head.head(100))
        parsed = parse_against(formula, header, options)
        refuse_offsets(parsed)
        weights = options.weights and str(header.position[header.find(options.weights)])
        return cls(data, header.names, parsed, options, weights)

    def _keys(self, terms: list[int]) -> list[str]:
        """The columns that the response and these terms read."""
        formula = self.formula
        variables = [
            formula.response,
            *(formula.variables[v] for t in terms for v in formula.terms[t]),
        ]
        names = dict.fromkeys(name for variable in variables for name in columns_of(variable))
        return [str(self.names.index(name)) for name in names]

    def _query(self, terms: list[int]) -> pl.LazyFrame:
        keys = dict.fromkeys([*self._keys(terms), *filter(None, [self.weights])])
        return self.data.select(pl.nth(int(key)).alias(key) for key in keys)

    def _tally(self, terms: list[int]) -> pl.LazyFrame:
        return self._query(terms).group_by(pl.all()).len(_COUNT)

    def _weighed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that have a response, with the weights folded into their counts."""
        if (lacking := is_missing(rows.to_series(0))).any():
            rows = rows.filter(~lacking)
        if self.weights is None:
            return rows
        weights = read_weights(rows[self.weights].alias(self.names[int(self.weights)]))
        return rows.with_columns(
            pl.Series(_COUNT, weights) * (pl.col(_COUNT) if _COUNT in rows else 1)
        )

    def _without_response(self, tally: pl.DataFrame) -> tuple[int, int]:
        """From the response's tally: the wholly empty rows, and the others that lack it."""
        lacking = tally.filter(is_missing(tally.to_series(0)))
        if lacking.is_empty():
            return 0, 0
        blank = (
            self.data.select(pl.all_horizontal(pl.all().is_null()).sum())
            .collect(engine="streaming")
            .item()
        )
        if self.weights is None:
            return blank, lacking[_COUNT].sum() - blank
        return blank, int(
            np.nan_to_num(read_column(lacking[self.weights]).numbers) @ lacking[_COUNT].to_numpy()
        )

    def _frame(self, terms: list[int], table: pl.DataFrame) -> ModelFrame:
        """The ordinary frame of some terms, from numbered columns and perhaps their counts."""
        count = _COUNT + "_" * max(map(len, self.names))
        table = pl.DataFrame(
            [c.alias(count if c.name == _COUNT else self.names[int(c.name)]) for c in table]
        )
        formula = self.formula.with_terms(self.formula.terms[t] for t in terms)[0]
        kept = self.formula.find_terms(self.options.keep, "keep=")[terms].any()
        options = replace(
            self.options,
            weights=count if count in table else None,
            keep=formula.labels if kept else None,
        )
        return read_predictors(read_outcomes(formula, table, options))

    def _whole(self, terms: list[int]) -> ModelFrame:
        """Exact quantiles need a whole column, though an identifier shows in its first rows."""
        head = self._weighed(self._query(terms).head(_MOST_DISTINCT).collect())
        if (
            head.to_series(0).n_unique() > 1
            and not (frame := self._frame(terms, head)).formula.terms
        ):
            return frame
        return self._frame(terms, self._weighed(self._query(terms).collect(engine="streaming")))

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

    def count(self, bins: int | None, run: Run) -> tuple[Sample, Counted]:
        groups = [[t] for t in range(len(self.formula.terms))]
        outcomes = self._tally([]).collect(engine="streaming")
        blank, dropped = self._without_response(outcomes)
        sample = replace(self._frame([], self._weighed(outcomes)).sample, n_dropped=dropped)
        notes = dict.fromkeys([f"Ignored {blank:,} empty row(s)."] if blank else [])
        usable: list[int] = []
        cuts: dict[int, Array] = {}
        tables = []
        with run.bar("Screening", len(groups)) as advance:
            for terms, tally in zip(groups, self._tallies(groups), strict=True):
                frame = (
                    self._whole(terms)
                    if tally is None
                    else self._frame(terms, self._weighed(tally))
                )
                notes |= dict.fromkeys(frame.notes)
                if frame.formula.terms:
                    counted = Discrete(frame, bins).counted
                    notes |= dict.fromkeys(counted.notes)
                    cuts |= {len(usable): term_cuts for term_cuts in counted.cuts.values()}
                    usable += terms
                    tables.append(counted.tables)
                del frame  # It may hold a whole column.
                advance(1)
        formula = self.formula.with_terms(self.formula.terms[t] for t in usable)[0]
        return replace(sample, formula=formula, notes=tuple(notes)), Counted(
            side_by_side(tables), cuts, ()
        )

    def partitions(self, terms: list[int]) -> Iterator[bytes]:
        """As `Discrete.partitions`, on the distinct combinations of these terms' values."""
        distinct = self._weighed(self._tally(terms).collect(engine="streaming"))
        return Discrete(self._frame(terms, distinct)).partitions(list(range(len(terms))))
