"""Formula and table in, ModelFrame out: which rows and columns an analysis uses."""

from dataclasses import replace
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.table import family_named, natural_family, usual_family
from ssdstats.frame.calls import Call
from ssdstats.frame.chain import EarlierStage
from ssdstats.frame.formula import label_of
from ssdstats.frame.held import HeldTable
from ssdstats.frame.missing import settle_missing
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import Outcomes, read_outcomes
from ssdstats.frame.parsing import starts_with_surv
from ssdstats.frame.sampling import repeated_subjects
from ssdstats.frame.set_aside import Candidates, set_aside_lines
from ssdstats.frame.table import Header
from ssdstats.frame.variables import Reader
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import erase_column


def model_frame(formula: str, data: Any, *, family: str | None, **options: Any) -> ModelFrame:
    """`options` are the other fields of `DataOptions`."""
    own = usual_family(starts_with_surv(formula)) if family is None else family_named(family)
    settled = DataOptions(family=own, **options)
    return read_predictors(read_outcomes(formula, data, settled))


def read_predictors(outcomes: Outcomes) -> ModelFrame:
    frame = _frame_with_gaps(outcomes)
    options = outcomes.options
    if options.family is None:  # A screen judges each term on the rows that have it.
        return frame
    if options.cluster is None and (
        doubt := repeated_subjects(outcomes.header, outcomes.formula, frame.rows)
    ):
        frame = replace(frame, cautions=frame.cautions + doubt)
    return settle_missing(frame, outcomes)


def _frame_with_gaps(outcomes: Outcomes) -> ModelFrame:
    """Every row that has an outcome, and the terms whose columns can be predictors."""
    formula = outcomes.formula
    options = outcomes.options
    table = outcomes.header.table
    observations = outcomes.observations
    rows = outcomes.rows if outcomes.rows.size < table.height else None
    reader = Reader(outcomes.header, rows, observations.frequency, dict(outcomes.memory))
    store, gaps = reader.store(formula.variables)
    keep = formula.find_terms(options.keep, "keep=")
    reasons = _set_aside(outcomes, reader, store, gaps, keep)
    set_aside = {label_of(formula.variables[v]): why for v, why in sorted(reasons.items())}
    frame = ModelFrame(
        formula=formula,
        given_family=options.family,
        given_event=options.event,
        observations=observations,
        store=store,
        gaps=gaps,
        levels=reader.levels,
        memory=reader.memory,
        keep=keep,
        imputes=options.missing == "impute",
        held=HeldTable(table, formula, outcomes.roles),
        rows=outcomes.rows,
        n_dropped=sum(outcomes.dropped.values()),
        set_aside=set_aside,
        cautions=set_aside_lines(set_aside, routine=False),
        notes=(*outcomes.notes, *reader.notes.values(), *set_aside_lines(set_aside, routine=True)),
        earlier=outcomes.earlier,
        seed=options.imputation_seed,
    )
    return _without_variables(frame, set(reasons)) if reasons else frame


def _set_aside(
    outcomes: Outcomes, reader: Reader, store: Columns, gaps: Array, keep: Array
) -> dict[int, str]:
    """Erase the variables that cannot be predictors, and give the reason for each."""
    formula = outcomes.formula
    kept = (formula.variables[v] for t in np.flatnonzero(keep).tolist() for v in formula.terms[t])
    reasons = Candidates(
        reader=reader,
        variables=formula.variables,
        named=formula.named.union(kept),
        store=store,
        gaps=gaps,
        observations=outcomes.observations,
        repeats=None if outcomes.repeats is None else outcomes.repeats[outcomes.rows],
    ).reasons_to_set_aside()
    for v in reasons:  # Nothing of a column that is set aside, such as names, may stay in a result.
        erase_column(store, v + 1)
        reader.notes.pop(label_of(formula.variables[v]), None)
        reader.memory.pop(formula.variables[v], None)
    return reasons


def _without_variables(frame: ModelFrame, unusable: set[int]) -> ModelFrame:
    frame = frame.with_terms(np.array([unusable.isdisjoint(term) for term in frame.formula.terms]))
    return replace(frame, held=replace(frame.held, formula=frame.formula), drawn_with=None)


def read_again(held: HeldTable, options: DataOptions, earlier: EarlierStage | None) -> ModelFrame:
    """All the rows, for a workflow that repeats a selection which kept no frame of them.

    After a screen it finds a family for the response, and like the screen drops no row for a gap.
    """
    outcomes = read_outcomes(held.formula, held.table, options)
    if options.family is None:
        options = replace(options, family=natural_family(outcomes.observations), missing="impute")
        outcomes = read_outcomes(held.formula, outcomes.header.table, options)
    return read_predictors(replace(outcomes, earlier=earlier))


def with_offsets(frame: ModelFrame, offsets: tuple[Call, ...]) -> ModelFrame:
    """The frame with these offsets in place of its own, less any rows that lack them."""
    if offsets == frame.formula.offsets:
        return frame
    reader = Reader(Header(frame.data), frame.rows, frame.frequency, dict(frame.memory))
    offset = reader.offset(offsets)
    frame = replace(
        frame,
        memory=reader.memory,
        formula=replace(frame.formula, offsets=offsets),
        observations=replace(frame.observations, offset=offset),
    )
    return frame if offset is None else frame.reweighted(frame.frequency * ~np.isnan(offset))
