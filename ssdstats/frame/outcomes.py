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
from ssdstats.frame.formula import Formula, label_of
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.frame.parsing import parse
from ssdstats.frame.table import Header, as_table
from ssdstats.frame.variables import Reader
from ssdstats.rows.cells import is_missing, take
from ssdstats.rows.observations import Observations


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes:
    """The rows that have a response and any offset, before any predictor is read."""

    header: Header
    formula: Formula
    options: DataOptions
    observations: Observations
    rows: Array
    dropped: dict[str, int]  # rows, by what they lack
    notes: tuple[str, ...]
    earlier: EarlierStage | None

    def with_terms(self, formula: Formula, keep: Keep) -> "Outcomes":
        return replace(self, formula=formula, options=replace(self.options, keep=keep))

    def reweighted(self, counts: Array) -> "Outcomes":
        kept = np.flatnonzero(counts)
        observations = self.observations.take(kept, counts[kept])
        return replace(self, observations=observations, rows=self.rows[kept], dropped={})


def parse_against(formula: str, header: Header, options: DataOptions) -> Formula:
    reserved = [] if options.weights is None else [header.find(options.weights, "weights=")]
    return parse(formula, header, reserved)


def empty_rows(columns: Iterable[pl.Series], suspects: Array) -> Array:
    """Those of the rows `suspects` in which every cell is missing."""
    for column in columns:
        if not suspects.size:
            break
        suspects = suspects[is_missing(take(column, suspects))]
    return suspects


def loss_notes(blank: int, dropped: dict[str, int]) -> list[str]:
    notes = [f"Ignored {blank:,} empty row(s)."] if blank else []
    return notes + [
        f"Dropped {count:,} row(s) in which {name} is missing." for name, count in dropped.items()
    ]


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

    lacking = np.isnan(values.numbers)
    blank = empty_rows(table, np.flatnonzero(lacking))
    weights = np.ones(table.height)
    weights[blank] = 0
    if options.weights is not None:
        rows = np.flatnonzero(weights)
        weights[rows] = read_weights(Reader(header, rows).column(options.weights))
    dropped = {name: int(weights[lacking].sum())}
    rows = np.flatnonzero(~lacking & (weights > 0))

    offset = Reader(header, rows).offset(parsed.offsets)
    if offset is not None:
        lacking = np.isnan(offset)
        dropped[" + ".join(map(label_of, parsed.offsets))] = int(weights[rows[lacking]].sum())
        rows = rows[~lacking]
        offset = offset[~lacking]
    if not rows.size:
        wanted = " and ".join(map(repr, dropped))
        raise SsdError(f"The table has no row with a value of {wanted} to analyse.")
    if rows.size < table.height:
        values = replace(values, numbers=values.numbers[rows])
        weights = weights[rows]

    response = ResponseColumns(
        name=name, values=values, weights=weights, offset=offset, event=options.event
    )
    read = read_without_family if options.family is None else options.family.read
    dropped = {what: count for what, count in dropped.items() if count}
    return Outcomes(
        header=header,
        formula=parsed,
        options=options,
        observations=read(response),
        rows=rows,
        dropped=dropped,
        notes=(*reader.notes, *loss_notes(blank.size, dropped)),
        earlier=earlier_stage(formula, parsed, options.weights, data, table),
    )
