"""What follows from averages over risk sets: rows' scores, Firth's term and the hazard."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.risk_sets import sum_at_risk, sum_while_at_risk

_BLOCK_CELLS = 10_000  # They stay in the cache.


@dataclass(frozen=True, eq=False)
class AtRisk:
    """The risk sets under some relative hazards. Values are by column, then by row or slot."""

    problem: Problem
    risk: Array

    def _sums(self, values: Array) -> Array:
        sets = self.problem.risk_sets
        bins = np.empty(2 * sets.slots.size + 1)
        weights = self.problem.weights * self.risk
        sums = np.empty((len(values), sets.slots.size))
        for own, out in zip(values, sums, strict=True):
            sum_at_risk(sets, weights * own, bins)
            out[:] = bins[: out.size]
        return sums

    @cached_property
    def _totals(self) -> Array:
        return self._sums(np.ones((1, 1)))[0]

    @cached_property
    def hazard(self) -> Array:
        """What each slot adds to the baseline's cumulative hazard."""
        return self.problem.risk_sets.slots["weight"] / self._totals

    def means(self, values: Array) -> Array:
        """Over each slot's risk set, weighted by hazard."""
        return self._sums(values) / self._totals

    def accrued(self, values: Array) -> Array:
        """For each row, the slots' values summed by the events expected of it there."""
        sets = self.problem.risk_sets
        bins = np.empty(2 * sets.slots.size + 1)
        sums = np.empty((len(values), self.risk.size))
        for own, out in zip(values, sums, strict=True):
            bins[: sets.slots.size] = self.hazard * own
            sum_while_at_risk(sets, bins, out)
        sums *= self.risk
        return sums

    @cached_property
    def expected(self) -> Array:
        """Each row's expected events."""
        return self.accrued(np.ones((1, 1)))[0]

    def at_own_event(self, values: Array) -> Array:
        """For each row with an event, the mean of the slots' values over its ties; else 0."""
        bins, slots = self.problem.risk_sets
        places = slots.size + slots["first"]
        means = [
            np.bincount(places, own * slots["share"], 2 * slots.size + 1)[bins] for own in values
        ]
        return np.reshape(means, (len(values), bins.size))

    def scores_and_roots(self, values: Array) -> tuple[Array, Array]:
        """The score residuals, and each row's distance from the risk sets that it was in."""
        scores, roots = np.empty_like(values), np.empty_like(values)
        scale = 1 / np.sqrt(np.maximum(self.expected, 1e-300))
        step = _BLOCK_CELLS // self.risk.size + 1
        for first in range(0, len(values), step):
            own = slice(first, first + step)
            means = self.means(values[own])
            departures = values[own] * self.expected - self.accrued(means)
            scores[own] = values[own] * self.problem.y - self.at_own_event(means) - departures
            roots[own] = departures * scale
        return scores, roots

    def firth_residuals(self, whitened: Array) -> Array:
        """What half the log determinant adds to each row's residual (Heinze and Schemper 2001).

        In `whitened` columns the information is the identity. The derivative of a risk set's
        variance is then its mean of a row's squared distance times that row's own departure.
        """
        means = self.means(whitened)
        squares = np.sum(whitened**2, axis=0)
        common = 2 * np.sum(means**2, axis=0) - self.means(squares[None])
        crossed = np.sum(whitened * self.accrued(means), axis=0)
        return (squares * self.expected - 2 * crossed + self.accrued(common)[0]) / 2
