"""What text means as people type it: missing marks, numbers, labels and dates.

Everything here works on a column's distinct spellings, trimmed.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing

MISSING_MARK = re.compile(r"^\s*(|NA|\.|\?|(?i:#?n/a|nan))\s*$")
# Beside one of these, NA may well be North America.
_REGIONS = ("EU", "EUR", "EMEA", "APAC", "APJ", "LATAM", "MEA", "MENA", "ANZ", "ROW", "OC")
_INVISIBLE = re.compile("[\0\u200b\ufeff]")
# These two rule most labels out as numbers or dates, so that they need no closer look.
_NUMERAL = re.compile(r"(?i)\d|inf")
_IN_NO_NUMBER = re.compile(r"(?ai)(?![einfty])[a-z<>=/:_]|\d-\d")
_EXPONENT = r"([eE][+-]?\d+)?$"
_STYLES = {
    ".": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d*)?|\.\d+|(?i:inf(inity)?)){_EXPONENT}",
    ",": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d+)?|,\d+){_EXPONENT}",
}
_SPACED = "^[+-]?[1-9]\\d{0,2}([ '\u2019\xa0\u202f]\\d{3})+([.,]\\d+)?$"
_UNIT = r"^[$€£]\s?|\s?[%$€£]$"
_CODE = r"^0\d[\d.]*$"
_OTHER_DIGIT = r"[\d&&[^0-9]]"
_TIME_OF_DAY = r"[ T]\d\d?:\d\d.*$"
_DATE_SHAPE = r"^(\d{4}-\w+-\d\d?|\w+-\w+-(\d\d|\d{4})|\d\d?[A-Za-z]{3}(\d\d|\d{4}))$"
_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y-%B-%d",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%B-%Y",
    "%B-%d-%Y",
    "%d%b%Y",
)
_MOSTLY = 0.9


class NumberStyle(NamedTuple):
    """How a column writes its numbers. An empty part is one that the column did not show."""

    decimal: str = ""
    unit: str = ""


def marks_missing(labels: Iterable[str]) -> Array:
    return np.fromiter(map(MISSING_MARK.match, labels), bool)


def may_be_north_america(labels: list[str]) -> bool:
    return "NA" in labels and not set(labels).isdisjoint(_REGIONS)


def level_key(label: str) -> str:
    """Labels with one key are one level. Short labels such as genotypes keep their case."""
    label = _INVISIBLE.sub("", unicodedata.normalize("NFKC", label)).strip()
    folded = label.casefold()
    return folded if len(label) > 2 or folded in ("no", "y", "n") else label


def alphabetical(label: str) -> tuple[str, str]:
    return label.casefold(), label


def merge_spellings(labels: list[str], counts: Array) -> tuple[list[str], list[int], list[str]]:
    """The levels, each in its commonest spelling; each label's level; and what was merged."""
    keys = [level_key(label) for label in labels]
    spellings: dict[str, list[int]] = {}
    for i, key in enumerate(keys):
        spellings.setdefault(key, []).append(i)
    order = sorted(spellings, key=alphabetical)
    levels = [labels[max(spellings[key], key=counts.__getitem__)] for key in order]
    distinct = ({labels[i] for i in spellings[key]} for key in order)
    merged = [
        f"{len(own)} as {level!r}"
        for own, level in zip(distinct, levels, strict=True)
        if len(own) > 1
    ]
    place = {key: i for i, key in enumerate(order)}
    return levels, [place[key] for key in keys], merged


def _ascii_digits(text: str) -> str:
    return "".join(str(unicodedata.decimal(c, c)) for c in unicodedata.normalize("NFKC", text))


class _Digits:
    """Spellings without their unit and their spaces between thousands."""

    def __init__(self, labels: list[str]) -> None:
        text = pl.Series(labels, dtype=pl.String)
        if text.str.contains(_OTHER_DIGIT).any():
            text = pl.Series(map(_ascii_digits, text), dtype=pl.String)
        text = text.str.replace("\u2212", "-")
        self.units = text.str.extract(f"({_UNIT})").str.strip_chars().fill_null("")
        self.has_code = bool(text.str.contains(_CODE).any())
        text = text.str.replace(_UNIT, "")
        spaced = text.str.contains(_SPACED)
        self.text = text.zip_with(~spaced, text.str.replace_all(r"[^\d.,+-]", ""))

    def fit(self, decimal: str) -> Array:
        return self.text.str.contains(_STYLES[decimal]).to_numpy()

    def numbers(self, decimal: str) -> Array:
        thousands = "," if decimal == "." else "."
        text = self.text.str.replace_all(thousands, "", literal=True).str.replace(",", ".")
        return text.cast(pl.Float64, strict=False).to_numpy()


def _may_be_number(label: str) -> bool:
    return bool(_NUMERAL.search(label)) and not _IN_NO_NUMBER.search(label)


def as_plain_numbers(text: list[str]) -> Array | None:
    """For labels that are all numbers, in one style."""
    digits = _Digits(text)
    return next((digits.numbers(mark) for mark in _STYLES if digits.fit(mark).all()), None)


def guess_numbers(name: str, text: list[str], counts: Array) -> tuple[Array, NumberStyle] | None:
    """None if the text is not meant as numbers. A leading zero marks a code."""
    if text and not any(map(_may_be_number, text)):
        return None
    digits = _Digits(text)
    numeric = _numeric(digits)
    few = 2 * counts[numeric].sum() <= counts.sum() and 2 * numeric.sum() <= numeric.size
    if digits.has_code or (few and not numeric.all()):
        return None
    if not numeric.all():
        raise SsdError(
            f"Column {name!r} holds mostly numbers, but also "
            f"{listing(compress(text, ~numeric), 4, quote=True)}. Replace that with a number or a "
            "missing value, or put the column in factor() if these are categories."
        )
    return _settle_style(name, text, digits)


def _numeric(digits: _Digits) -> Array:
    """A unit counts as part of a number only if every value has the same one."""
    same_unit = (digits.units == "").to_numpy() | (digits.units.n_unique() == 1)
    return (digits.fit(".") | digits.fit(",")) & same_unit


def _settle_style(name: str, text: list[str], digits: _Digits) -> tuple[Array, NumberStyle]:
    point, comma = digits.fit("."), digits.fit(",")
    by_point, by_comma = digits.numbers("."), digits.numbers(",")
    unit = digits.units[0] if len(text) else ""
    # "1.234" is what any reader takes it for, unless commas elsewhere say otherwise.
    if point.all() and not (comma.all() and digits.text.str.contains(",").any()):
        shown = digits.text.str.contains("[.,]").any()
        return by_point, NumberStyle("." if shown else "", unit)
    if comma.all() and not point.all():
        return by_comma, NumberStyle(",", unit)
    if (two_ways := point & comma & (by_point != by_comma)).any():
        raise SsdError(
            f"Column {name!r} holds {text[two_ways.argmax()]!r}, where the mark could "
            "be a decimal or a thousands separator, and no other value settles it. Convert the "
            "column to numbers (see decimal_comma= in polars.read_csv)."
        )
    return np.where(point, by_point, by_comma), NumberStyle("either", unit)


def read_numbers_as(name: str, text: list[str], style: NumberStyle) -> Array:
    """New rows of a column that was numbers in the fit."""
    digits = _Digits(text)
    settled = style.decimal in _STYLES
    readable = digits.fit(style.decimal) if settled else _numeric(digits)
    if style.unit:
        readable = readable & digits.units.is_in(["", style.unit]).to_numpy()
    if not readable.all():
        parts = zip(
            ("the decimal mark", "the unit"), (style.decimal * settled, style.unit), strict=True
        )
        how = "".join(f", with {what} {mark!r}" for what, mark in parts if mark)
        found = listing(compress(text, ~readable), 3, quote=True)
        raise SsdError(f"Column {name!r} held numbers in the fit{how}, but here holds {found}.")
    return digits.numbers(style.decimal) if settled else _settle_style(name, text, digits)[0]


def are_dates(labels: Sequence[str]) -> bool:
    """Whether nearly all the labels parse as dates, in one format."""
    least = _MOSTLY * len(labels)
    if sum(_NUMERAL.search(label) is not None for label in labels) <= least:
        return False
    text = pl.Series(labels, dtype=pl.String).str.replace(_TIME_OF_DAY, "")
    text = text.str.replace_all(r"[-/., ]+", "-")
    text = text.filter(text.str.contains(_DATE_SHAPE))
    return len(text) > least and any(
        text.str.to_date(own, strict=False).count() > least for own in _DATE_FORMATS
    )
