"""Screening a LazyFrame in a stream.

Each batch is reduced to counts of the distinct values of a term and the response. Those counts
are a small weighted table, and the ordinary front end reads that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ssdstats.frame.build import Request, empty_rows, parse_request, read_outcomes, read_predictors
from ssdstats.frame.cells import is_missing
from ssdstats.frame.discrete import Counted, Discrete
from ssdstats.frame.formula import Formula, columns_of
from ssdstats.frame.model_frame import ModelFrame, Sample
from ssdstats.frame.response import read_weights
from ssdstats.frame.table import Header
from ssdstats.kernels.compiler import Array
from ssdstats.numerics.contingency import side_by_side
from ssdstats.numerics.parallel import Run

BATCH_CELLS = 4_000_000
_MOST_DISTINCT = 20_000
_COUNT = "count"


def batch_rows(data: pl.LazyFrame) -> int:
    return max(BATCH_CELLS // max(len(data.collect_schema()), 1), 1000)


@dataclass(frozen=True, eq=False)
class Stream:
    """Inside queries a column is named by its position; polars reads some names as patterns."""

    data: pl.LazyFrame
    names: list[str]
    formula: Formula
    request: Request
    weights: str | None

    @classmethod
    def open(
        cls, formula: str, data: pl.LazyFrame, head: pl.DataFrame, request: Request
    ) -> "Stream":
        header = Header(head.head(100))
        parsed = parse_request(formula, header, request)
        weights = request.weights and str(header.position[header.find(request.weights)])
        return cls(data, header.names, parsed, request, weights)

    def _keys(self, terms: list[int]) -> list[str]:
        """The columns that the response and these terms read."""
        formula = self.formula
        variables = [
            formula.response,
            *(formula.variables[v] for t in terms for v in formula.terms[t]),
        ]
        names = dict.fromkeys(name for variable in variables for name in columns_of(variable))
        return [str(self.names.index(name)) for name in names]

    def _query(self, keys: list[str]) -> pl.LazyFrame:
        keys = list(dict.fromkeys([*keys, *filter(None, [self.weights])]))
        return self.data.select(pl.nth(int(key)).alias(key) for key in keys)

    def _weighed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Without the wholly empty rows, and with a count for each row if there are weights."""
        blank = empty_rows(rows, np.flatnonzero(is_missing(rows.to_series(0))))
        if blank.size:
            rows = rows.filter(~np.isin(np.arange(rows.height), blank))
        if self.weights is None:
            return rows
        weights = read_weights(rows[self.weights].alias(self.names[int(self.weights)]))
        return rows.with_columns(pl.Series(_COUNT, weights))

    def _tally(
        self, groups: list[list[str]], run: Run
    ) -> tuple[list[pl.DataFrame | None], int, int]:
        """One pass: each group's counts (None if too many), their total, and the empty rows."""
        parts: dict[int, list[pl.DataFrame]] = {g: [] for g in range(len(groups))}
        size = (pl.len() if self.weights is None else pl.col(_COUNT).sum()).cast(pl.Float64)
        query, total, blanks = self._query([key for group in groups for key in group]), 0, 0
        with run.bar("Screening", None, unit=" rows", unit_scale=True) as advance:
            for batch in query.collect_batches(chunk_size=batch_rows(query)):
                rows = self._weighed(batch)
                total, blanks = (
                    total + int(rows.select(size).item()),
                    blanks + batch.height - rows.height,
                )
                for g, held in list(parts.items()):
                    held.append(rows.group_by(groups[g]).agg(size.alias(_COUNT)))
                    if len(held) > 20 or held[-1].height > _MOST_DISTINCT:
                        held[:] = [pl.concat(held).group_by(groups[g]).agg(pl.col(_COUNT).sum())]
                    if held[0].height > _MOST_DISTINCT:
                        del parts[g]
                advance(batch.height)
        return (
            [pl.concat(parts[g]) if g in parts else None for g in range(len(groups))],
            total,
            blanks,
        )

    def _frame(self, terms: list[int], table: pl.DataFrame) -> ModelFrame:
        """The ordinary frame of some terms, from numbered columns and perhaps their counts."""
        count = _COUNT + "_" * max(map(len, self.names))
        table = pl.DataFrame(
            [c.alias(count if c.name == _COUNT else self.names[int(c.name)]) for c in table]
        )
        formula = self.formula.with_terms(self.formula.terms[t] for t in terms)[0]
        kept = self.formula.find_terms(self.request.keep, "keep=")[terms].any()
        request = replace(
            self.request,
            weights=count if count in table else None,
            keep=formula.labels if kept else None,
        )
        return read_predictors(read_outcomes(formula, table, request))

    def _whole(self, terms: list[int]) -> ModelFrame:
        """Exact quantiles need a whole column, though an identifier shows in its first rows."""
        query = self._query(self._keys(terms))
        head = self._weighed(query.head(_MOST_DISTINCT).collect())
        if terms and head.to_series(0).drop_nulls().n_unique() > 1:
            frame = self._frame(terms, head)
            if not frame.formula.terms and not is_missing(head[self._keys(terms)[-1]]).all():
                return frame
        return self._frame(terms, self._weighed(query.collect(engine="streaming")))

    def count(self, bins: int | None, run: Run) -> tuple[Sample, Counted]:
        groups = [[], *([t] for t in range(len(self.formula.terms)))]
        tallies, total, blanks = self._tally([self._keys(terms) for terms in groups], run)
        notes = dict.fromkeys([f"Ignored {blanks:,} empty row(s)."] if blanks else [])
        usable: list[int] = []
        cuts: dict[int, Array] = {}
        tables = []
        for terms, tally in zip(groups, tallies, strict=True):
            frame = self._whole(terms) if tally is None else self._frame(terms, tally)
            # A part of the table cannot tell an empty row from one that lacks the response.
            notes |= dict.fromkeys(
                note for note in frame.notes if not note.startswith(("Ignored", "Dropped"))
            )
            if not terms:
                sample = replace(frame.sample, n_dropped=total - frame.n)
            elif frame.formula.terms:
                counted = Discrete(frame, bins).counted
                notes |= dict.fromkeys(counted.notes)
                cuts |= {len(usable): term_cuts for term_cuts in counted.cuts.values()}
                usable += terms
                tables.append(counted.tables)
            del frame
        formula = self.formula.with_terms(self.formula.terms[t] for t in usable)[0]
        return replace(sample, formula=formula, notes=tuple(notes)), Counted(
            side_by_side(tables), cuts, ()
        )

    def partitions(self, terms: list[int]) -> Iterator[bytes]:
        """As `Discrete.partitions`, on the distinct combinations of these terms' values."""
        distinct = self._weighed(
            self._query(self._keys(terms)).unique().collect(engine="streaming")
        )
        return Discrete(self._frame(terms, distinct)).partitions(list(range(len(terms))))
