"""Judging a path's sets of terms by their fits without the penalty.

A strict criterion would otherwise take shrinkage for misfit. Sets far larger than the best are not
tried.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.newton import GAP_ALLOWANCE
from ssdstats.kernels.ranking import Surrogate
from ssdstats.numerics.least_squares import fitted_loss, nested_losses
from ssdstats.numerics.newton import LEAST_TO_BORROW, Maximum, maximize, maximize_within
from ssdstats.numerics.path import PathSolver

_REACH = 8  # terms beyond twice the best model's, up to which models are refitted
_TOLERANCE = 1e-8
_ROUGH_TOLERANCE = 1e-2  # enough to rule most sets out
_MOST_BY_NEWTON = 400  # columns
_NESTED_ERROR = 1e-9  # of the null loss
_NEAR_TIE = 1e-3  # in the criterion


def _most_telling(floors: Array, are_close: bool) -> int:
    """Which set to fit next: the likely winner, or else the one that should rule out the most."""
    if are_close:
        return int(floors.argmin())
    return floors.size // 2 if floors[-1] > -np.inf else -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Refits:
    """Arrays have an entry for each lam."""

    solver: PathSolver
    terms: Array
    starts: Array  # coefficients
    counts: Array  # of the terms that were chosen
    places: Array  # the lams to judge
    value: Callable[[Array, Array], Array]  # the criterion, given losses and their places
    _losses: dict[tuple[int, float], float] = field(default_factory=dict)
    _surrogates: dict[int, Surrogate] = field(default_factory=dict)

    def _loss(self, i: int, tolerance: float) -> float:
        columns = self.solver.basis.positions(self.terms[i])
        if columns.size > _MOST_BY_NEWTON:  # Such a fit is never rough, so one will do.
            tolerance = _TOLERANCE
        if (i, tolerance) not in self._losses:
            self._losses[i, tolerance] = self._refit(i, columns, tolerance)
        return self._losses[i, tolerance]

    def _exact_values(self, places: Array) -> Array:
        """The last step of a search, after which no Hessian is kept for lending."""
        losses = [self._loss(i, _TOLERANCE) for i in places[::-1]]  # Larger sets lend to smaller.
        self._surrogates.clear()
        return self.value(np.array(losses[::-1]), places)

    def _refit(self, i: int, columns: Array, tolerance: float) -> float:
        if columns.size > _MOST_BY_NEWTON:  # The path's solver need not invert a Hessian.
            solver = replace(self.solver, among=self.terms[i], signs=0.0)
            return float(solver.follow(np.zeros(1), self.starts[i]).loss[0])
        if self.solver.problem.least_squares:
            return fitted_loss(self.solver.problem, columns)
        return self._maximum(i, columns, tolerance).loss

    def _maximum(self, i: int, columns: Array, tolerance: float) -> Maximum:
        """A Hessian would take most of the time, so the least fit that holds the set lends one."""
        problem = self.solver.problem
        holders = [k for k in self._surrogates if not (self.terms[i] > self.terms[k]).any()]
        if holders and columns.size >= LEAST_TO_BORROW:
            nearest = self._surrogates[min(holders, key=self.counts.__getitem__)]
            found = maximize_within(problem, columns, nearest, tolerance)
        else:
            found = maximize(problem, columns, self.starts[i, columns], tolerance=tolerance)
        at_zero = found.hessian @ found.beta
        self._surrogates[i] = Surrogate(columns, found.hessian, at_zero, found.hessian_variance)
        return found

    def _within_reach(self, values: Array) -> Array:
        """The places up to the first whose set is too large, given the values known so far."""
        if np.isnan(values).all():
            return self.places[:1]
        too_large = self.counts[self.places] > 2 * self.counts[np.nanargmin(values)] + _REACH
        return self.places[: too_large.argmax()] if too_large.any() else self.places

    def _nested_floors(self, places: Array) -> Array:
        """Under the criterion of least-squares sets, all from one fit; empty if that is too large.

        Each set is judged together with those before it, which on most paths it holds anyway.
        """
        problem, basis = self.solver.problem, self.solver.basis
        terms = self.terms[places]
        columns = basis.positions(terms.any(axis=0))
        if columns.size > _MOST_BY_NEWTON:
            return np.empty(0)
        entries = np.append(0, terms[:, basis.owner[columns[1:]]].argmax(axis=0))
        losses = nested_losses(problem, columns[np.argsort(entries, kind="stable")])
        ends = np.bincount(entries, minlength=places.size).cumsum() - 1
        return self.value(losses[ends] - _NESTED_ERROR * problem.null_loss, places)

    @cached_property
    def contenders(self) -> Array:
        """The criterion wherever it might be least, and else NaN.

        No set fits better than one that holds it, so bisection rules out most of them unfitted.
        """
        least_squares = self.solver.problem.least_squares
        # A least-squares refit is exact, so its floors need no slack, and its loss may be tiny.
        tolerance = _TOLERANCE if least_squares else _ROUGH_TOLERANCE
        values = np.full(self.counts.size, np.nan)
        floors = np.full(self.counts.size, -np.inf)  # under the criterion
        asked = 0  # of the places, for their nested floors
        close = 0  # how many of the places have a floor that is likely to be their value
        while True:
            places = self._within_reach(values)
            if least_squares and places.size > asked:
                asked = places.size
                nested = self._nested_floors(places)
                floors[places[: nested.size]] = nested
                close = max(close, nested.size)
            might_win = floors <= np.nanmin(values, initial=np.inf) + _NEAR_TIE
            open_places = places[np.isnan(values[places]) & might_win[places]]
            if not open_places.size:
                break
            i = open_places[_most_telling(floors[open_places], places.size <= close)]
            inside = open_places[~(self.terms[open_places] > self.terms[i]).any(axis=1)]
            loss = self._loss(i, tolerance)
            losses = np.append(np.full(inside.size, loss - GAP_ALLOWANCE * tolerance), loss)
            bounds = self.value(losses, np.append(inside, i))
            floors[inside] = np.maximum(floors[inside], bounds[:-1])
            values[i] = bounds[-1]
        finalists = np.flatnonzero(might_win & ~np.isnan(values))
        values[:] = np.nan
        values[finalists] = self._exact_values(finalists)
        return values

    @cached_property
    def values(self) -> Array:
        """The criterion of every set that is within reach, and else NaN."""
        values = self.contenders.copy()
        places = self._within_reach(values)
        values[places] = self._exact_values(places)
        return values
