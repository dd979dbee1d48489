"""Checking that the groups outside the penalized solver's working set are optimal at zero.

Now and then a *survey* reads every column, in a coarse copy that takes a quarter of the memory.
Between surveys the residuals move mostly as they did before, which predicts each score to within
a proven bound. Only where that leaves a doubt is a column read exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.coarse import Coarse, add_coarse_products
from ssdstats.kernels.compiler import as_variable, helper, leaf
from ssdstats.kernels.groups import FACTOR, SIGN, SIZES, SUMS, Charges, measure
from ssdstats.kernels.linalg import dot, fill, largest, solve_pair
from ssdstats.kernels.passes import RESIDUAL, VARIANCE, WEIGHTED, Problem, add_products
from ssdstats.kernels.penalty import Shape, allowed, entry_score
from ssdstats.kernels.references import by_reference

_ROUNDING = 1e-10  # of the squared change in the residuals
_LARGEST_CODE = 32_000
_SURVEY_SHARE = 0.4  # of its cost. Exact readings that cost more are spared by a survey.
# The rows of `Outside.residuals` and `Outside.scores`: at the last survey, the change that led up
# to it, and the change before that. The last is scratch.
SURVEYED, LATEST, EARLIER, PRESENT = range(4)


@by_reference
class Sketch(NamedTuple):
    """How a survey reads the columns. Its copies are in two bytes a value."""

    coarse: Coarse
    slack: Array  # the greatest error in the score of each column's group, over the residuals' size
    costs: Array  # of reading each column exactly, over that of a survey


@by_reference
class Outside(NamedTuple):
    charges: Charges  # of all the groups; a FACTOR is infinite unless the group is watched
    sketch: Sketch
    residuals: Array
    scores: Array  # per unit of weight
    travelled: Array  # one number: the sum of the sizes of the changes that were surveyed
    due: Array  # scratch


@leaf
def encode(problem: Problem, columns: Array, codes: Array, units: Array, scratch: Array) -> None:
    """Wide columns as whole multiples of a unit each, when standardized."""
    for k, j in enumerate(columns):
        values = problem.wide[~problem.slot[j]]
        center = problem.center[j]
        for i in range(values.size):
            scratch[i] = abs(values[i] - center)
        unit = max(largest(scratch), 1e-300) / _LARGEST_CODE
        own = codes[k]
        for i in range(values.size):
            own[i] = np.int32(np.rint((values[i] - center) * (1 / unit)))
        units[k] = unit * problem.scale[j]


@helper
def _predict(problem: Problem, outside: Outside, residual: Array) -> tuple[float, float]:
    """The present scores. Returns the drift, and the size of the residuals that were read coarsely.

    The drift is what the last two changes do not explain. By Cauchy-Schwarz, no score errs by more.
    """
    surveyed, latest, earlier = outside.residuals[0], outside.residuals[1], outside.residuals[2]
    own = shared = other = on_latest = on_earlier = square = 0.0
    for i in range(residual.size):
        weight = problem.weights[i] * (1 / problem.total)
        change = residual[i] - surveyed[i]
        own += weight * latest[i] * latest[i]
        shared += weight * latest[i] * earlier[i]
        other += weight * earlier[i] * earlier[i]
        on_latest += weight * latest[i] * change
        on_earlier += weight * earlier[i] * change
        square += weight * change * change
    a, b = solve_pair((own, shared, other), on_latest, on_earlier)
    scores = outside.scores
    for j in range(scores.shape[1]):
        scores[PRESENT, j] = scores[SURVEYED, j] + a * scores[LATEST, j] + b * scores[EARLIER, j]
    unexplained = max(square - a * on_latest - b * on_earlier, 0.0) + _ROUNDING * square
    read = outside.travelled[0] + abs(a) * math.sqrt(own) + abs(b) * math.sqrt(other)
    return math.sqrt(unexplained), read


@helper
def _survey(problem: Problem, outside: Outside, residual: Array) -> None:
    """Only the change since the last is read, so errors are in proportion to that."""
    residuals, scores = outside.residuals, outside.scores
    weighted, change = residuals[PRESENT], scores[PRESENT]
    for i in range(residual.size):
        residuals[EARLIER, i] = residuals[LATEST, i]
        residuals[LATEST, i] = residual[i] - residuals[SURVEYED, i]
        residuals[SURVEYED, i] = residual[i]
    for i in range(residual.size):
        weighted[i] = problem.weights[i] * residuals[LATEST, i] * (1 / problem.total)
    outside.travelled[0] += math.sqrt(dot(weighted, residuals[LATEST]))
    coarse = outside.sketch.coarse
    fill(change, 0.0)
    add_products(problem, coarse.exact, as_variable(0), weighted, change)
    add_coarse_products(coarse, problem.narrow, as_variable(0), weighted, change)
    for j in range(change.size):
        scores[EARLIER, j] = scores[LATEST, j]
        scores[LATEST, j] = change[j]
        scores[SURVEYED, j] += change[j]


@helper
def _measure_scores(outside: Outside) -> None:
    """Into SIZES. A score against its group's sign counts as 0."""
    own = outside.charges.values
    for j in range(own.shape[1]):
        own[SUMS, j] = allowed(own[SIGN, j], outside.scores[PRESENT, j])
    measure(outside.charges, own[SUMS], own[SIZES])


@helper
def _list_due(outside: Outside, entry: float, drift: float, read: float) -> tuple[int, float]:
    """The columns of the groups that might want to enter. Returns their number and their cost."""
    _measure_scores(outside)
    own = outside.charges.values
    count = 0
    cost = 0.0
    for j in range(own.shape[1]):
        if own[SIZES, j] + drift + read * outside.sketch.slack[j] > entry * own[FACTOR, j]:
            outside.due[count] = j
            cost += outside.sketch.costs[j]
            count += 1
    return count, cost


@helper
def check_outside(
    problem: Problem, outside: Outside, shape: Shape, lam: float, rows: Array, may_jump: bool
) -> tuple[float, bool]:
    """How far the watched groups are from optimal, and whether one of them would jump."""
    curvature = dot(problem.weights, rows[VARIANCE]) / problem.total
    entry = lam * (entry_score(shape, curvature) if may_jump else shape.slope)
    count = 0
    for has_surveyed in range(2):
        drift, read = _predict(problem, outside, rows[RESIDUAL])
        count, cost = _list_due(outside, entry, drift, read)
        if has_surveyed or cost <= _SURVEY_SHARE:
            break
        _survey(problem, outside, rows[RESIDUAL])

    own = outside.charges.values
    due, exact = outside.due[:count], own[SUMS, :count]
    fill(exact, 0.0)
    add_products(problem, due, as_variable(0), rows[WEIGHTED], exact)
    for k, j in enumerate(due):
        outside.scores[PRESENT, j] = exact[k] / problem.total
    _measure_scores(outside)
    excess = -math.inf
    jumps = False
    for j in due:
        excess = max(excess, own[SIZES, j] - shape.slope * lam * own[FACTOR, j])
        jumps |= own[SIZES, j] > entry * own[FACTOR, j]
    return excess, jumps and may_jump
