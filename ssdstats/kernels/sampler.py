"""A spike-and-slab sampler, which switches terms with the coefficients integrated out.

That needs a weighted linear model. A linear model is one as it stands. A logistic model is one
given Polya-Gamma weights, which suits small samples. Any model is nearly one around its estimates,
and moves under that stand-in are corrected (correction.py). One sweep:

1. With Polya-Gamma weights, draw them given the coefficients.
2. Switch each term in or out by its conditional odds (inclusion.py).
3. Exchange one term that is in for any that is out, which lets a chain pass between aliases.
4. Draw the coefficients, and a linear model's error variance, given the terms.
5. Halve or double the slab's scale, by Metropolis steps.

Probabilities are averages of the conditional ones of step 2, which vary less than the draws.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, kernel, step
from ssdstats.kernels.correction import (
    LOSS,
    SLICE_TRIES,
    Mover,
    begin_move,
    find_trial_loss,
    is_far,
    new_mover,
    slice_coefficients,
    take_trial,
    try_move,
)
from ssdstats.kernels.inclusion import (
    ORPHANS,
    TERMS,
    WIDTH,
    Conditional,
    Prior,
    drop_term,
    log_odds,
    new_conditional,
    residual_squares,
    set_model,
    set_row_weights,
    take_term,
)
from ssdstats.kernels.linalg import add_scaled, assign, dot, fill, solve_upper
from ssdstats.kernels.passes import Problem, add_products, predictor
from ssdstats.kernels.polya_gamma import draw_polya_gamma
from ssdstats.kernels.references import by_reference

# The rows of a chain's sums: P(in), E[in / terms in] and E[out / terms out].
INCLUSION, IF_LEFT, IF_TAKEN = range(3)
# Of corrected switches, this share is tried at even odds, in case the stand-in's are far out.
_BLIND_SHARE = 0.02


@by_reference
class Chain(NamedTuple):
    """A chain's state, and the sums of its conditional expectations."""

    active: Array  # terms
    beta: Array  # all columns
    slab: Array  # one index into the prior's slabs
    sums: Array  # (3, terms)


class Batch(NamedTuple):
    """Some sweeps of a chain."""

    sweeps: int
    share: float  # of each sweep in the sums; 0 during the warm-up
    draws: Array  # receives evenly spaced ones: the coefficients, then the error's scale


class StandIn(NamedTuple):
    """A quadratic near the loss: by row, its weight and its response times that. Or else empty."""

    variance: Array
    response: Array


@by_reference
class _Variates(NamedTuple):
    """What steps 2 and 3 draw, each for itself. The last three are empty without a stand-in."""

    uniform: Array  # for each free term, and one more
    verdict: Array  # the same, for Metropolis's rule
    blind: Array  # the same
    normal: Array  # for each column


@by_reference
class Room(NamedTuple):
    """What a chain works in. Nothing lasts from one batch to the next."""

    model: Conditional
    mover: Mover
    variates: _Variates
    slicing: Array  # uniform variates
    omega: Array  # the rows' weights in the linear model
    scratch: Array  # for each row


def new_room(problem: Problem, prior: Prior, chain: Chain, corrected: bool) -> Room:
    model = new_conditional(problem, prior)
    count = prior.free.size + 1
    variates = _Variates(
        uniform=np.empty(count),
        verdict=np.empty(count * corrected),
        blind=np.empty(count * corrected),
        normal=np.empty(prior.owner.size * corrected),
    )
    return Room(
        model=model,
        mover=new_mover(model, chain.beta),
        variates=variates,
        slicing=np.empty(SLICE_TRIES + 2),
        omega=np.ones(problem.y.size),
        scratch=np.empty(problem.y.size),
    )


@kernel
def _draw(rng: np.random.Generator, variates: _Variates) -> None:
    for values in (variates.uniform, variates.verdict, variates.blind):
        for k in range(values.size):
            values[k] = rng.random()
    for k in range(variates.normal.size):
        variates.normal[k] = rng.standard_normal()


@helper
def _set_working_score(problem: Problem, room: Room, stand_in: StandIn) -> None:
    """Each column's product with the weighted working response."""
    model, omega, scratch = room.model, room.omega, room.scratch
    if stand_in.response.size:
        assign(scratch, stand_in.response)
    else:
        for i in range(scratch.size):
            scratch[i] = problem.y[i] - (0.0 if problem.least_squares else 0.5)
        for i in range(problem.offset.size):
            scratch[i] -= omega[i] * problem.offset[i]
    for i in range(scratch.size):
        scratch[i] *= problem.weights[i]
    fill(model.score, 0.0)
    add_products(problem, model.every, as_variable(0), scratch, model.score)


@helper
def _width_with(prior: Prior, model: Conditional, t: int) -> int:
    return model.counts[WIDTH] + prior.starts[t + 1] - prior.starts[t]


@helper
def _try_with(
    problem: Problem, prior: Prior, model: Conditional, mover: Mover, t: int, normal: Array
) -> float:
    """Finish a move by drawing the coefficients of term t, the last that was judged."""
    count = _width_with(prior, model, t)
    assign(mover.white[model.counts[WIDTH] : count], normal[prior.starts[t] :])
    return try_move(problem, model, mover, count)


@helper
def _switch_terms(problem: Problem, prior: Prior, chain: Chain, room: Room, share: float) -> None:
    """Step 2."""
    model, mover, variates = room.model, room.mover, room.variates
    active = chain.active
    corrected = variates.verdict.size > 0
    set_model(problem, prior, active, model)
    for k in range(prior.free.size):
        t = prior.free[k]
        was_in = active[t]
        if was_in:
            drop_term(prior, active, model, t)
        odds = log_odds(problem, prior, model, t)
        blind = corrected and variates.blind[k] < _BLIND_SHARE and abs(odds) < math.inf
        chance = 0.5 if blind else 1 / (1 + math.exp(-odds))
        is_in = variates.uniform[k] < chance
        if blind:  # Its chance is 0 or 1 once the proposal is known.
            chance = 1.0 * is_in

        if corrected and is_in != was_in:
            sign = 1.0 if is_in else -1.0
            width = model.counts[WIDTH]
            begin_move(model, mover, width if is_in else _width_with(prior, model, t))
            if is_in:
                gain = _try_with(problem, prior, model, mover, t, variates.normal)
            else:
                gain = try_move(problem, model, mover, width)
            accepted = math.exp(min(gain + sign * odds if blind else gain, 0.0))
            chance -= sign * (1 - accepted)
            if variates.verdict[k] < accepted:
                take_trial(mover)
            else:
                is_in = was_in

        others_in = model.counts[TERMS]
        chain.sums[INCLUSION, t] += share * chance
        chain.sums[IF_LEFT, t] += share * chance / (others_in + 1)
        chain.sums[IF_TAKEN, t] += share * (1 - chance) / (prior.free.size - others_in)
        if is_in:
            take_term(problem, prior, active, model, t)


@helper
def _draw_replacement(
    problem: Problem, prior: Prior, active: Array, model: Conditional, uniform: Array
) -> int:
    """In one pass: each candidate displaces the one chosen so far with its share of the odds."""
    chosen = -1
    largest = -math.inf  # of the log odds
    total = 0.0  # of the odds, over the largest
    for k in range(prior.free.size):
        t = prior.free[k]
        odds = -math.inf if active[t] else log_odds(problem, prior, model, t)
        if odds == -math.inf:
            continue
        own = math.exp(-abs(odds - largest))
        if odds > largest:
            total *= own
            own = 1.0
            largest = odds
        total += own
        if uniform[k] * total < own:
            chosen = t
    return chosen


@helper
def _nth_active(prior: Prior, active: Array, place: int) -> int:
    """Among the free terms."""
    for t in prior.free:
        place -= active[t]
        if place < 0:
            break
    return t


@helper
def _exchange_term(problem: Problem, prior: Prior, active: Array, room: Room) -> None:
    """Step 3. It leaves the terms in their own order."""
    model, mover, variates = room.model, room.mover, room.variates
    leaving = _nth_active(prior, active, int(variates.uniform[-1] * model.counts[TERMS]))
    drop_term(prior, active, model, leaving)
    entering = -1
    if not model.counts[ORPHANS]:
        entering = _draw_replacement(problem, prior, active, model, variates.uniform)
    if entering < 0:
        entering = leaving
    if variates.verdict.size and entering != leaving:
        log_odds(problem, prior, model, leaving)
        begin_move(model, mover, _width_with(prior, model, leaving))
        log_odds(problem, prior, model, entering)
        gain = _try_with(problem, prior, model, mover, entering, variates.normal)
        if variates.verdict[-1] < math.exp(gain):
            take_trial(mover)
        else:
            entering = leaving
    active[entering] = True
    set_model(problem, prior, active, model)


@step
def _draw_coefficients(
    problem: Problem, model: Conditional, beta: Array, rng: np.random.Generator
) -> float:
    """Step 4. Returns the error's standard deviation, which is 1 in a logistic model."""
    drawn = model.whitened[: model.counts[WIDTH]]
    sigma = 1.0
    if problem.least_squares:
        squares = residual_squares(problem, dot(drawn, drawn))
        sigma = math.sqrt(squares / (2 * rng.standard_gamma((problem.total - 1) / 2)))
    for k in range(drawn.size):
        drawn[k] += sigma * rng.standard_normal()
    solve_upper(model.factor, drawn)
    fill(beta, 0.0)
    for k in range(drawn.size):
        beta[model.columns[k]] = drawn[k]
    return sigma


@helper
def _slab_log_ratio(
    prior: Prior, chain: Chain, model: Conditional, slab: int, sigma: float
) -> float:
    """Of the active coefficients' density under another slab, to that under the chain's."""
    old = prior.slabs[chain.slab[0]]
    new = prior.slabs[slab]
    ratio = 0.0
    for t in model.terms[: model.counts[TERMS]]:
        for j in range(prior.starts[t], prior.starts[t + 1]):
            ratio += math.log(old / new) + (chain.beta[j] / sigma) ** 2 * (old**-2 - new**-2) / 2
    return ratio


@helper
def _rescale(prior: Prior, chain: Chain, model: Conditional, slab: int, out: Array) -> None:
    """The coefficients, with those of the free terms scaled as from the chain's slab to another."""
    assign(out, chain.beta)
    for t in model.terms[: model.counts[TERMS]]:
        for j in range(prior.starts[t], prior.starts[t + 1]):
            out[j] *= prior.slabs[slab] / prior.slabs[chain.slab[0]]


@step
def _move_slab(
    problem: Problem, prior: Prior, chain: Chain, room: Room, sigma: float, rng: np.random.Generator
) -> None:
    """Step 5. It needs the mover's loss, unless the model is linear.

    The slab moves alone. Yes/no outcomes pin the coefficients so loosely that the two would hold
    each other in place, so outside a linear model they also move together.
    """
    model, mover = room.model, room.mover
    corrected = room.variates.verdict.size > 0
    for together in range(1 if problem.least_squares else 2):
        slab = chain.slab[0] + (1 if rng.random() < 0.5 else -1)
        if not 0 <= slab < prior.slabs.size:
            continue
        if together:
            _rescale(prior, chain, model, slab, mover.trial)
            if corrected and is_far(model, mover):
                continue
            gain = mover.values[LOSS] - find_trial_loss(problem, model, mover)
        else:
            gain = _slab_log_ratio(prior, chain, model, slab, sigma)
        if rng.random() < math.exp(gain):
            chain.slab[0] = slab
            if together:
                take_trial(mover)


@helper
def _find_loss(problem: Problem, model: Conditional, mover: Mover) -> None:
    assign(mover.trial, mover.beta)
    mover.values[LOSS] = find_trial_loss(problem, model, mover)


@kernel
def sample(
    problem: Problem,
    prior: Prior,
    chain: Chain,
    room: Room,
    stand_in: StandIn,
    rng: np.random.Generator,
    batch: Batch,
) -> None:
    """Advance the chain, and add to its sums."""
    corrected = stand_in.variance.size > 0
    augmented = not (corrected or problem.least_squares)
    model, mover, variates = room.model, room.mover, room.variates
    slicing, omega, scratch = room.slicing, room.omega, room.scratch
    if corrected:
        assign(omega, stand_in.variance)
        _find_loss(problem, model, mover)
    for number in range(batch.sweeps):
        if augmented:
            predictor(problem, model.every, chain.beta, as_variable(0), scratch)
            if problem.offset.size:
                add_scaled(scratch, 1.0, problem.offset)
            draw_polya_gamma(scratch, problem.weights, rng, omega)
        if number == 0 or (augmented and problem.offset.size):
            _set_working_score(problem, room, stand_in)
        if number == 0 or augmented:
            set_row_weights(problem, prior, model, omega)
        precision = 1 / prior.slabs[chain.slab[0]] ** 2
        for t in prior.free:
            fill(model.precision[prior.starts[t] : prior.starts[t + 1]], precision)

        _draw(rng, variates)
        _switch_terms(problem, prior, chain, room, batch.share)
        if model.counts[TERMS]:
            _draw(rng, variates)
            _exchange_term(problem, prior, chain.active, room)
        sigma = 1.0
        if corrected:
            for k in range(model.counts[WIDTH]):
                variates.normal[k] = rng.standard_normal()
            for k in range(slicing.size):
                slicing[k] = rng.random()
            slice_coefficients(problem, model, mover, variates.normal, slicing)
        else:
            sigma = _draw_coefficients(problem, model, chain.beta, rng)
        if augmented:
            _find_loss(problem, model, mover)
        _move_slab(problem, prior, chain, room, sigma, rng)

        if len(batch.draws):
            kept = batch.draws[number * len(batch.draws) // batch.sweeps]
            assign(kept[:-1], chain.beta)
            kept[-1] = sigma
