"""What a formula's functions work with: columns, constants, and a memory of the fit's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.rows.cells import Values, codes_among
from ssdstats.rows.text import NumberStyle

_NO_ROWS = np.empty(0)


class Constant(Values):
    """Values that do not belong to rows: a number, a text, or a list such as c(4, 8)."""


def constant(value: float | bool | str | Array) -> Constant:
    if isinstance(value, str):
        return Constant(np.zeros(1), (value,))
    return Constant(np.array(value, float, ndmin=1), logical=isinstance(value, bool))


def numbers_of(values: Values) -> Array:
    if values.levels is not None:
        raise ValueError(f"it needs numbers, but finds {listing(values.levels, 3, quote=True)}")
    return values.numbers


def plain(values: Values) -> Any:
    """An option's value in Python: a list, or its only item."""
    if not isinstance(values, Constant):
        raise ValueError("an option is given a column, where it takes fixed values")
    items = listed(values)
    return items[0] if len(items) == 1 else items


def listed(values: Values) -> list[Any]:
    numbers = values.numbers.tolist()
    if values.levels is not None:
        return [None if number != number else values.label(number) for number in numbers]
    return [bool(n) if values.logical and n == n else n for n in numbers]


@dataclass(eq=False)
class Memory:
    """What reading one variable learnt from the fit's rows. All of it is plain lists and dicts."""

    lessons: list[Any] = field(default_factory=list)  # in the order in which they were needed
    basis_options: dict[str, Any] = field(default_factory=dict)
    logical: bool = False


def reading_of(values: Values) -> dict[str, Any]:
    """How a column was read, apart from its rows. What is absent or false is left out."""
    reading = {own.name: getattr(values, own.name) for own in fields(values)}
    reading |= reading.pop("style")._asdict()
    del reading["numbers"], reading["note"]
    return {name: value for name, value in reading.items() if value or value == ()}


def as_read(reading: dict[str, Any]) -> Values:
    own = dict(reading)
    style = NumberStyle(own.pop("decimal", ""), own.pop("unit", ""))
    levels = tuple(own.pop("levels")) if "levels" in own else None
    return Values(_NO_ROWS, levels, style=style, **own)


@dataclass(eq=False)
class Scope:
    """One evaluation of a variable. For new rows it has the fit's lessons, and no frequencies."""

    label: str
    memory: Memory
    frequency: Array | None
    matters: Array | bool = True  # the rows that use the present branch of ifelse()
    first_infinity: str = ""
    _recalled: Iterator[Any] = field(init=False)

    def __post_init__(self) -> None:
        self._recalled = iter(self.memory.lessons)

    @property
    def training(self) -> bool:
        return self.frequency is not None

    def recall(self, default: Any = None) -> Any:
        return next(self._recalled, default)

    def learn[Lesson](self, values: Values, study: Callable[[Array, Array], Lesson]) -> Lesson:
        """`study` gets the values that are present and their frequencies, at the fit only."""
        if self.frequency is None:
            return self.recall()
        numbers = numbers_of(values)
        frequency = np.ones(numbers.size) if isinstance(values, Constant) else self.frequency
        present = ~np.isnan(numbers) & (frequency > 0)
        if not present.any():
            raise ValueError("it finds no values")
        self.memory.lessons.append(study(numbers[present], frequency[present]))
        return self.memory.lessons[-1]

    def fix_levels(self, factor: Values) -> Values:
        """Levels that depend on the rows stay those of the fit."""
        if self.training:
            self.memory.lessons.append(factor.levels)
            return factor
        levels = tuple(self.recall())
        return replace(factor, numbers=codes_among(self.label, factor, levels), levels=levels)
