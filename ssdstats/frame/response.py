"""Coding the response, and reading the weights."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.cells import NO_WORDS, YES_WORDS, Values, level_key, read_column, to_factor

MOST_WEIGHT = 10**10


@dataclass(frozen=True, eq=False)
class Response:
    """`y` is 0/1 if there is an event, else the numbers, or indices into the classes."""

    name: str
    y: Array
    event: str | None = None
    other: str | None = None
    classes: tuple[str, ...] | None = None

    def take(self, rows: Array) -> "Response":
        return replace(self, y=self.y[rows])


def code_response(name: str, values: Values, family: str | None, event: object) -> Response:
    """Code a response without missing values. Screens have no family and need no event."""
    numbers = values.numbers
    low, high = numbers.min(), numbers.max()
    is_high = numbers == high
    two_valued = np.count_nonzero(is_high) + np.count_nonzero(numbers == low) == numbers.size
    if low == high:
        only = _labels(values, np.array([low]))[0]
        raise SsdError(f"The response {name!r} is {only!r} in every row used: nothing to explain.")
    if family in ("gaussian", "poisson"):
        _check_numeric(name, values, family, event)
        return Response(name, numbers.copy())
    if not two_valued:
        if family is None and event is None:
            return Response(name, numbers.copy(), classes=values.levels)
        found = _labels(values, np.unique(numbers))
        advice = (
            "Recode it to two, as with I(y == 'a')"
            if values.levels
            else (
                "For a measurement or a count pass family='gaussian' or 'poisson'; or recode it, "
                "as with I(y > 0)"
            )
        )
        raise SsdError(
            f"A yes/no response has two values, but {name!r} has {len(found):,}: "
            f"{listing(found, quote=values.levels is not None)}. {advice}."
        )
    labels = _labels(values, np.array([low, high]))
    which = (
        _obvious_event(labels, values.declared)
        if event is None
        else _named_event(labels, event, name)
    )
    if which is None:
        if family is None:
            return Response(name, is_high.astype(float), classes=tuple(labels))
        shown = [label if values.levels is None else repr(label) for label in labels]
        raise SsdError(
            f"The response {name!r} has the values {shown[0]} and {shown[1]}. Say which is the "
            f"event: event={shown[0]} or event={shown[1]}."
        )
    y = (is_high if which else ~is_high).astype(float)
    return Response(name, y, labels[which], labels[1 - which])


def _labels(values: Values, distinct: Array) -> list[str]:
    if values.levels is not None:
        return [values.levels[int(code)] for code in distinct]
    return list(to_factor(replace(values, numbers=distinct)).levels or ())


def _obvious_event(labels: list[str], declared: bool) -> int | None:
    words = [label.casefold() for label in labels]
    for which in (1, 0):
        if words[which] in (*YES_WORDS, "1") and words[1 - which] in (*NO_WORDS, "0", "-1"):
            return which
    return 1 if declared else None


def _named_event(labels: list[str], event: object, name: str) -> int:
    def same(label: str) -> bool:
        if level_key(label) == level_key(str(event)):
            return True
        both = read_column(pl.Series([label]))
        given = read_column(pl.Series([str(event)]))
        return both.levels is None and given.levels is None and both.numbers[0] == given.numbers[0]

    for which, label in enumerate(labels):
        if same(label):
            return which
    raise SsdError(
        f"event={event!r} is not a value of {name!r}, which has {listing(labels, quote=True)}."
    )


def _check_numeric(name: str, values: Values, family: str, event: object) -> None:
    if event is not None:
        raise SsdError(f"event= is for a yes/no response, not for family={family!r}.")
    if values.levels is not None:
        found = listing(values.levels, 4, quote=True)
        raise SsdError(f"family={family!r} needs a numeric response, but {name!r} holds {found}.")
    if family == "poisson":
        _check_counts(values.numbers, f"family='poisson' needs counts, but {name!r} holds")


def _check_counts(numbers: Array, complaint: str) -> None:
    wrong = (numbers < 0) | (numbers > 1e15) | (np.abs(numbers - np.round(numbers)) > 1e-9)
    if wrong.any():
        raise SsdError(f"{complaint} {numbers[wrong][0]:g}.")


def read_weights(column: pl.Series) -> Array:
    values = read_column(column)
    complaint = f"Weights are frequencies (whole numbers of rows), but {column.name!r} holds"
    if values.levels is not None:
        raise SsdError(f"{complaint} {listing(values.levels, 3, quote=True)}.")
    if np.isnan(values.numbers).any():
        raise SsdError(f"{complaint} missing values.")
    _check_counts(values.numbers, complaint)
    if values.numbers.sum() > MOST_WEIGHT:
        raise SsdError(
            f"The weights in {column.name!r} sum to more than the limit, {MOST_WEIGHT:,}."
        )
    return np.round(values.numbers)
