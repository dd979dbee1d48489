"""The Dantzig program, and its path of solutions as the bound tightens."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.numerics.regression import inverse_of
from ssdstats.numerics.ties import strongest_first

STEPS = 40
_SHRINK = 0.75  # of the bound, at each step after the evenly spaced ones
_TIE_BREAK = 1e-5
_PRIMAL_TOLERANCE = 1e-8  # in units of the bound
_DUAL_TOLERANCE = 1e-10


class _Vertex(NamedTuple):
    beta: Array
    sides: Array  # +1 or -1 where the dual holds a score at that end of its range, and else 0


def _same_basis(correlation: Array, score: Array, signs: Array, last: _Vertex) -> _Vertex | None:
    """The point with the last solution's signs and binding constraints, if that is feasible.

    The dual's constraints do not depend on the bound, so the last dual then proves it optimal.
    """
    used, binding = last.beta != 0, last.sides != 0
    beta = np.zeros(score.size)
    targets = (score - last.sides)[binding]
    beta[used] = np.linalg.lstsq(correlation[np.ix_(binding, used)], targets)[0]
    left = score - correlation @ beta
    keeps_signs = np.all((beta * np.sign(last.beta))[used] > _PRIMAL_TOLERANCE)
    binds = np.all(np.abs(left - last.sides)[binding] <= _PRIMAL_TOLERANCE)
    is_feasible = np.all(np.where(signs, signs * left, np.abs(left)) <= 1 + _PRIMAL_TOLERANCE)
    return _Vertex(beta, last.sides) if keeps_signs and binds and is_feasible else None


def solve_dantzig(
    correlation: Array, score: Array, prices: Array, signs: Array, start: Array
) -> _Vertex:
    """Least prices @ |beta| with |score - correlation @ beta| <= 1 everywhere.

    A coefficient with a sign moves only that way, and only that side of its score is bounded.
    Few columns and constraints matter, so the program is solved on those that did at `start`,
    and widened until it is both feasible and optimal for all.
    """
    slack = np.abs(score - correlation @ start)
    used = (start != 0) | (slack >= min(1.0, slack.max()))
    while True:
        block = correlation[np.ix_(used, used)]
        target = score[used]
        may_rise, may_fall = signs[used] >= 0, signs[used] <= 0
        bounded = np.append(may_fall, may_rise)
        most = np.where(np.append(may_rise, may_fall), np.inf, 0.0)
        program = linprog(
            np.tile(prices[used], 2),
            np.block([[block, -block], [-block, block]])[bounded],
            np.append(1 + target, 1 - target)[bounded],
            bounds=np.column_stack([np.zeros(most.size), most]),
            method="highs-ds",
            options={"presolve": False, "dual_feasibility_tolerance": _DUAL_TOLERANCE},
        )
        if not program.success:
            raise SsdError(f"The Dantzig program failed: {program.message}")
        beta, dual = np.zeros(score.size), np.zeros(score.size)
        beta[used] = np.subtract(*program.x.reshape(2, -1))
        marginals = np.zeros(bounded.size)
        marginals[bounded] = program.ineqlin.marginals
        dual[used] = np.subtract(*marginals.reshape(2, -1))
        infeasible = np.abs(score - correlation @ beta) > 1 + _PRIMAL_TOLERANCE
        wanted = infeasible | (np.abs(correlation @ dual) > prices + _DUAL_TOLERANCE)
        if not (wanted & ~used).any():
            sides = np.sign(dual) * (np.abs(dual) > _DUAL_TOLERANCE)
            return _Vertex(np.where(np.abs(beta) > _PRIMAL_TOLERANCE, beta, 0.0), sides)
        used |= wanted


@dataclass(frozen=True, eq=False)
class DantzigProgram:
    """Candidate columns and a standardized response, after any kept terms are fitted."""

    correlation: Array  # among the candidates
    score: Array  # their covariance with the response
    variance: float  # of the response
    rows: float
    signs: Array  # that the candidates must have; 0 if either will do

    @cached_property
    def _largest_bound(self) -> float:
        return max(float(np.abs(self.score[self.signs * self.score >= 0]).max(initial=0)), 1e-9)

    @cached_property
    def _prices(self) -> Array:
        """A regular design has many equally good solutions. The stronger candidates get the tie.

        Otherwise the solver would settle it, differently for each coding of the factors.
        """
        rank = np.argsort(strongest_first(np.abs(self.score)))
        return 1 + _TIE_BREAK * np.sqrt(rank / max(rank.size, 1))

    def path(self) -> Iterator[tuple[float, Array]]:
        """Bounds and their solutions: evenly spaced, then smaller ones down to the noise."""
        last = _Vertex(*np.zeros((2, self.score.size)))
        bound = self._largest_bound
        yield bound, last.beta
        for bound in self._largest_bound * np.linspace(1, 0, STEPS, endpoint=False)[1:]:
            last = self._solve(bound, last)
            yield bound, last.beta
        while self._above_noise(bound, last.beta):
            bound *= _SHRINK
            last = self._solve(bound, last)
            yield bound, last.beta

    def _solve(self, bound: float, last: _Vertex) -> _Vertex:
        """In units of the bound, so that the solver's tolerances shrink with it."""
        if not self.score.size:
            return last
        score = self.score / bound
        found = _same_basis(self.correlation, score, self.signs, last) or solve_dantzig(
            self.correlation, score, self._prices, self.signs, last.beta / bound
        )
        return found._replace(beta=bound * found.beta)

    def _above_noise(self, bound: float, beta: Array) -> bool:
        """Whether the bound may hold back a real effect, as when one dwarfs the rest."""
        used = np.flatnonzero(beta)
        if not 0 < 2 * used.size < self.rows or used.size == beta.size:
            return False
        score = self.score[used]
        left = self.variance - score @ inverse_of(self.correlation[np.ix_(used, used)]) @ score
        return bool(left > PERFECT_FIT and bound > math.sqrt(left / self.rows))
