"""Bounds on the loss without a column, which spare a backward search most of its fits."""

from dataclasses import dataclass, field

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.regression import Evaluation, dense, inverse_of

_SAFETY = 0.9  # of the proven rise, against rounding error in an ill-conditioned Hessian


@dataclass(frozen=True, eq=False)
class Removals:
    """Moving each mean by its variance times Z d makes the score vanish but for one column.

    While no |Z d| exceeds 1 the means stay in range, and so are feasible for the dual of the model
    without that column. The bound then rises by up to a quarter of the column's Wald statistic.
    """

    problem: Problem
    _extremes: dict[int, float] = field(default_factory=dict)  # largest absolute value, by column

    def _largest(self, columns: Array) -> Array:
        for j in set(columns.tolist()) - self._extremes.keys():
            self._extremes[j] = np.abs(dense(self.problem, np.array([j]))).max()
        return np.array([self._extremes[j] for j in columns])

    def least_losses(self, columns: Array, beta: Array, at: Evaluation, hessian: Array) -> Array:
        """Under the least loss without each column in turn, from a point near the fit of all."""
        unknown = np.full(columns.size, -np.inf)
        if self.problem.censored:  # Hazards have no range to stay in.
            return unknown
        inverse = inverse_of(hessian)
        variances = inverse.diagonal()
        largest = self._largest(columns)
        step = inverse @ at.score
        room = 1 - np.abs(step) @ largest
        # A dependent column could stand in for the one removed.
        if not (variances > 0).all() or not room > 0:
            return unknown
        slope = np.abs(beta + 2 * step)
        length = np.minimum(slope / (2 * variances), room / (np.abs(inverse) @ largest))
        return at.loss - step @ at.score + _SAFETY * length * (slope - length * variances)
