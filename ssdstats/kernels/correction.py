"""Moves of the coefficients under a quadratic stand-in for the loss, corrected to be exact.

Under the stand-in, a model's coefficients are normal. A move keeps their whitened values while
terms come and go, so the others shift as a refit would shift them. Metropolis's rule then weighs
only the remainder: the log likelihood less the stand-in's, which changes little.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.coarse import BLOCK
from ssdstats.kernels.compiler import helper
from ssdstats.kernels.families import respond
from ssdstats.kernels.inclusion import WIDTH, Conditional
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import add_scaled, assign, dot, fill, solve_upper
from ssdstats.kernels.passes import Problem, predictor
from ssdstats.kernels.references import by_reference

LOSS, _REMAINDER, TRIAL_LOSS = range(3)
SLICE_TRIES = 12
_FAR = 100.0  # in log likelihood; near separation, a stand-in can be out by tens


@by_reference
class Mover(NamedTuple):
    beta: Array  # the chain's own, for all columns
    values: Array  # indexed by the names above
    white: Array  # for the model's columns, and then those of the term last judged
    start: Array  # the same, where a slice begins
    solved: Array
    trial: Array  # for all columns
    link: Array  # scratch for one block of rows, as is the next
    variance: Array


def new_mover(model: Conditional, beta: Array) -> Mover:
    room = model.whitened.size
    return Mover(
        beta=beta,
        values=np.empty(TRIAL_LOSS + 1),
        white=np.empty(room),
        start=np.empty(room),
        solved=np.empty(room),
        trial=np.empty(beta.size),
        link=np.empty(BLOCK),
        variance=np.empty(BLOCK),
    )


@helper
def find_trial_loss(problem: Problem, model: Conditional, mover: Mover) -> float:
    """Up to a constant. No row's values are kept: writing them takes as long as all the rest."""
    allow_interrupt(float(problem.y.size * model.counts[WIDTH]))
    loss = 0.0
    for start in range(0, problem.y.size, BLOCK):
        y = problem.y[start : start + BLOCK]
        link = mover.link[: y.size]
        predictor(problem, model.every, mover.trial, start, link)
        if problem.offset.size:
            add_scaled(link, 1.0, problem.offset[start:])
        weights = problem.weights[start:]
        loss += respond(problem.family, y, problem.log_y[start:], weights, link, mover.variance)
    mover.values[TRIAL_LOSS] = loss
    return loss


@helper
def take_trial(mover: Mover) -> None:
    assign(mover.beta, mover.trial)
    mover.values[LOSS] = mover.values[TRIAL_LOSS]


@helper
def _stand_in(model: Conditional, beta: Array, white: Array) -> float:
    """Its log likelihood: the log posterior, less the prior's part."""
    total = dot(model.whitened[: white.size], model.whitened) - dot(white, white)
    for j in model.columns[: white.size]:
        total += model.precision[j] * beta[j] ** 2
    return total / 2


@helper
def _whiten(model: Conditional, beta: Array, white: Array) -> float:
    """Fill `white` from `beta`, and return the stand-in's log likelihood there."""
    for a in range(white.size):
        value = beta[model.columns[a]]
        white[a] = value / model.factor[a, a] - model.whitened[a]
        for b in range(a):
            white[b] += value * model.factor[a, b]
    return _stand_in(model, beta, white)


@helper
def is_far(model: Conditional, mover: Mover) -> bool:
    """Whether the stand-in puts the trial too far from the present coefficients to be worth a pass.

    The answer is the same for the way back, so a chain that skips such moves is still exact.
    """
    white = mover.white[: model.counts[WIDTH]]
    return abs(_whiten(model, mover.trial, white) - _whiten(model, mover.beta, white)) > _FAR


@helper
def begin_move(model: Conditional, mover: Mover, count: int) -> None:
    """From the present coefficients, which are those of the first `count` columns."""
    stand_in = _whiten(model, mover.beta, mover.white[:count])
    mover.values[_REMAINDER] = -mover.values[LOSS] - stand_in


@helper
def try_move(problem: Problem, model: Conditional, mover: Mover, count: int) -> float:
    """To the first `count` whitened values. Returns the gain in the remainder."""
    solved = mover.solved[:count]
    for a in range(count):
        solved[a] = model.whitened[a] + mover.white[a]
    solve_upper(model.factor, solved)
    fill(mover.trial, 0.0)
    for a in range(count):
        mover.trial[model.columns[a]] = solved[a]
    remainder = -find_trial_loss(problem, model, mover)
    gain = remainder - _stand_in(model, mover.trial, mover.white[:count]) - mover.values[_REMAINDER]
    return gain if gain == gain else -math.inf


@helper
def slice_coefficients(
    problem: Problem, model: Conditional, mover: Mover, normal: Array, uniform: Array
) -> None:
    """Draw them given the terms, by elliptical slice sampling (Murray, Adams and MacKay 2010)."""
    count = model.counts[WIDTH]
    begin_move(model, mover, count)
    assign(mover.start[:count], mover.white)
    least_gain = math.log(uniform[0])
    angle = 2 * math.pi * uniform[1]
    low = angle - 2 * math.pi
    high = angle
    for k in range(2, uniform.size):
        for a in range(count):
            mover.white[a] = mover.start[a] * math.cos(angle) + normal[a] * math.sin(angle)
        if try_move(problem, model, mover, count) > least_gain:
            take_trial(mover)
            return
        if angle < 0:
            low = angle
        else:
            high = angle
        angle = low + (high - low) * uniform[k]
