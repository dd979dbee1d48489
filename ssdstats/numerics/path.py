"""Penalized paths: minimize loss / n + sum of penalty(lam * sqrt(df), |term|) for each lam."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.path import Groups, Stop, Trace, WorkingSet, descend, new_workspace
from ssdstats.kernels.penalty import entry_score
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.lazy import cached_property
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.newton import maximize
from ssdstats.numerics.penalties import Penalty
from ssdstats.numerics.regression import compress, evaluate
from ssdstats.numerics.row_space import RowSpace

ACCEPTED_VIOLATION = 1e-5
_TOLERANCE = ACCEPTED_VIOLATION / 2
_LEAST_SQUARES_TOLERANCE = 1e-7  # A quadratic loss gives more digits cheaply.
_SATURATED = 1e-3  # share of the null deviance left
_BATCH = 1e10  # operations between checks for Ctrl-C, under a second
_POLISH = 1e-4  # of the usual tolerance
_NO_SCORE = 1e-9  # With no larger one, nothing can enter, and any lam will do.
_ANY_LAM = 0.1
_LEAST_SLOPE = 1e-3  # Ridge empties no model, so it starts where this mix would, as in glmnet.
_LEAST_GROWTH = 64  # terms that a working set holds beyond the non-zero ones
_WHOLE_SET = 128  # Up to this many columns, all are in the working set.
_SWEEPS = 2500  # passes over a working set's columns that cost as much as solving by rows


def empty_trace(lams: int, columns: int) -> Trace:
    return Trace(
        np.zeros((lams, columns)), np.zeros(lams), np.zeros(lams), np.zeros(lams, np.int64)
    )


def cut_trace(trace: Trace, part: slice) -> Trace:
    return Trace(*(values[part] for values in trace))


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
    def tolerance(self) -> float:
        share = _LEAST_SQUARES_TOLERANCE if self.problem.least_squares else _TOLERANCE
        return min(share * self.unit, self.finest)

    @cached_property
    def empty_model(self) -> Array:
        """Coefficients with the kept terms alone. One that has a sign to keep starts at zero."""
        beta = np.zeros(self.basis.columns.size)
        kept = self.basis.positions(self.basis.keep & (self._signs == 0))
        beta[0] = self.problem.null_intercept
        if kept.size > 1:
            beta[kept] = maximize(self.problem, kept).beta
        return beta

    def _entry_lams(self, beta: Array) -> tuple[Array, float]:
        """The lam at which the lasso would move each term from zero, and the mean variance."""
        problem = self.problem
        _, score, _, variance = evaluate(problem, np.arange(beta.size), beta)
        lams = self.basis.sizes(score) / problem.total / self._factors_if_penalized
        lams *= self._signs * score[self.basis.starts[:-1]] >= 0
        return lams, float(problem.weights @ variance / problem.total)

    @cached_property
    def _first_entry_lams(self) -> tuple[Array, float]:
        return self._entry_lams(self.empty_model)

    @cached_property
    def largest_lam(self) -> float:
        """A lam at which the solver returns the empty model, and not much larger."""
        lams, curvature = self._first_entry_lams
        first = lams[~self.basis.keep].max(initial=0.0)
        lam = _ANY_LAM
        if first > _NO_SCORE:
            entry = entry_score(self.penalty.shape, curvature) if self.penalty.selects else 0.0
            lam = first / max(entry, _LEAST_SLOPE) * (1 + 1e-6)
        # With kept terms or risk sets, a column's own curvature can be far below the mean.
        while self.penalty.concave and (self.basis.keep.any() or self.problem.censored):
            beta = self.follow(np.array([lam]), self.empty_model).beta[0]
            if not self.basis.sizes(beta)[~self.basis.keep].any():
                break
            lam *= 1.25
        return lam

    def grid(self, largest: float, count: int = 100) -> Array:
        """With a ridge part it starts higher, so it runs further, to end where the lasso's does."""
        decades = 2.0 if self.basis.regression.wide else 4.0
        if self.penalty.ridge:
            decades -= math.log10(max(self.penalty.slope, _LEAST_SLOPE))
        return largest * np.logspace(0, -decades, count)

    def solve(
        self, lams: Array, stop_early: bool, advance: Callable[[int], object] | None = None
    ) -> Trace:
        """Solutions at decreasing `lams`, reached by warm starts from the empty model."""
        lead_in = self.grid(self.largest_lam, 100 if self.penalty.concave else 20)
        lead_in = lead_in[lead_in > lams[0] * (1 + 1e-3)]
        start = (
            self.follow(lead_in, self.empty_model).beta[-1] if lead_in.size else self.empty_model
        )
        least_loss = self.least_loss(self.problem.null_loss) if stop_early else -math.inf
        trace = self.follow(lams, start, least_loss, advance=advance)
        lost = np.flatnonzero(np.isinf(trace.violation[1:]))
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
        basis = self.basis
        beta = start.copy()
        trace = empty_trace(lams.size, beta.size)
        stop = Stop(self.tolerance * (_POLISH if polish else 1.0), least_loss)
        jump_below = np.full(basis.terms.size + 1, 0.0 if polish else math.inf)
        held = np.zeros(basis.terms.size, bool)
        done = 0
        while done < lams.size and not (done and trace.loss[done - 1] < least_loss):
            held |= basis.nonzero(beta) | (basis.keep & self.candidates)
            untouched = start is self.empty_model and not done and not trace.steps[0]
            entry_lams, _ = self._first_entry_lams if untouched else self._entry_lams(beta)
            terms = self._working_terms(held, entry_lams)
            outside = self.candidates.copy()
            outside[terms] = False
            rest = self._groups(outside.nonzero()[0] + 1)
            places = np.append(0, terms + 1)
            groups = self._groups(places)
            working = WorkingSet(groups, beta[groups.columns], jump_below[places])

            size = groups.columns.size
            rows = self.problem.y.size
            by_rows = self.penalty.ridge > 0 and size > rows and size**2 > _SWEEPS * rows
            solving = _SWEEPS * rows * size if by_rows else size**3
            cost = rows * (3 * size + rest.columns.size) + solving
            batch = slice(done, done + max(1, int(_BATCH / cost)))
            shape = self.penalty.shape
            workspace = new_workspace(self.problem, groups, rest, by_rows)
            finished = descend(
                self.problem, working, workspace, shape, lams[batch], stop, cut_trace(trace, batch)
            )
            beta[groups.columns] = working.beta
            jump_below[places] = working.jump_below
            done += finished
            if done and trace.violation[done - 1] == math.inf:  # No smaller lam has a solution.
                for values in trace:
                    values[done:] = values[done - 1]
                return trace
            held[:] = False
            held[terms] = not finished  # Without progress the set must grow.
            if advance:
                advance(finished)
        return cut_trace(trace, slice(done))

    @cached_property
    def _row_space(self) -> tuple[RowSpace, "PathSolver"] | None:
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

    def _working_terms(self, held: Array, entry_lams: Array) -> Array:
        """The held terms and the likeliest to enter, strongest first.

        The order comes from the data, so a concave penalty's local minimum does not depend on
        the order of the columns.
        """
        widths = self.basis.widths
        count = int(held.sum())
        whole = widths.sum() <= _WHOLE_SET or not self.penalty.selects
        room = widths.size if whole else count + max(_LEAST_GROWTH, count // 2)
        room = min(room, int(self.candidates.sum()))
        ranking = np.where(held, np.inf, np.where(self.candidates, entry_lams, -np.inf))
        terms = np.sort(np.argpartition(-ranking, room - 1)[:room]) if room else np.arange(0)
        return terms[np.argsort(-entry_lams[terms].astype(np.float32), kind="stable")]

    @cached_property
    def _all_groups(self) -> Groups:
        """The intercept is group 0, and term t is group t + 1."""
        basis = self.basis
        by_term = (np.append(0, own) for own in (basis.starts, self.factors, self._signs))
        return Groups(basis.columns, *by_term)

    def _groups(self, numbers: Array) -> Groups:
        every = self._all_groups
        firsts = every.starts[numbers]
        widths = every.starts[numbers + 1] - firsts
        starts = np.zeros(numbers.size + 1, np.int64)
        widths.cumsum(out=starts[1:])
        columns = (firsts - starts[:-1]).repeat(widths) + np.arange(starts[-1])
        return Groups(columns, starts, every.factors[numbers], every.signs[numbers])
