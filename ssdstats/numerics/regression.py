"""The one standardization, and the likelihoods on top of it."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import gammaln, xlogy

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.columns import Columns, describe
from ssdstats.kernels.families import BINOMIAL, GAUSSIAN, POISSON
from ssdstats.kernels.linalg import cholesky, invert
from ssdstats.kernels.passes import Problem, gram, predictor, read_rows, sweep
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.numerics.columns import InfiniteValue

FAMILIES = {"binomial": BINOMIAL, "gaussian": GAUSSIAN, "poisson": POISSON}


@dataclass(frozen=True, eq=False)
class Regression:
    """A standardized problem whose columns belong to terms.

    Columns have mean 0 and variance 1 with divisor n, as has a Gaussian response. A constant
    column has scale 0, and no solver is given it.
    """

    problem: Problem
    owner: Array  # each column's term, ascending; -1 for the intercept
    keep: Array  # terms that are always in
    degree: Array  # how many variables each term crosses
    signature: Array  # each standardized column's product with one fixed random vector
    y_center: float
    y_scale: float

    @property
    def gaussian(self) -> bool:
        return self.problem.family == GAUSSIAN

    @cached_property
    def varying(self) -> Array:
        """The intercept and every column that is not constant."""
        return np.flatnonzero(self.problem.scale)

    @property
    def wide(self) -> bool:
        """Whether there are too many columns for an unpenalized fit."""
        return self.varying.size + self.gaussian > self.problem.total

    @cached_property
    def null_variance(self) -> float:
        """The variance of one row's response in the model without terms."""
        intercept = np.array([self.problem.null_intercept])
        return float(evaluate(self.problem, self.varying[:1], intercept)[2][1, 0])

    def columns_of(self, terms: Array) -> Array:
        """The intercept and the varying columns of the terms flagged."""
        return self.varying[np.append(terms, True)[self.owner[self.varying]]]

    def terms_of(self, columns: Array) -> Array:
        flags = np.zeros(self.keep.size + 1, bool)
        flags[self.owner[columns]] = True
        return flags[:-1]

    def on_rows(
        self, store: Columns, y: Array | None = None, weights: Array | None = None
    ) -> Problem:
        """Other rows under this standardization. Predicting needs no response."""
        y = np.zeros(store.narrow.shape[1]) if y is None else (y - self.y_center) / self.y_scale
        return self.problem._replace(
            **store._asdict(), y=y, weights=y if weights is None else weights,
            log_y=np.log(np.maximum(y, 1)) if self.problem.family == POISSON else y,
        )  # fmt: skip

    def to_data_scale(self, beta: Array) -> Array:
        """Standardized coefficients (the last axis) on the data's own scale."""
        raw = beta * (self.problem.scale * self.y_scale)
        raw[..., 0] += self.y_center - raw @ self.problem.center
        return raw

    def intercept_contrast(self, columns: Array) -> Array:
        """The combination of standardized coefficients that is the data-scale intercept."""
        contrast = -(self.problem.center * self.problem.scale)[columns]
        contrast[0] = 1.0
        return contrast

    def deviance(self, loss: Array | float) -> Array:
        return 2 * np.maximum(loss, 0.0) * self.y_scale**2

    def log_likelihood(self, loss: Array | float) -> Array:
        problem = self.problem
        if self.gaussian:
            squares = self.deviance(np.maximum(loss, PERFECT_FIT * problem.null_loss))
            return -problem.total / 2 * (np.log(2 * np.pi * squares / problem.total) + 1)
        return self._saturated - np.asarray(loss)

    @cached_property
    def _saturated(self) -> float:
        y = self.problem.y
        if self.problem.family == BINOMIAL:
            return 0.0
        return float(self.problem.weights @ (y * self.problem.log_y - y - gammaln(y + 1)))


@lru_cache(maxsize=2)
def _probe(rows: int) -> Array:
    return np.random.default_rng(0).random(rows) - 0.5


def column_moments(store: Columns, weights: Array) -> tuple[Array, Array, Array]:
    """Each column's mean, reciprocal standard deviation (0 if constant) and signature."""
    moments = np.empty((store.slot.size, 3))
    describe(store, weights, float(weights.sum()), _probe(weights.size), moments)
    underflowed = (moments[:, 1] == 0) & (moments[:, 2] != 0)
    if not np.isfinite(moments).all() or underflowed.any():
        raise InfiniteValue(int(np.argmax(underflowed | ~np.isfinite(moments).all(axis=1))))
    mean, spread, signature = moments.T.copy()
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 2e-15 * np.abs(mean))
    return mean, scale, signature * scale


def standardize(
    store: Columns,
    owner: Array,
    keep: Array,
    y: Array,
    weights: Array,
    family: str,
    degree: Array | None = None,
) -> Regression:
    """Set up a regression on the columns of `store`, whose first is all ones."""
    center, scale, signature = column_moments(store, weights)
    center[0], scale[0] = 0.0, 1.0
    total = float(weights.sum())
    mean = float(y[0] + weights @ (y - y[0]) / total)
    y_center, y_scale, log_y, size = 0.0, 1.0, y, total
    if family == "gaussian":
        y_center, y_scale = mean, math.sqrt(weights @ (y - mean) ** 2 / total)
        if not 0 < y_scale < math.inf:
            raise SsdError("The response is too large or too small to square; rescale it.")
        y = log_y = (y - y_center) / y_scale
        intercept, null_loss = 0.0, total / 2
    elif family == "binomial":
        intercept = math.log(mean / (1 - mean))
        null_loss = -total * float(xlogy(mean, mean) + xlogy(1 - mean, 1 - mean))
    else:
        log_y, intercept = np.log(np.maximum(y, 1)), math.log(mean)
        null_loss = float(weights @ (y * (log_y - intercept)))
        size += float(weights @ (y * (1 + log_y)))
    problem = Problem(
        *store, center, scale, y, log_y, weights, FAMILIES[family], family == "gaussian",
        {"gaussian": (-math.inf, math.inf), "binomial": (0.0, 1.0)}.get(family, (0.0, math.inf)),
        total, intercept, null_loss,
        noise=4e-15 * size,
    )  # fmt: skip
    degree = np.ones(keep.size, np.int64) if degree is None else degree
    return Regression(problem, owner, keep, degree, signature, y_center, y_scale)


def with_columns(problem: Problem, columns: Array) -> Problem:
    return problem._replace(
        slot=problem.slot[columns], center=problem.center[columns], scale=problem.scale[columns]
    )


def row_scratch(problem: Problem) -> Array:
    return np.empty((4, problem.y.size))


def evaluate(problem: Problem, columns: Array, beta: Array) -> tuple[float, Array, Array]:
    """The loss and score at `beta`, and the rows' residuals (row 0) and variances (row 1)."""
    score, rows = np.empty(columns.size), row_scratch(problem)
    return sweep(problem, columns, np.ascontiguousarray(beta), score, rows), score, rows


def loss_at(problem: Problem, columns: Array, beta: Array, rows: Array) -> float:
    return sweep(problem, columns, beta, np.empty(0), rows)


def linear_predictor(problem: Problem, columns: Array, beta: Array) -> Array:
    eta = np.empty(problem.y.size)
    predictor(problem, columns, np.ascontiguousarray(beta), 0, eta)
    return eta


def cross_products(problem: Problem, columns: Array, variance: Array | None = None) -> Array:
    """Z' W Z with the rows' weights, times `variance` if given."""
    out = np.empty((columns.size, columns.size))
    gram(problem, columns, np.ones(problem.y.size) if variance is None else variance, out)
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
    reciprocal = factor.diagonal().copy()
    np.fill_diagonal(factor, np.divide(1, reciprocal, out=reciprocal, where=reciprocal > 0))
    return np.tril(factor)


def independent(matrix: Array) -> Array:
    """Which columns of a cross-product matrix are not combinations of earlier ones."""
    factor = np.array(matrix, order="C")
    cholesky(factor, len(factor), 0)
    return factor.diagonal() > 0


def nested_losses(problem: Problem, columns: Array) -> Array:
    """For a linear model, the least loss on the first column, the first two, and so on."""
    factor = lower_factor(cross_products(problem, columns))
    kept, gains = factor.diagonal() > 0, np.zeros(columns.size)
    score = evaluate(problem, columns, np.zeros(columns.size))[1]
    gains[kept] = np.linalg.solve(factor[np.ix_(kept, kept)], score[kept]) ** 2 / 2
    return np.maximum(problem.null_loss - np.cumsum(gains), 0.0)


def compress(problem: Problem) -> Problem:
    """For a tall Gaussian problem, one with the same loss everywhere but few rows."""
    size = problem.slot.size
    if problem.family != GAUSSIAN or size > 1000 or problem.y.size < 4 * size:
        return problem
    columns = np.arange(size)
    factor = lower_factor(cross_products(problem, columns))
    kept = factor.diagonal() > 0
    _, score, _ = evaluate(problem, columns, np.zeros(size))
    y = np.linalg.solve(factor[np.ix_(kept, kept)], score[kept])
    y = np.append(y, math.sqrt(max(2 * problem.null_loss - float(y @ y), 0.0)))
    weight = problem.total / y.size
    wide = np.zeros((size, y.size))
    wide[:, :-1] = factor[:, kept] / math.sqrt(weight)
    y /= math.sqrt(weight)
    return problem._replace(
        narrow=np.empty((0, y.size), np.int8), wide=wide, slot=~columns, center=np.zeros(size),
        scale=np.ones(size), y=y, log_y=y, weights=np.full(y.size, weight),
    )  # fmt: skip
