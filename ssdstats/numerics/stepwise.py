"""The space of subsets under a criterion, and local search in it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.kernels.compiler import Array
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.ranking import TIE, Best, Guide, Space, fit_cost, offer
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.likelihood import maximize, null_start
from ssdstats.numerics.regression import compress, cross_products, evaluate, row_scratch

_BATCH_TERMS = 96  # Candidates that share one Hessian.


def no_models(count: int, terms: int) -> Best:
    return Best(np.full(count, math.inf), np.zeros(count), np.zeros((count, terms), np.int8))


@dataclass(frozen=True, eq=False)
class Subsets:
    """The models on a basis that hold its kept terms and obey heredity and a size limit."""

    basis: Basis
    criterion: str
    parents: Sequence[tuple[int, int]]  # (term, a term it needs), numbered as in the regression
    max_size: int | None  # terms besides the kept ones

    @cached_property
    def problem(self) -> Problem:
        return compress(self.basis.problem)

    @cached_property
    def needs(self) -> Array:
        needs = np.zeros((self.basis.terms.size,) * 2, bool)
        needs[tuple(self._links)] = True
        return needs

    @cached_property
    def forced(self) -> Array:
        return self.basis.keep | self.needs[self.basis.keep].any(axis=0)

    @cached_property
    def space(self) -> Space:
        basis, regression, problem = self.basis, self.basis.regression, self.problem
        sizes = np.arange(basis.terms.size + 2)
        chosen = sizes - basis.keep.sum()
        allowed = (chosen >= 0) & (sizes <= basis.terms.size)
        if self.max_size is not None:
            allowed &= sizes <= self.max_size + self.forced.sum()
        size_cost = np.full(sizes.size, math.inf)
        size_cost[allowed] = regression.search_cost(self.criterion, chosen[allowed])
        per_column = regression.column_cost(self.criterion)
        least = np.minimum.accumulate((size_cost + per_column * sizes)[::-1])[::-1].copy()
        columns = np.arange(basis.columns.size)
        score = evaluate(problem, columns, null_start(problem, columns.size))[1]
        most_columns = int(min(problem.total - 1 - regression.gaussian, columns.size))
        return Space(
            basis.starts, basis.owner, self.needs, basis.sizes(score), per_column, size_cost, least,
            most_columns,
        )  # fmt: skip

    def reported(self, value: Array | float) -> Array:
        """The criterion as `glance()` gives it, from the search's own, which lacks constants."""
        null_loss = self.problem.null_loss
        null = self.basis.regression.criterion(self.criterion, null_loss, 1)
        return value + null - fit_cost(self.problem, null_loss)

    def rank(self, around: Array, changes: Array, best: Best) -> Iterator[None]:
        """Offer `best` the models that differ from `around` in the terms of each row of `changes`.

        A change of -1 is none. Yields between batches, so the caller may stop.
        """
        basis, problem = self.basis, self.problem
        beta, inside = np.zeros(basis.columns.size), basis.positions(around)
        beta[inside] = maximize(problem, inside, tolerance=1e-4).beta
        rows = row_scratch(problem)
        batch = int(np.clip(4e9 / (problem.y.size * (inside.size + 20.0) * 8), 4, _BATCH_TERMS))
        for first in range(0, len(changes), batch):
            part = changes[first : first + batch]
            states = np.tile(np.append(around, False), (len(part), 1))
            for flips in part.T:
                states[np.arange(len(part)), flips] ^= True
            states = states[:, :-1]
            if self.parents:
                term, parent = self._links
                states = states[~(states[:, term] & ~states[:, parent]).any(axis=1)]
            columns = basis.positions(states.any(axis=0) | around)
            _, score, fitted = evaluate(problem, columns, beta[columns])
            hessian = cross_products(problem, columns, fitted[1])
            guide = Guide(columns, hessian, score + hessian @ beta[columns], fitted[1])
            offer(problem, self.space, guide, states.astype(np.int8, order="C"), best, rows)
            yield

    @cached_property
    def _links(self) -> Array:
        return np.array(self.basis.links(self.parents), np.int64).reshape(-1, 2).T

    def moves(self, around: Array, direction: str) -> Array:
        """Single additions and removals, or with "swap" also exchanges, as pairs of changes."""
        entering = np.flatnonzero(~around & (direction != "backward"))
        leaving = np.flatnonzero(around & ~self.forced & (direction != "forward"))
        pairs = [np.column_stack([terms, np.full(terms.size, -1)]) for terms in (leaving, entering)]
        if direction == "swap":
            pairs.append(np.stack(np.meshgrid(leaving, entering), axis=-1).reshape(-1, 2))
        return np.concatenate(pairs)

    def walk(
        self,
        start: Array,
        direction: str,
        top: int = 1,
        keep_going: Callable[[], bool] = lambda: True,
    ) -> Iterator[Best]:
        """Take the best move while one lowers the criterion.

        Yields the best models seen, at the start and after each move.
        """
        best, around, value = no_models(top, start.size), start, math.inf
        changes = np.array([[-1, -1]])
        while True:
            finished = all(keep_going() for _ in self.rank(around, changes, best))
            if not best.value[0] < value - TIE:
                return
            around, value = best.state[0].astype(bool), best.value[0]
            yield best
            if not finished:
                return
            changes = self.moves(around, direction)
