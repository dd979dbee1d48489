"""Making sense of one column as people type it: missing marks, numbers in text, and levels."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing

YES_WORDS = ("yes", "y", "true", "t")
NO_WORDS = ("no", "n", "false", "f")
_MISSING = r"^(|NA|\.|\?|(?i:#?n/a|nan))$"
_INVISIBLE = re.compile("[\0\u200b\ufeff]")
_EXPONENT = r"([eE][+-]?\d+)?$"
_POINT_STYLE = rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d*)?|\.\d+|(?i:inf(inity)?)){_EXPONENT}"
_COMMA_STYLE = rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d+)?|,\d+){_EXPONENT}"
_SPACED = "^[+-]?[1-9]\\d{0,2}([ '\u2019\xa0\u202f]\\d{3})+([.,]\\d+)?$"
_UNIT = r"^[$€£]\s?|\s?[%$€£]$"
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    r"|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})([ T]\d\d?:\d\d.*)?$"
)


@dataclass(frozen=True, eq=False)
class Values:
    """A column as floats, NaN where missing. A factor's values index its levels."""

    numbers: Array
    levels: tuple[str, ...] | None = None
    declared: bool = False  # the order of the levels is the user's
    logical: bool = False
    note: str = ""

    def label(self, number: float) -> str:
        if self.levels is not None:
            return self.levels[int(number)]
        return str(bool(number)).lower() if self.logical else number_label(number)


class NotAVariable(SsdError):
    """A column that no model can use as it stands, such as a date."""

    def __init__(self, name: str, kind: str) -> None:
        super().__init__(name, kind)
        self.name = name
        self.kind = kind

    def __str__(self) -> str:
        return f"Column {self.name!r} is {self.kind}. Turn it into a number or a factor first."


def level_key(label: str) -> str:
    """Labels with one key are one level. Short labels such as genotypes keep their case."""
    label = _INVISIBLE.sub("", unicodedata.normalize("NFKC", label)).strip()
    folded = label.casefold()
    return folded if len(label) > 2 or folded in ("no", "y", "n") else label


def number_label(number: float) -> str:
    return str(int(number)) if number == int(number) and abs(number) < 1e16 else repr(float(number))


def take(column: pl.Series, rows: Array) -> pl.Series:
    """Series methods read a name such as "^a$" as a pattern, so it is taken off meanwhile."""
    return column.alias("").gather(rows).alias(column.name)


def is_missing(column: pl.Series) -> Array:
    column = column.alias("")
    if column.dtype.is_float():
        return column.is_nan().fill_null(True).to_numpy()
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = column.cast(pl.String).str.strip_chars()
        return text.str.contains(_MISSING).fill_null(True).to_numpy()
    return column.is_null().to_numpy()


def read_column(column: pl.Series, as_factor: bool = False) -> Values:
    name = column.name
    dtype = column.dtype
    column = column.alias("")
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        values = _read_text(name, column, as_factor)
    elif dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        values = Values(column.cast(pl.Float64).to_numpy(), logical=dtype == pl.Boolean)
    elif dtype.is_temporal() and as_factor:
        values = _read_text(name, column.cast(pl.String), as_factor)
    else:
        kind = "a date or time" if dtype.is_temporal() else f"data of type {dtype}"
        raise NotAVariable(name, kind)
    check_finite(name, values.numbers)
    return to_factor(values) if as_factor else values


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
    numbers = np.full(present.size, np.nan)
    numbers[present] = codes
    return Values(numbers, tuple(map(values.label, distinct)))


def _read_text(name: str, column: pl.Series, as_factor: bool) -> Values:
    """Work on the distinct spellings, then spread the result over the rows."""
    declared = isinstance(column.dtype, pl.Enum)
    if isinstance(column.dtype, pl.Enum):
        spellings = column.dtype.categories
        coded = column
    else:
        spellings = column.unique().cast(pl.String).drop_nulls().sort()
        coded = column.cast(pl.Enum(spellings))
    codes = coded.to_physical().cast(pl.Int64).fill_null(len(spellings)).to_numpy()
    counts = np.bincount(codes, minlength=len(spellings) + 1)[:-1]
    usable = np.flatnonzero(~is_missing(spellings) & (counts > 0))
    text = spellings.gather(usable).str.strip_chars()
    counts = counts[usable]
    lookup = np.full(len(spellings) + 1, np.nan)
    if column.dtype == pl.String:
        lower = text.str.to_lowercase()
        if len(text) and lower.is_in(["true", "false"]).all():
            lookup[usable] = (lower == "true").to_numpy()
            return Values(lookup[codes], logical=True)
        try:
            numbers = _read_numbers(name, text, counts)
        except SsdError:
            if not as_factor:
                raise
            numbers = None
        if numbers is not None:
            lookup[usable] = numbers
            return Values(lookup[codes])
        if not as_factor and text.str.contains(_DATE).to_numpy() @ counts > 0.9 * counts.sum():
            raise NotAVariable(name, "a date or time")
    levels, lookup[usable], merged = _merge_levels(text.to_list(), counts, declared)
    note = f"Merged spellings in {name}: {listing(merged, 4)}." if merged else ""
    return Values(lookup[codes], levels, declared, note=note)


def _merge_levels(
    labels: list[str], counts: Array, declared: bool
) -> tuple[tuple[str, ...], list[int], list[str]]:
    keys = [level_key(label) for label in labels]
    spellings: dict[str, list[int]] = {}
    for i, key in enumerate(keys):
        spellings.setdefault(key, []).append(i)
    order = (
        list(spellings) if declared else sorted(spellings, key=lambda key: (key.casefold(), key))
    )
    levels = tuple(labels[max(spellings[key], key=counts.__getitem__)] for key in order)
    merged = [
        f"{len(spellings[key])} as {level!r}"
        for key, level in zip(order, levels, strict=True)
        if len(spellings[key]) > 1
    ]
    place = {key: i for i, key in enumerate(order)}
    return levels, [place[key] for key in keys], merged


def _read_numbers(name: str, original: pl.Series, counts: Array) -> Array | None:
    """The values as numbers, or None if they are not meant as numbers."""
    text = original.str.replace("\u2212", "-")
    if text.str.extract(f"({_UNIT})").str.strip_chars().n_unique() == 1:
        text = text.str.replace(_UNIT, "")
    text = text.zip_with(~text.str.contains(_SPACED), text.str.replace_all(r"[^\d.,+-]", ""))
    point, comma = (text.str.contains(style).to_numpy() for style in (_POINT_STYLE, _COMMA_STYLE))
    numeric = point | comma
    if not numeric.all():
        if 2 * counts[numeric].sum() <= counts.sum() and 2 * numeric.sum() <= numeric.size:
            return None
        raise SsdError(
            f"Column {name!r} holds mostly numbers, but also "
            f"{listing(original.filter(~numeric), 4, quote=True)}. Replace that with a number or a "
            "missing value, or put the column in factor() if these are categories."
        )
    by_point = text.str.replace_all(",", "").cast(pl.Float64, strict=False).to_numpy()
    commas = text.str.replace_all(r"\.", "").str.replace(",", ".")
    by_comma = commas.cast(pl.Float64, strict=False).to_numpy()
    two_ways = point & comma & (by_point != by_comma)
    # A plain "1.234" is what any reader takes it for, unless commas elsewhere say otherwise.
    if point.all() and not (comma.all() and text.str.contains(",").any()):
        return by_point
    if comma.all() and not point.all():
        return by_comma
    if two_ways.any():
        raise SsdError(
            f"Column {name!r} holds {original.filter(two_ways)[0]!r}, where the mark could "
            "be a decimal or a thousands separator, and no other value settles it. Convert the "
            "column to numbers (see decimal_comma= in polars.read_csv)."
        )
    return np.where(point, by_point, by_comma)
