"""Learning a ModelSpec from the training rows, and from those alone."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.algebra import Term
from ssdstats.frame.bases import BASES
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import Formula
from ssdstats.frame.spec import Factor, ModelSpec
from ssdstats.rows.cells import as_codes

if TYPE_CHECKING:
    from ssdstats.frame.model_frame import ModelFrame

_TRUTHS = ("false", "true")


def learn_spec(frame: ModelFrame) -> ModelSpec:
    """Only values that are present count, so that no imputation changes it."""
    formula = frame.formula
    booleans = _booleans_to_code(frame)
    levels = frame.levels | dict.fromkeys(booleans, _TRUTHS)
    counts = {v: _level_counts(frame, v, len(own)) for v, own in levels.items()}
    spec = ModelSpec(
        formula=formula,
        memory=frame.memory,
        factors={v: _factor(levels[v], own, v in booleans) for v, own in counts.items()},
        bases={},
        imputes=frame.imputes,
        centred_in=_centred_variables(formula) if frame.centres else {},
        means={},
    )
    bases = {}
    for v in formula.calls:
        call = formula.variables[v]
        if isinstance(call, Call) and call.function in BASES:
            rows = _present(frame, v)
            numbers = np.nan_to_num(frame.values(v)[rows])
            bases[v] = call.learn_basis(numbers, frame.frequency[rows], frame.memory[call])
    spec = replace(spec, bases=bases) if bases else spec

    means = {
        v: counts[v] / counts[v].sum() if v in counts else _column_means(frame, spec, v)
        for v in set().union(*spec.centred_in.values())
    }
    return replace(spec, means=means) if means else spec


def _column_means(frame: ModelFrame, spec: ModelSpec, v: int) -> Array:
    """Measuring from the first row leaves a constant at exactly 0."""
    rows = _present(frame, v)
    values = spec.values(frame.store, frame.gaps, v)[:, rows]
    frequency = frame.frequency[rows]
    return values[:, 0] + (values - values[:, :1]) @ (frequency / frequency.sum())


def _booleans_to_code(frame: ModelFrame) -> set[int]:
    """A Boolean is a factor, but that shows only in an interaction whose rest is not a term."""
    formula = frame.formula
    logical = {variable for variable, memory in frame.memory.items() if memory.logical}
    crossed = (formula.terms[t] for t in np.flatnonzero(formula.main_effect < 0).tolist())
    return {
        v
        for term in (crossed if logical else ())
        for v in term
        if formula.variables[v] in logical and tuple(u for u in term if u != v) not in formula.place
    }


def _present(frame: ModelFrame, v: int) -> Array | slice:
    """The rows that have a value; all of them if none has, since it is then a constant."""
    rows = np.flatnonzero(~np.isnan(frame.values(v))) if frame.gaps[v] else np.empty(0)
    return rows if rows.size else slice(None)


def _level_counts(frame: ModelFrame, v: int, levels: int) -> Array:
    rows = _present(frame, v)
    return np.bincount(as_codes(frame.values(v)[rows], 0), frame.frequency[rows], levels)


def _factor(levels: tuple[str, ...], counts: Array, logical: bool) -> Factor:
    return Factor(levels, tuple(np.flatnonzero(counts).tolist()), int(counts.argmax()), logical)


def _centred_variables(formula: Formula) -> dict[int, Term]:
    interactions = np.flatnonzero(formula.main_effect < 0).tolist()
    centred = {t: formula.shiftable(formula.terms[t]) for t in interactions}
    return {t: variables for t, variables in centred.items() if variables}
