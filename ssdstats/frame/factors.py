"""R's functions that make and change factors."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.arithmetic import MOST_LISTED, codes_in, result_type
from ssdstats.frame.scope import Scope, constant, listed, numbers_of, plain
from ssdstats.rows.cells import Values, to_factor, without_unused_levels
from ssdstats.rows.text import alphabetical

_TRUE, _FALSE = constant(True), constant(False)
_DIGITS = constant(3)
_POINT = constant(".")
_MOST_DIGITS = 12
_MARGIN = 1e-3  # of the range, by which R's cut() moves its outer breaks


def as_factor(scope: Scope, x: Values) -> Values:
    if x.levels is None:
        x = scope.fix_levels(to_factor(x))
    return replace(x, declared=True)


def as_character(scope: Scope, x: Values) -> Values:
    return replace(as_factor(scope, x), declared=False, ordered=False)


def drop_levels(scope: Scope, x: Values) -> Values:
    x = as_factor(scope, x)
    return scope.fix_levels(without_unused_levels(x))


def factor(
    scope: Scope,
    x: Values,
    levels: Values | None = None,
    labels: Values | None = None,
    ordered: Values | None = None,
) -> Values:
    """As in R, a value that is not among the `levels` becomes missing."""
    x = drop_levels(scope, x) if levels is None else _with_levels(x, levels)
    if labels is not None:
        x = _relabelled(x, labels)
    return replace(x, ordered=bool(plain(ordered))) if ordered else x


def ordered_factor(
    scope: Scope, x: Values, levels: Values | None = None, labels: Values | None = None
) -> Values:
    return factor(scope, x, levels, labels, _TRUE)


def _with_levels(x: Values, levels: Values) -> Values:
    plain(levels)
    codes = codes_in(x, levels)
    names = listed(to_factor(levels))
    if None in names or len(set(names)) < len(names):
        raise ValueError("its levels must be distinct, and not NA")
    numbers = np.full(x.numbers.size, np.nan)
    for place, code in enumerate(codes):
        numbers[x.numbers == code] = place
    return Values(numbers, tuple(names), declared=True, ordered=True)


def _relabelled(x: Values, labels: Values) -> Values:
    """Levels that get the same label merge."""
    plain(labels)
    names = listed(to_factor(labels))
    if len(names) != len(x.levels or ()) or None in names:
        raise ValueError(f"it needs {len(x.levels or ())} labels")
    place = {name: k for k, name in enumerate(dict.fromkeys(names))}
    return replace(x, numbers=x.recoded(np.array([place[n] for n in names])), levels=tuple(place))


def relevel(scope: Scope, x: Values, ref: Values) -> Values:
    """A number that is no level's label is a place among them, as in R."""
    x = as_factor(scope, x)
    levels = x.levels or ()
    wanted = plain(ref)
    is_place = isinstance(wanted, float) and wanted in range(1, len(levels) + 1)
    if is_place and ref.label(wanted) in levels and levels[int(wanted) - 1] != ref.label(wanted):
        raise ValueError(f"ref could be a place or a label; quote the label, as '{wanted:g}'")
    first = int(wanted) - 1 if is_place else int(codes_in(x, ref).item())
    codes = np.where(x.numbers == first, 0, x.numbers + (x.numbers < first))
    order = (levels[first], *levels[:first], *levels[first + 1 :])
    return replace(x, numbers=codes, levels=order, ordered=True)


def add_na(scope: Scope, x: Values) -> Values:
    x = as_factor(scope, x)
    levels = x.levels or ()
    return replace(x, numbers=np.nan_to_num(x.numbers, nan=len(levels)), levels=(*levels, "<NA>"))


def interaction(
    scope: Scope, *parts: Values, drop: Values | None = None, sep: Values = _POINT
) -> Values:
    """The combinations that occur, with the first factor varying fastest."""
    joint, *others = map(to_factor, parts)
    for other in others:
        firsts, seconds = joint.levels or (), other.levels or ()
        pairs = joint.numbers + len(firsts) * other.numbers
        present = np.unique(pairs[~np.isnan(pairs)]).astype(np.int64)
        levels = [
            f"{firsts[pair % len(firsts)]}{plain(sep)}{seconds[pair // len(firsts)]}"
            for pair in present.tolist()
        ]
        if len(set(levels)) < len(levels):
            raise ValueError("two combinations would share a label; pass another sep")
        codes = np.where(np.isnan(pairs), np.nan, np.searchsorted(present, pairs))
        joint = Values(codes, tuple(levels))
    return scope.fix_levels(replace(joint, declared=True))


def cut(
    scope: Scope,
    x: Values,
    breaks: Values,
    labels: Values | None = None,
    include_lowest: Values = _FALSE,
    right: Values = _TRUE,
    dig_lab: Values = _DIGITS,
    ordered_result: Values | None = None,
) -> Values:
    """A value outside the breaks becomes missing, as in R."""
    numbers = numbers_of(x)
    edges = np.sort(np.array(plain(breaks), float, ndmin=1))
    if edges.size == 1:
        edges = np.array(scope.learn(x, lambda present, _: _even_breaks(present, edges[0])))
    if not edges.size or not np.all(edges[1:] > edges[:-1]):
        raise ValueError("its breaks must be distinct numbers; write them out, as c(0, 2, 5)")
    closed_right = bool(plain(right))
    closed_end = bool(plain(include_lowest))
    codes = np.searchsorted(edges, numbers, "left" if closed_right else "right") - 1.0
    if closed_end:
        outer = 0 if closed_right else -1
        codes[numbers == edges[outer]] = outer % (edges.size - 1)
    codes[(codes < 0) | (codes >= edges.size - 1) | np.isnan(numbers)] = np.nan
    if labels is not None and plain(labels) is False:
        return Values(codes + 1)
    names = _interval_names(edges, int(plain(dig_lab)), closed_right, closed_end)
    intervals = Values(codes, names, declared=True, ordered=True)
    return intervals if labels is None else _relabelled(intervals, labels)


def _even_breaks(numbers: Array, count: float) -> list[float]:
    if not 2 <= count <= MOST_LISTED:
        raise ValueError(f"the number of intervals must be from 2 to {MOST_LISTED:,}")
    edges = np.linspace(numbers.min(), numbers.max(), int(count) + 1)
    edges[[0, -1]] += np.array([-_MARGIN, _MARGIN]) * np.ptp(numbers)
    return edges.tolist()


def _interval_names(
    edges: Array, digits: int, closed_right: bool, closed_end: bool
) -> tuple[str, ...]:
    """With as many digits as it takes to tell the breaks apart."""
    for shown in (*range(min(digits, _MOST_DIGITS), _MOST_DIGITS + 1), 17):
        ends = [f"{edge + 0.0:.{shown}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if closed_right else f"[{a},{b})" for a, b in pairwise(ends)]
    if closed_end and closed_right:
        names[0] = "[" + names[0][1:]
    elif closed_end:
        names[-1] = names[-1][:-1] + "]"
    return tuple(names)


def if_else(scope: Scope, test: Values, yes: Values, no: Values) -> Values:
    """If either branch is labels, so is the result."""
    kind = result_type(test, yes, no)
    truth = numbers_of(test)
    if yes.levels is None and no.levels is None:
        chosen = np.where(truth != 0, yes.numbers, no.numbers)
        return kind(np.where(np.isnan(truth), np.nan, chosen), logical=yes.logical and no.logical)
    if yes.declared or no.declared:
        raise ValueError("R would take a factor's codes here; write as.character() around it")
    yes, no = to_factor(yes), to_factor(no)
    levels = sorted({*(yes.levels or ()), *(no.levels or ())}, key=alphabetical)
    place = {level: k for k, level in enumerate(levels)}
    a, b = (
        own.recoded(np.array([place[level] for level in own.levels or ()])) for own in (yes, no)
    )
    codes = np.where(np.isnan(truth), np.nan, np.where(truth != 0, a, b))
    return scope.fix_levels(kind(codes, tuple(levels)))
