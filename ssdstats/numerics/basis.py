"""Terms as orthonormal groups of columns, and the terms that are fully aliased."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.columns import Columns
from ssdstats.kernels.linalg import DEPENDENT
from ssdstats.kernels.passes import Problem, add_products
from ssdstats.lazy import cached_property
from ssdstats.numerics.columns import join_columns
from ssdstats.numerics.regression import (
    Regression,
    cross_products,
    dense,
    independent,
    with_columns,
    with_intercept,
)


@dataclass(frozen=True, eq=False)
class Basis:
    """The terms that vary, each reduced to columns that are independent within it."""

    regression: Regression
    columns: Array  # of the regression, the intercept first
    terms: Array  # of the regression
    starts: Array  # term i has columns[starts[i]:starts[i + 1]]
    whitening: dict[int, Array]  # by i, for terms of several columns: beta = matrix @ orthonormal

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
        places = np.concatenate(
            [np.arange(self.columns.size)[self.span(i)] for i in self.whitening]
        )
        wide = np.empty((places.size, problem.y.size))
        filled = 0
        for matrix in self.whitening.values():
            part = slice(filled, filled + len(matrix))
            np.matmul(matrix.T, dense(problem, places[part]), out=wide[part])
            filled = part.stop
        added = Columns(problem.narrow[:0], wide, ~np.arange(places.size))
        store = join_columns(Columns(*problem[:3]), added)
        slot, center, scale = problem.slot.copy(), problem.center.copy(), problem.scale.copy()
        slot[places] = store.slot[slot.size :]
        center[places] = 0.0
        scale[places] = 1.0
        return problem._replace(wide=store.wide, slot=slot, center=center, scale=scale)

    def unwhiten(self, beta: Array) -> Array:
        """From orthonormal coordinates to those of `columns`, along the last axis."""
        beta = beta.copy()
        for i, matrix in self.whitening.items():
            beta[..., self.span(i)] = beta[..., self.span(i)] @ matrix.T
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

    def products_with(self, i: int) -> Array:
        """Cross products of a term's orthonormal columns with all of them."""
        problem = self.orthonormal
        every = np.arange(self.columns.size)
        products = np.zeros((self.widths[i], every.size))
        for j, row in zip(every[self.span(i)], products, strict=True):
            weighted = dense(problem, every[j : j + 1])[0] * problem.weights
            add_products(problem, every, 0, weighted, row)
        return products

    def links(self, pairs: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        """Pairs of the regression's terms, renumbered; those with a constant term are left out."""
        place = {t: i for i, t in enumerate(self.terms.tolist())}
        return [(place[a], place[b]) for a, b in pairs if a in place and b in place]

    def for_all_terms(self, values: Array) -> Array:
        """Per-term values, with zeros for the terms that do not vary."""
        full = np.zeros((*values.shape[:-1], self.regression.keep.size), values.dtype)
        full[..., self.terms] = values
        return full

    @cached_property
    def first_alias(self) -> Array:
        """For each term, the first (or a kept one) that spans the same columns; often itself."""
        signature = self.regression.signature[self.columns]
        for i, matrix in self.whitening.items():
            signature[self.span(i)] = signature[self.span(i)] @ matrix
        sizes = self.sizes(signature)
        first_alias = np.arange(self.terms.size)
        order = np.argsort(sizes)
        close = np.flatnonzero(np.diff(sizes[order]) < 1e-6)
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
    columns, problem = regression.varying, regression.problem
    owner = regression.owner[columns]
    starts = np.append(np.flatnonzero(np.diff(owner)) + 1, columns.size)
    usable = np.ones(columns.size, bool)
    whitening = {}
    for i in np.flatnonzero(np.diff(starts) > 1):
        part = slice(starts[i], starts[i + 1])
        correlation = cross_products(problem, columns[part]) / problem.total
        usable[part] = kept = independent(correlation)
        whitening[int(i)] = np.linalg.inv(np.linalg.cholesky(correlation[np.ix_(kept, kept)])).T
    reduced = np.append(0, np.cumsum(usable))[starts]
    return Basis(regression, columns[usable], owner[starts[:-1]], reduced, whitening)
