"""What predicts a term among the other terms, and so could lend it an effect.

A forward search finds the few terms that each one goes with. A cause that runs through all the
columns, such as severity or ancestry, is more than any few of them can stand for. So the principal
components that stand clear of the rest are taken out first, and every term is adjusted for them.
"""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri
lazy from scipy.linalg import eigh

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.regression import (
    cross_products,
    dense,
    inverse_of,
    linear_predictor,
    lower_factor,
)
from ssdstats.rows.units import effective_rows

_MOST_COMPONENTS = 10
_LEAST_GAP = 1.3  # The last component's variance is at least this many times the next one's.
_LEAST_LEFT = 1e-9  # of a term's variance; with less, others determine it
# A term joins if its p-value, times the number of candidates, is under this.
_FALSE_NEIGHBOURS = 0.4

# It yields a term, is sent that term's correlations with all columns, and returns its findings.
Search = Generator[int, Array, list[int]]


def _with_same_correlations(problem: Problem) -> Array:
    """A vector for each column, as short as can be. The intercept's is 0."""
    columns = np.arange(problem.slot.size)
    if columns.size < problem.y.size:
        values = lower_factor(cross_products(problem, columns) / problem.total)
    else:
        values = dense(problem, columns)
        values *= np.sqrt(problem.weights / problem.total)
    values[0] = 0.0
    return values


def _common_components(values: Array, rows: float) -> Array:
    """Unit loadings, (components, columns), up to the last clear gap above what noise gives."""
    gram = values.T @ values
    count = min(_MOST_COMPONENTS + 1, len(gram) // 2)
    if count < 2:
        return np.empty((0, len(values)))
    variances, vectors = eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    variances = variances[::-1]
    noise = (1 + math.sqrt(len(values) / rows)) ** 2  # Marchenko and Pastur's edge
    is_clear = variances[:-1] > _LEAST_GAP * np.maximum(variances[1:], noise)
    found = np.flatnonzero(is_clear).max(initial=-1) + 1
    return (values @ vectors[:, ::-1][:, :found] / np.sqrt(variances[:found])).T


def _flatten(values: Array, loadings: Array) -> None:
    """Cut each component's variance to the others' mean. With none, columns would be aliased."""
    scores = loadings @ values
    variances = np.sum(scores**2, axis=1, keepdims=True)
    columns = len(values) - 1
    usual = max(columns - variances.sum(), 0.0) / max(columns - len(loadings), 1)
    if len(loadings):
        values -= loadings.T @ (scores * (1 - np.sqrt(usual / variances)))


@dataclass(frozen=True, eq=False)
class Confounders:
    """Terms are numbered as in the basis, and columns are its orthonormal ones."""

    basis: Basis
    rows: float  # as many equally weighted ones as would tell as much
    loadings: Array  # (components, columns)
    components: Array  # (components, rows)
    residuals: Array  # a vector for each column, without the components; products are covariances
    variances: Array  # of each term's residuals, summed over its columns

    @classmethod
    def of(cls, basis: Basis) -> Confounders:
        problem = basis.orthonormal
        rows = effective_rows(problem.weights, basis.regression.observations.frequency)
        values = _with_same_correlations(problem)
        loadings = _common_components(values, rows)
        _flatten(values, loadings)
        columns = np.arange(len(values))
        components = np.empty((len(loadings), problem.y.size))
        for out, own in zip(components, loadings, strict=True):
            out[:] = linear_predictor(problem, columns, own)
        variances = basis.sums(np.einsum("ji,ji->j", values, values))
        return cls(basis, rows, loadings, components, values, variances)

    def components_without(self, term: int) -> Array:
        """As the other terms alone would give them, so that they take none of its own effect."""
        span = self.basis.span(term)
        own = dense(self.basis.orthonormal, np.arange(span.start, span.stop))
        return self.components - self.loadings[:, span] @ own

    def neighbours(self, terms: Sequence[int], most_columns: int) -> list[list[int]]:
        """For each term, those that predict it. The searches share one matrix product a step."""
        basis = self.basis
        searches = {k: self._search(term, most_columns) for k, term in enumerate(terms)}
        wanted = {k: next(search) for k, search in searches.items()}
        found: list[list[int]] = [[] for _ in terms]
        while wanted:
            blocks = [self.residuals[basis.span(term)] for term in wanted.values()]
            products = np.concatenate(blocks) @ self.residuals.T
            ends = np.cumsum([len(block) for block in blocks])
            for k, own in zip(list(wanted), np.split(products, ends[:-1]), strict=True):
                try:
                    wanted[k] = searches[k].send(own)
                except StopIteration as stop:
                    found[k] = stop.value
                    del wanted[k]
        return found

    @cached_property
    def _distinct_widths(self) -> tuple[Array, Array]:
        return np.unique(self.basis.widths, return_inverse=True)

    def _search(self, term: int, most_columns: int) -> Search:
        """Forward selection, by sums over each term's columns, which no coding changes."""
        basis = self.basis
        widths = basis.widths
        span = basis.span(term)
        distinct, kind = self._distinct_widths
        level = _FALSE_NEIGHBOURS / widths.size
        critical = chdtri(distinct * widths[term], level)[kind] / (widths * widths[term])
        covariances = yield term
        left = self.variances.copy()  # of each term, given those found
        factor = np.empty((0, basis.columns.size))  # Cholesky's, for the columns found
        found: list[int] = []
        while left[term] > _LEAST_LEFT:
            shared = basis.sums(np.sum(covariances**2, axis=0))
            usable = (left > _LEAST_LEFT) & (widths <= most_columns - len(factor))
            usable[term] = False
            statistic = (
                (self.rows - len(factor)) * shared / (left[term] * np.where(usable, left, 1))
            )
            evidence = np.where(usable, statistic / critical, 0.0)
            best = int(evidence.astype(np.float32).argmax())
            if evidence[best] <= 1:
                break
            found.append(best)
            joining = basis.span(best)
            added = (yield best) - factor[:, joining].T @ factor
            block = added[:, joining]
            added = lower_factor(block).T @ inverse_of(block) @ added
            covariances = covariances - added[:, span].T @ added
            left -= basis.sums(np.sum(added**2, axis=0))
            factor = np.concatenate([factor, added])
        return found
