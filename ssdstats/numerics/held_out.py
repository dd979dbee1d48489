"""A fit of the response that a term had no part in choosing, to test that term against.

An idle term that enters a search by luck steers the rest of it. It keeps out the real terms that
would explain its luck away, and draws in those that flatter it. With many effects near the
threshold there is much to steer, and its p-value comes out too small. Against a fit that never saw
it, its score varies as that fit's residuals say, however good or bad the fit is: this is the
distilled test of Liu, Katsevich, Janson and Ramdas (2022).

The fit is a lasso. It has one solution, so a term's influence is undone by solving once more
without it, and it takes up many middling effects at less cost than a selection does.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.design_effects import misfit
from ssdstats.numerics.line_tests import Anchor, link_of
from ssdstats.numerics.partial_likelihood import AtRisk
from ssdstats.numerics.path import PathSolver
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.numerics.regression import Evaluation, evaluate
from ssdstats.rows.units import effective_rows

_GRID = 0.88 ** np.arange(60)  # of the first lam
_PATIENCE = 3  # steps without a better fit
_LEAST_SCORE = 1.0  # in standard errors; a smaller lam would mostly fit noise
_MOST_SHARE = 0.5  # of the effective rows, for the fit's columns


@dataclass(frozen=True, eq=False)
class _Residuals:
    """What a fit leaves, as a standardized column that has nothing to do with it would find it."""

    problem: Problem
    frequency: Array
    fitted: Evaluation

    @classmethod
    def of(cls, basis: Basis, beta: Array) -> _Residuals:
        columns = np.append(0, 1 + np.flatnonzero(beta[1:]))
        fitted = evaluate(basis.orthonormal, columns, beta[columns])
        return cls(basis.orthonormal, basis.regression.observations.frequency, fitted)

    @property
    def score_variance(self) -> float:
        return float((self.problem.weights * self.fitted.residual) ** 2 @ (1 / self.frequency))

    @property
    def _by_row(self) -> Array:
        """In Cox's model, a row's variance is its expected events."""
        problem, fitted = self.problem, self.fitted
        return problem.weights * (
            problem.y - fitted.residual if problem.censored else fitted.variance
        )

    @property
    def rows(self) -> float:
        return effective_rows(self._by_row, self.frequency)

    @property
    def information(self) -> float:
        """A risk set tells less where a few rows hold most of its hazard."""
        total = float(self._by_row.sum())
        if not self.problem.censored:
            return total
        at_risk = AtRisk(self.problem, self.fitted.variance)
        return total - float(at_risk.hazard @ at_risk.means(at_risk.risk[None])[0])


@dataclass(frozen=True, eq=False)
class HeldOutFits:
    """The lasso of all the terms, from which any of them can be taken out."""

    solver: PathSolver
    certain: Array  # flags the regression's terms that have no penalty
    lam: float
    beta: Array

    @classmethod
    def of(cls, basis: Basis, certain: Array) -> HeldOutFits:
        """At the lam of least AIC, since the sharpest test comes from the best prediction."""
        lasso = replace(PENALTIES["lasso"], by_degree=True)
        solver = PathSolver(basis, lasso, unpenalized=certain[basis.terms])
        beta = solver.empty_model
        best, least, waited = cls(solver, certain, solver.largest_lam, beta), math.inf, 0
        for lam in (solver.largest_lam * _GRID).tolist():
            trace = solver.follow(np.array([lam]), beta)
            if not solver.converged(trace)[0]:
                break
            beta = trace.beta[0]
            left = _Residuals.of(basis, beta)
            size = np.count_nonzero(beta[1:])
            value = float(misfit(basis, left.fitted.loss)) + 2 * size
            if value < least:
                best, least, waited = cls(solver, certain, lam, beta), value, 0
            elif size > np.count_nonzero(best.beta[1:]):
                waited += 1
            is_in_noise = lam * left.problem.total < _LEAST_SCORE * math.sqrt(left.score_variance)
            if waited == _PATIENCE or is_in_noise or size > _MOST_SHARE * left.rows:
                break
        return best

    def without(self, terms: Array, adjusted_for: int) -> Anchor | None:
        """For a test that adjusts for so many columns. None if there is no such fit."""
        basis = self.solver.basis
        among = ~np.isin(basis.terms, terms)
        start = np.where(np.append(among, True)[basis.owner], self.beta, 0.0)
        solver = replace(self.solver, among=among, unpenalized=self.certain[basis.terms] & among)
        trace = solver.follow(np.array([self.lam]), start)
        left = _Residuals.of(basis, trace.beta[0])
        # Those columns take a share of the term's information, but none of its score's variance.
        information = left.information * (1 - adjusted_for / left.rows)
        if not (solver.converged(trace)[0] and information > 0 and left.score_variance > 0):
            return None
        link = link_of(left.problem, np.arange(start.size), trace.beta[0])
        inflation = left.score_variance / information
        return Anchor(link, left.fitted.variance, 1 / left.rows, inflation, reduces_bias=False)
