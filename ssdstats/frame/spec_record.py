"""A ModelSpec as plain lists and dicts, for the model file. docs/saved-models.md has the keys."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ssdstats.frame.bases import BASES
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import Formula, Variable, label_of
from ssdstats.frame.parsing import parse_call
from ssdstats.frame.scope import Memory
from ssdstats.frame.spec import Factor, ModelSpec

Record = dict[str, Any]


def spec_to_record(spec: ModelSpec) -> Record:
    formula = spec.formula
    return {
        "response": label_of(formula.response),
        "variables": [
            _source(spec, variable) | _learnt(spec, v)
            for v, variable in enumerate(formula.variables)
        ],
        "terms": [
            {"variables": term, "centred": spec.centred_in.get(t, ())}
            for t, term in enumerate(formula.terms)
        ],
        "offsets": [_source(spec, offset) for offset in formula.offsets],
        "strata": formula.strata and _source(spec, formula.strata),
        "imputes": spec.imputes,
    }


def _source(spec: ModelSpec, variable: Variable) -> Record:
    lessons = {"lessons": spec.memory.get(variable, Memory()).lessons}
    if isinstance(variable, Call):
        return {"call": variable.label, "columns": variable.columns} | lessons
    return {"column": variable} | lessons


def _learnt(spec: ModelSpec, v: int) -> Record:
    """The levels that the fitted rows had close ranks."""
    learnt: Record = {}
    if v in spec.means:
        learnt["means"] = spec.means[v]
    if v in spec.bases:
        learnt["basis"] = asdict(spec.bases[v])
    if factor := spec.factors.get(v):
        learnt["levels"] = [factor.levels[code] for code in factor.seen]
        learnt["logical"] = factor.logical
        learnt["commonest"] = factor.seen.index(factor.commonest)
        if v in spec.means:
            learnt["means"] = spec.means[v][list(factor.seen)]
    return learnt


def spec_from_record(record: Record) -> ModelSpec:
    entries = dict(enumerate(record["variables"]))
    variables = [
        _call(entry) if "call" in entry else str(entry["column"]) for entry in entries.values()
    ]
    terms = record["terms"]
    formula = Formula(
        response=record["response"],
        variables=variables,
        terms=[tuple(term["variables"]) for term in terms],
        named=frozenset(variables),
        offsets=tuple(map(_call, record["offsets"])),
        strata=record["strata"] and _call(record["strata"]),
    )
    fixtures = [*record["offsets"], *filter(None, [record["strata"]])]
    sources = zip([*variables, *formula.fixtures], record["variables"] + fixtures, strict=True)
    return ModelSpec(
        formula=formula,
        memory={variable: Memory(entry["lessons"]) for variable, entry in sources},
        factors={v: _factor(entry) for v, entry in entries.items() if "levels" in entry},
        bases={
            v: BASES[_call(entry).function](**entry["basis"])
            for v, entry in entries.items()
            if "basis" in entry
        },
        imputes=record["imputes"],
        centred_in={t: tuple(term["centred"]) for t, term in enumerate(terms) if term["centred"]},
        means={
            v: np.array(entry["means"], float) for v, entry in entries.items() if "means" in entry
        },
    )


def _call(entry: Record) -> Call:
    return parse_call(entry["call"], entry["columns"])


def _factor(entry: Record) -> Factor:
    levels = entry["levels"]
    return Factor(tuple(levels), tuple(range(len(levels))), entry["commonest"], entry["logical"])
