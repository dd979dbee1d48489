"""Which groups the penalized solver moves, and its memory for them and for the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.anchor import BETA, new_history
from ssdstats.kernels.coarse import Coarse
from ssdstats.kernels.curvature import IS_ROUNDED, new_curvature
from ssdstats.kernels.groups import FACTOR, Groups, charges_of
from ssdstats.kernels.model import IS_SINGLE, new_factor, new_model
from ssdstats.kernels.outside import PRESENT, SURVEYED, Outside, Sketch
from ssdstats.kernels.passes import VARIANCE, Problem, add_products, row_scratch
from ssdstats.kernels.steps import WorkingSet
from ssdstats.numerics.regression import Evaluation, linear_predictor, reading_costs
from ssdstats.numerics.ties import among_largest

# A working set grows by the groups that want to enter, and then by some that soon may.
_FEWEST_SPARE, _MOST_SPARE = 8, 40  # groups, however small the set
_SPARE_CELLS = 500_000  # Every step reads them, so long columns get fewer.
_GROWTH_IF_WIDE = 0.1  # of the set
_GROWTH_IF_TALL = 0.7  # Most groups will enter in the end.
_FEW_LEFT = 0.5  # of the set; so few cost less to hold than to watch
_BLOATED = 2  # columns in the set, for each that is not zero,
_HARMLESS = 150  # besides these
# A new matrix has room for twice the set, and up to this limit for twice the rows.
_USUAL_ROOM = 2000
# The Hessian is a matrix if it is small, or has no more cells than so many passes read.
_LEAST_WITHOUT_MATRIX = 200  # columns
_PASSES_IF_WELL_CONDITIONED = 2
_PASSES_IF_ILL_CONDITIONED = 30
_PASSES_IF_WIDE_COX_RIDGE = 8  # Without a matrix, its diagonal is a poor guide.
_TALL = 4  # rows a column, from which the Hessian is likely to be well conditioned
# What a Hessian costs in steps, at some numbers of columns. BLAS gains speed as it gets wider.
_COSTED_COLUMNS, _HESSIAN_STEPS = (0, 60, 60_000), (1, 6, 1000)
# Iterations for one model: with a matrix, without one, and if it is small or is the loss itself.
_MATRIX_PATIENCE = 20
_PATIENCE = 100
_FULL_PATIENCE = 2000


def spare_groups(costs: Array) -> int:
    """That a working set holds ahead of need, given the cost of reading each column."""
    return min(max(int(_SPARE_CELLS / costs.mean()), _FEWEST_SPARE), _MOST_SPARE)


def part_of(every: Groups, numbers: Array) -> Groups:
    firsts = every.starts[numbers]
    widths = every.starts[numbers + 1] - firsts
    starts = np.zeros(numbers.size + 1, np.int64)
    widths.cumsum(out=starts[1:])
    columns = (firsts - starts[:-1]).repeat(widths) + np.arange(starts[-1])
    return Groups(columns, starts, every.factors[numbers], every.signs[numbers])


def score_sizes(every: Groups, score: Array) -> Array:
    """Of each group; 0 for one that goes against its sign."""
    if every.factors.size == score.size:
        return np.abs(score) * (every.signs * score >= 0)
    firsts = every.starts[:-1]
    return np.sqrt(np.add.reduceat(score**2, firsts)) * (every.signs * score[firsts] >= 0)


def new_outside(every: Groups, watched: Array, fitted: Evaluation, sketch: Sketch) -> Outside:
    residuals = np.zeros((PRESENT + 1, fitted.residual.size))
    scores = np.zeros((PRESENT + 1, fitted.score.size))
    residuals[SURVEYED] = fitted.residual
    scores[SURVEYED] = scores[PRESENT] = fitted.score
    charges = charges_of(every._replace(factors=np.where(watched, every.factors, math.inf)))
    return Outside(charges, sketch, residuals, scores, np.zeros(1), np.empty_like(every.columns))


def _patience(problem: Problem, size: int, as_matrix: bool) -> int:
    if problem.least_squares or size < _LEAST_WITHOUT_MATRIX:
        return _FULL_PATIENCE
    return _MATRIX_PATIENCE if as_matrix else _PATIENCE


def _carry_over(problem: Problem, old: WorkingSet, new: WorkingSet) -> None:
    """The new set starts with the old one's groups."""
    size = old.groups.columns.size
    new.point[:, :size] = old.point
    new.jump_below[: old.jump_below.size] = old.jump_below
    new.history.differences[..., :size] = old.history.differences
    new.history.lams[:] = old.history.lams
    new.history.sizes[:] = old.history.sizes
    own, before = new.model.curvature, old.model.curvature
    if problem.censored or not (own.matrix.size and before.matrix.size):
        return
    new.counts[:] = old.counts
    own.adjustments[:] = before.adjustments
    own.held[VARIANCE] = before.held[VARIANCE]
    if own.matrix is before.matrix:
        return
    if own.adjustments[IS_ROUNDED]:
        own.rounded[:size, :size] = before.rounded[:size, :size]
    else:
        own.matrix[:size, :size] = before.matrix[:size, :size]


@dataclass(eq=False)
class GrowingSet:
    """A working set that only grows, and what is known of the others. Flags go by group."""

    problem: Problem
    every: Groups
    outside: Outside
    factors: Array  # as if each were penalized
    required: Array  # those that must join, whatever their scores
    takes_all: bool
    spare: int  # the fewest groups that it grows by
    polishes: bool  # at one lam, so that the first set need not look ahead, and no group jumps
    start: Array  # coefficients
    reader: Callable[[Array], Coarse]  # of the set's columns
    is_rough: bool  # whether the tolerance leaves room for single precision
    has_ridge: bool
    is_wide: bool
    numbers: Array  # the groups of the working set, in its order
    working: WorkingSet | None = None

    @property
    def beta(self) -> Array:
        """The solver's present coefficients, for all columns."""
        assert self.working is not None
        beta = np.zeros(self.start.size)
        beta[self.working.groups.columns] = self.working.point[BETA]
        return beta

    @property
    def is_bloated(self) -> bool:
        """On wide data, a concave penalty swaps so many terms that a fresh set pays for itself."""
        assert self.working is not None
        beta = self.working.point[BETA]
        return self.is_wide and beta.size > _BLOATED * np.count_nonzero(beta) + _HARMLESS

    def grow(self, lam: float) -> WorkingSet:
        """By the groups that are required, and the likeliest to enter.

        They come strongest first. That order is the data's, so a concave penalty's local minimum
        does not depend on the order of the columns.
        """
        watched = self.outside.charges.values[FACTOR, self.every.starts[:-1]] < math.inf
        new = (watched | self.required).nonzero()[0]
        required = self.required[new]
        sizes = score_sizes(self.every, self.outside.scores[PRESENT])
        entry_lams = (sizes[new] / self.factors[new]).astype(np.float32)
        room = np.count_nonzero(required | (entry_lams > lam))
        room = min(room, np.count_nonzero(required) + max(self.spare, self.numbers.size))
        growth = _GROWTH_IF_WIDE if self.is_wide else _GROWTH_IF_TALL
        if self.working is not None or not self.polishes:
            room += max(self.spare, int(growth * self.numbers.size))
        if self.takes_all or new.size - room < _FEW_LEFT * (room + self.numbers.size):
            room = new.size
        new = self._strongest(new, entry_lams, int(room))
        self.required[new] = False
        self.numbers = np.append(self.numbers, new)
        self.working = self._new_set()
        self.outside.charges.values[FACTOR, self.working.groups.columns] = math.inf
        return self.working

    def _strongest(self, numbers: Array, entry_lams: Array, count: int) -> Array:
        """So many of these groups, with all that are required, by falling entry lam."""
        if count < numbers.size:
            ranking = np.where(self.required[numbers], np.inf, entry_lams)
            contends = among_largest(ranking, max(count, 1))
            numbers, entry_lams = numbers[contends], entry_lams[contends]
        order = np.argsort(-entry_lams, kind="stable")
        if not (self.polishes or np.diff(entry_lams[order]).all()):
            order = np.lexsort((-self._tie_breaks[numbers], -entry_lams))
        numbers = numbers[order]
        required = self.required[numbers]
        return numbers[required | (np.cumsum(~required) <= count - np.count_nonzero(required))]

    @cached_property
    def _tie_breaks(self) -> Array:
        """How far each group goes along with the strong ones, whatever the order of the table.

        Scores tie exactly among the dummies of a balanced panel. Weighting by their cubes tells
        groups apart even in a design whose rows are equidistant.
        """
        every, problem = self.every, self.problem
        score = self.outside.scores[PRESENT]
        emphasis = (score_sizes(every, score) ** 2).repeat(np.diff(every.starts))
        link = linear_predictor(problem, every.columns, emphasis * score)
        products = np.zeros(score.size)
        add_products(problem, every.columns, 0, problem.weights * link, products)
        return np.add.reduceat(products**2, every.starts[:-1])

    def _new_set(self) -> WorkingSet:
        problem = self.problem
        old = self.working
        groups = part_of(self.every, self.numbers)
        size = groups.columns.size
        well_conditioned = self.has_ridge or _TALL * size < problem.y.size
        worth = _PASSES_IF_WELL_CONDITIONED if well_conditioned else _PASSES_IF_ILL_CONDITIONED
        if problem.censored and self.has_ridge and self.is_wide:
            worth = _PASSES_IF_WIDE_COX_RIDGE
        as_matrix = size < _LEAST_WITHOUT_MATRIX
        as_matrix = as_matrix or size**2 < worth * reading_costs(problem, groups.columns).sum()
        if old is not None and as_matrix and size <= len(old.model.curvature.matrix):
            matrix, factor = old.model.curvature.matrix, old.model.factor
        else:  # An odd length spreads its rows over the cache's sets.
            room = max(2 * size, min(2 * problem.y.size, _USUAL_ROOM))
            room = (min(room, self.start.size) | 1) * as_matrix
            is_single = self.is_rough if old is None else old.model.factor.counts[IS_SINGLE]
            matrix, factor = np.empty((room, room)), new_factor(room, is_single)
        curvature = new_curvature(problem, groups.columns, self.reader(groups.columns), matrix)
        working = WorkingSet(
            groups=groups,
            model=new_model(curvature, factor, groups),
            history=new_history(size),
            point=np.stack([self.start[groups.columns], np.zeros(size)]),
            trial=np.empty((2, size)),
            settled=np.empty(size),
            rows=row_scratch(problem) if old is None else old.rows,
            jump_below=np.full(self.numbers.size, 0.0 if self.polishes else math.inf),
            counts=np.zeros(2, np.int64),
            patience=_patience(problem, size, as_matrix),
            life=int(np.interp(size, _COSTED_COLUMNS, _HESSIAN_STEPS)) if as_matrix else 1,
        )
        if old is not None:
            _carry_over(problem, old, working)
        return working
