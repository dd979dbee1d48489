"""A model's coefficients as a reader wants them: with reference levels, and yes against no."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ssdstats.frame.bases import Scale
from ssdstats.frame.spec import ModelSpec
from ssdstats.report.style import labelled

INTERCEPT, SLOPE, REFERENCE, CURVE = "intercept", "slope", "reference", "curve"


class Line(NamedTuple):
    """A row of a table or of a forest plot."""

    label: str
    kind: str
    term: int
    place: int = -1  # among the columns given; a reference level has none
    multiple: float = 1.0  # of the column's coefficient


def is_curve(spec: ModelSpec, v: int) -> bool:
    """Its columns mean something only together."""
    return v in spec.bases and not isinstance(spec.bases[v], Scale)


def _label(spec: ModelSpec, t: int, choices: Iterable[int]) -> str:
    """Of a column, from what each of its term's variables brings."""
    term = spec.formula.terms[t]
    names = [labelled(spec.formula.variable_labels[v]) for v in term]
    parts = []
    for v, name, choice in zip(term, names, choices, strict=True):
        factor = spec.factors.get(v)
        if factor and not (factor.logical and len(spec.choices(term, v)) == 1):
            parts.append(f"{name} = {factor.name(choice)}")
        else:
            parts.append(f"{name}[{choice + 1}]" if len(spec.choices(term, v)) > 1 else name)
    if parts == names:
        return labelled(spec.formula.labels[t])
    return " : ".join(parts)


def _lines_of_term(
    spec: ModelSpec, t: int, places: dict[int, int], signed: Collection[str]
) -> Iterator[Line]:
    term = spec.formula.terms[t]
    factor = spec.factors.get(term[0]) if len(term) == 1 else None
    if factor and not factor.logical:
        yield Line(_label(spec, t, factor.seen[:1]), REFERENCE, t)
    kind = CURVE if any(is_curve(spec, v) for v in term) else SLOPE
    is_signed = all(spec.formula.variable_labels[v] in signed for v in term)
    choices = [spec.choices(term, v) for v in term]
    for j, place in places.items():
        own = np.unravel_index(j - spec.starts[t], list(map(len, choices)))
        label = _label(spec, t, (options[k] for options, k in zip(choices, own, strict=True)))
        if (given := labelled(spec.names[j])) != spec.names[j]:
            label = given
        yield Line(label + " (+1 vs -1)" * is_signed, kind, t, place, 1.0 + is_signed)


def lines_of(spec: ModelSpec, columns: Iterable[int], signed: Collection[str]) -> list[Line]:
    """For these columns of the spec. `signed` names the variables that are only -1 and +1."""
    places: dict[int, dict[int, int]] = {}
    for place, j in enumerate(columns):
        places.setdefault(int(spec.owner[j]), {})[int(j)] = place
    intercept = [Line("Intercept", INTERCEPT, -1, place) for place in places.pop(-1, {}).values()]
    return intercept + [*_lines_of_term(spec, t, own, signed) for t, own in places.items()]
