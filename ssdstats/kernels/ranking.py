"""Scoring subsets of terms by an information criterion, and keeping the best."""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, kernel, leaf
from ssdstats.kernels.linalg import assign, fill, invert, multiply
from ssdstats.kernels.newton import ABOVE_TARGET, UNFINISHED, Curvature, Goal, Workspace, newton
from ssdstats.kernels.passes import SPARE, Problem
from ssdstats.kernels.references import by_reference

OUT, IN, FREE = 0, 1, 2
TIE = 1e-7  # Criteria closer than this are equal.
TOLERANCE = 1e-10
NO_LOSS = -1.0  # a target that no loss can meet
PERFECT_FIT = 1e-13  # A sum of squares under this share of the null loss is rounding error.


@by_reference
class Space(NamedTuple):
    """The models to search, and what their size costs."""

    starts: Array  # term t has the columns starts[t]:starts[t + 1]
    owner: Array  # each column's term; -1 for the intercept
    needs: Array  # needs[t, u]: term t may enter only with term u
    priority: Array  # branching order where there is no surrogate
    column_cost: Array  # by number of columns, the intercept aside; convex
    surcharge: Array  # for each term, from 0 up
    size_cost: Array  # by number of terms; infinite where not allowed
    least_size_cost: Array  # the least that this many terms or more cost, at a column each
    most_columns: int


@by_reference
class Best(NamedTuple):
    """The best models so far, in order."""

    value: Array
    loss: Array
    state: Array  # (models, terms)


class Surrogate(NamedTuple):
    """A quadratic model of the loss on some columns. It starts fits and lends them a Hessian."""

    columns: Array  # empty if there is no such model
    hessian: Array
    score_at_zero: Array
    variance: Array


@leaf
def fit_cost(problem: Problem, loss: float) -> float:
    """-2 log-likelihood, up to a constant."""
    if problem.least_squares:
        return problem.total * math.log(max(loss / problem.null_loss, PERFECT_FIT))
    return 2 * loss


@helper
def loss_allowed(problem: Problem, cost: float) -> float:
    """The largest loss whose `fit_cost` is at most `cost`; negative if there is none."""
    if problem.least_squares:
        share = math.exp(cost / problem.total)
        return problem.null_loss * share if share >= PERFECT_FIT else NO_LOSS
    return cost / 2


@leaf
def width_cost(space: Space, terms: int, columns: int) -> float:
    """The least that terms with this many columns cost beyond `least_size_cost`."""
    return space.column_cost[columns] - space.column_cost[terms]


@helper
def _precedes(value: float, state: Array, other_value: float, other: Array) -> bool:
    if abs(value - other_value) > TIE:
        return value < other_value
    for t in range(state.size):
        if (state[t] == IN) != (other[t] == IN):
            return state[t] == IN
    return False


@leaf
def record(best: Best, value: float, loss: float, state: Array) -> None:
    """Put the model of the terms that are IN in its place. Ties go to the earlier terms."""
    for place in range(best.value.size):
        differences = 0
        for t in range(state.size):
            differences += (state[t] == IN) != (best.state[place, t] == IN)
        if differences == 0 and best.value[place] < math.inf:
            return
    for place in range(best.value.size - 1, -1, -1):
        if not _precedes(value, state, best.value[place], best.state[place]):
            return
        if place + 1 < best.value.size:
            best.value[place + 1], best.loss[place + 1] = best.value[place], best.loss[place]
            assign(best.state[place + 1], best.state[place])
        best.value[place] = value
        best.loss[place] = loss
        for t in range(state.size):
            best.state[place, t] = state[t] == IN


@helper
def list_columns(space: Space, state: Array, highest: int, out: Array) -> int:
    """List the columns of the terms that are IN, or with `highest` FREE, not OUT."""
    count = 0
    for j in range(space.owner.size):
        status = IN if j == 0 else state[space.owner[j]]
        if IN <= status <= highest:
            out[count] = j
            count += 1
    return count


@helper
def work_done(rows: int, columns: int, steps: int, renewed: bool) -> float:
    """Roughly the operations that a fit took."""
    return (rows + columns) * (2 * (steps + 0.5) * (columns + 20) + renewed * columns * columns / 2)


@helper
def _start_from(surrogate: Surrogate, columns: Array, known: Curvature, score: Array) -> None:
    """Take the surrogate's Hessian and score for some of its columns. Both lists ascend."""
    a = 0
    for row in range(surrogate.columns.size):
        if a < columns.size and surrogate.columns[row] == columns[a]:
            score[a] = surrogate.score_at_zero[row]
            b = 0
            for column in range(row + 1):
                if surrogate.columns[column] == columns[b]:
                    known.hessian[a, b] = known.hessian[b, a] = surrogate.hessian[row, column]
                    b += 1
            a += 1


@kernel
def offer(
    problem: Problem,
    space: Space,
    surrogate: Surrogate,
    candidates: tuple[Array, Array],
    best: Best,
    rows: Array,
) -> tuple[float, bool]:
    """Fit each model until it is proven too poor for `best`, or else record it there.

    The candidates are states, and bounds under their losses if any are known. Returns the work
    done, and whether any fit failed.
    """
    states, floors = candidates
    listed = np.empty(space.owner.size, np.int64)
    work = 0.0
    failed = False
    for m in range(len(states)):
        state = states[m]
        count = list_columns(space, state, as_variable(IN), listed)
        terms = 0
        cost = space.column_cost[count - 1]
        for t in range(state.size):
            if state[t] == IN:
                terms += 1
                cost += space.surcharge[t]
        cost += space.size_cost[terms]
        if count - 1 > space.most_columns or cost == math.inf:
            continue
        allowed = loss_allowed(problem, best.value[-1] + TIE - cost)
        if floors.size and floors[m] > allowed:
            continue
        columns = listed[:count]
        beta = np.empty(count)
        known = Curvature(np.empty((count, count)), np.empty((count, count)), surrogate.variance)
        if surrogate.columns.size:
            score = np.empty(count)
            _start_from(surrogate, columns, known, score)
            invert(known.hessian, known.inverse)
            multiply(known.inverse, score, beta)
        else:
            fill(beta, 0.0)
            beta[0] = problem.null_intercept
        goal = Goal(TOLERANCE, allowed, -math.inf)
        outcome = newton(problem, columns, beta, known, goal, Workspace(rows, rows[SPARE]))
        if outcome.status != ABOVE_TARGET:  # A fit that ran off may still have beaten the rest.
            record(best, fit_cost(problem, outcome.loss) + cost, outcome.loss, state)
        work += work_done(problem.y.size, count, outcome.steps, outcome.renewed)
        failed |= outcome.status == UNFINISHED
    return work, failed
