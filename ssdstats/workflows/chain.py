"""Repeating a selection together with the earlier one that supplied its formula."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.frame.build import read_predictors, with_offsets
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import Formula, TermKey
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import read_outcomes
from ssdstats.methods.glm import Glm
from ssdstats.models.fitted import FittedModel
from ssdstats.parallel import Run
from ssdstats.report.result import Choice, Selection, Selector
from ssdstats.workflows.compare import Comparison


class Procedure(NamedTuple):
    """All that led to a result, and the rows and candidate terms to repeat it on."""

    selector: Selector
    frame: ModelFrame
    label: str


class _Choice(NamedTuple):
    chosen: Array
    scores: Array
    model: FittedModel | None = None


@dataclass(frozen=True)
class _Stage:
    """A selector that sees only some of a frame's terms."""

    selector: Selector
    terms: frozenset[TermKey]
    keep: frozenset[TermKey]
    offsets: tuple[Call, ...]
    family: Family  # dantzig may have taken a yes/no response as a number

    @classmethod
    def of(cls, selector: Selector, frame: ModelFrame) -> _Stage:
        formula = frame.formula
        keep = formula.keys_of(frame.keep)
        return cls(selector, frozenset(formula.keys), keep, formula.offsets, frame.family)

    def __call__(self, frame: ModelFrame, run: Run, terms: Array | None = None) -> _Choice:
        terms = frame.formula.flags_of(self.terms) if terms is None else terms
        family = self.family if self.family.least_squares else frame.family
        own = replace(frame, keep=frame.formula.flags_of(self.keep), given_family=family)
        own = with_offsets(own, self.offsets)
        choice = self.selector(own if terms.all() else own.with_terms(terms), run)
        chosen = np.zeros(terms.size, bool)
        scores = np.full(terms.size, choice.scores.min(initial=0) - 1.0)
        chosen[terms], scores[terms] = choice.chosen, choice.scores
        return _Choice(chosen, scores, getattr(choice, "model", None))


@dataclass(frozen=True)
class _Chain:
    """One selector on the terms that another selects."""

    first: _Stage
    second: _Stage
    passed_on: frozenset[TermKey]  # by the first stage, on all the rows

    def __call__(self, frame: ModelFrame, run: Run) -> _Choice:
        formula = frame.formula
        terms = formula.with_parents(self.first(frame, run).chosen)
        # Terms that were added to the formula by hand, or taken out of it, are so every time.
        terms = terms | formula.flags_of(self.second.terms - self.passed_on)
        terms &= ~formula.flags_of(self.passed_on - self.second.terms)
        return self.second(frame, run, terms)


@dataclass(frozen=True)
class _Agreement:
    """The terms that several selectors all select."""

    stages: tuple[_Stage, ...]

    def __call__(self, frame: ModelFrame, run: Run) -> _Choice:
        votes = np.sum([stage(frame, run).chosen for stage in self.stages], axis=0)
        return _Choice(votes == len(self.stages), votes.astype(float))


@dataclass(frozen=True)
class _AllTerms:
    """`glm` as a selector. It takes every term, even from rows too few to fit them."""

    glm: Glm

    def __call__(self, frame: ModelFrame, run: Run) -> Choice:
        if not frame.regression.wide:
            return self.glm(frame, run)
        return _Choice(np.ones(frame.keep.size, bool), np.zeros(frame.keep.size))


def whole_procedure(result: Selection | Comparison, predicts: bool = True) -> Procedure:
    """`predicts` is false if only the selection will be wanted, and not its model."""
    if isinstance(result, Comparison):
        return _agreement_of([whole_procedure(own, False) for own in result.results.values()])
    later = result.frame
    earlier = result.sample.earlier
    selector = result.selector
    if isinstance(selector, Glm) and not predicts:
        selector = _AllTerms(selector)
    if earlier is None:
        return Procedure(selector, later, result.label)
    first = whole_procedure(earlier.source.result, predicts=False)
    stages = _Stage.of(first.selector, first.frame), _Stage.of(selector, later)
    table = first.frame.data if earlier.rows is None else first.frame.data[earlier.rows]
    frame = _joint_frame([first.frame, later], _with_columns(later.data, table))
    label = f"{first.label}, then {result.label}"
    return Procedure(_Chain(*stages, earlier.source.terms), frame, label)


def _agreement_of(procedures: list[Procedure]) -> Procedure:
    """Only the terms and the table of this frame are used, by the stage that follows."""
    frames = [procedure.frame for procedure in procedures]
    table = reduce(_with_columns, (frame.data for frame in frames))
    stages = tuple(_Stage.of(own.selector, own.frame) for own in procedures)
    label = " and ".join(procedure.label for procedure in procedures)
    return Procedure(_Agreement(stages), _joint_frame(frames, table), label)


def _with_columns(table: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    present = set(table.columns)
    return table.hstack([column for column in other if column.name not in present])


def _joint_frame(frames: list[ModelFrame], table: pl.DataFrame) -> ModelFrame:
    """Every stage's terms, with the response and the sampling as the last stage read them."""
    formula = reduce(Formula.joined, (frame.formula for frame in frames))
    last = frames[-1]
    missing = "impute" if any(frame.imputes for frame in frames) else "drop"
    folds = (frame.held.roles.folds for frame in reversed(frames))
    options = DataOptions(
        family=last.family,
        event=last.given_event,
        **last.held.roles._replace(folds=next(filter(None, folds), None))._asdict(),
        dispersion=last.observations.dispersion,
        missing=missing,
        seed=last.seed,
    )
    return read_predictors(read_outcomes(formula, table, options))
