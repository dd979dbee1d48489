"""The `digits` and `labels` of the summary or plot that is being made."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ssdstats.errors import SsdError, check_count
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import Formula, Variable, quote

_MOST_DIGITS = 15


class _Style(NamedTuple):
    digits: int | None = None
    names: Mapping[str, str] = frozendict()


# Numbers and names are formatted in many small helpers, so the style is ambient, not passed down.
_PLAIN = _Style()
_STYLE = ContextVar("style", default=_PLAIN)


def chosen_digits() -> int | None:
    return _STYLE.get().digits


def labelled(name: str) -> str:
    """A column, a variable or a term as the reader is to see it."""
    return _STYLE.get().names.get(name, name)


def _call_label(call: Call, labels: Mapping[str, str]) -> str:
    """Its columns are relabelled, but not its text or the names of its functions."""
    spelt = {quote(column): labels[column] for column in call.columns if column in labels}
    token = r"""(["'])(?:\\.|(?!\1).)*\1|`(?:\\.|[^`])*`|[\w.]+\(?"""
    return re.sub(token, lambda found: spelt.get(found[0], found[0]), call.label)


def _variable_label(variable: Variable, labels: Mapping[str, str]) -> str | None:
    if isinstance(variable, Call):
        return labels.get(variable.label, _call_label(variable, labels))
    return labels.get(variable)


def _names(formula: Formula, labels: Mapping[str, str]) -> dict[str, str]:
    plain = formula.variable_labels
    shown = [
        _variable_label(variable, labels) or name
        for variable, name in zip(formula.variables, plain, strict=True)
    ]
    terms = (":".join(shown[v] for v in term) for term in formula.terms)
    names = dict(zip(plain, shown, strict=True)) | dict(zip(formula.labels, terms, strict=True))
    if isinstance(formula.response, Call):
        names[formula.response.label] = _call_label(formula.response, labels)
    return names


@contextmanager
def styled(
    digits: int | None, labels: Mapping[str, str] | None, formulas: list[Formula]
) -> Iterator[None]:
    if digits is not None:
        check_count("digits", digits, 0, _MOST_DIGITS)
    labels = {} if labels is None else labels
    if not isinstance(labels, Mapping) or not all(
        isinstance(text, str) for pair in labels.items() for text in pair
    ):
        raise SsdError("labels must be a dict from a column's name to the text to show for it.")
    names = {**_names(formula, labels) for formula in formulas if labels}
    with _STYLE.set(_Style(digits, names | dict(labels))):
        yield
