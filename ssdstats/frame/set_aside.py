"""Which of the columns that "." reaches cannot be predictors, and why."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.frame.formula import Variable, label_of
from ssdstats.frame.time_copies import time_copies
from ssdstats.frame.variables import Reader
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import column_values, rows_of
from ssdstats.rows.observations import Observations
from ssdstats.rows.text import are_dates

IDENTIFIER = "an identifier"
EMPTY = "empty"
RUN_NAMES = ("run", "run_id", "run_number", "run_no")  # A sheet takes the first that is free.
RUN_NUMBER = "the run number"
_LEAST_REPEATED_RUNS = 6  # Fewer numbers that repeat could be a factor's levels.
_DATE = "a date or time"
_TIME_COPY = "a copy of the follow-up time"
_UNNAMED = re.compile(r"|Unnamed: \d+|__UNNAMED__\d+|_duplicated_\d+|\.\.\.\d+")
_SURE_NAME = re.compile(
    r"(?i:unnamed.*|row_?(names?|n[or]|num(ber)?)?|index|obs|nr\.?|no\.|(.*[\W_])?id([\W_].*)?"
    r"|(patient|pat|pt|subject|case|record|run)[\W_]?(id|n[or]|num(ber)?)?)|No|.*[a-z](ID|Id)"
)
_LIKELY_NAME = re.compile(r"X(\.?\d)?|V1|(?i:seq.*|serial.*|.*(id|n[or]|num(ber)?|key))")
_IN_ORDER_NAME = re.compile(  # Tables often have one row for each value of these.
    r"(?i:(.*[\W_])?(age|dose|time|period|(year|month|week|day|hour)s?|yr)([\W_].*)?)"
)
_MOST_LEVELS = 100
# Measurements tie by chance. Values without a tie are no measurement if this many were to be
# expected, under a likely name; or under most others, if they also ascend or descend with the rows.
_TIES_IF_NAMED = 10
_TIES_IF_SORTED = 25
_GLANCES = (6, 500)  # rows


def is_unnamed(name: str) -> bool:
    """As readers call a column without a header."""
    return _UNNAMED.fullmatch(name.strip()) is not None


def named_like_identifier(name: str) -> bool:
    return is_unnamed(name) or _SURE_NAME.fullmatch(name.strip()) is not None


def are_run_numbers(name: str, numbers: Array) -> bool:
    """They may repeat, as when a run is measured twice or two sheets are joined."""
    if name.strip().casefold() not in RUN_NAMES:
        return False
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers).size
    is_dense = distinct >= _LEAST_REPEATED_RUNS and np.ptp(numbers) < 2 * distinct
    return not (numbers % 1).any() and (distinct == numbers.size > 2 or bool(is_dense))


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidates:
    """The variables as they were read."""

    reader: Reader
    variables: Sequence[Variable]
    named: frozenset[Variable]  # These are used, whatever they hold.
    store: Columns
    gaps: Array
    observations: Observations
    repeats: Array | None  # of a tally

    def reasons_to_set_aside(self) -> dict[int, str]:
        reader = self.reader
        reasons = {}
        for v, error in reader.unusable.items():
            if self.variables[v] in self.named:
                raise error
            reasons[v] = error.kind
        for v in np.flatnonzero(self.gaps).tolist():
            if np.isnan(column_values(self.store, v + 1)).all():
                reasons[v] = EMPTY
        suspects = {*reader.levels, *reader.temporal, *self._without_ties(), *self._named_run()}
        for v in sorted(suspects - reasons.keys()):
            if self.variables[v] not in self.named and (reason := self._reason(v)):
                reasons[v] = reason
        for v in time_copies(self.store, self.gaps, self.observations):
            if self.variables[v] not in self.named and v not in reader.levels:
                reasons.setdefault(v, _TIME_COPY)
        return reasons

    def _named_run(self) -> list[int]:
        spellings = [spell(name) for name in RUN_NAMES for spell in (str.lower, str.capitalize)]
        names = [name for name in spellings if name in self.reader.header.position]
        return [self.variables.index(name) for name in names if name in self.variables]

    def _without_ties(self) -> list[int]:
        """Whole numbers without a tie in the first rows. That rules out most columns cheaply."""
        suspects = np.arange(self.gaps.size)
        for count in _GLANCES:
            block = np.sort(rows_of(self.store, suspects + 1, count), axis=1)
            tied = (block[:, 1:] == block[:, :-1]).any(axis=1)
            suspects = suspects[
                self.gaps[suspects] | ~(tied | (block != block.round()).any(axis=1))
            ]
            if not suspects.size:
                break
        return suspects.tolist()

    def _reason(self, v: int) -> str:
        if v in self.reader.temporal:
            return _DATE
        numbers = column_values(self.store, v + 1)
        present = ~np.isnan(numbers)
        if v not in self.reader.levels:
            name = label_of(self.variables[v])
            if are_run_numbers(name, numbers):
                return RUN_NUMBER
            return IDENTIFIER if self._is_row_number(name, numbers, present) else ""
        levels = self.reader.levels[v]
        declared = self.reader.memory[self.variables[v]].lessons[0].get("declared")
        if not declared and are_dates(levels):
            return _DATE
        count = self.observations.counts[present].sum()
        if len(levels) == count > 3 or len(levels) > max(count / 2, 10):
            return "identifier-like text"
        return f"text with over {_MOST_LEVELS} levels" if len(levels) > _MOST_LEVELS else ""

    def _is_row_number(self, name: str, numbers: Array, present: Array) -> bool:
        """A weighted table may number its own rows, but only a name can show that."""
        numbers = numbers[present]
        repeated = self.repeats is not None and self.repeats[present].max() > 1
        if repeated or (numbers % 1).any() or not np.unique(numbers).size == numbers.size > 2:
            return False
        expected_ties = numbers.size * (numbers.size - 1) / 2 / (np.ptp(numbers) + 1)
        if named_like_identifier(name):
            return True
        if _LIKELY_NAME.fullmatch(name.strip()) and expected_ties >= _TIES_IF_NAMED:
            return True
        if _IN_ORDER_NAME.fullmatch(name.strip()):
            return False
        steps = np.diff(numbers)
        is_sorted = bool(steps.min() > 0 or steps.max() < 0)
        is_unweighted = self.observations.counts[present].max() == 1
        return is_sorted and expected_ties >= _TIES_IF_SORTED and is_unweighted


def set_aside_lines(set_aside: dict[str, str], routine: bool) -> tuple[str, ...]:
    """Run numbers are routine, as is a column without a header. Any other is a caution."""
    names: dict[str, list[str]] = {}
    for name, reason in set_aside.items():
        if (is_unnamed(name) or reason == RUN_NUMBER) == routine:
            names.setdefault(reason, []).append(name or "the unnamed column")
    advice = " To leave a column out quietly, write '. - name'; to use it, name it." * (not routine)
    lines = [f"Set aside as {reason}: {listing(group, 30)}." for reason, group in names.items()]
    return (" ".join(lines) + advice,) if lines else ()
