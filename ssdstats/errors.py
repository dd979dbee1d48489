"""The package's error and warning, and the checks on options that raise the error."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


class SsdError(ValueError):
    """Input that ssdstats cannot analyse. The message names the cause."""


class TooFewRuns(SsdError):
    """No design of this size can tell the factors apart."""


class SsdWarning(UserWarning):
    """A result that needs care. The same text appears in its summary."""


def listing(
    items: Iterable[object], most: int = 8, quote: bool = False, separator: str = ", "
) -> str:
    """Join items with commas, shortening a long list."""
    words = [repr(item) if quote else str(item) for item in items]
    if len(words) > most + 1:
        return f"{separator.join(words[:most])} and {len(words) - most:,} more"
    return separator.join(words)


def check_choice(name: str, value: Any, choices: Collection[object]) -> None:
    given = value.item() if getattr(value, "shape", None) == () else value  # a numpy scalar
    if not any(type(given) is type(choice) and given == choice for choice in choices):
        raise SsdError(f"{name}={value!r} is not one of {listing(choices, 30, quote=True)}.")


def check_count(name: str, value: object, least: int = 1, most: int = 10**9) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise SsdError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def check_between(name: str, value: object, low: float, high: float, closed: bool = False) -> None:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if low < number < high or (closed and low <= number <= high):
            return
    span = f"above {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
    raise SsdError(f"{name} must be a number {span}, not {value!r}.")


def refuse_unused(reason: str, **options: object) -> None:
    """Refuse options that were given although they could have no effect."""
    for name, value in options.items():
        if value is not None:
            raise SsdError(f"{name}= has no effect {reason}; leave it out.")
