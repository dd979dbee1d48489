"""Jumps over a concave penalty's hump, which the quadratic model proposes and may misjudge."""

import math

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper
from ssdstats.kernels.curvature import column_curvature
from ssdstats.kernels.linalg import largest
from ssdstats.kernels.model import TRIAL, Quadratic
from ssdstats.kernels.penalty import Shape

_CONVEX_MARGIN = 2.0  # A column with this many times the penalty's concavity has no hump.
_JUMP_AGAIN_AT = 0.75  # of the lam at which a group's jump failed


@helper
def allow_jumps(model: Quadratic, shape: Shape, lam: float, jump_below: Array) -> None:
    """Of the groups that have a hump, and may jump at this lam. At infinity none may."""
    own = model.curvature
    humpless = _CONVEX_MARGIN * shape.slope / (shape.flat - shape.bend)
    for g in range(model.jumped.size):
        j = model.starts[g]
        model.may_jump[g] = lam < jump_below[g] and (
            model.starts[g + 1] > j + 1
            or column_curvature(own.edges, own.adjustments, j) < humpless
        )
        model.jumped[g] = False


@helper
def count_jumps(model: Quadratic) -> int:
    count = 0
    for g in range(model.jumped.size):
        count += model.jumped[g]
    return count


@helper
def _misjudgment(model: Quadratic, g: int, beta: Array, true_score: Array) -> float:
    """The error in the slope of the loss, along the group's move from `beta`."""
    error = 0.0
    for j in range(model.starts[g], model.starts[g + 1]):
        error += (model.score[j] - true_score[j]) * (model.beta[j] - beta[j])
    return abs(error) if error == error else math.inf


@helper
def keep_misjudged(model: Quadratic, beta: Array, true_score: Array) -> None:
    """Of the groups that jumped, leave flagged those misjudged at least as much as the average."""
    errors = model.vectors[TRIAL, : model.jumped.size]
    total = 0.0
    for g in range(errors.size):
        errors[g] = _misjudgment(model, g, beta, true_score) if model.jumped[g] else 0.0
        total += errors[g]
    least = min(total / max(count_jumps(model), 1), largest(errors))
    for g in range(errors.size):
        model.jumped[g] &= errors[g] >= least


@helper
def postpone_jumps(model: Quadratic, lam: float, jump_below: Array) -> None:
    """Those that are flagged."""
    for g in range(model.jumped.size):
        if model.jumped[g]:
            jump_below[g] = _JUMP_AGAIN_AT * lam
