"""Options that give some terms a number each: `signs` and `penalty_factor`."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.model_frame import ModelFrame

# A user gives names. Once found they become the terms' keys, which a later frame may lack.
ByTerm = Mapping[Any, float]


def _check(option: str, given: object, wanted: str, is_valid: Any) -> None:
    if given is None:
        return
    if not isinstance(given, Mapping):
        raise SsdError(f"{option} must be a dict from a term's name to {wanted}.")
    for name, value in given.items():
        if isinstance(value, bool) or not (isinstance(value, Real) and is_valid(value)):
            raise SsdError(f"{option} must give {name!r} {wanted}, not {value!r}.")


def check_signs(signs: object) -> None:
    _check("signs", signs, "+1 or -1", lambda value: abs(value) == 1)


def check_factors(factors: object) -> None:
    _check("penalty_factor", factors, "a number from 0 up", lambda value: 0 <= value < math.inf)


def settled(frame: ModelFrame, given: ByTerm | None, option: str) -> ByTerm | None:
    """By key. A name that is no term of the frame is an error."""
    if not given or all(isinstance(name, frozenset) for name in given):
        return given or None
    terms = frame.formula.numbers_of(given, f"{option}=")
    return {frame.formula.keys[t]: value for t, value in zip(terms, given.values(), strict=True)}


def settled_signs(frame: ModelFrame, given: ByTerm | None) -> ByTerm | None:
    signs = settled(frame, given, "signs")
    for t in np.flatnonzero(values_of(frame, signs, 0.0) * (frame.spec.widths > 1)):
        raise SsdError(
            f"signs= is for terms of one column, but {frame.formula.labels[t]} has "
            f"{frame.spec.widths[t]}."
        )
    return signs


def values_of(frame: ModelFrame, by_key: ByTerm | None, default: float) -> Array:
    if by_key is None:
        return np.full(frame.keep.size, default)
    return np.array([by_key.get(key, default) for key in frame.formula.keys], float)
