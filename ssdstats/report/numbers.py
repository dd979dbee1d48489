"""Numbers as journals print them."""

import math

import numpy as np
import polars as pl

from ssdstats.arrays import Array


def number(value: float | None, decimals: int = 3) -> str:
    """Fixed decimals, but never so few that a small value reads as zero."""
    if value is None or math.isnan(value):
        return "-"
    size = abs(value)
    if size >= 1e6 or 0 < size < 1e-4:
        return f"{value:.2e}"
    return f"{value:#.2g}" if 0 < size < 10.0**-decimals * 2 else f"{value:.{decimals}f}"


def fixed(value: float | None, decimals: int = 3) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:z.{decimals}f}"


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


def ratio(log_ratio: float | None) -> str:
    """An odds or rate ratio, from its logarithm."""
    if log_ratio is None or math.isnan(log_ratio):
        return "-"
    if abs(log_ratio) > math.log(1e6):
        return ">1e6" if log_ratio > 0 else "<1e-6"
    # Near 1, enough decimals to show which side it is on.
    decimals = (
        2
        if abs(log_ratio) >= 0.02 or not log_ratio
        else min(1 - math.floor(math.log10(abs(log_ratio))), 6)
    )
    return number(math.exp(log_ratio), decimals)


def with_error(estimate: float, error: float, decimals: int = 2) -> str:
    return f"{number(estimate, decimals)} ({number(error, decimals)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def floats(name: str, values: Array) -> pl.Series:
    """A column in which NaN, a figure that does not apply, is null."""
    return pl.Series(name, np.asarray(values, float), nan_to_null=True)
