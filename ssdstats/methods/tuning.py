"""Choosing lam along a penalized path."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.path import AMPLE_EVENTS, Trace
from ssdstats.methods.by_term import ByTerm, values_of
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.criteria import AUTO, CRITERIA, Criterion
from ssdstats.numerics.design_effects import criterion_for, design_effects
from ssdstats.numerics.lqa import iterate, solve_lqa, unpenalized
from ssdstats.numerics.path import PathSolver, cut_trace, has_run_off
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.numerics.refits import Refits
from ssdstats.numerics.sandwich import effective_df, unshrunk_terms
from ssdstats.numerics.stepwise import Subsets
from ssdstats.numerics.ties import at_most, first_least
from ssdstats.parallel import Run

_LEAST_CAP = 1 / 2  # of the rows, for the columns of a model on wide data
_DEEP_TOLERANCE = 1e-3  # of the smallest lam
_LQA_POLISH = 1e-3  # of the usual tolerance


@dataclass(frozen=True)
class PathOptions:
    """The options of `penalized` that a path depends on."""

    penalty: str = "scad"
    algorithm: str = "newton"
    heredity: bool = True  # An interaction then brings its parents, and has to show more.
    l1_ratio: float | None = None
    penalty_factor: ByTerm | None = None
    signs: ByTerm | None = None


@dataclass(frozen=True, eq=False)
class Path:
    """Solutions on a frame. `lams` and losses are in the solver's standardized units."""

    frame: ModelFrame
    options: PathOptions
    solver: PathSolver
    lams: Array
    trace: Trace
    saturated: bool  # whether it stopped before the end of the grid
    runaway: Path | None = None  # this path and one more lam, at which its solution ran off
    _known_dfs: dict[int, float] = field(default_factory=dict, init=False)  # effective, by place

    @cached_property
    def entered(self) -> Array:
        """(lams, terms that vary)."""
        return self.solver.basis.nonzero(self.trace.beta)

    def terms_in(self, beta: Array) -> Array:
        """The terms of a solution's model, along the last axis: non-zero, or needed as parents."""
        basis = self.solver.basis
        formula = self.frame.formula
        nonzero = basis.nonzero(beta)
        if not (self.options.heredity and formula.parents):
            return nonzero
        return formula.with_parents(basis.for_all_terms(nonzero))[..., basis.terms]

    @cached_property
    def terms(self) -> Array:
        """(lams, terms that vary)."""
        return self.terms_in(self.trace.beta) if self.frame.formula.parents else self.entered

    @property
    def entry_lams(self) -> Array:
        """The largest at which each term is in the model; 0 if it never is."""
        ever = self.terms.any(axis=0)
        lams = np.zeros(ever.size)
        lams[ever] = self.lams[self.terms[:, ever].argmax(axis=0)]
        return lams

    @cached_property
    def _term_counts(self) -> Array:
        return np.count_nonzero(self.terms, axis=1)

    @cached_property
    def df(self) -> Array:
        widths = self.solver.basis.widths
        return 1 + self._term_counts + self.terms[:, widths > 1] @ (widths[widths > 1] - 1)

    @property
    def converged(self) -> Array:
        return self.solver.converged(self.trace)

    @property
    def _separates_with_few(self) -> Array:
        """Solutions that ran off, less those with so many columns that chance could do that."""
        events = self.solver.problem.weights @ self.solver.problem.y
        return has_run_off(self.trace) & (self.df - 1 <= max(events / AMPLE_EVENTS, 1))

    def eligible(self, tune: str) -> Array:
        """Near saturation every criterion rewards interpolation, so large models are left out."""
        regression = self.frame.regression
        if not self.solver.penalty.selects:
            small = self.effective_dfs <= 1 + _LEAST_CAP * self.frame.n
        elif tune == AUTO:
            small = self.df <= 1 + Criterion(regression, tune).column_cap(_LEAST_CAP)
        else:
            small = (self.df <= 1 + _LEAST_CAP * self.frame.n) | (not regression.wide)
        solved = self.converged | (self._separates_with_few & (tune in CRITERIA))
        return next(
            flags for flags in (small & solved, small, self.df == self.df.min()) if flags.any()
        )

    def criterion(self, name: str) -> Array:
        """At each lam; NaN where it was not worked out."""
        if self._judges_refits(name):
            return self._refits.values
        return self._value(criterion_for(self.frame.basis, name), self.trace.loss, slice(None))

    def _value(self, criterion: Criterion, loss: Array | float, at: int | slice | Array) -> Array:
        if not self.solver.penalty.selects:  # Ridge keeps every column, and so is judged by less.
            effective = self.effective_dfs[at] + self.frame.family.censored
            ratio = criterion.effects.mean / criterion.effects.common
            return criterion.value(loss, 1 + (effective - 1) * ratio)
        value = criterion.value(loss, self.df[at], self._chosen_counts[at])
        if criterion.effects.terms is None:
            return value
        return value + self.terms[at] @ criterion.surcharges(self.solver.basis)

    def _judges_refits(self, tune: str) -> bool:
        """Whether the path's loss would understate the fit of models that are charged strictly.

        The lasso always shrinks, and a parent is charged for although the path may leave it at
        zero. Counts are left to `_worth_keeping`, since their sets last only while lam is large.
        """
        if tune != AUTO or self.frame.family.large_values_dominate:
            return False
        has_parents = self.options.heredity and bool(self.frame.formula.parents)
        crowded = criterion_for(self.frame.basis).gamma > 0
        return crowded and (has_parents or not self.solver.penalty.concave)

    @cached_property
    def _chosen_counts(self) -> Array:
        return self._term_counts - self.terms[:, self.solver.basis.keep].sum(axis=1)

    @cached_property
    def _refits(self) -> Refits:
        criterion = criterion_for(self.frame.basis)
        is_last = np.append((self.terms[1:] != self.terms[:-1]).any(axis=1), True)
        return Refits(
            solver=self.solver,
            terms=self.terms,
            starts=self.trace.beta,
            counts=self._chosen_counts,
            places=np.flatnonzero(is_last & self.eligible(AUTO)),
            value=partial(self._value, criterion),
        )

    def chosen_by(self, name: str) -> tuple[Path, int]:
        """A path, and a place on it. Terms that separate the events compete like any others."""
        if name == "gcv":
            return self, self._best_by_gcv()
        place = (self.runaway or self)._best_by(name)
        if self.runaway and place == self.lams.size:
            return self.runaway, place
        return self, place

    def _best_by(self, name: str) -> int:
        values = self._refits.contenders if self._judges_refits(name) else self.criterion(name)
        usable = self.eligible(name) & ~np.isnan(values)
        if not usable.any():
            return int(self.eligible(name).argmax())
        return first_least(np.where(usable, values, np.inf))

    def effective_df(self, i: int) -> float:
        if i not in self._known_dfs:
            self._known_dfs[i] = effective_df(self.solver, self.lams[i], self.trace.beta[i])
        return self._known_dfs[i]

    @property
    def effective_dfs(self) -> Array:
        return np.array([self.effective_df(i) for i in range(self.lams.size)])

    def gcv(self, effective: Array | float, at: int | slice = slice(None)) -> Array:
        n = self.frame.n
        if not self.frame.regression.observations.has_likelihood:  # A dispersion would cancel.
            effective = effective * design_effects(self.frame.basis).mean
        deviance = self.frame.regression.deviance(self.trace.loss[at])
        return deviance / (n * np.maximum(1 - effective / n, 1e-9) ** 2)

    def _best_by_gcv(self) -> int:
        """Exact effective df need a Hessian, so they are found only where GCV could be least."""
        unshrunk = unshrunk_terms(self.solver, self.lams[:, None], self.trace.beta)
        floor = self.gcv(1 + unshrunk @ self.solver.basis.widths)
        floor[~self.eligible("gcv")] = np.inf
        exact = np.where((unshrunk == self.entered).all(axis=1), floor, np.inf)
        for i in np.argsort(floor):
            if exact[i] == np.inf and floor[i] < np.inf and at_most(floor[i], exact.min()):
                exact[i] = self.gcv(self.effective_df(i), i)
        return first_least(exact)

    def _worth_keeping(self, i: int) -> Array:
        """The terms at lam i, less any that the default criterion would drop from their refit.

        Where a few large counts dominate, idle terms enter before the real ones have all done so.
        """
        basis = self.solver.basis
        terms = basis.for_all_terms(self.terms[i] | basis.keep)
        places = np.flatnonzero(self.frame.formula.with_parents(terms))
        frame = self.frame.with_selection(terms)  # The others may be very many.
        parents = frame.formula.parents if self.options.heredity else []
        criterion = Criterion(
            self.frame.regression, AUTO, design_effects(self.frame.basis).of_terms(places)
        )
        subsets = Subsets(frame.basis, criterion, parents, None)
        start = terms[places][frame.basis.terms] | subsets.forced
        for step in subsets.steps(start, "backward"):
            terms[places] = frame.basis.for_all_terms(step.state)
        return terms[basis.terms]

    def final_solution(self, i: int, tune: str, by_default: bool) -> tuple[PathSolver, Trace]:
        """The chosen point and its solver, which may have other terms than the path has there."""
        solver = self.solver
        point = self._polish(i)
        among = self.terms[i]
        dominated = self.frame.family.large_values_dominate
        # Their criterion stops at a lam so large that it still shrinks strong effects.
        overdispersed_counts = by_default and dominated and design_effects(solver.basis).common > 1
        was_tuned = (tune == AUTO or overdispersed_counts) and self.lams.size > 1
        if was_tuned and dominated:
            among = self._worth_keeping(i)
        if (self.terms[i] & ~among).any():
            solver = replace(solver, among=among)
            start = solver.solve(self.lams[i : i + 1], stop_early=False).beta[0]
            point = solver.solve_at(self.lams[i], start)
        # A concave penalty is meant to leave real effects whole, as the refit that won does.
        refitted = overdispersed_counts or self._judges_refits(tune)
        whole = was_tuned and solver.penalty.concave and refitted
        return self._released(solver, self.lams[i], point, among, whole)

    def _released(
        self, solver: PathSolver, lam: float, point: Trace, among: Array, whole: bool
    ) -> tuple[PathSolver, Trace]:
        """Lift the penalty from parents left at zero, and with `whole` from any term it shrinks."""
        freed = np.zeros_like(among)
        while True:
            beta = point.beta[0]
            settled = solver.basis.nonzero(beta)
            if whole:
                settled = unshrunk_terms(solver, lam, beta)
            held_back = self.terms_in(beta) & ~settled & ~freed
            if not held_back.any():
                return solver, point
            freed = freed | held_back
            solver = replace(solver, among=among, unpenalized=freed)
            point = solver.solve_at(lam, beta)

    def _polish(self, i: int) -> Trace:
        """Solve the chosen point to more digits, in place, and return it."""
        solver = self.solver
        point = cut_trace(self.trace, slice(i, i + 1))
        if self.options.algorithm == "lqa":
            beta, loss, violation, _ = iterate(
                solver, self.lams[i], point.beta[0], _LQA_POLISH * solver.tolerance
            )
        else:
            finer = solver.follow(self.lams[i : i + 1], point.beta[0], polish=True)
            beta, loss, violation = finer.beta[0], finer.loss[0], finer.violation[0]
        if violation < point.violation[0] and np.array_equal(
            solver.basis.nonzero(beta), self.entered[i]
        ):
            point.beta[0] = beta
            point.loss[0] = loss
            point.violation[0] = violation
            self._known_dfs.pop(i, None)
        return point


def _deepened(solver: PathSolver, grid: Array, trace: Trace) -> tuple[PathSolver, Array, Trace]:
    """The path so far, followed by another grid's worth of smaller lams."""
    grid = grid[: trace.loss.size]
    deeper = solver.grid(grid[-1])[1:]
    solver = replace(solver, finest=_DEEP_TOLERANCE * deeper[-1])
    more = solver.follow(deeper, trace.beta[-1], solver.least_loss(trace.loss[-1]))
    joined = Trace(*map(np.concatenate, zip(trace, more, strict=True)))
    return solver, np.append(grid, deeper), joined


def _score_noise(basis: Basis) -> Array | float:
    """Idle traits of whole clusters, or largely imputed ones, would enter ahead of real terms."""
    observations = basis.regression.observations
    if observations.cluster is None and observations.copy is None:
        return 1.0
    common, terms = design_effects(basis)
    return 1.0 if terms is None else np.sqrt(terms[basis.terms] / common)


def trace_path(
    frame: ModelFrame, options: PathOptions, lams: Array | None, stop_early: bool, run: Run
) -> Path:
    """Fit `lams`, given in the data's units, or else the default grid."""
    regression = frame.regression
    basis = frame.basis
    penalty = replace(PENALTIES[options.penalty], by_degree=options.heredity)
    if options.l1_ratio is not None:
        penalty = penalty.mixed(options.l1_ratio)
    factors = values_of(frame, options.penalty_factor, 1.0)[basis.terms]
    solver = PathSolver(
        basis,
        penalty,
        multiples=_score_noise(basis) * np.where(basis.keep, 1.0, factors),
        signs=values_of(frame, options.signs, 0.0)[basis.terms],
    )
    grid = solver.grid(solver.largest_lam) if lams is None else lams / regression.y_scale
    with run.bar("Penalized path", grid.size) as advance:
        if options.algorithm == "lqa":
            start = unpenalized(solver)
            if lams is None and solver.penalty.concave:
                # From there, a term stays until lam nears its size.
                grid = solver.grid(max(grid[0], 2 * basis.sizes(start).max(initial=0)))
            trace = solve_lqa(solver, grid, start, advance)
        else:
            trace = solver.solve(grid, stop_early, advance)
            while lams is None and solver.above_noise(grid[trace.loss.size - 1], trace):
                solver, grid, trace = _deepened(solver, grid, trace)
    done = trace.loss.size
    path = Path(frame, options, solver, grid[:done], trace, done < grid.size)
    if not (stop_early and done > 1 and has_run_off(trace)[-1]):
        return path
    solved = slice(done - 1)
    return replace(
        path, lams=grid[solved], trace=cut_trace(trace, solved), saturated=True, runaway=path
    )
