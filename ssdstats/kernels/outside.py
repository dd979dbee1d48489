"""Checking that the groups outside the penalized solver's working set are optimal at zero.

Now and then a *survey* reads them all, in a coarse copy that takes a quarter of the memory. Between
surveys the residuals move mostly as they did before, which predicts each score to within a proven
bound. Where that leaves a doubt a column is read coarsely, and if one remains, exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.coarse import Coarse, add_listed_products, pick_readings
from ssdstats.kernels.compiler import as_variable, helper, leaf
from ssdstats.kernels.groups import FACTOR, SIGN, SIZES, SUMS, Charges, measure
from ssdstats.kernels.linalg import dot, fill, largest, solve_pair
from ssdstats.kernels.passes import RESIDUAL, VARIANCE, WEIGHTED, Problem, add_products
from ssdstats.kernels.penalty import Shape, allowed, entry_score
from ssdstats.kernels.references import by_reference

_ROUNDING = 1e-10  # of the squared change in the residuals
_LARGEST_CODE = 32_000
_SURVEY_SHARE = 0.2  # of its cost. If the doubtful columns cost more, a survey spares later ones.
# The rows of `Outside.residuals` and `Outside.scores`: at the last survey, the change that led up
# to it, and the change before that. The last is scratch.
SURVEYED, LATEST, EARLIER, PRESENT = range(4)


@by_reference
class Sketch(NamedTuple):
    """How a survey reads the columns. Its copies are in two bytes a value."""

    coarse: Coarse
    slack: Array  # the greatest error in the score of each column's group, over the residuals' size
    costs: Array  # of reading each column
    lists: Array  # scratch, for narrow and for wide readings


@by_reference
class Outside(NamedTuple):
    charges: Charges  # of all the groups; a FACTOR is infinite unless the group is watched
    sketch: Sketch
    residuals: Array
    scores: Array  # per unit of weight
    travelled: Array  # one number: the sum of the sizes of the changes that were surveyed
    due: Array  # the columns that are to be read, with -1 for each of the others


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
def _read_due(problem: Problem, outside: Outside, residual: Array) -> float:
    """Their present scores. Returns the size of the residuals' change since the last survey.

    Only that change is read, so errors are in proportion to it.
    """
    weighted, surveyed = outside.residuals[PRESENT], outside.residuals[SURVEYED]
    square = 0.0
    for i in range(residual.size):
        weighted[i] = problem.weights[i] * (residual[i] - surveyed[i]) * (1 / problem.total)
        square += weighted[i] * (residual[i] - surveyed[i])
    coarse, due, scores = outside.sketch.coarse, outside.due, outside.scores
    narrow, wide = outside.sketch.lists[0], outside.sketch.lists[1]
    narrow = narrow[: pick_readings(coarse.narrow, due, narrow)]
    wide = wide[: pick_readings(coarse.wide, due, wide)]
    for j in range(due.size):
        scores[PRESENT, j] = scores[SURVEYED, j] if due[j] >= 0 else scores[PRESENT, j]
        due[j] = min(due[j], coarse.exact[j])
    start = as_variable(0)
    add_listed_products(coarse, (narrow, wide), problem.narrow, start, weighted, scores[PRESENT])
    add_products(problem, due, start, weighted, scores[PRESENT])
    return math.sqrt(square)


@helper
def _record(history: Array, present: Array) -> None:
    """Of the residuals or the scores, at a survey."""
    surveyed, latest, earlier = history[SURVEYED], history[LATEST], history[EARLIER]
    for i in range(present.size):
        earlier[i] = latest[i]
        latest[i] = present[i] - surveyed[i]
        surveyed[i] = present[i]


@helper
def _measure_scores(outside: Outside) -> None:
    """Into SIZES. A score against its group's sign counts as 0."""
    own = outside.charges.values
    for j in range(own.shape[1]):
        own[SUMS, j] = allowed(own[SIGN, j], outside.scores[PRESENT, j])
    measure(outside.charges, own[SUMS], own[SIZES])


@helper
def _mark_due(outside: Outside, entry: float, drift: float, read: float) -> float:
    """The groups that might want to enter. Returns their share of the watched groups' cost."""
    own = outside.charges.values
    slack, costs, due = outside.sketch.slack, outside.sketch.costs, outside.due
    cost = of_all = 0.0
    for j in range(due.size):
        is_due = own[SIZES, j] + drift + read * slack[j] > entry * own[FACTOR, j]
        due[j] = j if is_due else -1
        cost += costs[j] * is_due
        of_all += costs[j] * (own[FACTOR, j] < math.inf)
    return cost / of_all if cost else 0.0


@helper
def _narrow_down(problem: Problem, outside: Outside, entry: float, residual: Array) -> bool:
    """Mark the groups that only an exact reading can settle. Returns whether there are any."""
    drift, read = _predict(problem, outside, residual)
    _measure_scores(outside)
    share = _mark_due(outside, entry, drift, read)
    if not share:
        return False
    surveys = share > _SURVEY_SHARE
    if surveys:
        _mark_due(outside, entry, math.inf, 0.0)
        fill(outside.scores[PRESENT], 0.0)  # Those that go unread would be extrapolated forever.
    read = outside.travelled[0] + _read_due(problem, outside, residual)
    if surveys:
        outside.travelled[0] = read
        _record(outside.residuals, residual)
        _record(outside.scores, outside.scores[PRESENT])
    _measure_scores(outside)
    return _mark_due(outside, entry, 0.0, read) > 0


@helper
def check_outside(
    problem: Problem, outside: Outside, shape: Shape, lam: float, rows: Array, may_jump: bool
) -> tuple[float, bool]:
    """How far the watched groups are from optimal, and whether one of them would jump."""
    curvature = dot(problem.weights, rows[VARIANCE]) / problem.total if may_jump else 0.0
    entry = lam * (entry_score(shape, curvature) if may_jump else shape.slope)
    if not _narrow_down(problem, outside, entry, rows[RESIDUAL]):
        return -math.inf, False

    own, due = outside.charges.values, outside.due
    fill(own[SUMS], 0.0)
    add_products(problem, due, as_variable(0), rows[WEIGHTED], own[SUMS])
    for j in due:
        if j >= 0:
            outside.scores[PRESENT, j] = own[SUMS, j] / problem.total
    _measure_scores(outside)
    excess = -math.inf
    jumps = False
    for j in due:
        if j >= 0:
            excess = max(excess, own[SIZES, j] - shape.slope * lam * own[FACTOR, j])
            jumps |= own[SIZES, j] > entry * own[FACTOR, j]
    return excess, jumps and may_jump


@helper
def expects_entry(outside: Outside, entry: float) -> bool:
    """Whether a watched group's score, as `check_outside` last estimated it, is over `entry`."""
    own = outside.charges.values
    count = 0
    for j in range(own.shape[1]):
        count += own[SIZES, j] > entry * own[FACTOR, j]
    return count > 0
