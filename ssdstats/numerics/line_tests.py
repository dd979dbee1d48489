"""Likelihood-ratio tests and intervals for one term, without a new fit for each trial value.

Take out of a column what the other columns predict, by the fit's own weights. Along that residual
the other coefficients keep up to first order, so the likelihood on that one line stands in for the
profile likelihood. From a fit without the term, its ratio is the saddlepoint form of Rao's score
test, which holds far out in the tail for rare columns and rare events.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from ssdstats.arrays import Array
from ssdstats.kernels.passes import Problem
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.newton import maximize
from ssdstats.numerics.profile import distance_to
from ssdstats.numerics.regression import (
    Evaluation,
    Regression,
    dense,
    evaluate,
    information,
    inverse_of,
    linear_predictor,
    with_values,
)

_MOST_OVERFIT = 0.9
_MISSABLE = 2.0  # standard errors; selection seldom misses an effect much larger
_TOLERANCE = 1e-12
_WIDEST_START = 10.0  # standard deviations of a column; a flat likelihood suggests far more


def link_of(problem: Problem, columns: Array, beta: Array) -> Array:
    link = linear_predictor(problem, columns, beta)
    return link + problem.offset if problem.offset.size else link


class Anchor(NamedTuple):
    """A fit that lines start from."""

    link: Array  # of each row, with its offset
    variance: Array
    overfit: float  # the share of that variance that a coefficient takes up
    inflation: float  # of a score's variance, over the information at this fit
    reduces_bias: bool  # whether it is Firth's fit by choice, and not for want of another

    @classmethod
    def of(cls, regression: Regression, estimate: Estimate, reduces_bias: bool) -> Anchor:
        problem = regression.problem
        link = link_of(problem, estimate.columns, estimate.beta)
        variance = evaluate(problem, estimate.columns, estimate.beta).variance
        overfit = regression.family.overfit(regression.observations, variance)
        share = 0.0 if estimate.firth else min(overfit * estimate.columns.size, _MOST_OVERFIT)
        return cls(link, variance, overfit, 1 / (1 - share), estimate.firth and reduces_bias)


@dataclass(frozen=True, eq=False)
class Plane:
    """The likelihood as some coefficients move, from their values at an anchor.

    With one coefficient it is a line, and gives an interval too.
    """

    problem: Problem  # Column 0 is idle, since Cox's model gives that one no score.
    start: Array
    inflation: float
    tilted: bool  # so as to peak at the anchor, as Firth's penalty has it

    @property
    def _columns(self) -> Array:
        return np.arange(self.start.size + 1)

    @cached_property
    def _tilt(self) -> Array:
        origin = np.zeros(self.start.size + 1)
        return evaluate(self.problem, self._columns, origin).score if self.tilted else origin

    def _at(self, move: Array) -> Evaluation:
        point = evaluate(self.problem, self._columns, move)
        return point._replace(loss=point.loss + self._tilt @ move, score=point.score - self._tilt)

    @cached_property
    def _peak(self) -> Array:
        origin = np.zeros(self.start.size + 1)
        if self.tilted:
            return origin
        return maximize(self.problem, self._columns, origin, tolerance=_TOLERANCE).beta

    @cached_property
    def _at_peak(self) -> Evaluation:
        return self._at(self._peak)

    @property
    def estimate(self) -> float:
        return float(self.start[0] + self._peak[1])

    @property
    def distance_from_zero(self) -> float:
        """The most that any row's link differs between the anchor and coefficients of 0."""
        return self._longest_shift(self.start)

    @property
    def distance_from_peak(self) -> float:
        """The same, between the anchor and the estimates."""
        return self._longest_shift(self._peak[1:])

    def _longest_shift(self, move: Array) -> float:
        return float(np.abs(move @ self.problem.wide[1:]).max())

    @cached_property
    def _information(self) -> float:
        return float(information(self.problem, self._columns, self._at_peak.variance)[1, 1])

    @cached_property
    def _lumpiness(self) -> float:
        """About the chance of the very outcome seen, if the estimate were the truth.

        It is near 1 where a row or two hold all the information.
        """
        step = float(np.abs(self.problem.wide[1]).max())
        chance = step / math.sqrt(step**2 + 2 * math.pi * max(self._information, 0.0))
        return chance * (2 if self.problem.censored else 1)  # Times have two tails, and no lumps.

    @cached_property
    def statistic(self) -> float:
        """For coefficients of 0. Sparse levels inflate the ratio or the score, but seldom both."""
        null = self._at(np.append(0.0, -self.start))
        statistic = 2 * (null.loss - self._at_peak.loss)
        if self.start.size > 1:
            inverse = inverse_of(information(self.problem, self._columns, null.variance))
            statistic = min(statistic, null.score @ inverse @ null.score)
        return max(statistic, 0.0) / self.inflation

    @property
    def p_value(self) -> float:
        """Never under the chance of the very outcome seen, as an exact test's would not be."""
        p = float(chdtrc(self.start.size, self.statistic))
        if self.start.size > 1:
            return p
        return min(max(p, self._lumpiness * math.exp(-self.statistic / 2)), 1.0)

    def limit(self, side: float, alpha: float) -> float:
        """The last value on that side whose p-value would be at least `alpha`."""
        critical = max(float(chdtri(1, alpha)), 2 * math.log(self._lumpiness / alpha))

        def rise_at(distance: float) -> tuple[float, float]:
            point = self._at(self._peak + np.array([0, side * distance]))
            return point.loss - self._at_peak.loss, -side * point.score[1]

        spread = 1 / math.sqrt(max(self._information, _WIDEST_START**-2))
        distance = distance_to(math.sqrt(critical * self.inflation), spread, rise_at)
        return self.estimate + side * (math.inf if math.isnan(distance) else distance)


@dataclass(frozen=True, eq=False)
class Planes:
    """Through one anchor, among some independent columns of a problem."""

    problem: Problem
    columns: Array
    anchor: Anchor
    beta: Array  # the anchor's coefficients for those columns
    running_off: Array  # flags those that only Firth's penalty keeps finite
    passed_over: Array  # flags those that a selection found no use for; none is to be tested

    @cached_property
    def _hessian(self) -> Array:
        return information(self.problem, self.columns, self.anchor.variance)

    @cached_property
    def _inverse(self) -> Array:
        """A column that was passed over has, a priori, an effect of the size that can be missed."""
        inverse = inverse_of(self._hessian)
        variances = _MISSABLE**2 * inverse.diagonal()
        doubtful = self.passed_over & (variances > 0)
        if not doubtful.any():
            return inverse
        return inverse_of(self._hessian + np.diag(doubtful / np.where(doubtful, variances, 1)))

    @property
    def informed(self) -> Array:
        """In Cox's model a column may vary only between strata."""
        return self._inverse.diagonal() > 0

    def runs_off(self, place: int, side: float) -> bool:
        """Whether the column alone separates the outcomes that way, so that no limit exists.

        The line would find one, since it goes on moving the other rows.
        """
        problem = self.problem
        values = side * dense(problem, self.columns[place : place + 1])[0]
        least, most = problem.mean_range
        return bool(values[problem.y < most].max() <= values[problem.y > least].min())

    def moving(self, places: Array) -> Plane:
        """The plane of the coefficients at these places in `columns`."""
        rows = self._inverse[places]
        directions = inverse_of(rows[:, places]) @ rows
        # The share of the information that lies in the rows, and not in that prior.
        in_rows = np.sum(directions @ self._hessian * rows) / places.size
        values = np.zeros((places.size + 1, self.anchor.link.size))
        for out, direction in zip(values[1:], directions / in_rows, strict=True):
            out[:] = linear_predictor(self.problem, self.columns, direction)
        problem = with_values(self.problem, values)._replace(
            offset=self.anchor.link, null_intercept=0.0, null_loss=math.inf
        )
        tilted = self.anchor.reduces_bias and not self.running_off[places].any()
        return Plane(problem, self.beta[places], self.anchor.inflation / in_rows, tilted)
