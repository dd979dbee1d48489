"""The one standardization, and the likelihoods on top of it."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import NO_VALUES, Family
from ssdstats.kernels.columns import SPARSE, Columns, count_nonzero, describe
from ssdstats.kernels.hessian import form_hessian, gram
from ssdstats.kernels.linalg import cholesky, invert
from ssdstats.kernels.passes import (
    RESIDUAL,
    VARIANCE,
    Problem,
    add_predictor,
    read_rows,
    row_scratch,
    sweep,
)
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.kernels.risk_sets import NO_RISK_SETS
from ssdstats.numerics.columns import InfiniteValue, made_sparse, wide_store
from ssdstats.rows.observations import Observations

_ROUNDING = 4e-15  # of the terms that a loss sums
_LEAST_DF = 1e-9
_CONSTANT = 2e-15  # A spread under this share of a column's mean is rounding error.
ENTRY_COST = 10  # A pass over this many dense values takes as long as one entry of a sparse column.
_LEAST_SPARSE_ROWS = 200


@dataclass(frozen=True, eq=False)
class Regression:
    """A standardized problem whose columns belong to terms.

    Columns have mean 0 and variance 1 with divisor n, as has a measured response. A constant
    column has scale 0, and no solver is given it.
    """

    problem: Problem
    family: Family
    observations: Observations
    owner: Array  # each column's term, ascending; -1 for the intercept
    keep: Array  # terms that are always in
    degree: Array  # how many variables each term crosses
    computed: Array  # the terms that the formula works out, which no one has rounded
    signature: Array  # each standardized column's product with one fixed random vector
    y_center: float
    y_scale: float
    null_variance: float  # of one trial or row, on average, in the model without terms

    @property
    def n(self) -> int:
        return self.observations.n

    @property
    def most_coefficients(self) -> int:
        """That the rows can estimate. An error variance takes one of them."""
        return self.n - self.family.least_squares

    @cached_property
    def varying(self) -> Array:
        """The intercept and every column that is not constant."""
        return np.flatnonzero(self.problem.scale)

    @property
    def wide(self) -> bool:
        """Whether the columns outnumber the rows, or in Cox's model the events."""
        return self.varying.size > min(
            self.most_coefficients,
            self.family.sample_size(self.observations) + self.family.censored,
        )

    def columns_of(self, terms: Array) -> Array:
        """The intercept and the varying columns of the terms flagged."""
        return self.varying[with_intercept(terms)[self.owner[self.varying]]]

    def terms_of(self, columns: Array) -> Array:
        flags = np.zeros(self.keep.size + 1, bool)
        flags[self.owner[columns]] = True
        return flags[:-1]

    def on_rows(self, store: Columns, observations: Observations) -> Problem:
        """Other rows under this standardization."""
        problem = columns_only(store, self.problem.center, self.problem.scale)
        return _with_response(problem, self.family, observations, self.y_center, self.y_scale)

    def on_values(self, values: Array, terms: Terms) -> Regression:
        """The same response, on (columns, rows) that are taken as they stand."""
        return replace(
            self,
            problem=with_values(self.problem, values),
            **terms._asdict(),
            signature=np.arange(len(values), dtype=float),  # No two are taken for aliases.
        )

    def to_data_scale(self, beta: Array) -> Array:
        """Standardized coefficients (the last axis) on the data's own scale."""
        raw = beta * (self.problem.scale * self.y_scale)
        raw[..., 0] += self.y_center - raw @ self.problem.center
        return raw

    def deviance(self, loss: Array | float) -> Array:
        return 2 * np.maximum(loss, 0.0) * self.y_scale**2

    def _resolved(self, loss: Array | float) -> Array:
        """Least squares takes the logarithm of its loss, which must not be mere rounding error."""
        floor = PERFECT_FIT * self.problem.null_loss if self.family.least_squares else 0.0
        return np.maximum(loss, floor)

    def log_likelihood(self, loss: Array | float) -> Array:
        deviance = self.deviance(self._resolved(loss))
        return self.family.log_likelihood(deviance, self.n, self._saturated)

    @cached_property
    def _saturated(self) -> float:
        return self.family.saturated_log_likelihood(self.observations)

    def residual_df(self, df: float) -> float:
        return max(self.n - df, _LEAST_DF)

    def dispersion(self, loss: float, df: float) -> float:
        """Of the standardized response, in a fit with `df` coefficients."""
        return self.family.dispersion(2 * float(self._resolved(loss)), self.residual_df(df))


def with_intercept(terms: Array) -> Array:
    """Flags of terms, and a last one that the intercept's owner, -1, finds set."""
    flags = np.empty(terms.size + 1, bool)
    flags[:-1] = terms
    flags[-1] = True
    return flags


@lru_cache(maxsize=2)
def _probe(rows: int) -> Array:
    return np.random.default_rng(0).random(rows) - 0.5


class Moments(NamedTuple):
    """Of each column."""

    mean: Array
    scale: Array  # the reciprocal standard deviation; 0 if it is constant
    signature: Array


def column_moments(store: Columns, weights: Array) -> Moments:
    moments = np.empty((store.slot.size, 3))
    describe(store, weights, float(weights.sum()), _probe(weights.size), moments)
    underflowed = (moments[:, 1] == 0) & (moments[:, 2] != 0) & (store.slot < SPARSE)
    if not np.isfinite(moments).all() or underflowed.any():
        raise InfiniteValue(int(np.argmax(underflowed | ~np.isfinite(moments).all(axis=1))))
    mean, spread, signature = moments.T.copy()
    varies = spread > _CONSTANT * np.abs(mean)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    return Moments(mean, scale, signature * scale)


def _sparse_where_cheaper(store: Columns, weights: Array) -> tuple[Columns, Moments]:
    """Centring a sparse column comes last, which costs digits if weights make its mean large."""
    most = weights.size // ENTRY_COST
    counts = np.zeros(store.slot.size, np.int64)
    if weights.size >= _LEAST_SPARSE_ROWS:
        count_nonzero(store, most, counts)
    rare = np.flatnonzero((counts > 0) & (counts <= most))
    while True:
        listed = made_sparse(store, rare, counts[rare])
        moments = column_moments(listed, weights)
        distance = np.abs(moments.mean[rare]) * moments.scale[rare]
        is_safe = (distance < 1) & (moments.scale[rare] > 0)
        if is_safe.all():
            return listed, moments
        rare = rare[is_safe]


def reading_costs(problem: Problem, columns: Array) -> Array:
    """Of a pass over each, in dense values."""
    costs = np.full(columns.size, problem.y.size)
    places = problem.slot[columns] - SPARSE
    listed = places[places >= 0]
    costs[places >= 0] = ENTRY_COST * (problem.starts[listed + 1] - problem.starts[listed])
    return costs


def store_of(problem: Problem) -> Columns:
    return Columns(*(getattr(problem, name) for name in Columns._fields))


def columns_only(store: Columns, center: Array, scale: Array) -> Problem:
    """Standardized columns without a response: enough to predict from."""
    zeros = np.zeros(store.narrow.shape[1])
    return Problem(
        *store,
        center=center,
        scale=scale,
        y=zeros,
        log_y=NO_VALUES,
        offset=NO_VALUES,
        weights=zeros,
        risk_sets=NO_RISK_SETS,
        censored=False,
        family=-1,
        least_squares=False,
        mean_range=(0.0, 0.0),
        total=0.0,
        saturated_loss=0.0,
        null_intercept=0.0,
        null_loss=0.0,
        noise=0.0,
    )


def _with_response(
    problem: Problem, family: Family, observations: Observations, center: float, scale: float
) -> Problem:
    response = family.working(observations, center, scale)
    return problem._replace(
        y=response.y,
        log_y=response.log_y,
        offset=response.offset,
        weights=observations.weights,
        risk_sets=response.risk_sets,
        censored=family.censored,
        family=family.code,
        least_squares=family.least_squares,
        mean_range=family.mean_range,
        total=float(observations.total),
        saturated_loss=response.saturated_loss,
        noise=_ROUNDING * (observations.total + response.magnitude),
    )


def response_only(observations: Observations, family: Family) -> Problem:
    """Without any column yet."""
    store = wide_store(np.empty((0, observations.y.size)))
    problem = columns_only(store, NO_VALUES, NO_VALUES)
    return _with_response(problem, family, observations, *family.scaling(observations))


class Terms(NamedTuple):
    """How a regression's columns make up terms; see `Regression`."""

    owner: Array
    keep: Array
    degree: Array
    computed: Array


def standardize(
    store: Columns, terms: Terms, observations: Observations, family: Family
) -> Regression:
    """Set up a regression on the columns of `store`, whose first is all ones."""
    store, moments = _sparse_where_cheaper(store, observations.weights)
    center, scale = moments.mean, moments.scale
    center[0], scale[0] = 0.0, 1.0
    y_center, y_scale = family.scaling(observations)
    problem = columns_only(store, center, scale)
    problem = _with_response(problem, family, observations, y_center, y_scale)
    intercept = family.null_intercept(observations)
    null = evaluate(problem, np.arange(1), np.array([intercept]))
    return Regression(
        problem=problem._replace(null_intercept=intercept, null_loss=max(null.loss, 0.0)),
        family=family,
        observations=observations,
        **terms._asdict(),
        signature=moments.signature,
        y_center=y_center,
        y_scale=y_scale,
        null_variance=float(problem.weights @ null.variance / problem.total),
    )


def with_columns(problem: Problem, columns: Array) -> Problem:
    return problem._replace(
        slot=problem.slot[columns], center=problem.center[columns], scale=problem.scale[columns]
    )


def with_values(problem: Problem, values: Array) -> Problem:
    """The same response, on (columns, rows) that are taken as they stand."""
    count = len(values)
    store = wide_store(values)
    return problem._replace(**store._asdict(), center=np.zeros(count), scale=np.ones(count))


class Evaluation(NamedTuple):
    loss: float
    score: Array
    residual: Array  # of each row, as is the next
    variance: Array


def evaluate(problem: Problem, columns: Array, beta: Array) -> Evaluation:
    score = np.empty(columns.size)
    rows = row_scratch(problem)
    loss = sweep(problem, columns, np.ascontiguousarray(beta), score, rows)
    return Evaluation(loss, score, rows[RESIDUAL], rows[VARIANCE])


def loss_at(problem: Problem, columns: Array, beta: Array, rows: Array) -> float:
    return sweep(problem, columns, beta, np.empty(0), rows)


def linear_predictor(problem: Problem, columns: Array, beta: Array) -> Array:
    eta = np.zeros(problem.y.size)
    add_predictor(problem, columns, np.ascontiguousarray(beta), 0, eta)
    return eta


def cross_products(problem: Problem, columns: Array, variance: Array | None = None) -> Array:
    """Z' W Z with the rows' weights, times `variance` if given."""
    out = np.empty((columns.size, columns.size))
    gram(problem, columns, np.ones(problem.y.size) if variance is None else variance, out, 0)
    return out


def information(problem: Problem, columns: Array, variance: Array) -> Array:
    """The Hessian of the loss, given the rows' variances."""
    out = np.empty((columns.size, columns.size))
    form_hessian(problem, columns, variance, out, 0)
    return out


def dense(problem: Problem, columns: Array, start: int = 0, count: int | None = None) -> Array:
    """Standardized values, (columns, rows)."""
    count = min(count or problem.y.size, problem.y.size - start)
    out = np.empty((columns.size, count))
    read_rows(problem, columns, start, np.ones(count), out)
    return out


def inverse_of(matrix: Array) -> Array:
    out = np.empty(matrix.shape)
    invert(np.ascontiguousarray(matrix), out)
    return out


def lower_factor(matrix: Array) -> Array:
    """The Cholesky factor, with a column of zeros for each dependent column."""
    factor = np.array(matrix, order="C")
    cholesky(factor, len(factor), 0)
    return as_triangle(factor)


def as_triangle(factor: Array) -> Array:
    """From the form that `cholesky` leaves, which is spoilt."""
    reciprocal = factor.diagonal().copy()
    np.fill_diagonal(factor, np.divide(1, reciprocal, out=reciprocal, where=reciprocal > 0))
    return np.tril(factor)


def independent(matrix: Array) -> Array:
    """Which columns of a cross-product matrix are not combinations of earlier ones."""
    factor = np.array(matrix, order="C")
    cholesky(factor, len(factor), 0)
    return factor.diagonal() > 0
