"""One split of the rows: select on a part, then test and estimate on the rest."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.unpenalized import fit_terms
from ssdstats.numerics.aliasing import identified
from ssdstats.numerics.cautious import cautious_covariance, crowding, robust_covariance
from ssdstats.numerics.covariance import Covariance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.likelihood import fit
from ssdstats.numerics.newton import maximize, null_start
from ssdstats.numerics.profile import Profile
from ssdstats.numerics.reference import quantile, tail
from ssdstats.numerics.regression import Regression, evaluate
from ssdstats.numerics.wald import reaches, wald_tests
from ssdstats.parallel import Run
from ssdstats.report.result import Choice, Selector

SELECTING_SHARE = 0.4  # Selecting may be lenient, so testing gets more of the rows.
_ROWS_PER_TESTED_COLUMN, _ROWS_PER_COLUMN = 3, 10  # for a yes/no response, of the rarer outcome
_MOST_ADJUSTING = 100


class Split(NamedTuple):
    tested: Array  # terms
    p_values: Array  # times the number tested; 1 for the others
    intervals: dict[str, Array]  # by column: estimate, low and high end


def split(
    frame: ModelFrame, method: Selector, shown: Array, alpha: float, number: int, run: Run
) -> Split:
    """The `shown` terms get intervals, at the level that the median over splits needs."""
    order = frame.observations.units.shuffled(run.rng)
    picks = np.diff(np.floor(np.arange(order.size + 1) * SELECTING_SHARE)) > 0
    selecting, testing = (
        frame.reweighted(frame.observations.units.count(order[part])) for part in (picks, ~picks)
    )
    tested, terms = _tested_and_fitted(method(selecting, run), selecting, testing)
    estimate = fit_terms(testing, terms)
    if not estimate.converged:
        raise SsdError("The fit did not converge.")
    p = _p_values(testing.regression, estimate, tested, _directions(selecting, tested))
    intervals = _intervals(testing, estimate, terms & shown, alpha / 2)
    for t in np.flatnonzero(shown & ~terms):  # A term left out is estimated beside those chosen.
        only = np.arange(terms.size) == t
        columns = testing.regression.columns_of(terms | only)
        if columns.size + 1 < testing.n:
            intervals |= _intervals(testing, fit(testing.regression, columns), only, alpha / 2)
    return Split(tested, np.where(tested, np.minimum(p * tested.sum(), 1.0), 1.0), intervals)


def _tested_and_fitted(
    choice: Choice, selecting: ModelFrame, testing: ModelFrame
) -> tuple[Array, Array]:
    """The strongest chosen terms that the testing rows have room for, and those to adjust for.

    Runners-up join the model while rows allow, so that a term which the selection missed does
    not lend its effect to another.
    """
    basis = selecting.basis
    keep = selecting.keep
    room = testing.observations.scarcest[0]
    columns = np.arange(basis.columns.size)
    score = evaluate(basis.orthonormal, columns, null_start(basis.problem, columns.size)).score
    order = np.lexsort(
        (-basis.for_all_terms(basis.sizes(score)), -choice.scores, ~choice.chosen, ~keep)
    )
    used = np.empty(order.size)
    used[order] = testing.spec.widths[order].cumsum()
    tested = keep | (choice.chosen & (used <= max(room / _ROWS_PER_TESTED_COLUMN, 1)))
    return tested, tested | (used <= min(room / _ROWS_PER_COLUMN, _MOST_ADJUSTING))


def _directions(selecting: ModelFrame, terms: Array) -> Array:
    """The sign that each one-column term has in the selecting rows; 0 for any other."""
    regression = selecting.regression
    signs = np.zeros(terms.size)
    columns = regression.columns_of(terms)
    if 1 < columns.size < selecting.n:
        estimate = fit(regression, columns, firth=False)
        signs[regression.owner[estimate.columns[1:]]] = np.sign(estimate.beta[1:])
    return signs * (selecting.spec.widths == 1)


def _p_values(regression: Regression, estimate: Estimate, terms: Array, signs: Array) -> Array:
    """Likelihood-ratio tests, one-sided where the other rows have fixed the direction."""
    owner = regression.owner[estimate.columns]
    profile = Profile(regression, estimate)
    testable = np.intersect1d(owner[1:], np.flatnonzero(terms))
    p = np.ones(terms.size)
    floor = _second_opinion(regression, estimate, testable)
    for t in testable:
        own = owner == t
        ratio_p = np.nan_to_num(profile.ratio_test(own, estimate.aliased)[1], nan=1.0)
        # Without a true likelihood, the ratio only says whether the term can be tested.
        trusted = regression.observations.has_likelihood or ratio_p == 1
        p[t] = max(ratio_p if trusted else 0.0, floor[t])
        if signs[t] and own.sum() == 1:
            p[t] = p[t] / 2 if signs[t] * estimate.beta[own][0] > 0 else 1.0
    return p


def _second_opinion(regression: Regression, estimate: Estimate, terms: Array) -> Array:
    """P-values to be met as well, where the likelihood ratio alone can mislead.

    Variances may be unequal. Firth's penalty by itself can make rare levels without an event
    look significant, which the plain likelihood does not.
    """
    p = np.zeros(regression.keep.size)
    if not terms.size:
        return p
    exact = regression.observations.has_likelihood and estimate.dispersion.df == np.inf
    if not exact or (crowding(regression, estimate) > 1 and not estimate.firth):
        return wald_tests(regression, estimate, _covariances(regression, estimate)[-1])[1]
    if estimate.firth:
        problem = regression.problem
        columns = estimate.columns
        least = maximize(problem, columns).loss
        for t in terms:
            rest = columns[regression.owner[columns] != t]
            statistic = 2 * (maximize(problem, rest).loss - least) / estimate.dispersion.value
            p[t] = tail(statistic, columns.size - rest.size, np.inf)
    return p


def _covariances(regression: Regression, estimate: Estimate) -> list[Covariance]:
    """The last allows for a linear model's unequal errors."""
    covariances = [cautious_covariance(regression, estimate)]
    if regression.family.least_squares and not regression.observations.has_design:
        covariances.append(robust_covariance(regression, estimate))
    return covariances


def _intervals(
    testing: ModelFrame, estimate: Estimate, terms: Array, alpha: float
) -> dict[str, Array]:
    """Wald intervals on the data's scale. A main effect is at the means of its partners."""
    regression = testing.regression
    columns = estimate.columns
    covariances = _covariances(regression, estimate)
    errors = np.max([own.errors for own in covariances], axis=0)
    df = covariances[0].degrees_of_freedom(np.eye(columns.size))
    below, above = reaches(quantile(1 - alpha / 2, df), estimate.divergence) * errors
    figures = np.array([estimate.beta, estimate.beta - below, estimate.beta + above])
    figures *= regression.problem.scale[columns] * regression.y_scale
    wanted = np.append(terms, False)[regression.owner[columns]] & (errors > 0) & (df > 0)
    wanted &= identified(regression, columns, estimate.aliased)
    return {testing.spec.names[columns[k]]: figures[:, k] for k in np.flatnonzero(wanted)}
