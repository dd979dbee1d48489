"""The first step of reading a table: which rows have an outcome, and what it is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.reading import ResponseColumns, read_weights
from ssdstats.families.table import natural_family, read_without_family, require
from ssdstats.frame.chain import EarlierStage, earlier_stage
from ssdstats.frame.formula import Formula, Variable, is_cbind, is_surv, label_of
from ssdstats.frame.options import DataOptions, Keep, Roles
from ssdstats.frame.parsing import parse
from ssdstats.frame.sampling import read_sampling_weights, with_design, with_dispersion
from ssdstats.frame.scope import Memory
from ssdstats.frame.table import Header, as_table
from ssdstats.frame.variables import Reader
from ssdstats.rows.cells import Values, is_missing, take
from ssdstats.rows.observations import Observations


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes:
    """The rows that have a response and any offset, before any predictor is read."""

    header: Header
    formula: Formula
    options: DataOptions
    roles: Roles
    observations: Observations
    rows: Array
    repeats: Array | None  # of a tally's rows, the unused ones too
    memory: dict[Variable, Memory]  # of the offsets and strata
    dropped: dict[str, int]  # rows, by what they lack
    blank: int  # rows
    untried: int  # rows of no trials
    reading_notes: tuple[str, ...]
    earlier: EarlierStage | None

    @property
    def notes(self) -> Iterator[str]:
        yield from self.reading_notes
        if self.blank:
            yield f"Ignored {self.blank:,} empty row(s)."
        if self.untried:
            yield f"Ignored {self.untried:,} row(s) without a trial."
        for name, count in self.dropped.items():
            yield f"Dropped {count:,} row(s) in which {name} is missing."

    def with_terms(self, formula: Formula, keep: Keep) -> Outcomes:
        return replace(self, formula=formula, options=replace(self.options, keep=keep))

    def reweighted(self, counts: Array) -> Outcomes:
        kept = np.flatnonzero(counts)
        observations = self.observations.take(kept, counts[kept])
        return replace(self, observations=observations, rows=self.rows[kept], dropped={})


def parse_against(formula: str, header: Header, options: DataOptions) -> Formula:
    return parse(formula, header, reserved=options.roles(header).columns)


def empty_rows(columns: Iterable[pl.Series], suspects: Array) -> Array:
    """Those of the rows `suspects` in which every cell is missing."""
    for column in columns if suspects.size else ():
        suspects = suspects[is_missing(take(column, suspects))]
        if not suspects.size:
            break
    return suspects


def read_outcomes(
    formula: str | Formula, data: Any, options: DataOptions, repeats: Array | None = None
) -> Outcomes:
    """`repeats` is for a tally of a table: how many of its rows each of these stands for."""
    if not isinstance(formula, str | Formula):
        raise SsdError(
            f"The first argument is a formula such as 'y ~ .', not a {type(formula).__name__}."
        )
    header = Header(as_table(data))
    parsed = parse_against(formula, header, options) if isinstance(formula, str) else formula
    roles = options.roles(header)
    response, notes = _whole_response(header, parsed, options, roles.weights, repeats)
    usable = _usable_rows(header, parsed, roles, response, is_tally=repeats is not None)
    observations = _observations(header, options, roles, response, usable)
    counts = response.frequency
    if observations.trials is not None and response.failures is None:  # The weights were trials.
        counts = response.repeats * (counts > 0)
    lost = {name: int(counts[own].sum()) for name, own in usable.left_out.items()}
    return Outcomes(
        header=header,
        formula=parsed,
        options=options,
        roles=roles,
        observations=observations,
        rows=usable.rows,
        repeats=repeats,
        memory=usable.memory,
        dropped={name: count for name, count in lost.items() if count},
        blank=usable.blank,
        untried=int(counts[response.untried].sum()),
        reading_notes=notes + usable.notes,
        earlier=earlier_stage(formula, parsed, data, header.table),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Usable:
    """The rows that can be analysed, and what had to be read to find them."""

    rows: Array
    left_out: dict[str, Array]  # rows, by what they lack
    blank: int  # rows
    sampling_weights: Array | None  # of all the table's rows
    offset: Array | None  # of `rows`, as are the strata
    strata: Values | None
    memory: dict[Variable, Memory]
    notes: tuple[str, ...]


def _usable_rows(
    header: Header, formula: Formula, roles: Roles, response: ResponseColumns, is_tally: bool
) -> _Usable:
    lacking = response.missing
    gaps = np.flatnonzero(lacking)
    blank = gaps[:0] if is_tally else empty_rows(header.table, gaps)
    left_out = {response.name: np.setdiff1d(gaps, blank) if blank.size else gaps}
    counts = response.frequency
    rows = np.flatnonzero(~lacking & ~response.untried & (counts > 0))

    sampling_weights = None
    notes: tuple[str, ...] = ()
    if roles.sampling_weights is not None:
        sampling_weights = read_sampling_weights(header.table.get_column(roles.sampling_weights))
        weightless = sampling_weights[rows] == 0
        if ignored := int(counts[rows[weightless]].sum()):
            notes = (f"Ignored {ignored:,} row(s) of sampling weight 0.",)
        rows = rows[~weightless]

    # Offsets and strata are read from these rows alone, so that log(0) in another is no error.
    reader = Reader(header, rows, counts[rows])
    known, offset, strata = _read_fixtures(reader, formula)
    if formula.fixtures:
        left_out[" + ".join(map(label_of, formula.fixtures))] = rows[~known]
        rows = rows[known]
    if not rows.size:
        wanted = " and ".join(map(repr, left_out))
        raise SsdError(f"The table has no row with a value of {wanted} to analyse.")
    return _Usable(
        rows=rows,
        left_out=left_out,
        blank=blank.size,
        sampling_weights=sampling_weights,
        offset=offset,
        strata=strata,
        memory=reader.memory,
        notes=notes,
    )


def _observations(
    header: Header, options: DataOptions, roles: Roles, response: ResponseColumns, usable: _Usable
) -> Observations:
    read = read_without_family if options.family is None else options.family.read
    observations = read(replace(response.take(usable.rows), offset=usable.offset))
    if (strata := usable.strata) is not None:
        stratum = strata.numbers.astype(np.int64)
        observations = replace(observations, stratum=stratum, strata=strata.levels or ())
    observations = with_design(observations, header, roles, usable.rows, usable.sampling_weights)
    family = options.family or natural_family(observations)
    return with_dispersion(observations, family, options.dispersion)


def _read_fixtures(reader: Reader, formula: Formula) -> tuple[Array, Array | None, Values | None]:
    """Flag the reader's rows that have any offset and stratum, and give those rows' own."""
    offset = reader.offset(formula.offsets)
    known = np.ones(reader.height, bool) if offset is None else ~np.isnan(offset)
    strata = None
    if formula.strata is not None:
        strata = reader.values(formula.strata)
        known &= ~np.isnan(strata.numbers)
        strata = replace(strata, numbers=strata.numbers[known])
    return known, None if offset is None else offset[known], strata


def _whole_response(
    header: Header,
    formula: Formula,
    options: DataOptions,
    column: str | None,
    repeats: Array | None,
) -> tuple[ResponseColumns, tuple[str, ...]]:
    """Of every row, with gaps and all; and the notes on reading it. `column` holds any weights."""
    repeats = np.ones(header.table.height) if repeats is None else repeats
    weights = None
    frequency = repeats
    if column is not None:
        weights = read_weights(header.table.get_column(column))
        frequency = repeats * np.nan_to_num(weights)
    reader = Reader(header, frequency=frequency)
    variable = formula.response
    own: dict[str, Any]
    if is_cbind(variable):
        if options.family is not None:
            require(options.family, lambda family: family.takes_trials, "cbind()")
        successes, failures = reader.arguments(variable, count=2)
        own = {"values": Values(successes), "failures": failures, "parts": variable.argument_labels}
    elif is_surv(variable):
        if options.family is None or not options.family.censored:
            raise SsdError(
                "Surv() needs Cox's model. Use glm(), penalized(), stepwise(), best_subset(), "
                "sequential_select() or stability_select(), and leave family= out."
            )
        time, status = reader.time_and_status(variable)
        own = {"values": status, "time": time}
    else:
        own = {"values": reader.values(variable)}
    response = ResponseColumns(name=label_of(variable), repeats=repeats, event=options.event, **own)
    if weights is not None:  # A row that is dropped anyway needs no weight, and counts once.
        if np.isnan(weights[~response.missing]).any():
            raise SsdError(f"Weights are frequencies, but {column!r} holds missing values.")
        response = replace(response, weights=np.nan_to_num(weights, nan=1.0))
    return response, tuple(reader.notes.values())
