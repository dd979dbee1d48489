"""R's operators and numeric functions, with R's treatment of missing values.

Like all that the table of functions names, each takes a Scope and Values, and raises ValueError
with the reason for arguments that it cannot take.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.frame.scope import Constant, Scope, constant, listed, numbers_of, plain
from ssdstats.rows.cells import Values, days_of, find_level, to_factor
from ssdstats.rows.quantiles import interpolated_quantiles
from ssdstats.rows.text import as_plain_numbers

MOST_LISTED = 10_000
_QUARTERS = constant(np.linspace(0, 1, 5))


def result_type(*operands: Values) -> type[Values]:
    """A column, unless all are constants. R would recycle a list down the rows, to no purpose."""
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    if len(constants) == len(operands):
        return Constant
    if any(own.numbers.size != 1 for own in constants):
        raise ValueError("a list of values meets a column; to look for them, use %in%")
    return Values


def elementwise(function: Callable[..., Any]) -> Callable[..., Values]:
    def compute(scope: Scope, *operands: Values) -> Values:
        kind = result_type(*operands)
        numbers = np.broadcast_arrays(*map(numbers_of, operands))
        result = np.asarray(function(*numbers))
        missing = reduce(np.logical_or, map(np.isnan, numbers))
        broken = ~np.isfinite(result) & ~missing
        if (broken := broken & scope.matters if kind is Values else broken).any():
            problem = (
                f"it gives {result[broken][0]} in {broken.sum():,} row(s), first at the value "
                f"{numbers[0][broken][0]:g}"
            )
            if np.isnan(result[broken]).any():
                raise ValueError(problem)
            scope.first_infinity = scope.first_infinity or problem  # It may yet be tamed.
        return kind(np.where(missing, np.nan, result), logical=result.dtype == bool)

    return compute


def round_as_r(x: Array, digits: Array | float = 0.0) -> Array:
    """To the nearer of the two candidates as floats hold them, and on a tie to the even one."""
    factor = 10.0**digits
    size = np.abs(x)
    below = np.floor(size * factor)
    down, up = below / factor, np.ceil(size * factor) / factor
    takes_lower = (size - down < up - size) | ((size - down == up - size) & (below % 2 == 0))
    return np.sign(x) * np.where(takes_lower, down, up)


def extreme(function: Callable[[Array, Array], Array]) -> Callable[..., Values]:
    return elementwise(lambda *numbers: reduce(function, numbers))


def either(decisive: bool) -> Callable[..., Values]:
    """| if one true operand decides, and & if one false one does, even beside a missing one."""

    def compute(scope: Scope, left: Values, right: Values) -> Values:
        kind = result_type(left, right)
        a, b = (np.sign(np.abs(numbers_of(own))) for own in (left, right))
        undecided = np.where(np.isnan(a + b), np.nan, not decisive)
        return kind(np.where((a == decisive) | (b == decisive), decisive, undecided), logical=True)

    return compute


def codes_in(column: Values, wanted: Values) -> Array:
    """Fixed values as the column would hold them; -1 for a label that is none of its levels."""
    if column.levels is None:
        return wanted.numbers if wanted.levels is None else _numbers_in_text(column, wanted)
    labels = to_factor(wanted)
    places = [find_level(label, column.levels) for label in labels.levels or ()]
    if places and all(place is None for place in places):
        found = listing(column.levels, quote=True)
        raise ValueError(f"it names a level that is not among {found}")
    return labels.recoded(np.array([-1 if place is None else place for place in places], float))


def _numbers_in_text(column: Values, wanted: Values) -> Array:
    text = pl.Series(wanted.levels, dtype=pl.String)
    if column.logical:
        text = text.str.to_lowercase().replace({"true": "1", "false": "0"})
    numbers = days_of(text) if column.dated else as_plain_numbers(text.to_list())
    if numbers is None or np.isnan(numbers).any():
        raise ValueError(f"it compares numbers with {listing(text, 3, quote=True)}")
    return wanted.recoded(numbers)


def comparison(function: Callable[[Array, Array], Array]) -> Callable[..., Values]:
    """Labels can be equal or not. Only an ordered factor's can be less."""

    def compute(scope: Scope, left: Values, right: Values) -> Values:
        column, other = (right, left) if isinstance(left, Constant) else (left, right)
        if column.levels is not None or other.levels is not None:
            is_equality = function in (np.equal, np.not_equal)
            if column.levels is not None and not (is_equality or column.ordered):
                raise ValueError("these labels have no order; make an Enum of them, or use %in%")
            if isinstance(other, Constant):
                codes = codes_in(column, other)
            else:
                column = to_factor(column)
                place = {level: code for code, level in enumerate(column.levels or ())}
                other = to_factor(other)
                codes = other.recoded(np.array([place.get(own, -1) for own in other.levels or ()]))
            pair = type(column)(column.numbers), type(other)(codes)
            left, right = pair[::-1] if isinstance(left, Constant) else pair
        return elementwise(function)(scope, left, right)

    return compute


def is_in(scope: Scope, x: Values, table: Values) -> Values:
    """As in R, a missing value is simply not in the list, unless that has NA."""
    plain(table)
    codes = codes_in(x, table)
    found = np.isin(x.numbers, codes) | (np.isnan(x.numbers) & np.isnan(codes).any())
    return type(x)(1.0 * found, logical=True)


def is_na(scope: Scope, x: Values) -> Values:
    return type(x)(1.0 * np.isnan(x.numbers), logical=True)


def as_numeric(scope: Scope, x: Values) -> Values:
    """As in R, a factor gives its levels' places, and text the numbers that it spells."""
    if x.levels is None:
        return type(x)(x.numbers)
    if x.declared:
        return type(x)(x.numbers + 1)
    numbers = as_plain_numbers(list(x.levels))
    if numbers is None:
        raise ValueError("the labels are not numbers; for their places, use as.numeric(factor(x))")
    return type(x)(x.recoded(numbers))


def as_integer(scope: Scope, x: Values) -> Values:
    return elementwise(np.trunc)(scope, as_numeric(scope, x))


def as_date(scope: Scope, x: Values) -> Values:
    if x.levels is None:
        return replace(elementwise(np.floor)(scope, x), dated=True)
    days = days_of(pl.Series(x.levels, dtype=pl.String))
    if np.isnan(days).any():
        raise ValueError("it reads only dates like 2024-01-31; parse others with polars first")
    return type(x)(x.recoded(np.floor(days)), dated=True)


def combine(scope: Scope, *parts: Values) -> Values:
    if result_type(*parts) is not Constant:
        raise ValueError("c() lists fixed values; join columns with +")
    if all(part.levels is None for part in parts):
        numbers = np.concatenate([np.empty(0), *(part.numbers for part in parts)])
        return Constant(numbers, logical=all(part.logical for part in parts))
    labels = [label for part in parts for label in listed(to_factor(part))]
    place = {label: k for k, label in enumerate(dict.fromkeys(filter(_is_present, labels)))}
    return Constant(np.array([place.get(label, np.nan) for label in labels]), tuple(place))


def _is_present(label: str | None) -> bool:
    return label is not None


def sequence(
    scope: Scope,
    start: Values,
    to: Values,
    by: Values | None = None,
    length_out: Values | None = None,
) -> Values:
    first, last = plain(start), plain(to)
    step = plain(by) if by else 1.0 if last >= first else -1.0
    count = plain(length_out) if length_out else np.floor(np.divide(last - first, step) + 1e-10) + 1
    if not 1 <= count <= MOST_LISTED:
        raise ValueError(f"a sequence must have from 1 to {MOST_LISTED:,} values")
    if length_out:
        return constant(np.linspace(first, last, int(count)))
    return constant(first + step * np.arange(count))


def statistic(function: Callable[[Array, Array], Any]) -> Callable[..., Values]:
    """Learnt once from the fit's rows. It always skips missing values."""

    def compute(scope: Scope, x: Values, na_rm: Values | None = None) -> Values:
        return constant(scope.learn(x, lambda numbers, counts: float(function(numbers, counts))))

    return compute


def variance(numbers: Array, counts: Array) -> float:
    deviations = numbers - np.average(numbers, weights=counts)
    return float(counts @ deviations**2 / max(counts.sum() - 1, 1))


def quantiles(
    scope: Scope, x: Values, probs: Values = _QUARTERS, na_rm: Values | None = None
) -> Values:
    shares = np.array(plain(probs), float, ndmin=1)
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError("probs must lie from 0 to 1")

    def study(numbers: Array, counts: Array) -> Any:
        return interpolated_quantiles(numbers, counts, shares).tolist()

    return constant(scope.learn(x, study))
