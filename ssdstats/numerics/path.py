"""Penalized paths: minimize loss / n + sum of penalty(lam * sqrt(df), |term|) for each lam."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.groups import Groups, charges_of
from ssdstats.kernels.outside import Sketch
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.path import Stop, Trace, descend
from ssdstats.kernels.penalty import entry_score
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.kernels.steps import WorkingSet
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.coarse import CoarseReader, all_exact, no_sketch, sketch_of
from ssdstats.numerics.least_squares import compress
from ssdstats.numerics.newton import maximize_among, null_start
from ssdstats.numerics.penalties import Penalty
from ssdstats.numerics.regression import Evaluation, evaluate, reading_costs
from ssdstats.numerics.row_space import RowSpace
from ssdstats.numerics.working_set import GrowingSet, new_outside, score_sizes, spare_groups

ACCEPTED_VIOLATION = 1e-5
_TOLERANCE = ACCEPTED_VIOLATION / 2
_FINE_TOLERANCE = 1e-7  # A small quadratic loss gives more digits cheaply, as do few columns.
_FEW = 8
_SATURATED = 1e-3  # share of the null deviance left
_BATCH = 1e10  # operations between steps of the progress bar
_POLISH = 1e-4  # of the usual tolerance
_NO_SCORE = 1e-9  # With no larger one, nothing can enter, and any lam will do.
_ANY_LAM = 0.1
_LEAST_SLOPE = 1e-3  # Ridge empties no model, so it starts where this mix would, as in glmnet.
_SMALL = 128  # columns
_WHOLE_SET = 3.2  # All are in the working set if it would soon hold them: so many times its spares.
_DEEP = 0.1  # of an idle column's usual score; at such a lam most columns are in
_MOST_TAKEN_WHOLE = 2000  # columns, since a nearly perfect fit would leave most of them out
_COARSE_ERROR = 1e-6  # of the residuals; single precision errs by a small part of this
_LEAST_COARSE, _LEAST_COARSE_CELLS = 12, 50_000  # With fewer columns or values it saves nothing.
_PASSES = 20  # that one lam may cost
_GRID_SIZE = 100
_CONVEX_LEAD_IN = 20  # lams; a concave penalty's minimum depends on the way, so it takes the grid
_DECADES, _DECADES_IF_WIDE = 4.0, 2.0  # that a grid spans, as in glmnet
_ENTRY_MARGIN = 1e-6  # of the first lam, against rounding error
_JUMP_MARGIN = 1e-4  # A jump depends on the Hessian too, which may be in single precision.
_RAISE = 1.25  # of a first lam that lets a term in


def empty_trace(lams: int, columns: int) -> Trace:
    return Trace(
        np.zeros((lams, columns)), np.zeros(lams), np.zeros(lams), np.zeros(lams, np.int64)
    )


def cut_trace(trace: Trace, part: slice) -> Trace:
    return Trace(*(values[part] for values in trace))


def has_run_off(trace: Trace) -> Array:
    """Flags the lams at which a partial likelihood's coefficients were on their way to infinity."""
    return np.isinf(trace.violation)


@dataclass(frozen=True, eq=False)
class PathSolver:
    """A penalty on a basis. Here lam is in units of a standardized response."""

    basis: Basis
    penalty: Penalty
    finest: float = math.inf  # a ceiling on the tolerance, for very small lams
    among: Array | None = None  # the terms that may enter, if not all
    unpenalized: Array | None = None  # terms besides the kept ones
    multiples: Array | float = 1.0  # of lam, for each term, beyond what the penalty gives it
    signs: Array | float = 0.0  # -1 or +1 for a term of one column that must have that sign

    @cached_property
    def problem(self) -> Problem:
        return compress(self.basis.orthonormal)

    @cached_property
    def _factors_if_penalized(self) -> Array:
        basis = self.basis
        degrees = basis.regression.degree[basis.terms]
        return self.penalty.factors(basis.widths, degrees) * self.multiples

    @cached_property
    def _signs(self) -> Array:
        return self.signs + np.zeros(self.basis.terms.size)

    @cached_property
    def factors(self) -> Array:
        """Each term's multiple of lam."""
        free = self.basis.keep if self.unpenalized is None else self.basis.keep | self.unpenalized
        return self._factors_if_penalized * ~free

    @cached_property
    def candidates(self) -> Array:
        """Of fully aliased terms only the first may enter, if the rest are then optimal at zero.

        They are not under a ridge part, which shares an effect out, or if they are treated apart.
        """
        first = self.basis.first_alias
        firsts = (first == np.arange(first.size)) | (self.penalty.ridge > 0)
        firsts |= (self._signs[first] != 0) | (self.factors < self.factors[first])
        return firsts if self.among is None else firsts & self.among

    @cached_property
    def unit(self) -> float:
        """The size of score that the accepted violation is relative to."""
        regression = self.basis.regression
        return regression.family.score_unit(regression.observations, regression.y_scale)

    @property
    def _gains_by_single_precision(self) -> bool:
        size = self.basis.columns.size
        return size >= _LEAST_COARSE and size * self.problem.y.size >= _LEAST_COARSE_CELLS

    @property
    def tolerance(self) -> float:
        is_cheap = self.problem.least_squares and self.basis.columns.size - 1 <= _SMALL
        share = _FINE_TOLERANCE if is_cheap or self.basis.columns.size <= _FEW else _TOLERANCE
        return min(share * self.unit, self.finest)

    def converged(self, trace: Trace) -> Array:
        return trace.violation <= ACCEPTED_VIOLATION * self.unit

    @cached_property
    def empty_model(self) -> Array:
        """Coefficients with the kept terms alone. One that has a sign to keep starts at zero."""
        kept = self.basis.positions(self.basis.keep & (self._signs == 0))
        if kept.size > 1:
            return maximize_among(self.problem, kept)
        return null_start(self.problem, self.basis.columns.size)

    def _evaluate(self, beta: Array) -> Evaluation:
        """With the score of every column, per unit of weight."""
        fitted = evaluate(self.problem, np.arange(beta.size), beta)
        return fitted._replace(score=fitted.score / self.problem.total)

    @cached_property
    def _at_empty_model(self) -> Evaluation:
        return self._evaluate(self.empty_model)

    @cached_property
    def largest_lam(self) -> float:
        """A lam at which the solver returns the empty model, and not much larger."""
        fitted = self._at_empty_model
        lams = score_sizes(self.groups, fitted.score)[1:] / self._factors_if_penalized
        curvature = float(self.problem.weights @ fitted.variance / self.problem.total)
        first = lams[~self.basis.keep].max(initial=0.0)
        lam = _ANY_LAM
        if first > _NO_SCORE:
            entry = entry_score(self.penalty.shape, curvature) if self.penalty.selects else 0.0
            margin = _JUMP_MARGIN if entry < self.penalty.slope else _ENTRY_MARGIN
            lam = first / max(entry, _LEAST_SLOPE) * (1 + margin)
        # With kept terms or risk sets, a column's own curvature can be far below the mean.
        while self.penalty.concave and (self.basis.keep.any() or self.problem.censored):
            beta = self.follow(np.array([lam]), self.empty_model).beta[0]
            if not self.basis.sizes(beta)[~self.basis.keep].any():
                break
            lam *= _RAISE
        return lam

    def grid(self, largest: float, count: int = _GRID_SIZE) -> Array:
        """With a ridge part it starts higher, so it runs further, to end where the lasso's does."""
        decades = _DECADES_IF_WIDE if self.basis.regression.wide else _DECADES
        if self.penalty.ridge:
            decades -= math.log10(max(self.penalty.slope, _LEAST_SLOPE))
        return largest * np.logspace(0, -decades, count)

    def solve(
        self, lams: Array, stop_early: bool, advance: Callable[[int], object] | None = None
    ) -> Trace:
        """Solutions at decreasing `lams`, reached by warm starts from the empty model."""
        lead_in = self.grid(
            self.largest_lam, _GRID_SIZE if self.penalty.concave else _CONVEX_LEAD_IN
        )
        lead_in = lead_in[lead_in > lams[0] * (1 + 1e-3)]
        start = (
            self.follow(lead_in, self.empty_model).beta[-1] if lead_in.size else self.empty_model
        )
        least_loss = self.least_loss(self.problem.null_loss) if stop_early else -math.inf
        trace = self.follow(lams, start, least_loss, advance=advance)
        lost = np.flatnonzero(has_run_off(trace))
        return cut_trace(trace, slice(lost[0] + 1)) if stop_early and lost.size else trace

    def solve_at(self, lam: float, start: Array) -> Trace:
        """One solution, to more digits than a path's."""
        lams = np.array([lam])
        return self.follow(lams, self.follow(lams, start).beta[0], polish=True)

    def least_loss(self, loss: float) -> float:
        """Where a path that starts from this loss has as good as fitted every row."""
        regression = self.basis.regression
        saturates = regression.wide or regression.observations.binary
        return _SATURATED * loss if saturates else -math.inf

    @property
    def _separated_loss(self) -> float:
        problem = self.problem
        return -math.inf if problem.least_squares else self.least_loss(problem.null_loss)

    def above_noise(self, lam: float, trace: Trace) -> bool:
        """Whether a path's last lam may hold back a real effect, as when one dwarfs the rest."""
        problem = self.problem
        regression = self.basis.regression
        beta, loss = trace.beta[-1], trace.loss[-1]
        if regression.observations.binary or loss <= PERFECT_FIT * problem.null_loss:
            return False
        if 2 * np.count_nonzero(beta) > regression.n:
            return False
        variance = 2 * loss / problem.total if problem.least_squares else regression.null_variance
        return lam > math.sqrt(variance / problem.total)

    def follow(
        self,
        lams: Array,
        start: Array,
        least_loss: float = -math.inf,
        polish: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> Trace:
        """Run the kernel on a few lams at a time, choosing a working set for each batch."""
        if self._row_space is not None:
            space, solver = self._row_space
            trace = solver.follow(lams, space.inward(start), least_loss, polish, advance)
            return trace._replace(beta=space.outward(trace.beta))
        trace = empty_trace(lams.size, start.size)
        tolerance = self.tolerance * (_POLISH if polish else 1.0)
        stop = Stop(tolerance, least_loss, self._separated_loss)
        growing = self._growing_set(start, lams, tolerance, polish)
        working = growing.grow(lams[0] * self.penalty.slope)
        done = 0
        while True:
            batch = slice(done, done + self._batch_size(working))
            part = cut_trace(trace, batch)
            shape = self.penalty.shape
            finished = descend(
                self.problem, working, growing.outside, shape, lams[batch], stop, part
            )
            done += finished
            if advance:
                advance(finished)
            if done and has_run_off(trace)[done - 1]:  # No smaller lam has a solution.
                for values in trace:
                    values[done:] = values[done - 1]
                return trace
            if done == lams.size or (done and trace.loss[done - 1] < least_loss):
                return cut_trace(trace, slice(done))
            if finished < part.loss.size:
                if growing.is_bloated:
                    growing = self._growing_set(growing.beta, lams, tolerance, polish)
                working = growing.grow(lams[done] * self.penalty.slope)

    def _growing_set(self, start: Array, lams: Array, tolerance: float, polish: bool) -> GrowingSet:
        groups = self.groups
        fitted = self._at_empty_model if start is self.empty_model else self._evaluate(start)
        spare = spare_groups(self._costs)
        spread = math.sqrt(self.problem.weights @ fitted.residual**2 / self.problem.total)
        is_small = start.size - 1 <= _WHOLE_SET * spare
        fills_up = is_small or self._will_need_all_products(lams[-1] / spread if spread else 0.0)
        takes_all = (fills_up and not polish) or not self.penalty.selects
        sketch = self._sketch if lams.size > 1 and not takes_all else no_sketch(start.size)
        is_rough = self._gains_by_single_precision and tolerance > _COARSE_ERROR * spread
        is_coarse = is_rough and not self.problem.least_squares  # Its steps skip the rows.
        required = self.basis.nonzero(start) | (self.basis.keep & self.candidates)
        watched = np.append(False, self.candidates)  # The intercept is never outside.
        return GrowingSet(
            problem=self.problem,
            every=groups,
            outside=new_outside(groups, watched, fitted, sketch),
            polishes=polish,
            factors=np.append(1.0, self._factors_if_penalized),
            required=np.append(False, required),
            takes_all=takes_all,
            spare=spare,
            start=start,
            reader=CoarseReader(self.problem) if is_coarse else all_exact,
            is_rough=is_rough,
            is_wide=self.basis.regression.wide,
            has_ridge=self.penalty.ridge > 0,
            numbers=np.zeros(1, np.int64),
        )

    def _will_need_all_products(self, depth: float) -> bool:
        """Least squares forms each cross product once, so watching a column only puts that off.

        `depth` is the last lam over the residuals' spread.
        """
        problem = self.problem
        is_narrow = self.basis.columns.size <= min(problem.y.size, _MOST_TAKEN_WHOLE)
        is_deep = depth * math.sqrt(problem.total) < _DEEP
        return problem.least_squares and is_narrow and is_deep

    @cached_property
    def _sketch(self) -> Sketch:
        return sketch_of(self.problem, charges_of(self.groups))

    def _batch_size(self, working: WorkingSet) -> int:
        cost = _PASSES * self._costs[working.groups.columns].sum() + self._costs.sum()
        return max(1, int(_BATCH / cost))

    @cached_property
    def _costs(self) -> Array:
        return reading_costs(self.problem, self.groups.columns)

    @cached_property
    def _row_space(self) -> tuple[RowSpace, PathSolver] | None:
        """Ridge keeps every column, but needs no more directions than there are rows."""
        if self.penalty.selects or self.among is not None:
            return None
        factors = np.where(self._signs, 0.0, self.factors)  # A sign would not survive rotation.
        if self.basis.widths[factors > 0].sum() <= self.problem.y.size:
            return None
        space = RowSpace.of(self.basis, factors)
        multiples = space.for_terms(self.factors, 1.0)
        penalty = replace(self.penalty, by_degree=False)
        return space, PathSolver(
            space.basis,
            penalty,
            finest=self.finest,
            unpenalized=multiples == 0,
            multiples=np.where(multiples, multiples, 1.0),
            signs=space.for_terms(self._signs, 0.0),
        )

    @cached_property
    def groups(self) -> Groups:
        """The intercept is group 0, and term t is group t + 1."""
        basis = self.basis
        by_term = (np.append(0, own) for own in (basis.starts, self.factors, self._signs))
        return Groups(np.arange(basis.columns.size), *by_term)
