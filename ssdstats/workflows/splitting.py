"""Repeated sample splitting: select on a part of the rows, and test and estimate on the rest."""

from functools import partial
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
from ssdstats.numerics.reference import tail
from ssdstats.numerics.regression import Regression, evaluate
from ssdstats.numerics.wald import wald_tests, widest_intervals
from ssdstats.parallel import Run
from ssdstats.report.notes import aliases_of
from ssdstats.report.result import Choice, Selector
from ssdstats.workflows.inferred import Inferred
from ssdstats.workflows.repeats import repeat

SELECTING_SHARE = 0.4  # Selecting may be lenient, so testing gets more of the rows.
_ROWS_PER_TESTED_COLUMN, _ROWS_PER_COLUMN = 3, 10  # for a yes/no response, of the rarer outcome
_MOST_ADJUSTING = 100
MOST_INTERVALS = 100  # Among more terms, only the selected ones get any.


class Split(NamedTuple):
    tested: Array  # terms
    p_values: Array  # 1 for the others
    intervals: dict[str, Array]  # by column: estimate, low and high end, and p-value


def by_splitting(
    frame: ModelFrame, method: Selector, found: Array, alpha: float, replicates: int, run: Run
) -> Inferred:
    """`found` flags the terms that the method selected on all the rows."""
    first_alias = aliases_of(frame)
    has_alias = np.bincount(first_alias)[first_alias] > 1  # Either might be the cause.
    shown = (found | frame.keep | (found.size <= MOST_INTERVALS)) & ~has_alias
    if shown.size > MOST_INTERVALS:  # Benjamini and Yekutieli's level for picked intervals
        alpha *= max(int(shown.sum()), 1) / shown.size
    task = partial(_split, frame, method, shown, alpha)
    repeats = repeat(task, range(replicates), "Splitting", run)
    splits = repeats.outcomes

    figures = np.full((4, frame.spec.owner.size), np.nan)
    for j in np.flatnonzero(np.append(shown, False)[frame.spec.owner]):
        figures[:, j] = _pooled_interval(splits, frame.spec.names[j], replicates)
    tested = np.array([own.tested for own in splits])
    p = np.where(has_alias, 1.0, [own.p_values for own in splits])
    searched = np.maximum(np.sum(tested & ~frame.keep, axis=1, keepdims=True), 1)
    return Inferred(
        figures=figures,
        term_p=_pooled_p_values(p, replicates),
        adjusted_p=_pooled_p_values(np.where(frame.keep, p, p * searched), replicates),
        frequency=tested.mean(axis=0),
        failed=repeats.failed,
        cautions=repeats.cautions,
    )


def _pooled_p_values(p: Array, replicates: int) -> Array:
    """Twice the median of valid p-values is valid. A failed split counts as no evidence."""
    p = np.vstack([p, np.ones((replicates - len(p), p.shape[1]))])
    return np.minimum(2 * np.quantile(p, 0.5, axis=0, method="inverted_cdf"), 1.0)


def _pooled_interval(splits: list[Split], column: str, replicates: int) -> Array:
    """The median estimate, ends and p-value. A split without an interval rules nothing out."""
    found = np.array([own.intervals[column] for own in splits if column in own.intervals])
    if 2 * len(found) <= replicates:
        return np.full(4, np.nan)
    estimate, low, high, p = found.T
    middle = np.median(estimate)

    def upper_median(values: Array) -> float:
        return float(np.sort(values)[replicates // 2])

    agreeing = np.where(estimate * middle > 0, p, 1.0)
    pooled_p = min(2 * upper_median(agreeing), 1.0)
    return np.array([middle, -upper_median(-low), upper_median(high), pooled_p])


def _split(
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
    return Split(tested, np.where(tested, p, 1.0), intervals)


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
    figures = widest_intervals(estimate, _covariances(regression, estimate), alpha)
    figures[:3] *= regression.problem.scale[columns] * regression.y_scale
    wanted = np.append(terms, False)[regression.owner[columns]] & np.isfinite(figures[1])
    wanted &= identified(regression, columns, estimate.aliased)
    return {testing.spec.names[columns[k]]: figures[:, k] for k in np.flatnonzero(wanted)}
