"""Numbers as journals print them."""

import itertools
import math

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.report.style import chosen_digits

_USUAL_DECIMALS = 3
_MOST_DECIMALS = 10
_TINY, _HUGE = 1e-4, 1e6  # Beyond these, a number gets an exponent.
_ROUNDING = 1e-11


def _decimals(given: int | None, usual: int) -> int:
    """Estimates pass none, and so follow the summary's `digits`."""
    return next(own for own in (given, chosen_digits(), usual) if own is not None)


def number(value: float | None, decimals: int | None = None) -> str:
    """Fixed decimals, but never so few that a small value reads as zero."""
    if value is None or math.isnan(value):
        return "-"
    decimals = _decimals(decimals, _USUAL_DECIMALS)
    size = abs(value)
    if size >= _HUGE or 0 < size < min(_TINY, 10.0**-decimals):
        return f"{value:.2e}"
    return f"{value:#.2g}" if 0 < size < 10.0**-decimals * 2 < 1 else f"{value:.{decimals}f}"


def fixed(value: float | None, decimals: int | None = None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:z.{_decimals(decimals, _USUAL_DECIMALS)}f}"


def p_value(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    if value < 0.001 or value > 0.99:
        return "<0.001" if value < 0.001 else ">0.99"
    return f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def percent(share: float) -> str:
    if math.isnan(share):
        return "-"
    return "<0.1%" if 0 < share < 0.001 else f"{share:.{1 if 0 < share < 0.1 else 0}%}"


def _alike(values: list[float], least: int, null: float) -> list[str]:
    """With one precision: enough to tell them apart, and an end from the value of no effect."""
    finite = [value for value in values if math.isfinite(value)]
    largest = max(map(abs, finite), default=0.0)
    form = "e" if largest and not _TINY <= largest < _HUGE else "f"
    decimals = chosen_digits()
    if decimals is None:
        ends = [value for value in values[1:] or values if math.isfinite(value)]
        pairs = [*itertools.combinations(finite, 2), *((end, null) for end in ends)]
        # A ratio must not read as zero either.
        pairs += [(value / 2, 0.0) for value in finite if null and form == "f"]
        pairs = [(a, b) for a, b in pairs if abs(a - b) > _ROUNDING * largest]
        decimals = least
        while decimals < _MOST_DECIMALS and any(
            f"{a:z.{decimals}{form}}" == f"{b:z.{decimals}{form}}" for a, b in pairs
        ):
            decimals += 1
    return ["-" if math.isnan(value) else f"{value:z.{decimals}{form}}" for value in values]


def with_interval(estimate: float, *ends: float, as_ratio: bool = False) -> list[str]:
    """An estimate, and "low to high" if its ends are given. A ratio's come as logarithms."""
    values = [estimate, *ends]
    if as_ratio:
        is_far = [abs(value) > math.log(_HUGE) for value in values]
        ratios = [math.nan if far else math.exp(v) for v, far in zip(values, is_far, strict=True)]
        shown = [
            (">1e6" if value > 0 else "<1e-6") if far else text
            for value, far, text in zip(values, is_far, _alike(ratios, 2, 1.0), strict=True)
        ]
    else:
        shown = _alike(values, _USUAL_DECIMALS, 0.0)
    if not ends:
        return shown
    return [shown[0], "-" if any(map(math.isnan, ends)) else f"{shown[1]} to {shown[2]}"]


def with_error(estimate: float, error: float) -> str:
    decimals = _decimals(None, 2)
    return f"{number(estimate, decimals)} ({number(error, decimals)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def floats(name: str, values: Array) -> pl.Series:
    """A column in which NaN, a figure that does not apply, is null."""
    return pl.Series(name, np.asarray(values, float), nan_to_null=True)
