"""Branch and bound over subsets of terms.

A node fixes some terms in and some out. The loss with all the others in bounds every model
below it. A quadratic stand-in, cheap to carry down the tree, picks the branching term and
says when a bound is worth proving; only a proven bound prunes.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, kernel
from ssdstats.kernels.linalg import assign, fill, multiply
from ssdstats.kernels.newton import ABOVE_TARGET, BELOW_TARGET, Curvature, Goal, newton
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.ranking import (
    FREE,
    IN,
    OUT,
    TIE,
    TOLERANCE,
    Best,
    Guide,
    Space,
    fit_cost,
    list_columns,
    loss_allowed,
    offer,
    width_cost,
    work_done,
)

_MOST_GUESSES = 6  # Terms dropped on the stand-in alone before the true loss is consulted.


class Stack(NamedTuple):
    """One worker's open nodes, by depth, and their stand-ins, by number of columns."""

    state: Array  # (depth, terms)
    lower: Array  # proven bound on the loss
    guess: Array
    width: Array
    guesses: Array  # drops since the true loss was last seen; -1 once it has converged
    source: Array  # the row of `variance` behind the stand-in; -1 if there is none
    columns: Array
    beta: Array
    hessian: Array
    inverse: Array
    variance: Array
    rows: Array


@helper
def _branching_term(space: Space, stack: Stack, depth: int, wald: Array) -> int:
    """The free term that would cost most to drop."""
    state, width = stack.state[depth], stack.width[depth]
    assign(wald, space.priority)
    if stack.source[depth] >= 0:
        fill(wald, 0.0)
        for k in range(1, width):
            variance, beta = stack.inverse[width, k * width + k], stack.beta[width, k]
            if variance > 0:
                wald[space.owner[stack.columns[width, k]]] += beta * beta / variance
    chosen = -1
    for t in range(state.size):
        if state[t] == FREE and (chosen < 0 or wald[t] > wald[chosen]):
            chosen = t
    return chosen


@helper
def _drop_position(stack: Stack, depth: int, position: int) -> None:
    """Take one column out of a node's stand-in, writing the result one width down."""
    width = stack.width[depth]
    less = width - 1
    inverse, beta = stack.inverse[width], stack.beta[width]
    pivot_row = inverse[position * width :]
    reciprocal = 1 / pivot_row[position] if pivot_row[position] > 0 else 0.0
    stack.guess[depth] += 0.5 * beta[position] * beta[position] * reciprocal
    stack.guesses[depth] += 1 if reciprocal > 0 else _MOST_GUESSES
    for a in range(less):
        old = a + (a >= position)
        share = pivot_row[old] * reciprocal
        stack.columns[less, a] = stack.columns[width, old]
        stack.beta[less, a] = beta[old] - share * beta[position]
        hessian_row, inverse_row = stack.hessian[width, old * width :], inverse[old * width :]
        new_hessian, new_inverse = stack.hessian[less, a * less :], stack.inverse[less, a * less :]
        for b in range(less):
            after = b >= position
            new_hessian[b] = hessian_row[b + 1] if after else hessian_row[b]
            own = inverse_row[b + 1] if after else inverse_row[b]
            new_inverse[b] = own - share * (pivot_row[b + 1] if after else pivot_row[b])
    stack.width[depth] = less


@helper
def _branch(space: Space, stack: Stack, depth: int, term: int) -> None:
    """Open a child without the term and what needs it; keep them in at this depth."""
    child, width = depth + 1, stack.width[depth]
    state, child_state = stack.state[depth], stack.state[child]
    dropped = 0
    for t in range(state.size):
        drops = state[t] == FREE and (t == term or space.needs[t, term])
        child_state[t] = OUT if drops else state[t]
        dropped += drops * (space.starts[t + 1] - space.starts[t])
        if t == term or space.needs[term, t]:
            state[t] = IN
    stack.lower[child], stack.guess[child] = stack.lower[depth], stack.guess[depth]
    stack.source[child], stack.guesses[child] = stack.source[depth], max(stack.guesses[depth], 0)
    if stack.source[depth] < 0:
        stack.width[child] = width - dropped
        return
    stack.width[child] = width
    for position in range(width - 1, 0, -1):
        if child_state[space.owner[stack.columns[width, position]]] == OUT:
            _drop_position(stack, child, position)


@kernel
def explore(
    problem: Problem, space: Space, stack: Stack, best: Best, budget: float
) -> tuple[int, int, float]:
    """Search depth-first from the node at depth 0 until about `budget` operations are spent.

    Returns the depth reached (-1 if nothing is left open), the nodes visited, and the least
    possible criterion of any model whose fit failed.
    """
    terms, widest = len(space.needs), len(stack.beta) - 1
    wald, pull = np.empty(terms), np.empty(widest)
    depth, nodes, doubt = as_variable(0), 0, math.inf
    while depth >= 0 and (budget > 0 or nodes < 2):
        state, width, source = stack.state[depth], stack.width[depth], stack.source[depth]
        size = fixed = 0
        for t in range(terms):
            if state[t] == IN:
                size, fixed = size + 1, fixed + space.starts[t + 1] - space.starts[t]
        budget -= 100 * terms + 4 * min(width, widest) ** 2
        paid = width_cost(space, size, fixed)
        room = best.value[-1] + TIE - paid
        target = target_with_more = -1.0
        if fixed <= space.most_columns and space.least_size_cost[size] < math.inf:
            target = loss_allowed(problem, room - space.least_size_cost[size])
        if stack.lower[depth] > target:
            depth -= 1
            continue
        if (
            fixed < min(space.most_columns, width - 1)
            and space.least_size_cost[size + 1] < math.inf
        ):
            target_with_more = loss_allowed(problem, room - space.least_size_cost[size + 1])
        alone = stack.lower[depth] > target_with_more  # No further term is affordable.
        guess, guesses = stack.guess[depth], stack.guesses[depth]
        due = source < 0 or (
            guesses >= 0 and (guess > target_with_more or guesses >= _MOST_GUESSES)
        )
        if not alone and (width > widest or not due):
            _branch(space, stack, depth, _branching_term(space, stack, depth, wald))
            depth, nodes = depth + 1, nodes + 1
            continue
        width = 0 if alone and source < 0 else width
        columns, beta = stack.columns[width, :width], stack.beta[width, :width]
        hessian = stack.hessian[width, : width * width].reshape(width, width)
        variance = stack.variance[source] if source >= 0 else pull[:0]
        if alone:
            multiply(hessian, beta, pull[:width])
            guide = Guide(columns, hessian, pull, variance)
            work, failed = offer(
                problem, space, guide, stack.state[depth : depth + 1], best, stack.rows
            )
            if failed:
                least = fit_cost(problem, stack.lower[depth]) + paid + space.least_size_cost[size]
                doubt = min(doubt, least)
            depth, nodes, budget = depth - 1, nodes + 1, budget - work
            continue
        aim = target if guess > target else target_with_more
        goal = Goal(TOLERANCE, aim, aim)
        if source < 0:
            list_columns(space, state, as_variable(FREE), columns)
            fill(beta, 0.0)
            beta[0] = problem.null_intercept
            goal = Goal(TOLERANCE, target, -math.inf)
        inverse = stack.inverse[width, : width * width].reshape(width, width)
        known = Curvature(hessian, inverse, variance)
        outcome = newton(problem, columns, beta, known, stack.variance[width], goal, stack.rows)
        budget -= work_done(problem.y.size, width, outcome.steps, outcome.renewed)
        stack.lower[depth] = max(stack.lower[depth], outcome.lower)
        stack.guess[depth] = outcome.lower if outcome.status == ABOVE_TARGET else outcome.loss
        stack.guesses[depth] = 0 if outcome.status in (ABOVE_TARGET, BELOW_TARGET) else -1
        if outcome.renewed:
            stack.source[depth] = width
    return depth, nodes, doubt
