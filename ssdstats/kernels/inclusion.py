"""A term's posterior odds of inclusion in a weighted linear model, given the other terms.

The model's posterior precision is kept as a Cholesky factor. A candidate's columns extend that
factor, and the new rows give its Bayes factor. A term that enters keeps those rows, and one that
leaves is rotated out. Cross products are formed only for the columns that have been in the model
since the rows' weights last changed.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined
from ssdstats.kernels.hessian import gram
from ssdstats.kernels.linalg import cholesky, dot, drop_from_factor, factor_row, fill, solve_lower
from ssdstats.kernels.passes import Problem, add_products, read_rows
from ssdstats.kernels.references import by_reference

_BLOCK = 2048  # Rows that stay in the cache while every column of the model uses them.
_NONE = -1
_LEAST_UNEXPLAINED = 1e-12  # of the null loss
# A model's counts: its columns, its free terms, the interactions among those, the interactions
# that heredity allows, and the ones that are in although it does not. Then the cache's turn.
WIDTH, TERMS, _INTERACTIONS, _ELIGIBLE, ORPHANS, _NEXT_ROW = range(6)


@by_reference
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


@by_reference
class Conditional(NamedTuple):
    """The model that candidates are judged against."""

    counts: Array  # indexed by the names above
    columns: Array
    terms: Array  # the free ones, as of the last `set_model`
    parents_in: Array  # for each interaction, how many of its main effects are in
    factor: Array  # of the posterior precision
    whitened: Array  # the columns' scores, solved by that factor
    rotations: Array  # scratch
    # For every column:
    every: Array  # its number
    precision: Array  # of its prior
    score: Array  # its product with the working response
    within_term: Array  # its weighted products with its own term's columns
    cached_at: Array  # its row of `products`, or _NONE
    # The cache:
    products: Array  # weighted, of a column with all columns
    cached_column: Array  # for each row of `products`, or _NONE
    unfilled: Array  # columns whose rows are yet to be computed
    row_weights: Array
    scratch: Array


def new_conditional(problem: Problem, prior: Prior) -> Conditional:
    columns = prior.owner.size
    room = prior.most_columns
    return Conditional(
        counts=np.zeros(_NEXT_ROW + 1, np.int64),
        columns=np.zeros(room, np.int64),
        terms=np.empty(room, np.int64),
        parents_in=np.empty(prior.fixed.size),
        factor=np.empty((room, room)),
        whitened=np.empty(room),
        rotations=np.empty((2, room)),
        every=np.arange(columns),
        precision=np.full(columns, prior.fixed_precision),
        score=np.empty(columns),
        within_term=np.empty((columns, np.diff(prior.starts).max(initial=1))),
        cached_at=np.empty(columns, np.int64),
        products=np.empty((room, columns)),
        cached_column=np.empty(room, np.int64),
        unfilled=np.empty(room, np.int64),
        row_weights=np.empty(problem.y.size),
        scratch=np.empty((1, _BLOCK)),
    )


@inlined
def _add_weighted(
    problem: Problem, model: Conditional, j: int, first: int, start: int, out: Array
) -> None:
    """Products of column j with the `out.size` columns from `first` on, over a block of rows."""
    weights = model.row_weights[start : start + _BLOCK]
    read_rows(problem, model.every[j : j + 1], start, weights, model.scratch)
    if start == 0:
        fill(out, 0.0)
    others = model.every[first : first + out.size]
    add_products(problem, others, start, model.scratch[0, : weights.size], out)


@helper
def set_row_weights(problem: Problem, prior: Prior, model: Conditional, omega: Array) -> None:
    """Empty the cache, or if it has room for every column, fill it at once."""
    columns = model.every.size
    if len(model.products) == columns:
        gram(problem, model.every, omega, model.products, as_variable(0))
        model.cached_at[0] = 0
        for j in range(1, columns):
            model.cached_at[j] = j
            first = prior.starts[prior.owner[j]]
            for k in range(j + 1 - first):
                model.within_term[j, k] = model.products[j, first + k]
        return
    for i in range(omega.size):
        model.row_weights[i] = problem.weights[i] * omega[i]
    for row in range(model.cached_column.size):
        model.cached_column[row] = _NONE
    model.cached_at[0] = _NONE
    model.counts[_NEXT_ROW] = 0
    for j in range(1, columns):
        model.cached_at[j] = _NONE
        first = prior.starts[prior.owner[j]]
        for start in range(0, omega.size, _BLOCK):
            _add_weighted(problem, model, j, first, start, model.within_term[j, : j + 1 - first])


@inlined
def _count_term(prior: Prior, model: Conditional, t: int, change: int) -> None:
    """A free one, as it enters (+1) or leaves (-1)."""
    model.counts[TERMS] += change
    model.counts[_INTERACTIONS] += change * prior.crossed[t]
    model.counts[ORPHANS] += change * (model.parents_in[t] < prior.needs[t])


@inlined
def _count_parent(prior: Prior, active: Array, model: Conditional, t: int, change: int) -> None:
    """What that does for its interactions."""
    for child in prior.children[prior.child_starts[t] : prior.child_starts[t + 1]]:
        before = model.parents_in[child]
        model.parents_in[child] += change
        if max(before, before + change) == prior.needs[child]:
            model.counts[_ELIGIBLE] += change
            model.counts[ORPHANS] -= change * active[child]


@inlined
def _list_terms(prior: Prior, active: Array, model: Conditional) -> None:
    width = 1
    eligible = 0
    fill(model.parents_in, 0.0)
    for count in range(TERMS, _NEXT_ROW):
        model.counts[count] = 0
    for t in range(active.size):
        eligible += prior.crossed[t] and not prior.needs[t]
        if not active[t]:
            continue
        for j in range(prior.starts[t], prior.starts[t + 1]):
            model.columns[width] = j
            width += 1
        if not prior.fixed[t]:
            model.terms[model.counts[TERMS]] = t
            _count_term(prior, model, t, 1)
    model.counts[WIDTH] = width
    model.counts[_ELIGIBLE] = eligible
    for t in range(active.size if prior.children.size else 0):
        if active[t]:
            _count_parent(prior, active, model, t, 1)


@helper
def _cache_products(problem: Problem, prior: Prior, active: Array, model: Conditional) -> None:
    """Give each of the model's columns that lacks one a row that the model is not using.

    Rows are taken in turn, so a column that has just left is likely to find its own again.
    """
    unfilled = 0
    for j in model.columns[: model.counts[WIDTH]]:
        while model.cached_at[j] == _NONE:
            row = model.counts[_NEXT_ROW]
            model.counts[_NEXT_ROW] = (row + 1) % model.cached_column.size
            tenant = model.cached_column[row]
            if tenant == _NONE or (tenant > 0 and not active[prior.owner[tenant]]):
                if tenant != _NONE:
                    model.cached_at[tenant] = _NONE
                model.cached_at[j] = row
                model.cached_column[row] = j
                model.unfilled[unfilled] = j
                unfilled += 1
    for start in range(0, problem.y.size if unfilled else 0, _BLOCK):
        for j in model.unfilled[:unfilled]:
            _add_weighted(problem, model, j, 0, start, model.products[model.cached_at[j]])


@inlined
def _whiten_scores(model: Conditional) -> None:
    whitened = model.whitened[: model.counts[WIDTH]]
    for a in range(whitened.size):
        whitened[a] = model.score[model.columns[a]]
    solve_lower(model.factor, whitened)


@helper
def set_model(problem: Problem, prior: Prior, active: Array, model: Conditional) -> None:
    """Condition on the active terms, in their own order."""
    _list_terms(prior, active, model)
    _cache_products(problem, prior, active, model)
    width = model.counts[WIDTH]
    for a in range(width):
        j = model.columns[a]
        for b in range(a + 1):
            model.factor[a, b] = model.products[model.cached_at[model.columns[b]], j]
        model.factor[a, a] += model.precision[j]
    cholesky(model.factor, width, as_variable(0))
    _whiten_scores(model)


@helper
def take_term(problem: Problem, prior: Prior, active: Array, model: Conditional, t: int) -> None:
    """It must be the last that `log_odds` judged, with odds above zero."""
    active[t] = True
    model.counts[WIDTH] += prior.starts[t + 1] - prior.starts[t]
    _count_term(prior, model, t, 1)
    _count_parent(prior, active, model, t, 1)
    _cache_products(problem, prior, active, model)


@helper
def drop_term(prior: Prior, active: Array, model: Conditional, t: int) -> None:
    active[t] = False
    _count_term(prior, model, t, -1)
    _count_parent(prior, active, model, t, -1)
    width = model.counts[WIDTH]
    for place in range(width - 1, 0, -1):
        if prior.owner[model.columns[place]] == t:
            drop_from_factor(model.factor, width, place, model.rotations)
            width -= 1
            for a in range(place, width):
                model.columns[a] = model.columns[a + 1]
    model.counts[WIDTH] = width
    _whiten_scores(model)


@helper
def _log_interactions(active: int, eligible: int) -> float:
    """The prior of one set of interactions: their share is Beta(1, eligible / 2)."""
    rest = max(eligible / 2, 1.0)
    ways = math.lgamma(1.0 + active) + math.lgamma(rest + eligible - active)
    return ways - math.lgamma(1 + rest + eligible) + math.log(rest)


@inlined
def _prior_log_odds(prior: Prior, model: Conditional, t: int) -> float:
    active = model.counts[_INTERACTIONS]
    eligible = model.counts[_ELIGIBLE]
    if model.counts[ORPHANS]:  # An interaction that is in needs the term just taken out.
        return math.inf
    if prior.crossed[t]:
        if model.parents_in[t] < prior.needs[t]:
            return -math.inf
        return math.log((active + 1) / (max(eligible / 2, 1.0) + eligible - active - 1))
    odds = prior.main_odds[model.counts[TERMS] - active]
    opened = 0  # interactions that this main effect would make eligible
    for child in prior.children[prior.child_starts[t] : prior.child_starts[t + 1]]:
        opened += model.parents_in[child] + 1 == prior.needs[child]
    if opened:
        odds += _log_interactions(active, eligible + opened) - _log_interactions(active, eligible)
    return odds


@inlined
def residual_squares(problem: Problem, explained: float) -> float:
    return max(2 * problem.null_loss - explained, _LEAST_UNEXPLAINED * problem.null_loss)


@inlined
def log_odds(problem: Problem, prior: Prior, model: Conditional, t: int) -> float:
    """For adding term t to the model, whose columns and factor then go on to hold it."""
    width = model.counts[WIDTH]
    first = prior.starts[t]
    added = prior.starts[t + 1] - first
    prior_odds = _prior_log_odds(prior, model, t)
    if prior_odds == -math.inf or width + added > prior.most_columns:
        return -math.inf

    gain = 0.0  # in the sum of squares
    log_variance_ratio = 0.0  # posterior to prior
    for k in range(width, width + added):
        j = first + k - width
        model.columns[k] = j
        row = model.factor[k]
        for b in range(width):
            row[b] = model.products[model.cached_at[model.columns[b]], j]
        for b in range(width, k + 1):
            row[b] = model.within_term[j, b - width]
        row[k] += model.precision[j]
        factor_row(model.factor, k, as_variable(0))
        model.whitened[k] = (model.score[j] - dot(row[:k], model.whitened)) * row[k]
        gain += model.whitened[k] ** 2
        log_variance_ratio += math.log(row[k] * row[k] * model.precision[j] + 1e-300)
    if problem.least_squares:  # The error variance is integrated out too.
        before = dot(model.whitened[:width], model.whitened)
        ratio = residual_squares(problem, before) / residual_squares(problem, before + gain)
        gain = (problem.total - 1) * math.log(ratio)
    return prior_odds + (gain + log_variance_ratio) / 2
