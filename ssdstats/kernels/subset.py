"""Branch and bound over subsets of terms.

A node fixes some terms in and some out. The loss with all the others in bounds every model below
it. Proving that bound takes a fit, so each node also carries a *surrogate*: a quadratic model of
the loss, from which a column can be dropped for far less. At each node, depth first:

1. Prune it if its proven bound rules out every model below it.
2. If no further term is affordable, it is a leaf: fit its own model.
3. If the surrogate says that a fit would prune, or has gone long unchecked, tighten the bound.
4. Otherwise branch on the term that would cost most to drop, and visit the side without it first.

Only a proven bound prunes. The surrogate just decides where the effort goes.
"""

import math
from typing import NamedTuple

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined, leaf, step
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import assign, fill, multiply
from ssdstats.kernels.newton import ABOVE_TARGET, BELOW_TARGET, Curvature, Goal, Workspace, newton
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.ranking import (
    FREE,
    IN,
    NO_LOSS,
    OUT,
    TIE,
    TOLERANCE,
    Best,
    Space,
    Surrogate,
    fit_cost,
    list_columns,
    loss_allowed,
    offer,
    width_cost,
    work_done,
)
from ssdstats.kernels.references import by_reference

# What is known of a node's loss: nothing, the surrogate's estimate, or all that a fit can tell.
UNKNOWN, ESTIMATED, FITTED = range(3)
_MOST_UNCHECKED = 6  # Columns dropped on the surrogate alone before the true loss is consulted.
_WORK_PER_TERM = 100  # operations, at each visit to a node
_LEAST_NODES = 2  # in one call, so that any budget makes progress


@by_reference
class Stack(NamedTuple):
    """One worker's open nodes and their surrogates.

    A child always has fewer columns than its parent, so the surrogates are filed by width.
    """

    # By depth:
    state: Array  # OUT, IN or FREE, for each term
    width: Array  # columns that are not OUT, the intercept too
    lower: Array  # proven bound on the loss
    knowledge: Array  # UNKNOWN, ESTIMATED or FITTED
    estimate: Array  # of the loss
    unchecked: Array  # columns dropped since the true loss was last seen
    formed_at: Array  # the width at which the surrogate's Hessian was formed
    # By width:
    columns: Array
    beta: Array
    hessian: Array  # flattened, as is the next
    inverse: Array
    variance: Array  # of the rows, behind a Hessian formed at that width
    # Scratch:
    rows: Array
    score: Array  # for each column of a surrogate
    importance: Array  # for each term


class _Targets(NamedTuple):
    """The losses that a node's models must get under to be among the best."""

    any_model: float
    larger_model: float  # with at least one of the free terms
    least_cost: float  # that any of them pays for its size


@inlined
def _targets(problem: Problem, space: Space, stack: Stack, depth: int, cutoff: float) -> _Targets:
    state = stack.state[depth]
    terms = columns = 0
    extra = 0.0
    for t in range(state.size):
        if state[t] == IN:
            terms += 1
            columns += space.starts[t + 1] - space.starts[t]
            extra += space.surcharge[t]
    extra += width_cost(space, terms, columns)
    least_cost = extra + space.least_size_cost[terms]
    larger_cost = extra + space.least_size_cost[terms + 1]
    any_model = larger_model = NO_LOSS
    if columns <= space.most_columns and least_cost < math.inf:
        any_model = loss_allowed(problem, cutoff - least_cost)
    if columns < min(space.most_columns, stack.width[depth] - 1) and larger_cost < math.inf:
        larger_model = loss_allowed(problem, cutoff - larger_cost)
    return _Targets(any_model, larger_model, least_cost)


@helper
def _branching_term(space: Space, stack: Stack, depth: int) -> int:
    """The free term that would cost most to drop, by its Wald statistic if there is one."""
    state = stack.state[depth]
    width = stack.width[depth]
    importance = stack.importance
    assign(importance, space.priority)
    if stack.knowledge[depth] != UNKNOWN:
        fill(importance, 0.0)
        for k in range(1, width):
            variance = stack.inverse[width, k * width + k]
            beta = stack.beta[width, k]
            if variance > 0:
                importance[space.owner[stack.columns[width, k]]] += beta * beta / variance
    chosen = -1
    for t in range(state.size):
        if state[t] == FREE and (chosen < 0 or importance[t] > importance[chosen]):
            chosen = t
    return chosen


@helper
def _drop_position(stack: Stack, depth: int, position: int) -> None:
    """Sweep one column out of a node's surrogate, writing the result one width down."""
    width = stack.width[depth]
    less = width - 1
    inverse = stack.inverse[width]
    beta = stack.beta[width]
    pivot_row = inverse[position * width :]
    reciprocal = 1 / pivot_row[position] if pivot_row[position] > 0 else 0.0
    stack.estimate[depth] += 0.5 * beta[position] * beta[position] * reciprocal
    # The surrogate knows nothing of a dependent column.
    stack.unchecked[depth] += 1 if reciprocal > 0 else _MOST_UNCHECKED
    for a in range(less):
        old = a + (a >= position)
        share = pivot_row[old] * reciprocal
        stack.columns[less, a] = stack.columns[width, old]
        stack.beta[less, a] = beta[old] - share * beta[position]
        hessian_row = stack.hessian[width, old * width :]
        inverse_row = inverse[old * width :]
        new_hessian = stack.hessian[less, a * less :]
        new_inverse = stack.inverse[less, a * less :]
        for b in range(less):
            after = b >= position
            new_hessian[b] = hessian_row[b + 1] if after else hessian_row[b]
            own = inverse_row[b + 1] if after else inverse_row[b]
            new_inverse[b] = own - share * (pivot_row[b + 1] if after else pivot_row[b])
    stack.width[depth] = less


@helper
def _branch(space: Space, stack: Stack, depth: int, term: int) -> None:
    """Open a child without the term and what needs it; keep it and its needs in at this depth."""
    child = depth + 1
    width = stack.width[depth]
    state = stack.state[depth]
    child_state = stack.state[child]
    dropped = 0
    for t in range(state.size):
        drops = state[t] == FREE and (t == term or space.needs[t, term])
        child_state[t] = OUT if drops else state[t]
        dropped += drops * (space.starts[t + 1] - space.starts[t])
        if t == term or space.needs[term, t]:
            state[t] = IN
    stack.lower[child] = stack.lower[depth]
    if stack.knowledge[depth] == UNKNOWN:
        stack.knowledge[child] = UNKNOWN
        stack.width[child] = width - dropped
        return
    stack.knowledge[child] = ESTIMATED
    stack.width[child] = width
    stack.estimate[child] = stack.estimate[depth]
    stack.unchecked[child] = stack.unchecked[depth]
    stack.formed_at[child] = stack.formed_at[depth]
    for position in range(width - 1, 0, -1):
        if child_state[space.owner[stack.columns[width, position]]] == OUT:
            _drop_position(stack, child, position)


@step
def _curvature(stack: Stack, depth: int, width: int) -> Curvature:
    """The node's surrogate, in the place for that width. Without one, the variances are empty."""
    variance = stack.variance[stack.formed_at[depth]]
    return Curvature(
        stack.hessian[width, : width * width].reshape(width, width),
        stack.inverse[width, : width * width].reshape(width, width),
        variance[: 0 if stack.knowledge[depth] == UNKNOWN else variance.size],
    )


@step
def _solve_leaf(
    problem: Problem, space: Space, stack: Stack, depth: int, best: Best
) -> tuple[float, bool]:
    """Offer the model of the terms that are in. Returns the work, and whether the fit failed."""
    width = 0 if stack.knowledge[depth] == UNKNOWN else stack.width[depth]
    known = _curvature(stack, depth, width)
    multiply(known.hessian, stack.beta[width, :width], stack.score[:width])
    surrogate = Surrogate(stack.columns[width, :width], known.hessian, stack.score, known.variance)
    no_floors = stack.score[:0]
    candidate = stack.state[depth : depth + 1], no_floors
    return offer(problem, space, surrogate, candidate, best, stack.rows)


@inlined
def _worth_fitting(stack: Stack, depth: int, targets: _Targets) -> bool:
    if stack.width[depth] >= len(stack.beta):  # There is no room for so wide a surrogate.
        return False
    if stack.knowledge[depth] != ESTIMATED:
        return stack.knowledge[depth] == UNKNOWN
    return stack.estimate[depth] > targets.larger_model or stack.unchecked[depth] >= _MOST_UNCHECKED


@step
def _tighten_bound(
    problem: Problem, space: Space, stack: Stack, depth: int, targets: _Targets
) -> float:
    """Fit all that is not out, until it is clear which side of a target it is. Returns the work."""
    width = stack.width[depth]
    columns = stack.columns[width, :width]
    beta = stack.beta[width, :width]
    if stack.knowledge[depth] == UNKNOWN:
        list_columns(space, stack.state[depth], as_variable(FREE), columns)
        fill(beta, 0.0)
        beta[0] = problem.null_intercept
        goal = Goal(TOLERANCE, targets.any_model, -math.inf)
    else:
        hopeless = stack.estimate[depth] > targets.any_model
        target = targets.any_model if hopeless else targets.larger_model
        goal = Goal(TOLERANCE, target, target)
    work = Workspace(stack.rows, stack.variance[width])
    outcome = newton(problem, columns, beta, _curvature(stack, depth, width), goal, work)
    stopped_early = outcome.status in (ABOVE_TARGET, BELOW_TARGET)
    stack.knowledge[depth] = ESTIMATED if stopped_early else FITTED
    stack.lower[depth] = max(stack.lower[depth], outcome.lower)
    stack.estimate[depth] = outcome.lower if outcome.status == ABOVE_TARGET else outcome.loss
    stack.unchecked[depth] = 0
    if outcome.renewed:
        stack.formed_at[depth] = width
    return work_done(problem.y.size, width, outcome.steps, outcome.renewed)


@leaf
def explore(
    problem: Problem, space: Space, stack: Stack, best: Best, budget: float
) -> tuple[int, int, float]:
    """Search from the node at depth 0 until about `budget` operations are spent.

    Returns the depth reached (-1 if nothing is left open), the nodes visited, and the least
    possible criterion of any model whose fit failed.
    """
    terms = len(space.needs)
    widest = len(stack.beta) - 1
    depth = as_variable(0)
    nodes = 0
    least_failed = math.inf
    at_last_check = budget
    while depth >= 0 and (budget > 0 or nodes < _LEAST_NODES):
        at_last_check = budget + allow_interrupt(at_last_check - budget)
        budget -= _WORK_PER_TERM * terms + 4 * min(stack.width[depth], widest) ** 2
        targets = _targets(problem, space, stack, depth, best.value[-1] + TIE)
        lower = stack.lower[depth]
        if lower > targets.any_model:
            depth -= 1
        elif lower > targets.larger_model:
            work, failed = _solve_leaf(problem, space, stack, depth, best)
            if failed:
                least_failed = min(least_failed, fit_cost(problem, lower) + targets.least_cost)
            budget -= work
            depth -= 1
            nodes += 1
        elif _worth_fitting(stack, depth, targets):
            budget -= _tighten_bound(problem, space, stack, depth, targets)
        else:
            _branch(space, stack, depth, _branching_term(space, stack, depth))
            depth += 1
            nodes += 1
    return depth, nodes, least_failed
