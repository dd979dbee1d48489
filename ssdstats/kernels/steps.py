"""The penalized solver's working set, and the parts of one step on it."""

import math
from typing import NamedTuple

from ssdstats.arrays import Array
from ssdstats.kernels.anchor import (
    BETA,
    SCORE,
    History,
    accelerate,
    extrapolate,
)
from ssdstats.kernels.compiler import as_variable, helper
from ssdstats.kernels.curvature import (
    IS_ROUNDED,
    SCALE,
    cell,
    form,
    intercept_share,
    intercept_step,
    multiply,
)
from ssdstats.kernels.groups import Groups, overlap, total_penalty
from ssdstats.kernels.jumps import keep_misjudged
from ssdstats.kernels.linalg import BACKTRACK, assign
from ssdstats.kernels.model import CHANGE, IS_SINGLE, SIZE, STEP, Quadratic
from ssdstats.kernels.passes import Problem, move_rows, sweep
from ssdstats.kernels.penalty import Shape
from ssdstats.kernels.quadratic import minimize
from ssdstats.kernels.references import by_reference

_NEAR = 1.0  # the most that a coefficient moves by an anchor, or in single precision
KNOWN, SLOW_STEPS = range(2)  # in `WorkingSet.counts`


@by_reference
class WorkingSet(NamedTuple):
    """The groups that may move, with their state. Points are as in anchor.py."""

    groups: Groups
    model: Quadratic
    history: History
    point: Array
    trial: Array  # a point: the model's anchor, and then one along the step
    settled: Array  # the last coefficients at which least squares was worked out from the rows
    rows: Array  # as `sweep` fills them
    jump_below: Array  # the lam under which each group may cross a hump in the penalty
    counts: Array  # the columns that the Hessian has, and the steps that its age has cost
    patience: int  # the iterations that one model is worth
    life: int  # the steps that a new one costs


@helper
def evaluate_point(problem: Problem, columns: Array, point: Array, rows: Array) -> float:
    """Fill in the point's score, and return its loss."""
    loss = sweep(problem, columns, point[BETA], point[SCORE], rows)
    for j in range(columns.size):
        point[SCORE, j] /= problem.total
    return loss / problem.total


@helper
def _is_near(working: WorkingSet) -> bool:
    far = 0
    for j in range(working.point.shape[1]):
        far += not abs(working.trial[BETA, j] - working.point[BETA, j]) <= _NEAR
    return not far


@helper
def _evaluate_trial(problem: Problem, working: WorkingSet) -> float:
    """As `evaluate_point` does, but by moving the rows on from the present point."""
    trial, point = working.trial, working.point
    move = working.model.vectors[STEP]
    for j in range(move.size):
        move[j] = trial[BETA, j] - point[BETA, j]
        trial[SCORE, j] = 0.0
    coarse = working.model.curvature.coarse
    loss = move_rows(problem, coarse.exact, move, trial[SCORE], working.rows, coarse)
    for j in range(move.size):
        trial[SCORE, j] = point[SCORE, j] + trial[SCORE, j] / problem.total
    return loss / problem.total


@helper
def copy_point(target: Array, source: Array) -> None:
    assign(target[BETA], source[BETA])
    assign(target[SCORE], source[SCORE])


@helper
def _complete_scores(working: WorkingSet, first: int) -> None:
    """Columns that joined too lately for the anchor to have their score get the model's."""
    own = working.model.curvature
    move = working.model.vectors[STEP]
    for j in range(move.size):
        move[j] = (working.trial[BETA, j] - working.point[BETA, j]) * own.adjustments[SCALE]
    for j in range(first, move.size):
        fall = 0.0
        for k in range(move.size if own.matrix.size else 0):
            fall += cell(own, j, k) * move[k]
        working.trial[SCORE, j] = working.point[SCORE, j] - fall


@helper
def minimize_model(problem: Problem, working: WorkingSet, shape: Shape, tolerance: float) -> None:
    """Start from the anchor, less any group that it has taken off zero or across it."""
    model = working.model
    own = model.curvature
    beta, score = working.trial[BETA], working.trial[SCORE]
    move, fall = model.vectors[STEP], model.vectors[CHANGE]
    overlap(model.charges, beta, working.point[BETA], move)
    for j in range(move.size):
        move[j] = -beta[j] * (not move[j] > 0)
    move[0] = 0.0
    multiply(problem, own, move, as_variable(1), move.size, fall)
    for j in range(beta.size):
        model.beta[j] = beta[j] + move[j]
        model.score[j] = score[j] - intercept_share(own.edges, j) * score[0] - fall[j]
    model.score[0] = 0.0
    minimize(problem, model, shape, tolerance)
    shift = intercept_step(own, score[0])
    for j in range(1, beta.size):
        shift -= intercept_share(own.edges, j) * (model.beta[j] - beta[j])
    model.beta[0] += shift


@helper
def line_search(
    problem: Problem, working: WorkingSet, shape: Shape, ceiling: float, tries: int
) -> tuple[float, float]:
    """Backtrack from the model's minimum until the objective is within the ceiling.

    Returns the step's length, and the loss there, which is NaN if no try succeeded. If the full
    step fails, only the jumps that are to blame stay flagged.
    """
    model = working.model
    beta = working.point[BETA]
    trial = working.trial[BETA]
    length = 1.0
    for _ in range(tries):
        for j in range(trial.size):
            trial[j] = model.beta[j] - (1 - length) * (model.beta[j] - beta[j])
        if length == 1.0 and model.curvature.coarse.rows.size and _is_near(working):
            loss = _evaluate_trial(problem, working)
        else:
            loss = evaluate_point(problem, working.groups.columns, working.trial, working.rows)
        if loss + total_penalty(shape, model.charges, trial) <= ceiling:
            return length, loss
        if length == 1.0:
            keep_misjudged(model, beta, working.trial[SCORE])
        working.counts[SLOW_STEPS] += 1
        length *= BACKTRACK
    return length, math.nan


@helper
def update_hessian(problem: Problem, working: WorkingSet) -> bool:
    """Returns whether it is that of the present point."""
    counts = working.counts
    own = working.model.curvature
    single = working.model.factor.counts[IS_SINGLE] > 0
    if counts[SLOW_STEPS] >= working.life or own.adjustments[IS_ROUNDED] > single:
        counts[KNOWN] = 0
    fresh = counts[KNOWN] == 0
    if fresh:
        counts[SLOW_STEPS] = working.model.factor.counts[SIZE] = 0
    if counts[KNOWN] < working.groups.columns.size:
        form(problem, own, working.rows, counts[KNOWN], single)
        counts[KNOWN] = working.groups.columns.size
    return fresh


@helper
def move_anchor(working: WorkingSet, shape: Shape, lam: float, along_path: bool) -> bool:
    """Returns whether it has moved."""
    if along_path:
        scored = extrapolate(working.history, lam, working.trial)
        moved = scored > 0
        if moved:
            _complete_scores(working, scored)
    else:
        moved = accelerate(working.history, working.model, shape, working.trial)
    if moved and not _is_near(working):  # That would spur on a coefficient that is running off.
        copy_point(working.trial, working.point)
        return False
    return moved
