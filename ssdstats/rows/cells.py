"""One column as numbers or as a factor: read afresh for a fit, or as the fit read it."""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.rows.text import (
    MISSING_MARK,
    NumberStyle,
    alphabetical,
    as_plain_numbers,
    guess_numbers,
    level_key,
    marks_missing,
    may_be_north_america,
    merge_spellings,
    read_numbers_as,
)

_DAY = 86_400e6  # microseconds
_SECOND = 1e9  # nanoseconds
_MIDNIGHT = r" 00:00:00(\.0+)?$"
_EXACT_INTEGERS = 2**53
_TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Binary)


@dataclass(frozen=True, eq=False)
class Values:
    """A column as floats, NaN where missing. A factor's values index its levels."""

    numbers: Array
    levels: tuple[str, ...] | None = None
    declared: bool = False  # the user made it a factor
    ordered: bool = False  # and chose the order of its levels
    logical: bool = False
    dated: bool = False  # days since 1970
    style: NumberStyle = field(default_factory=NumberStyle)  # of numbers that came as text
    note: str = ""

    def label(self, number: float) -> str:
        if self.levels is not None:
            return self.levels[int(number)]
        return str(bool(number)).lower() if self.logical else number_label(number)

    def recoded(self, codes: Array) -> Array:
        """Each row's entry in `codes`, which has one for each level."""
        return np.append(codes, np.nan)[as_codes(self.numbers, -1)]


class NotAVariable(SsdError):
    """A column that no model can use as it stands, such as one of lists."""

    def __init__(self, name: str, kind: str) -> None:
        super().__init__(name, kind)
        self.name = name
        self.kind = kind

    def __str__(self) -> str:
        return f"Column {self.name!r} is {self.kind}. Turn it into a number or a factor first."


def as_codes(numbers: Array, missing: int) -> Array:
    gaps = np.isnan(numbers)
    return (np.where(gaps, missing, numbers) if gaps.any() else numbers).astype(np.int64)


def number_label(number: float) -> str:
    """Rounding error in the 16th digit makes no new level."""
    if isinstance(number, int) or (abs(number) < _EXACT_INTEGERS and number == int(number)):
        return str(int(number))
    return f"{number:.15g}"


def take(column: pl.Series, rows: Array) -> pl.Series:
    """Series methods read a name such as "^a$" as a pattern, so it is taken off meanwhile."""
    return column.alias("")[rows].alias(column.name)


def is_missing(column: pl.Series) -> Array:
    column = column.alias("")
    if column.dtype.is_float():
        return column.is_nan().fill_null(True).to_numpy()
    if column.dtype == pl.String:
        return column.str.contains(MISSING_MARK.pattern).fill_null(True).to_numpy()
    return column.is_null().to_numpy()


def check_finite(name: str, numbers: Array) -> None:
    infinite = np.isinf(numbers)
    if infinite.any():
        raise SsdError(
            f"Column {name!r} holds {numbers[infinite][0]} in {infinite.sum():,} row(s). "
            "Correct those values, or make them missing."
        )


def to_factor(values: Values) -> Values:
    if values.levels is not None:
        return values
    present = ~np.isnan(values.numbers)
    distinct, codes = np.unique(values.numbers[present], return_inverse=True)
    place: dict[str, int] = {}
    merged = [place.setdefault(values.label(number), len(place)) for number in distinct.tolist()]
    numbers = np.full(present.size, np.nan)
    numbers[present] = np.array(merged)[codes]
    return Values(numbers, tuple(place))


def without_unused_levels(values: Values) -> Values:
    if values.levels is None:
        return values
    count = len(values.levels)
    used = np.bincount(as_codes(values.numbers, count), minlength=count)[:count] > 0
    if used.all():
        return values
    levels = tuple(values.levels[code] for code in np.flatnonzero(used).tolist())
    return replace(values, numbers=values.recoded(used.cumsum() - 1), levels=levels)


def read_column(column: pl.Series, as_factor: bool = False, counts: Array | None = None) -> Values:
    """An Enum keeps its unused levels. `counts` are the rows' frequencies, if not all 1."""
    name = column.name
    column = _as_labels(column) if as_factor else column.alias("")
    if column.dtype not in _TEXT:
        values = _typed(name, column)
        return replace(to_factor(values), declared=True) if as_factor else values
    spelt = _spellings(column)
    if column.dtype in (pl.Enum, pl.Categorical):
        return replace(spelt, declared=True, ordered=column.dtype == pl.Enum)
    if as_factor:
        return _declared_text(spelt)
    rows = as_codes(spelt.numbers, len(spelt.levels or ()))
    values = _guessed_text(name, spelt, np.bincount(rows, counts))
    check_finite(name, values.numbers)
    return values


def read_like(column: pl.Series, model: Values) -> Values:
    """New rows of a column, given what the fit made of it. Only `model.numbers` is not used."""
    name = column.name
    if model.levels is not None:
        column = _as_labels(column)
        own = _spellings(column) if column.dtype in _TEXT else to_factor(_typed(name, column))
        return replace(model, numbers=codes_among(name, own, model.levels))
    if column.dtype not in _TEXT:
        numbers = _typed(name, column.alias("")).numbers
    else:
        spelt = without_unused_levels(_spellings(column.alias("")))
        text = _trimmed(spelt)
        usable = ~marks_missing(text)
        lookup = np.full(len(text), np.nan)
        lookup[usable] = _numbers_like(name, list(compress(text, usable)), model)
        numbers = spelt.recoded(lookup)
        check_finite(name, numbers)
    logical = model.logical and np.isin(numbers[~np.isnan(numbers)], (0, 1)).all()
    return replace(model, numbers=numbers, logical=bool(logical))


def find_level(label: str, levels: tuple[str, ...]) -> int | None:
    """The level of that very label, or else the only one that it could be a spelling of."""
    if label in levels:
        return levels.index(label)
    alike = [k for k, level in enumerate(levels) if level_key(level) == level_key(label)]
    return alike[0] if len(alike) == 1 else None


def codes_among(name: str, factor: Values, levels: tuple[str, ...]) -> Array:
    """A factor's rows, coded by the levels of the fit."""
    factor = without_unused_levels(factor)
    labels = factor.levels or ()
    exact = {level: code for code, level in enumerate(levels)}
    codes = [exact.get(label, np.nan) for label in labels]
    unknown = np.isnan(codes) & ~marks_missing(labels)
    for k in np.flatnonzero(unknown).tolist():
        code = find_level(labels[k], levels)
        if code is None:
            raise unseen_level(name, labels[k], levels)
        codes[k] = code
    return factor.recoded(np.array(codes, float))


def unseen_level(name: str, label: str, known: tuple[str, ...]) -> SsdError:
    return SsdError(
        f"Column {name!r} has the level {label!r}, which the model has not seen. "
        f"It knows {listing(known, quote=True)}."
    )


def days_of(text: pl.Series) -> Array:
    """From dates written as 2024-01-31, with or without a time; NaN for any other text."""
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d)$", "$1 00:00:00").str.replace("T", " ")
    times = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    return _typed("", times).numbers


def _typed(name: str, column: pl.Series) -> Values:
    """Dates and durations count days, since pandas and polars type the same dates differently."""
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        values = Values(column.cast(pl.Float64).to_numpy(), logical=dtype == pl.Boolean)
        check_finite(name, values.numbers)
        return values
    if dtype == pl.Time:
        note = f"{name} is counted in seconds."
        return Values(column.to_physical().to_numpy() / _SECOND, note=note)
    if dtype == pl.Duration:
        note = f"{name} is counted in days."
        return Values(column.dt.total_microseconds().to_numpy() / _DAY, note=note)
    if dtype.is_temporal():
        note = f"{name} is counted in days since 1970."
        return Values(column.dt.epoch("us").to_numpy() / _DAY, dated=True, note=note)
    raise NotAVariable(name, f"data of type {dtype}")


def as_typed(column: pl.Series) -> pl.Series:
    """A narrow float as the decimal that it shows, so that it equals a formula's 0.1."""
    if not column.dtype.is_float() or column.dtype == pl.Float64:
        return column
    return column.alias("").cast(pl.String).cast(pl.Float64).alias(column.name)


def _as_labels(column: pl.Series) -> pl.Series:
    """As text, if a float would make a poor label for its values."""
    column = as_typed(column).alias("")
    if column.dtype in (pl.Date, pl.Datetime, pl.Time):
        return column.cast(pl.String).str.replace(_MIDNIGHT, "")
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= _EXACT_INTEGERS).any():
        return column.cast(pl.String)
    return column


def _spellings(column: pl.Series) -> Values:
    """Text as a factor of exactly what its cells hold."""
    if isinstance(column.dtype, pl.Enum):
        levels = column.dtype.categories.to_list()
        return Values(column.to_physical().to_numpy().astype(float), tuple(levels))
    categories = pl.Categories.random()  # The usual ones are shared with every other column.
    column = column.cast(pl.String).cast(pl.Categorical(categories))
    code_of = categories.to_dict()
    levels = sorted(code_of, key=alphabetical)
    places = np.full(max(code_of.values(), default=0) + 2, np.nan)
    places[[code_of[level] for level in levels]] = np.arange(len(levels))
    return Values(places[as_codes(column.to_physical().to_numpy(), -1)], tuple(levels))


def _trimmed(spelt: Values) -> list[str]:
    return [level.strip() for level in spelt.levels or ()]


def _declared_text(spelt: Values) -> Values:
    """Under factor(), labels are trimmed, and those that are numbers go in the order of those."""
    text = _trimmed(spelt)
    labels = set(compress(text, ~marks_missing(text)))
    if may_be_north_america(text):
        labels.add("NA")
    levels = sorted(labels, key=alphabetical)
    if (numbers := as_plain_numbers(levels)) is not None:
        levels = [levels[k] for k in np.argsort(numbers, kind="stable")]
    place = {level: code for code, level in enumerate(levels)}
    codes = np.array([place.get(label, np.nan) for label in text])
    return Values(spelt.recoded(codes), tuple(levels), declared=True)


def _truth_values(text: list[str]) -> Array | None:
    lower = [label.lower() for label in text]
    is_logical = lower and set(lower) <= {"true", "false"}
    return np.array(lower) == "true" if is_logical else None


def _guessed_text(name: str, spelt: Values, counts: Array) -> Values:
    """True and false, numbers, or else labels whose spellings may vary."""
    text = _trimmed(spelt)
    if may_be_north_america(text):
        raise SsdError(
            f"Column {name!r} holds 'NA' among codes of regions, so it could be North America or "
            "missing. To keep it, put the column in factor() or make it an Enum; or else replace "
            "it with null."
        )
    lookup = np.full(len(text), np.nan)
    usable = ~marks_missing(text)
    counts = counts[: len(text)][usable]
    text = list(compress(text, usable))
    if (truths := _truth_values(text)) is not None:
        lookup[usable] = truths
        return Values(spelt.recoded(lookup), logical=True)
    if guess := guess_numbers(name, text, counts):
        lookup[usable] = guess[0]
        return Values(spelt.recoded(lookup), style=guess[1])
    levels, lookup[usable], merged = merge_spellings(text, counts)
    note = f"Merged spellings in {name}: {listing(merged, 4)}." if merged else ""
    return Values(spelt.recoded(lookup), tuple(levels), note=note)


def _numbers_like(name: str, text: list[str], model: Values) -> Array:
    if (truths := _truth_values(text)) is not None:
        return truths
    if not model.dated:
        return read_numbers_as(name, text, model.style)
    days = days_of(pl.Series(text, dtype=pl.String))
    if np.isnan(days).any():
        found = listing(compress(text, np.isnan(days)), 3, quote=True)
        raise SsdError(f"Column {name!r} held dates in the fit, but here holds {found}.")
    return days
