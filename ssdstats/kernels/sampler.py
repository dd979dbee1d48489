"""A spike-and-slab sampler for logistic and linear models.

Given Polya-Gamma weights the logistic model is linear, so in both families the coefficients are
integrated out while terms are switched in and out.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined, kernel
from ssdstats.kernels.families import GAUSSIAN
from ssdstats.kernels.linalg import cholesky, dot, fill, solve_lower, solve_upper
from ssdstats.kernels.passes import Problem, add_products, gram, predictor, read_rows, sweep
from ssdstats.kernels.polya_gamma import draw_polya_gamma

_BLOCK = 2048  # Rows that stay in the cache while every column of the model uses them.
_TERMS, _CROSSED, _ELIGIBLE, _ORPHANS = 0, 1, 2, 3


class Prior(NamedTuple):
    starts: Array  # term t has the columns starts[t]:starts[t + 1]
    owner: Array  # each column's term
    fixed: Array  # terms that are always in
    free: Array  # the others' numbers
    crossed: Array  # which terms are interactions of main effects in the formula
    needs: Array  # how many of its main effects an interaction needs
    children: Array  # main effect t is in children[child_starts[t]:child_starts[t + 1]]
    child_starts: Array
    main_odds: Array  # log prior odds of one more free main effect, by the number that are in
    slabs: Array  # the slab's possible standard deviations, each twice the last
    fixed_precision: float  # of the intercept and the fixed terms
    most_columns: int


class Chain(NamedTuple):
    """A chain's state, and the sums of its conditional expectations."""

    active: Array  # terms
    beta: Array  # all columns
    slab: Array  # one index into the prior's slabs
    sums: Array  # (3, terms): P(in), E[in / terms in], E[out / terms out]


class _Work(NamedTuple):
    columns: Array  # of the model under trial
    terms: Array  # the free terms that are in
    counts: Array  # indexed by the names below
    present: Array  # for each interaction, how many of its main effects are in
    held: Array  # for each column, its row of `cross`, or -1
    holder: Array  # for each row of `cross`, its column, or -1
    fresh: Array  # the columns whose rows are yet to be filled
    cross: Array  # weighted products of the model's columns with all columns
    own: Array  # each column's weighted products within its term
    pull: Array  # each column's product with the working response
    factor: Array
    solved: Array
    precision: Array  # of each column's prior
    weight: Array  # of each row
    scratch: Array
    every: Array


@inlined
def _add_weighted(
    problem: Problem, work: _Work, j: int, first: int, start: int, out: Array
) -> None:
    """Products of column j with the `out.size` columns from `first` on, over a block of rows."""
    weight = work.weight[start : start + _BLOCK]
    read_rows(problem, work.every[j : j + 1], start, weight, work.scratch)
    if start == 0:
        fill(out, 0.0)
    add_products(
        problem, work.every[first : first + out.size], start, work.scratch[0, : weight.size], out
    )


@inlined
def _list_model(problem: Problem, prior: Prior, active: Array, work: _Work) -> int:
    """List the model's columns, and hold their products with all columns. Returns the count."""
    count, terms, crossed, eligible, orphans = 1, 0, 0, 0, 0
    fill(work.present, 0.0)
    for t in range(active.size):  # Main effects come before their interactions.
        allowed = work.present[t] >= prior.needs[t]
        eligible += prior.crossed[t] and allowed
        if not active[t]:
            continue
        for j in range(prior.starts[t], prior.starts[t + 1]):
            work.columns[count] = j
            count += 1
        for child in prior.children[prior.child_starts[t] : prior.child_starts[t + 1]]:
            work.present[child] += 1
        if not prior.fixed[t]:
            work.terms[terms] = t
            terms, crossed, orphans = terms + 1, crossed + prior.crossed[t], orphans + (not allowed)
    work.counts[_TERMS], work.counts[_CROSSED] = terms, crossed
    work.counts[_ELIGIBLE], work.counts[_ORPHANS] = eligible, orphans
    fresh = 0
    for j in work.columns[:count]:
        row = 0
        while work.held[j] < 0:  # Take the first row that no column of the model is using.
            holder = work.holder[row]
            if holder < 0 or (holder > 0 and not active[prior.owner[holder]]):
                if holder > 0:
                    work.held[holder] = -1
                work.held[j], work.holder[row], work.fresh[fresh] = row, j, j
                fresh += 1
            row += 1
    for start in range(0, problem.y.size if fresh else 0, _BLOCK):
        for j in work.fresh[:fresh]:
            _add_weighted(problem, work, j, 0, start, work.cross[work.held[j]])
    return count


@inlined
def _factor_model(work: _Work, count: int) -> None:
    """Factor the posterior precision of the listed columns."""
    for a in range(count):
        j = work.columns[a]
        for b in range(a + 1):
            work.factor[a, b] = work.cross[work.held[work.columns[b]], j]
        work.factor[a, a] += work.precision[j]
        work.solved[a] = work.pull[j]
    cholesky(work.factor, count, as_variable(0))
    solve_lower(work.factor, work.solved[:count])


@helper
def _log_interactions(active: int, eligible: int) -> float:
    """The prior of one set of interactions: their share is Beta(1, eligible / 2)."""
    rest = max(eligible / 2, 1.0)
    ways = math.lgamma(1.0 + active) + math.lgamma(rest + eligible - active)
    return ways - math.lgamma(1 + rest + eligible) + math.log(rest)


@inlined
def _prior_odds(prior: Prior, work: _Work, t: int) -> float:
    """Log odds for adding term t to the listed model."""
    crossed, eligible = work.counts[_CROSSED], work.counts[_ELIGIBLE]
    if work.counts[_ORPHANS]:  # An interaction that is in needs the term just taken out.
        return math.inf
    if prior.crossed[t]:
        if work.present[t] < prior.needs[t]:
            return -math.inf
        return math.log((crossed + 1) / (max(eligible / 2, 1.0) + eligible - crossed - 1))
    odds, opened = prior.main_odds[work.counts[_TERMS] - crossed], 0
    for child in prior.children[prior.child_starts[t] : prior.child_starts[t + 1]]:
        opened += work.present[child] + 1 == prior.needs[child]
    if opened:
        odds += _log_interactions(crossed, eligible + opened) - _log_interactions(crossed, eligible)
    return odds


@inlined
def _residual_squares(problem: Problem, explained: float) -> float:
    return max(2 * problem.null_loss - explained, 1e-12 * problem.null_loss)


@inlined
def _log_odds(problem: Problem, prior: Prior, work: _Work, count: int, t: int) -> float:
    """Posterior log odds for adding term t to the model that is listed and factored."""
    first, width = prior.starts[t], prior.starts[t + 1] - prior.starts[t]
    odds = _prior_odds(prior, work, t)
    if odds == -math.inf or count + width > prior.most_columns:
        return -math.inf
    for a in range(width):
        row = work.factor[count + a]
        for b in range(count):
            row[b] = work.cross[work.held[work.columns[b]], first + a]
        for b in range(a + 1):
            row[count + b] = work.own[first + a, b]
        row[count + a] += work.precision[first + a]
    cholesky(work.factor, count + width, count)
    gain, shrink = 0.0, 0.0
    for k in range(count, count + width):
        row, j = work.factor[k], first + k - count
        work.solved[k] = (work.pull[j] - dot(work.solved[:k], row)) * row[k]
        gain += work.solved[k] ** 2
        shrink += math.log(row[k] * row[k] * work.precision[j] + 1e-300)
    if problem.family == GAUSSIAN:
        before = dot(work.solved[:count], work.solved)
        ratio = _residual_squares(problem, before) / _residual_squares(problem, before + gain)
        gain = (problem.total - 1) * math.log(ratio)
    return odds + (gain + shrink) / 2


@helper
def _settle(problem: Problem, prior: Prior, active: Array, work: _Work) -> int:
    count = _list_model(problem, prior, active, work)
    _factor_model(work, count)
    return count


@kernel
def _reweigh(problem: Problem, prior: Prior, work: _Work, omega: Array) -> None:
    """Start afresh under new row weights. If there is room, all products are held at once."""
    whole = len(work.cross) == work.held.size
    if whole:
        gram(problem, work.every, omega, work.cross)
    for i in range(0 if whole else omega.size):
        work.weight[i] = problem.weights[i] * omega[i]
    for j in range(work.held.size):
        work.held[j] = j if whole else -1
    for row in range(work.holder.size):
        work.holder[row] = -1
    for j in range(1, work.held.size):
        first = prior.starts[prior.owner[j]]
        for k in range(j + 1 - first if whole else 0):
            work.own[j, k] = work.cross[j, first + k]
        for start in range(0, 0 if whole else omega.size, _BLOCK):
            _add_weighted(problem, work, j, first, start, work.own[j, : j + 1 - first])


@helper
def _switch_terms(
    problem: Problem, prior: Prior, chain: Chain, work: _Work, uniform: Array, tally: float
) -> int:
    """A Gibbs sweep over the terms, then a Gibbs exchange of one that is in for any that is out."""
    active, free = chain.active, prior.free
    count = _settle(problem, prior, active, work)
    for k in range(free.size):
        t = free[k]
        if active[t]:
            active[t] = False
            count = _settle(problem, prior, active, work)
        chance = 1 / (1 + math.exp(-_log_odds(problem, prior, work, count, t)))
        chain.sums[0, t] += tally * chance
        chain.sums[1, t] += tally * chance / (work.counts[_TERMS] + 1)
        chain.sums[2, t] += tally * (1 - chance) / (free.size - work.counts[_TERMS])
        if uniform[k] < chance:
            active[t] = True
            count = _settle(problem, prior, active, work)
    if work.counts[_TERMS]:
        chosen, most, mass = work.terms[int(uniform[-1] * work.counts[_TERMS])], -math.inf, 0.0
        active[chosen] = False
        count = _settle(problem, prior, active, work)
        for k in range(0 if work.counts[_ORPHANS] else free.size):
            odds = -math.inf if active[free[k]] else _log_odds(problem, prior, work, count, free[k])
            if odds > -math.inf:
                ratio = math.exp(-abs(odds - most))
                share, mass = (1.0, mass * ratio + 1) if odds > most else (ratio, mass + ratio)
                most = max(most, odds)
                chosen = free[k] if uniform[free.size + k] * mass < share else chosen
        active[chosen] = True
        count = _settle(problem, prior, active, work)
    return count


@kernel
def sample(
    problem: Problem,
    prior: Prior,
    chain: Chain,
    rng: np.random.Generator,
    sweeps: int,
    tally: float,
    draws: Array,
) -> None:
    """Advance the chain, adding `tally` times its expectations to the sums.

    Evenly spaced draws go into the rows of `draws`: the coefficients, then the error's scale.
    """
    n, p, room = problem.y.size, chain.beta.size, prior.most_columns
    widest = 1
    for t in range(prior.fixed.size):
        widest = max(widest, prior.starts[t + 1] - prior.starts[t])
    work = _Work(
        columns=np.empty(room, np.int64),
        terms=np.empty(room, np.int64),
        counts=np.empty(4, np.int64),
        present=np.empty(prior.fixed.size),
        held=np.empty(p, np.int64),
        holder=np.empty(room, np.int64),
        fresh=np.empty(room, np.int64),
        cross=np.empty((room, p)),
        own=np.empty((p, widest)),
        pull=np.empty(p),
        factor=np.empty((room, room)),
        solved=np.empty(room),
        precision=np.empty(p),
        weight=np.empty(n),
        scratch=np.empty((1, _BLOCK)),
        every=np.empty(p, np.int64),
    )
    rows, omega, uniform = np.empty((3, n)), np.empty(n), np.empty(2 * prior.free.size + 1)
    beta, trial, gaussian = chain.beta, np.empty(p), problem.family == GAUSSIAN
    for j in range(p):
        work.every[j], work.precision[j], work.pull[j] = j, prior.fixed_precision, 0.0
    for i in range(n):
        omega[i], rows[0, i] = 1.0, problem.weights[i] * (problem.y[i] - 0.5 * (not gaussian))
    add_products(problem, work.every, as_variable(0), rows[0], work.pull)
    work.columns[0] = 0
    for step in range(sweeps):
        if not gaussian:
            predictor(problem, work.every, beta, as_variable(0), rows[0])
            draw_polya_gamma(rows[0], problem.weights, rng, omega)
        if not gaussian or step == 0:
            _reweigh(problem, prior, work, omega)
        for t in prior.free:
            fill(
                work.precision[prior.starts[t] : prior.starts[t + 1]],
                1 / prior.slabs[chain.slab[0]] ** 2,
            )
        for k in range(uniform.size):
            uniform[k] = rng.random()
        count = _switch_terms(problem, prior, chain, work, uniform, tally)
        drawn, sigma = work.solved[:count], 1.0
        if gaussian:
            squares = _residual_squares(problem, dot(drawn, drawn))
            sigma = math.sqrt(squares / (2 * rng.standard_gamma((problem.total - 1) / 2)))
        for k in range(count):
            drawn[k] += sigma * rng.standard_normal()
        solve_upper(work.factor, drawn)
        fill(beta, 0.0)
        for k in range(count):
            beta[work.columns[k]] = drawn[k]
        # The slab halves or doubles: alone, and then with the coefficients that it governs.
        for together in range(2 - gaussian):
            slab = chain.slab[0] + (1 if rng.random() < 0.5 else -1)
            if not 0 <= slab < prior.slabs.size:
                continue
            old, new, gain = prior.slabs[chain.slab[0]], prior.slabs[slab], 0.0
            for j in range(p):
                trial[j] = beta[j]
            for t in work.terms[: work.counts[_TERMS]]:
                for j in range(prior.starts[t], prior.starts[t + 1]):
                    gain += math.log(old / new) + (beta[j] / sigma) ** 2 * (old**-2 - new**-2) / 2
                    trial[j] *= new / old if together else 1.0
            if together:
                gain = sweep(problem, work.every, beta, trial[:0], rows)
                gain -= sweep(problem, work.every, trial, trial[:0], rows)
            if rng.random() < math.exp(gain):
                chain.slab[0] = slab
                for j in range(p):
                    beta[j] = trial[j]
        if len(draws):
            kept = draws[step * len(draws) // sweeps]
            for j in range(p):
                kept[j] = beta[j]
            kept[p] = sigma
