"""Formula and table in, ModelFrame out: which rows and columns an analysis uses."""

from dataclasses import replace
from typing import Any

import numpy as np

from ssdstats.errors import SsdError, listing
from ssdstats.families.table import family_named, natural_family
from ssdstats.frame.calls import Call
from ssdstats.frame.chain import EarlierStage
from ssdstats.frame.formula import Formula, label_of
from ssdstats.frame.held import HeldTable
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import Outcomes, read_outcomes, weights_column
from ssdstats.frame.table import Header
from ssdstats.frame.variables import Reader, reasons_to_set_aside
from ssdstats.numerics.columns import erase_column

_MOST_LOST = 0.2


def model_frame(formula: str, data: Any, *, family: str, **options: Any) -> ModelFrame:
    """`options` are the other fields of `DataOptions`."""
    settled = DataOptions(family=family_named(family), **options)
    return read_predictors(read_outcomes(formula, data, settled))


def read_predictors(outcomes: Outcomes) -> ModelFrame:
    formula = outcomes.formula
    options = outcomes.options
    table = outcomes.header.table
    reader = Reader(outcomes.header, outcomes.rows if outcomes.rows.size < table.height else None)
    store, gaps = reader.store(formula.variables)
    keep = formula.find_terms(options.keep, "keep=")
    wanted = frozenset(
        formula.variables[v] for t in np.flatnonzero(keep).tolist() for v in formula.terms[t]
    )
    frequency = outcomes.observations.frequency
    reasons = reasons_to_set_aside(
        reader, formula.variables, formula.named | wanted, store, gaps, frequency
    )
    for v in reasons:  # Nothing of a column that is set aside, such as names, may stay in a result.
        erase_column(store, v + 1)
        if isinstance(name := formula.variables[v], str):
            reader.notes.pop(name, None)
    frame = ModelFrame(
        formula=formula,
        given_family=options.family,
        given_event=options.event,
        observations=outcomes.observations,
        store=store,
        gaps=gaps,
        levels=reader.levels,
        keep=keep,
        imputes=options.missing == "impute",
        held=HeldTable(table, formula, weights_column(outcomes.header, options)),
        rows=outcomes.rows,
        n_dropped=sum(outcomes.dropped.values()),
        notes=(*outcomes.notes, *reader.notes.values(), *_set_aside_notes(formula, reasons)),
        earlier=outcomes.earlier,
    )
    if reasons:
        usable = [reasons.keys().isdisjoint(term) for term in formula.terms]
        frame = frame.with_terms(np.array(usable))
        frame = replace(frame, held=replace(frame.held, formula=frame.formula))
    return frame if options.family is None else _settle_missing(frame, outcomes)


def read_again(held: HeldTable, options: DataOptions, earlier: EarlierStage | None) -> ModelFrame:
    """All the rows, for a workflow that repeats a selection which kept no frame of them.

    After a screen it finds a family for the response, and like the screen drops no row for a gap.
    """
    outcomes = read_outcomes(held.formula, held.table, options)
    if options.family is None:
        options = replace(options, family=natural_family(outcomes.observations), missing="impute")
        outcomes = read_outcomes(held.formula, outcomes.header.table, options)
    return read_predictors(replace(outcomes, earlier=earlier))


def _set_aside_notes(formula: Formula, reasons: dict[int, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for v, reason in sorted(reasons.items()):
        names.setdefault(reason, []).append(label_of(formula.variables[v]) or "the unnamed column")
    return [f"Set aside as {reason}: {listing(group, 30)}." for reason, group in names.items()]


def _settle_missing(frame: ModelFrame, outcomes: Outcomes) -> ModelFrame:
    """Impute or drop incomplete rows; by default, refuse to lose many without being told to."""
    policy = outcomes.options.missing
    incomplete = np.zeros(frame.y.size, bool)
    blame = {}
    for v in np.flatnonzero(frame.gaps).tolist():
        lacking = np.isnan(frame.values(v))
        incomplete |= lacking
        blame[frame.formula.variable_labels[v]] = int(frame.frequency[lacking].sum())
    lost = int(frame.frequency[incomplete].sum())
    total = frame.n + frame.n_dropped

    def worst() -> str:
        ranked = sorted(blame.items(), key=lambda item: -item[1])
        return listing((f"{name} ({count:,})" for name, count in ranked), 6)

    if policy is None and lost + frame.n_dropped > _MOST_LOST * total:
        blame |= outcomes.dropped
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
    complete = frame.reweighted(frame.frequency * ~incomplete)
    if not complete.observations.varies:
        raise SsdError(
            f"The {complete.n:,} complete rows leave no variation in {frame.observations.name!r}. "
            f"Missing values: {worst()}. Leave those columns out, or pass missing='impute'."
        )
    notes = (*frame.notes, f"Dropped {lost:,} row(s) with missing values: {worst()}.")
    return replace(
        complete, gaps=np.zeros_like(frame.gaps), n_dropped=frame.n_dropped + lost, notes=notes
    )


def with_offsets(frame: ModelFrame, offsets: tuple[Call, ...]) -> ModelFrame:
    """The frame with these offsets in place of its own, less any rows that lack them."""
    if offsets == frame.formula.offsets:
        return frame
    offset = Reader(Header(frame.data), frame.rows).offset(offsets)
    frame = replace(
        frame,
        formula=replace(frame.formula, offsets=offsets),
        observations=replace(frame.observations, offset=offset),
    )
    return frame if offset is None else frame.reweighted(frame.frequency * ~np.isnan(offset))
