"""The space of subsets under a criterion, and local search in it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem, row_scratch
from ssdstats.kernels.ranking import TIE, Best, Space, Surrogate, fit_cost, offer
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.criteria import Criterion
from ssdstats.numerics.least_squares import compress
from ssdstats.numerics.newton import LEAST_TO_BORROW, maximize_among, maximize_within, null_start
from ssdstats.numerics.regression import evaluate, information
from ssdstats.numerics.removals import Removals

_BATCH_TERMS = 96  # Candidates that share one Hessian.
_DETOUR, _CROWDED_DETOUR = 2, 4  # Steps that may fail to pay, with ample rows and without.
_SMALL = 1500  # rows times terms, in a design where a wider search costs little
_FIRST_STEPS = 6
_LEAST_FOR_FLOORS = 12  # columns, all in the fit; with fewer, bounds cost more than they save
_START_TOLERANCE = 1e-4  # for the fit that candidates start from


class Step(NamedTuple):
    """A model on the way, with the search's criterion for it."""

    state: Array  # terms
    value: float
    loss: float

    @classmethod
    def of(cls, best: Best, place: int = 0) -> Step:
        state = best.state[place].astype(bool)
        return cls(state, float(best.value[place]), float(best.loss[place]))


def no_models(count: int, terms: int) -> Best:
    return Best(np.full(count, math.inf), np.zeros(count), np.zeros((count, terms), np.int8))


@dataclass(frozen=True, eq=False)
class Subsets:
    """The models on a basis that hold its kept terms and obey heredity and a size limit."""

    basis: Basis
    criterion: Criterion
    parents: Sequence[tuple[int, int]]  # (term, a term it needs), numbered as in the regression
    max_size: int | None  # terms besides the kept ones
    max_columns: int | None = None  # kept ones included, but not the intercept
    thorough: bool = False  # steps may bring an interaction's parents, and may fail to pay at first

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
        basis = self.basis
        problem = self.problem
        columns = np.arange(basis.columns.size)
        most_columns = min(basis.regression.most_coefficients - 1, columns.size)
        if self.max_columns is not None:
            forced_columns = int(basis.widths[self.forced].sum())
            most_columns = min(most_columns, max(self.max_columns, forced_columns))
        sizes = np.arange(basis.terms.size + 2)
        chosen = sizes - basis.keep.sum()
        allowed = (chosen >= 0) & (sizes <= basis.terms.size)
        if self.max_size is not None:
            allowed &= sizes <= self.max_size + self.forced.sum()
        size_cost = np.full(sizes.size, math.inf)
        size_cost[allowed] = self.criterion.search_cost(chosen[allowed])
        column_cost = self.criterion.column_cost(np.arange(columns.size + 1))
        narrowest_cost = size_cost + column_cost[sizes]
        score = evaluate(problem, columns, null_start(problem, columns.size)).score
        return Space(
            starts=basis.starts,
            owner=basis.owner,
            needs=self.needs,
            priority=basis.sizes(score),
            column_cost=column_cost,
            surcharge=self.criterion.surcharges(basis),
            size_cost=size_cost,
            least_size_cost=np.minimum.accumulate(narrowest_cost[::-1])[::-1].copy(),
            most_columns=most_columns,
        )

    def reported(self, value: Array | float) -> Array:
        """The criterion as `glance()` gives it, from the search's own, which lacks constants."""
        null_loss = self.problem.null_loss
        return value + self.criterion.value(null_loss, 1) - fit_cost(self.problem, null_loss)

    def fit(self, state: Array, start: Array | None = None) -> Array:
        """Roughly, with a coefficient for every column."""
        return maximize_among(self.problem, self.basis.positions(state), _START_TOLERANCE, start)

    def _refit(self, state: Array, start: Array, surrogate: Surrogate | None) -> Array:
        """As `fit`. A large model borrows the surrogate's Hessian, if that has all its columns."""
        columns = self.basis.positions(state)
        if (
            columns.size < LEAST_TO_BORROW
            or surrogate is None
            or np.setdiff1d(columns, surrogate.columns).size
        ):
            return self.fit(state, start)
        beta = np.zeros(start.size)
        beta[columns] = maximize_within(self.problem, columns, surrogate, _START_TOLERANCE).beta
        return beta

    def rank(self, around: Array, beta: Array, changes: Array, best: Best) -> Iterator[Surrogate]:
        """Offer `best` the models that differ from `around` in the terms of each row of `changes`.

        `beta` is its fit. A change of -1 is none. Yields between batches, so the caller may stop.
        """
        basis = self.basis
        problem = self.problem
        inside = basis.positions(around)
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
            at = evaluate(problem, columns, beta[columns])
            hessian = information(problem, columns, at.variance)
            surrogate = Surrogate(columns, hessian, at.score + hessian @ beta[columns], at.variance)
            floors = np.full(len(states), -math.inf)
            if columns.size == inside.size >= _LEAST_FOR_FLOORS:
                without = self._removals.least_losses(columns, beta[columns], at, hessian)[1:]
                lacks = ~states[:, basis.owner[columns[1:]]]
                floors = np.where(lacks, without, -math.inf).max(axis=1)
            order = np.argsort(floors, kind="stable")  # A good model found early rules out more.
            candidates = states[order].astype(np.int8, order="C"), floors[order]
            offer(problem, self.space, surrogate, candidates, best, rows)
            yield surrogate

    @cached_property
    def _removals(self) -> Removals:
        return Removals(self.problem)

    @cached_property
    def _links(self) -> Array:
        return self.basis.links(self.parents)

    def moves(self, around: Array, direction: str) -> Array:
        """Single additions and removals, or with "swap" also exchanges, as rows of changes."""
        entering = np.flatnonzero(~around & (direction != "backward"))
        leaving = np.flatnonzero(around & ~self.forced & (direction != "forward"))
        moves = [leaving[:, None], self._with_missing_parents(entering, around)]
        if direction == "swap":
            moves.append(np.stack(np.meshgrid(leaving, entering), axis=-1).reshape(-1, 2))
        width = max(part.shape[1] for part in moves)
        changes = np.full((sum(map(len, moves)), width), -1)
        ends = np.cumsum([len(part) for part in moves])
        for part, end in zip(moves, ends, strict=True):
            changes[end - len(part) : end, : part.shape[1]] = part
        return changes

    def _with_missing_parents(self, entering: Array, around: Array) -> Array:
        """A row for each term; in a thorough search, followed by the terms that it needs."""
        if not (self.thorough and self.parents):
            return entering[:, None]
        term, parent = self._links
        lacking = ~around[parent] & np.isin(term, entering)
        term, parent = term[lacking], parent[lacking]
        place = np.arange(term.size) - np.searchsorted(term, term)
        rows = np.full((entering.size, 2 + place.max(initial=-1)), -1)
        rows[:, 0] = entering
        rows[np.searchsorted(entering, term), 1 + place] = parent
        return rows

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
        best = no_models(top, start.size)
        around = start
        value = math.inf
        changes = np.array([[-1]])
        beta = self.fit(around)
        while True:
            last = None
            finished = True
            for surrogate in self.rank(around, beta, changes, best):
                last = surrogate
                if not (finished := keep_going()):
                    break
            if not best.value[0] < value - TIE:
                return
            around = best.state[0].astype(bool)
            value = best.value[0]
            yield best
            if not finished:
                return
            beta = self._refit(around, beta, last)
            changes = self.moves(around, direction)

    def steps(self, start: Array, direction: str) -> Iterator[Step]:
        """The models that stepwise selection passes through, the start first."""
        route: Iterator[Step] = map(Step.of, self.walk(start, direction))
        while True:
            last = None
            for last in route:
                yield last
            if last is None or not self.thorough:
                return
            route = iter(self._detour(last, direction))

    def _best_moves(self, around: Array, direction: str, count: int = 1) -> list[Step]:
        """Whether or not they lower the criterion."""
        best = no_models(count, around.size)
        for _ in self.rank(around, self.fit(around), self.moves(around, direction), best):
            pass
        return [Step.of(best, place) for place in range(np.isfinite(best.value).sum())]

    def _detour(self, stuck: Step, direction: str) -> list[Step]:
        """A way on to a better model through a few steps that do not pay; empty if none is found.

        While several strong effects are left in the residual, no single one stands out. In a
        small design the strongest term may even be a stand-in for them, so there several first
        steps are tried, and exchanges too.
        """
        crowded = self.criterion.gamma > 0
        small = (
            crowded and direction == "both" and self.basis.regression.n * stuck.state.size < _SMALL
        )
        onward = "backward" if direction == "backward" else "forward"
        routes = []
        for first in self._best_moves(stuck.state, onward, _FIRST_STEPS if small else 1):
            route = [first]
            for _ in range((_CROWDED_DETOUR if crowded else _DETOUR) - 1):
                if route[-1].value < stuck.value - TIE:
                    break
                route += self._best_moves(route[-1].state, onward)
            if direction != "forward":  # Additions are dear, and the next detour tries them.
                descent = self.walk(route[-1].state, "swap" if small else "backward")
                route += list(map(Step.of, descent))[1:]
            routes.append(route)
        best = min(routes, key=lambda route: round(route[-1].value / TIE), default=[stuck])
        return best if best[-1].value < stuck.value - TIE else []
