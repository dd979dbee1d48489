"""A spike-and-slab Gibbs sampler for logistic and linear models.

Given Polya-Gamma weights a logistic model is linear, so in both the coefficients are integrated
out while terms are switched. One sweep:

1. In a logistic model, draw the rows' weights given the coefficients.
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
from ssdstats.kernels.inclusion import (
    ORPHANS,
    TERMS,
    WIDTH,
    Conditional,
    Prior,
    log_odds,
    new_conditional,
    residual_squares,
    set_model,
    set_row_weights,
)
from ssdstats.kernels.linalg import add_scaled, assign, dot, fill, solve_upper
from ssdstats.kernels.passes import ROW_VALUES, SPARE, Problem, add_products, predictor, sweep
from ssdstats.kernels.polya_gamma import draw_polya_gamma

# The rows of a chain's sums: P(in), E[in / terms in] and E[out / terms out].
INCLUSION, IF_LEFT, IF_TAKEN = range(3)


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


@helper
def _set_working_score(problem: Problem, model: Conditional, omega: Array, scratch: Array) -> None:
    """Each column's product with the weighted working response."""
    center = 0.0 if problem.least_squares else 0.5
    for i in range(scratch.size):
        scratch[i] = problem.weights[i] * (problem.y[i] - center)
    for i in range(problem.offset.size):
        scratch[i] -= problem.weights[i] * omega[i] * problem.offset[i]
    fill(model.score, 0.0)
    add_products(problem, model.every, as_variable(0), scratch, model.score)


@helper
def _switch_terms(
    problem: Problem, prior: Prior, chain: Chain, model: Conditional, uniform: Array, share: float
) -> None:
    """Step 2. It takes a uniform variate for each free term."""
    active = chain.active
    free = prior.free
    set_model(problem, prior, active, model)
    for k in range(free.size):
        t = free[k]
        if active[t]:
            active[t] = False
            set_model(problem, prior, active, model)
        chance = 1 / (1 + math.exp(-log_odds(problem, prior, model, t)))
        others_in = model.counts[TERMS]
        chain.sums[INCLUSION, t] += share * chance
        chain.sums[IF_LEFT, t] += share * chance / (others_in + 1)
        chain.sums[IF_TAKEN, t] += share * (1 - chance) / (free.size - others_in)
        if uniform[k] < chance:
            active[t] = True
            set_model(problem, prior, active, model)


@helper
def _exchange_term(
    problem: Problem, prior: Prior, active: Array, model: Conditional, uniform: Array
) -> None:
    """Step 3. It takes a uniform variate for each free term, and one more.

    The replacement is drawn in one pass: each candidate displaces the one chosen so far with its
    share of the odds so far.
    """
    chosen = model.terms[int(uniform[-1] * model.counts[TERMS])]
    active[chosen] = False
    set_model(problem, prior, active, model)
    largest = -math.inf  # of the log odds
    total = 0.0  # of the odds, over the largest
    for k in range(0 if model.counts[ORPHANS] else prior.free.size):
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
    active[chosen] = True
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


@kernel
def sample(
    problem: Problem, prior: Prior, chain: Chain, rng: np.random.Generator, batch: Batch
) -> None:
    """Advance the chain, and add to its sums."""
    model = new_conditional(problem, prior)
    every = model.every
    beta = chain.beta
    free = prior.free.size
    rows = np.empty((ROW_VALUES, problem.y.size))
    omega = np.empty(problem.y.size)
    uniform = np.empty(2 * free + 1)
    trial = np.empty(beta.size)
    logistic = not problem.least_squares
    fill(omega, 1.0)
    for number in range(batch.sweeps):
        if logistic:
            predictor(problem, every, beta, as_variable(0), rows[SPARE])
            if problem.offset.size:
                add_scaled(rows[SPARE], 1.0, problem.offset)
            draw_polya_gamma(rows[SPARE], problem.weights, rng, omega)
        if problem.offset.size or number == 0:
            _set_working_score(problem, model, omega, rows[SPARE])
        if logistic or number == 0:
            set_row_weights(problem, prior, model, omega)
        precision = 1 / prior.slabs[chain.slab[0]] ** 2
        for t in prior.free:
            fill(model.precision[prior.starts[t] : prior.starts[t + 1]], precision)

        for k in range(uniform.size):
            uniform[k] = rng.random()
        _switch_terms(problem, prior, chain, model, uniform[:free], batch.share)
        if model.counts[TERMS]:
            _exchange_term(problem, prior, chain.active, model, uniform[free:])
        sigma = _draw_coefficients(problem, model, beta, rng)

        # The slab moves alone. Yes/no outcomes pin the coefficients so loosely that the two would
        # hold each other in place, so there they also move together.
        for together in range(1 + logistic):
            slab = chain.slab[0] + (1 if rng.random() < 0.5 else -1)
            if not 0 <= slab < prior.slabs.size:
                continue
            if together:
                _rescale(prior, chain, model, slab, trial)
                gain = sweep(problem, every, beta, trial[:0], rows)
                gain -= sweep(problem, every, trial, trial[:0], rows)
            else:
                gain = _slab_log_ratio(prior, chain, model, slab, sigma)
            if rng.random() < math.exp(gain):
                chain.slab[0] = slab
                if together:
                    assign(beta, trial)

        if len(batch.draws):
            kept = batch.draws[number * len(batch.draws) // batch.sweeps]
            assign(kept[:-1], beta)
            kept[-1] = sigma
