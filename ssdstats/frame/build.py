"""Formula and table in, ModelFrame out: which rows and columns an analysis uses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, listing
from ssdstats.frame.cells import is_missing, take
from ssdstats.frame.chain import EarlierStage, earlier_stage
from ssdstats.frame.formula import Formula, label_of, parse
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.response import Response, code_response, read_weights
from ssdstats.frame.table import Header, as_table
from ssdstats.frame.variables import Reader, reasons_to_set_aside
from ssdstats.numerics.regression import FAMILIES

Keep = str | Iterable[str] | None
_MOST_LOST = 0.2


@dataclass(frozen=True)
class Request:
    """The options that every analysis shares. A screen has no family."""

    family: str | None = None
    event: object = None
    keep: Keep = None
    weights: str | None = None
    missing: str | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, (None, "drop", "impute"))
        if isinstance(self.keep, Iterable) and not isinstance(self.keep, str):
            object.__setattr__(self, "keep", tuple(self.keep))  # It is read more than once.
        if not isinstance(self.weights, str | None):
            raise SsdError("weights must be the name of a column of frequencies.")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows that have a response, before any predictor is read."""

    header: Header
    formula: Formula
    request: Request
    response: Response
    rows: Array
    weights: Array
    n_dropped: int
    notes: tuple[str, ...]
    earlier: EarlierStage | None

    def with_terms(self, formula: Formula, keep: Keep) -> "Outcomes":
        return replace(self, formula=formula, request=replace(self.request, keep=keep))

    def reweighted(self, counts: Array) -> "Outcomes":
        kept = np.flatnonzero(counts)
        return replace(
            self,
            response=self.response.take(kept),
            rows=self.rows[kept],
            weights=counts[kept],
            n_dropped=0,
        )


def model_frame(
    formula: str, data: Any, family: str, event: object, keep: Keep, weights: str | None,
    missing: str | None,
) -> ModelFrame:  # fmt: skip
    check_choice("family", family, FAMILIES)
    return read_predictors(
        read_outcomes(formula, data, Request(family, event, keep, weights, missing))
    )


def parse_request(formula: str, header: Header, request: Request) -> Formula:
    reserved = [] if request.weights is None else [header.find(request.weights, "weights=")]
    return parse(formula, header, header.table.height, reserved)


def empty_rows(columns: Iterable[pl.Series], suspects: Array) -> Array:
    """Those of the rows `suspects` in which every cell is missing."""
    for column in columns:
        if not suspects.size:
            break
        suspects = suspects[is_missing(take(column, suspects))]
    return suspects


def read_outcomes(formula: str | Formula, data: Any, request: Request) -> Outcomes:
    if not isinstance(formula, str | Formula):
        raise SsdError(
            f"The first argument is a formula such as 'y ~ .', not a {type(formula).__name__}."
        )
    header = Header(as_table(data))
    table = header.table
    parsed = parse_request(formula, header, request) if isinstance(formula, str) else formula
    reader, name = Reader(header), label_of(parsed.response)
    values = reader.values(parsed.response)
    rows, weights, notes = np.arange(table.height), np.ones(table.height), list(reader.notes)
    lacking = np.isnan(values.numbers)
    if (blank := empty_rows(table, np.flatnonzero(lacking))).size:
        notes.append(f"Ignored {blank.size:,} empty row(s).")
        rows, weights, lacking = (
            np.delete(rows, blank),
            weights[blank.size :],
            np.delete(lacking, blank),
        )
    if request.weights is not None:
        weights = read_weights(Reader(header, rows).column(request.weights))
    n_dropped = int(weights[lacking].sum())
    if n_dropped:
        notes.append(f"Dropped {n_dropped:,} row(s) in which {name} is missing.")
    if not (used := ~lacking & (weights > 0)).all():
        rows, weights = rows[used], weights[used]
    if not rows.size:
        raise SsdError(f"The table has no row with a value of {name!r} to analyse.")
    if rows.size < table.height:
        values = replace(values, numbers=values.numbers[rows])
    response = code_response(name, values, request.family, request.event)
    earlier = earlier_stage(formula, parsed, request.weights, data, table)
    return Outcomes(
        header, parsed, request, response, rows, weights, n_dropped, tuple(notes), earlier
    )


def read_predictors(outcomes: Outcomes) -> ModelFrame:
    formula, request, table = outcomes.formula, outcomes.request, outcomes.header.table
    reader = Reader(outcomes.header, outcomes.rows if outcomes.rows.size < table.height else None)
    store, gaps = reader.store(formula.variables)
    keep = formula.find_terms(request.keep, "keep=")
    wanted = frozenset(
        formula.variables[v] for t in np.flatnonzero(keep).tolist() for v in formula.terms[t]
    )
    reasons = reasons_to_set_aside(
        reader, formula.variables, formula.named | wanted, store, gaps, outcomes.weights
    )
    frame = ModelFrame(
        formula, request.family, outcomes.response, outcomes.weights, store, gaps, reader.levels,
        keep, request.missing == "impute", table, outcomes.rows, outcomes.n_dropped,
        (*outcomes.notes, *reader.notes, *_set_aside_notes(formula, reasons)), outcomes.earlier,
    )  # fmt: skip
    if reasons:
        frame = frame.with_terms(
            np.array([reasons.keys().isdisjoint(term) for term in formula.terms])
        )
    return frame if request.family is None else _settle_missing(frame, request.missing)


def _set_aside_notes(formula: Formula, reasons: dict[int, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for v, reason in sorted(reasons.items()):
        names.setdefault(reason, []).append(label_of(formula.variables[v]) or "the unnamed column")
    return [f"Set aside as {reason}: {listing(group, 30)}." for reason, group in names.items()]


def _settle_missing(frame: ModelFrame, policy: str | None) -> ModelFrame:
    """Impute or drop incomplete rows; by default, refuse to lose many without being told to."""
    incomplete, blame = np.zeros(frame.y.size, bool), {}
    for v in np.flatnonzero(frame.gaps).tolist():
        lacking = np.isnan(frame.values(v))
        incomplete |= lacking
        blame[frame.formula.variable_labels[v]] = int(frame.weights[lacking].sum())
    lost, total = int(frame.weights[incomplete].sum()), frame.n + frame.n_dropped

    def worst() -> str:
        ranked = sorted(blame.items(), key=lambda item: -item[1])
        return listing((f"{name} ({count:,})" for name, count in ranked), 6)

    if policy is None and lost + frame.n_dropped > _MOST_LOST * total:
        if frame.n_dropped:
            blame[frame.response.name] = frame.n_dropped
        raise SsdError(
            f"Only {frame.n - lost:,} of {total:,} rows are complete. Missing values: {worst()}. "
            "Leave those columns out, or pass missing='impute' (the median, or a level of its own) "
            "or missing='drop' (complete rows only)."
        )
    if not lost:
        return frame
    if policy == "impute":
        note = f"Imputed missing values by the median, or as a level of their own: {worst()}."
        return replace(frame, notes=(*frame.notes, note))
    complete = frame.reweighted(frame.weights * ~incomplete)
    if not complete.y.size or np.ptp(complete.y) == 0:
        raise SsdError(
            f"The {complete.n:,} complete rows leave no variation in {frame.response.name!r}. "
            f"Missing values: {worst()}. Leave those columns out, or pass missing='impute'."
        )
    notes = (*frame.notes, f"Dropped {lost:,} row(s) with missing values: {worst()}.")
    return replace(
        complete, gaps=np.zeros_like(frame.gaps), n_dropped=frame.n_dropped + lost, notes=notes
    )
