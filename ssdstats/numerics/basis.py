"""Terms as orthonormal groups of columns, and the terms that are fully aliased."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.linalg import DEPENDENT
from ssdstats.kernels.passes import Problem, add_products
from ssdstats.numerics.columns import replace_columns, wide_store
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    dense,
    store_of,
    with_columns,
    with_intercept,
)
from ssdstats.numerics.whitening import Whitening, whiten

_SAME_SIGNATURE = 1e-6  # Terms this close may be aliases, and get the exact check.


@dataclass(frozen=True, eq=False)
class Basis:
    """The terms that vary, each reduced to columns that are independent within it."""

    regression: Regression
    columns: Array  # of the regression, the intercept first
    terms: Array  # of the regression
    starts: Array  # term i has columns[starts[i]:starts[i + 1]]
    whitening: dict[int, Whitening]  # by i, for terms of several columns

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def owner(self) -> Array:
        return np.append(-1, np.repeat(np.arange(self.terms.size), self.widths))

    @cached_property
    def keep(self) -> Array:
        return self.regression.keep[self.terms]

    def span(self, i: int) -> slice:
        return slice(self.starts[i], self.starts[i + 1])

    @cached_property
    def problem(self) -> Problem:
        return with_columns(self.regression.problem, self.columns)

    @cached_property
    def orthonormal(self) -> Problem:
        """The problem in coordinates where a term's size is free of its coding."""
        problem = self.problem
        if not self.whitening:
            return problem
        center, scale = problem.center.copy(), problem.scale.copy()
        places, stores = [], []
        for i, own in self.whitening.items():
            columns = np.arange(self.starts[i], self.starts[i + 1])
            center[columns] = own.center
            scale[columns] = 1.0
            places.append(columns)
            stores.append(own.columns or wide_store(own.matrix.T @ dense(problem, columns)))
        store = replace_columns(store_of(problem), np.concatenate(places), *stores)
        return problem._replace(**store._asdict(), center=center, scale=scale)

    def unwhiten(self, beta: Array) -> Array:
        """From orthonormal coordinates to those of `columns`, along the last axis."""
        beta = beta.copy()
        for i, own in self.whitening.items():
            beta[..., self.span(i)] = beta[..., self.span(i)] @ own.matrix.T
        return beta

    def spread(self, beta: Array) -> Array:
        """From orthonormal coordinates to a coefficient for every column of the regression."""
        full = np.zeros((*beta.shape[:-1], self.regression.owner.size))
        full[..., self.columns] = self.unwhiten(beta)
        return full

    def sizes(self, beta: Array) -> Array:
        """Each term's Euclidean norm, along the last axis."""
        if not self.whitening:
            return np.abs(beta[..., 1:])
        return np.sqrt(self.sums(beta**2))

    def sums(self, values: Array) -> Array:
        """Over each term's columns, along the last axis."""
        if not self.whitening:
            return values[..., 1:]
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    def nonzero(self, beta: Array) -> Array:
        return self.sizes(beta) > 0 if self.whitening else beta[..., 1:] != 0

    def positions(self, chosen: Array) -> Array:
        """Places in `columns` of the intercept and the terms flagged."""
        return with_intercept(chosen)[self.owner].nonzero()[0]

    def products_between(self, left: Array, right: Array) -> Array:
        """Cross products of the orthonormal columns at these two sets of places."""
        if left.size > right.size:
            return self.products_between(right, left).T
        problem = self.orthonormal
        products = np.zeros((left.size, right.size))
        for k, row in enumerate(products):
            weighted = dense(problem, left[k : k + 1])[0] * problem.weights
            add_products(problem, right, 0, weighted, row)
        return products

    def links(self, pairs: Iterable[tuple[int, int]]) -> Array:
        """Pairs of the regression's terms, renumbered, as two rows; none with a constant term."""
        place = {t: i for i, t in enumerate(self.terms.tolist())}
        links = [(place[a], place[b]) for a, b in pairs if a in place and b in place]
        return np.array(links, np.int64).reshape(-1, 2).T

    def for_all_terms(self, values: Array) -> Array:
        """Per-term values, with zeros for the terms that do not vary."""
        full = np.zeros((*values.shape[:-1], self.regression.keep.size), values.dtype)
        full[..., self.terms] = values
        return full

    @cached_property
    def first_alias(self) -> Array:
        """For each term, the first (or a kept one) that spans the same columns; often itself."""
        signature = self.regression.signature[self.columns]
        for i, own in self.whitening.items():
            signature[self.span(i)] = signature[self.span(i)] @ own.matrix
        sizes = self.sizes(signature)
        first_alias = np.arange(self.terms.size)
        order = np.argsort(sizes)
        close = np.flatnonzero(np.diff(sizes[order]) < _SAME_SIGNATURE)
        for run in np.split(close, np.flatnonzero(np.diff(close) > 1) + 1) if close.size else ():
            firsts: list[int] = []
            for i in sorted(order[run[0] : run[-1] + 2], key=lambda i: (not self.keep[i], i)):
                first_alias[i] = next((first for first in firsts if self._same_span(first, i)), i)
                if first_alias[i] == i:
                    firsts.append(i)
        return first_alias

    def _same_span(self, a: int, b: int) -> bool:
        width = self.widths[a]
        if width != self.widths[b]:
            return False
        pair = np.r_[self.span(a), self.span(b)]
        overlap = cross_products(self.orthonormal, pair)[:width, width:] / self.problem.total
        return bool(np.sum(overlap**2) > width * (1 - DEPENDENT))


def make_basis(regression: Regression) -> Basis:
    columns = regression.varying
    problem = regression.problem
    owner = regression.owner[columns]
    starts = np.append(np.flatnonzero(np.diff(owner)) + 1, columns.size)
    usable = np.ones(columns.size, bool)
    whitening = {}
    for i in np.flatnonzero(np.diff(starts) > 1):
        part = slice(starts[i], starts[i + 1])
        usable[part], whitening[int(i)] = whiten(problem, columns[part])
    reduced = np.append(0, np.cumsum(usable))[starts]
    return Basis(regression, columns[usable], owner[starts[:-1]], reduced, whitening)
