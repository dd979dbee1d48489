"""The first step of reading a table: which rows have an outcome, and what it is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.reading import ResponseColumns, read_weights
from ssdstats.families.table import read_without_family
from ssdstats.frame.chain import EarlierStage, earlier_stage
from ssdstats.frame.formula import Formula, label_of, parse
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.frame.table import Header, as_table
from ssdstats.frame.variables import Reader
from ssdstats.rows.cells import is_missing, take
from ssdstats.rows.observations import Observations


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes:
    """The rows that have a response, before any predictor is read."""

    header: Header
    formula: Formula
    options: DataOptions
    observations: Observations
    rows: Array
    n_dropped: int
    notes: tuple[str, ...]
    earlier: EarlierStage | None

    def with_terms(self, formula: Formula, keep: Keep) -> "Outcomes":
        return replace(self, formula=formula, options=replace(self.options, keep=keep))

    def reweighted(self, counts: Array) -> "Outcomes":
        kept = np.flatnonzero(counts)
        observations = self.observations.take(kept, counts[kept])
        return replace(self, observations=observations, rows=self.rows[kept], n_dropped=0)


def parse_against(formula: str, header: Header, options: DataOptions) -> Formula:
    reserved = [] if options.weights is None else [header.find(options.weights, "weights=")]
    return parse(formula, header, header.table.height, reserved)


def empty_rows(columns: Iterable[pl.Series], suspects: Array) -> Array:
    """Those of the rows `suspects` in which every cell is missing."""
    for column in columns:
        if not suspects.size:
            break
        suspects = suspects[is_missing(take(column, suspects))]
    return suspects


def read_outcomes(formula: str | Formula, data: Any, options: DataOptions) -> Outcomes:
    if not isinstance(formula, str | Formula):
        raise SsdError(
            f"The first argument is a formula such as 'y ~ .', not a {type(formula).__name__}."
        )
    header = Header(as_table(data))
    table = header.table
    parsed = parse_against(formula, header, options) if isinstance(formula, str) else formula
    reader = Reader(header)
    name = label_of(parsed.response)
    values = reader.values(parsed.response)
    notes = list(reader.notes)

    rows = np.arange(table.height)
    lacking = np.isnan(values.numbers)
    if (blank := empty_rows(table, np.flatnonzero(lacking))).size:
        notes.append(f"Ignored {blank.size:,} empty row(s).")
        rows = np.delete(rows, blank)
        lacking = np.delete(lacking, blank)
    weights = np.ones(rows.size)
    if options.weights is not None:
        weights = read_weights(Reader(header, rows).column(options.weights))
    if n_dropped := int(weights[lacking].sum()):
        notes.append(f"Dropped {n_dropped:,} row(s) in which {name} is missing.")
    if not (used := ~lacking & (weights > 0)).all():
        rows = rows[used]
        weights = weights[used]
    if not rows.size:
        raise SsdError(f"The table has no row with a value of {name!r} to analyse.")
    if rows.size < table.height:
        values = replace(values, numbers=values.numbers[rows])

    response = ResponseColumns(name=name, values=values, weights=weights, event=options.event)
    read = read_without_family if options.family is None else options.family.read
    return Outcomes(
        header=header,
        formula=parsed,
        options=options,
        observations=read(response),
        rows=rows,
        n_dropped=n_dropped,
        notes=tuple(notes),
        earlier=earlier_stage(formula, parsed, options.weights, data, table),
    )
