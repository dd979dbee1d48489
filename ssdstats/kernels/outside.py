"""Checking that the groups outside the penalized solver's working set are optimal at zero.

Each one's score has a proven cap. Only where that is too high are its columns read: first in a
coarse copy, which takes a quarter of the memory, and then exactly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined, leaf
from ssdstats.kernels.linalg import assign, dot, fill
from ssdstats.kernels.model import Groups
from ssdstats.kernels.passes import (
    RESIDUAL,
    VARIANCE,
    WEIGHTED,
    Problem,
    add_products,
    coarse_product,
)
from ssdstats.kernels.penalty import Shape, entry_score, norm

_DRIFT_MARGIN = 1e-7  # of lam, for rounding error
_LARGEST_CODE = 32_000
SINGLE_ROUNDING = 4e-4  # the most that `coarse_product` can lose


class Sketch(NamedTuple):
    """The wide columns, standardized, in two bytes a value. Narrow ones are their own sketch."""

    codes: Array  # by slot
    units: Array  # of each column's codes
    slack: Array  # each group's greatest error in a score, over the residuals' size; may be inf


class Outside(NamedTuple):
    groups: Groups  # all of them
    watched: Array  # those that may enter, and are not in the working set
    sizes: Array  # of their scores when last seen; 0 for a score against the group's sign
    bounds: Array  # on those, when the residuals were the next
    residual: Array
    sketch: Sketch
    coarse: Array  # This and the rest are scratch.
    listed: Array
    score: Array


@leaf
def encode(problem: Problem, codes: Array, units: Array) -> None:
    for j in range(problem.slot.size):
        if problem.slot[j] < 0:
            values = problem.wide[~problem.slot[j]]
            own = codes[~problem.slot[j]]
            center = problem.center[j]
            # Positive floats sort as their bits do, and a maximum of those vectorizes.
            reach: Any = 0
            for i in range(values.size):
                reach = max(reach, np.float64(abs(values[i] - center)).view(np.int64))
            unit = max(np.int64(reach).view(np.float64), 1e-300) / _LARGEST_CODE
            for i in range(values.size):
                own[i] = np.int32(np.rint((values[i] - center) * (1 / unit)))
            units[j] = unit * problem.scale[j]


@inlined
def _coarse_products(problem: Problem, outside: Outside, columns: Array, weighted: Array) -> None:
    """Over the total weight, which also keeps them within single precision's range."""
    total = 0.0
    for i in range(weighted.size):
        outside.coarse[i] = weighted[i] / problem.total
        total += weighted[i] / problem.total
    for k in range(columns.size):
        j = columns[k]
        slot = problem.slot[j]
        if slot >= 0:
            product = coarse_product(problem.narrow[slot], problem.center[j], outside.coarse, total)
            product *= problem.scale[j]
        else:
            product = coarse_product(outside.sketch.codes[~slot], 0.0, outside.coarse, total)
            product *= outside.sketch.units[j]
        outside.score[k] = product * problem.total


@inlined
def _loosen_bounds(problem: Problem, outside: Outside, lam: float, rows: Array) -> None:
    """The residuals are a multiple of the last call's, plus a drift.

    By Cauchy-Schwarz a score moves no further than that drift.
    """
    last = outside.residual
    last_square = 1e-300
    for i in range(last.size):
        last_square += problem.weights[i] * last[i] * last[i]
    overlap = dot(rows[WEIGHTED], last)
    multiple = overlap / last_square
    unexplained = max(dot(rows[WEIGHTED], rows[RESIDUAL]) - multiple * overlap, 0.0)
    drift = math.sqrt(unexplained / problem.total) + _DRIFT_MARGIN * lam
    assign(last, rows[RESIDUAL])
    for g in range(outside.bounds.size):
        outside.bounds[g] = abs(multiple) * outside.bounds[g] + drift
        outside.sizes[g] *= abs(multiple)


@inlined
def _is_due(outside: Outside, g: int, entry: float, exact: bool) -> bool:
    doubtful = outside.watched[g] & (outside.bounds[g] > entry * outside.groups.factors[g])
    return doubtful and (exact or outside.sketch.slack[g] < math.inf)


@helper
def check_outside(
    problem: Problem, outside: Outside, shape: Shape, lam: float, rows: Array
) -> tuple[float, bool]:
    """How far the watched groups are from optimal, and whether one of them would jump."""
    _loosen_bounds(problem, outside, lam, rows)
    groups = outside.groups
    spread = math.sqrt(dot(rows[WEIGHTED], rows[RESIDUAL]) / problem.total)
    entry = lam * entry_score(shape, dot(problem.weights, rows[VARIANCE]) / problem.total)
    excess = -math.inf
    jumps = False
    for stage in range(2):
        exact = stage == 1
        count = 0
        for g in range(groups.factors.size):
            if _is_due(outside, g, entry, exact):
                for j in range(groups.starts[g], groups.starts[g + 1]):
                    outside.listed[count] = j
                    count += 1
        if not count:
            continue
        if exact:
            fill(outside.score[:count], 0.0)
            add_products(
                problem, outside.listed[:count], as_variable(0), rows[WEIGHTED], outside.score
            )
        else:
            _coarse_products(problem, outside, outside.listed[:count], rows[WEIGHTED])
        count = 0
        for g in range(groups.factors.size):
            if _is_due(outside, g, entry, exact):
                score = outside.score[count : count + groups.starts[g + 1] - groups.starts[g]]
                count += score.size
                size = norm(score) / problem.total
                outside.bounds[g] = size if exact else size + outside.sketch.slack[g] * spread
                outside.sizes[g] = 0.0 if groups.signs[g] * score[0] < 0 else size
                if exact:
                    excess = max(excess, outside.sizes[g] - shape.slope * lam * groups.factors[g])
                    jumps |= outside.sizes[g] > entry * groups.factors[g]
    return excess, jumps
