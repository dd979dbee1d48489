"""Inference on all the rows, by double selection (Belloni, Chernozhukov and Hansen 2014).

Each term is tested beside those that predict the response and those that predict the term. To bias
it, a term that is left out would have to be missed by both searches, and so be weak in both. Where
the rows allow, nothing is left out. A term that had a part in the first search is tested once more,
against a fit without it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.numerics.adjusted_model import AdjustedModel, Finding, OutcomeFit
from ssdstats.numerics.confounders import Confounders
from ssdstats.numerics.design_effects import balanced_fit, design_effects
from ssdstats.numerics.dispersion import is_estimated
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.held_out import HeldOutFits
from ssdstats.numerics.independence import adjusted
from ssdstats.numerics.likelihood import MOST_COLUMNS, fit
from ssdstats.numerics.missed import MissedShare, posterior_of_sizes, search_df
from ssdstats.numerics.regression import Regression, Terms, dense, with_intercept
from ssdstats.numerics.wald import may_be_biased, wald_tests
from ssdstats.parallel import Run
from ssdstats.workflows.inferred import Inferred
from ssdstats.workflows.predictors import predictors_of_response

_AMPLE = 10  # events, or whatever else is scarcest, for each column of the full model
_ROWS_IF_KEPT = 2  # the same in rows, with at least one event
_MOST_NEIGHBOURS, _LEAST_NEIGHBOURS = 50, 3  # columns
_LACK_OF_FIT = 0.05  # a p-value
_CERTAIN = 0.001  # a p-value times the number of terms; no other term's luck got such a one chosen
_PROMISING, _BEYOND_LUCK = 0.01, 1e-12  # p-values, between which a second test is worth its time
_BATCH = 64  # terms a task
_WORTH_WORKERS = 5000  # rows or columns; with fewer, threads only wait on each other


def _in_full_model(model: AdjustedModel, terms: Sequence[int], run: Run) -> list[Finding]:
    return list(model.findings(terms))


def _of_predictors(run: Run, frame: ModelFrame) -> OutcomeFit:
    columns = frame.regression.columns_of(predictors_of_response(frame, run))
    return OutcomeFit(frame.regression, fit(frame.regression, columns))


def _outcome_model(
    frame: ModelFrame, model_of: Callable[[ModelFrame], OutcomeFit]
) -> tuple[ModelFrame, OutcomeFit]:
    """On the frame as it is, or with weights if it shows extra variation."""
    outcome = model_of(frame)
    if not outcome.estimate.converged:
        raise SsdError(
            "infer's model of the response did not converge; look for nearly collinear or extreme "
            "columns, or try method='split'."
        )
    if not (is_estimated(frame.regression) and outcome.estimate.dispersion.value > 1):
        return frame, outcome
    weights = 1 / balanced_fit(frame.filled_once.regression, outcome.estimate.columns)[1]
    frame = replace(frame, observations=replace(frame.observations, sampling_weight=weights))
    return frame, model_of(frame)


@dataclass(frozen=True, eq=False)
class _DoubleSelection:
    frame: ModelFrame
    predictors: Array  # flags the terms that every test is adjusted for
    outcome: OutcomeFit  # of as many of those as the rows can bear
    confounders: Confounders
    alpha: float

    @classmethod
    def of(cls, frame: ModelFrame, alpha: float, run: Run) -> _DoubleSelection:
        frame, outcome = _outcome_model(frame, partial(_of_predictors, run))
        predictors = frame.regression.terms_of(outcome.estimate.columns)
        outcome = outcome.unsaturated().tamed().blurred()
        return cls(frame, predictors, outcome, Confounders.of(frame.basis), alpha)

    @cached_property
    def _certain(self) -> Array:
        """The terms that any search would choose, and that a penalty would only blur."""
        frame = self.frame
        p = wald_tests(frame.regression, self.outcome.estimate)[1]
        return frame.formula.with_parents(frame.keep | (p * p.size < _CERTAIN))

    @cached_property
    def _held_out(self) -> HeldOutFits:
        return HeldOutFits.of(self.frame.basis, self._certain)

    def __call__(self, terms: Sequence[int], run: Run) -> list[Finding]:
        basis = self.frame.basis
        room = self.frame.observations.scarcest[0] // 2 - self.outcome.estimate.columns.size
        room = min(max(room, _LEAST_NEIGHBOURS), _MOST_NEIGHBOURS)
        places = np.searchsorted(basis.terms, terms).tolist()
        found: list[Finding] = []
        for term, others in zip(terms, self.confounders.neighbours(places, room), strict=True):
            run.check_interrupt()
            neighbours = basis.terms[others]
            model = self._model(term, neighbours)
            if model.source.size < basis.regression.most_coefficients:
                found += (self._retested(own, model, neighbours) for own in model.findings([term]))
        return found

    def _retested(self, finding: Finding, model: AdjustedModel, neighbours: Array) -> Finding:
        """Against a fit that the term did not help to choose.

        That test stands alone for single events. Where the variance has to be measured, only the
        first allows for all that it may depend on, so a term must pass both. Counts are spared,
        since a real term's own effect on the few largest would pass for their noise.
        """
        frame, term = self.frame, finding.term
        stands_alone = frame.observations.binary and self.outcome.has_known_variance
        is_in_doubt = self.predictors[term] or (stands_alone and finding.p < _PROMISING)
        is_spared = frame.keep[term] or frame.family.large_values_dominate
        if is_spared or not is_in_doubt:
            return finding
        # A likelihood ratio alone can be huge for an idle term that completes a separation.
        if finding.p < _BEYOND_LUCK and self._certain[term]:
            return finding
        needed = self._certain.copy()
        needed[[term, *neighbours]] = True
        plane = model.held_out(term, self._held_out, frame.formula.with_parents(needed))
        if plane is None:
            return finding
        if stands_alone:
            return finding.retested(plane.p_value, self.alpha)
        common, effects = design_effects(frame.basis)
        excess = 1.0 if effects is None else effects[term] / common
        p = float(chdtrc(finding.columns.size, plane.statistic / excess))
        return finding.retested(p, self.alpha) if p > finding.p else finding

    def allowing_for_missed(self, findings: list[Finding]) -> list[Finding]:
        """Stretch each interval's outer end, by what the terms left out took from its ratio.

        A term that the search found had luck on its side, which makes up for the doubt in that.
        """
        outcome = self.outcome
        if not (findings and outcome.anchor.overfit):
            return findings
        fitted = self.frame.regression.terms_of(outcome.estimate.columns)
        p = np.array([own.p for own in findings])
        df = np.array([own.columns.size for own in findings])
        is_left_out = ~fitted[[own.term for own in findings]]
        sizes = posterior_of_sizes(p, df)
        if_found = MissedShare.of(
            sizes[is_left_out], outcome.anchor.overfit * outcome.design_effect
        )
        searched = search_df(p, df, sizes, int(np.sum(~is_left_out)))
        if_left_out = if_found.plus(searched / self.frame.n)
        quantile = float(ndtri(1 - self.alpha / 2))
        for own in findings:
            estimate, low, high, _ = own.figures
            missed, reach = (if_found, 0.0) if fitted[own.term] else (if_left_out, quantile)
            low[:] = -missed.upper_end(-estimate, -low, reach)
            high[:] = missed.upper_end(estimate, high, reach)
        return findings

    def _model(self, term: int, neighbours: Array) -> AdjustedModel:
        """The components are one more term, and the first to go if the columns are dependent."""
        whole = self.frame.regression
        with_parents = self.frame.formula.with_parents
        flags = self.predictors.copy()
        flags[term] = True
        needed = with_parents(flags)
        flags = needed.copy()
        flags[neighbours] = True
        columns = whole.columns_of(with_parents(flags))
        # A prior on a factor's columns would depend on its coding.
        fixed = with_intercept(needed | (self.frame.spec.widths > 1))[whole.owner[columns]]
        components = self.confounders.components_without(
            int(np.searchsorted(self.frame.basis.terms, term))
        )
        terms, owner = np.unique(whole.owner[columns[1:]], return_inverse=True)
        values = np.concatenate([dense(whole.problem, columns), components])
        layout = Terms(
            owner=np.concatenate([[-1], owner, np.full(len(components), terms.size)]),
            keep=np.append(whole.keep[terms], False),
            degree=np.append(whole.degree[terms], whole.degree.max() + 1),
            computed=np.append(whole.computed[terms], False),
        )
        regression = whole.on_values(values, layout)
        source = np.append(columns, np.full(len(components), -1))
        passed_over = np.append(~fixed, np.zeros(len(components), bool))
        return AdjustedModel(regression, source, passed_over, self.outcome, self.alpha)


@dataclass(frozen=True, eq=False)
class _FullModel:
    """The model of all the terms. Deciding to use it may take the very fit that it needs."""

    frame: ModelFrame
    _fits: dict[tuple[Regression, bool | None], Estimate] = field(default_factory=dict)

    def _fit(self, regression: Regression, firth: bool | None) -> Estimate:
        if (regression, firth) not in self._fits:
            self._fits[regression, firth] = fit(regression, regression.varying, firth)
        return self._fits[regression, firth]

    def _outcome(self, frame: ModelFrame) -> OutcomeFit:
        """With few events a column, maximum likelihood would exaggerate every effect."""
        regression = frame.regression
        biased = may_be_biased(regression, regression.varying.size)
        return OutcomeFit(regression, self._fit(regression, biased or None), biased).tamed()

    def adjusted_model(self, alpha: float) -> AdjustedModel:
        _, outcome = _outcome_model(self.frame, self._outcome)
        regression = outcome.regression
        every = np.arange(regression.owner.size)
        return AdjustedModel(regression, every, np.zeros(every.size, bool), outcome, alpha)

    @property
    def _is_feasible(self) -> bool:
        frame = self.frame
        most = min(frame.observations.scarcest[0], frame.n / _ROWS_IF_KEPT, MOST_COLUMNS - 1)
        return frame.regression.varying.size - 1 <= most

    def serves(self) -> Array:
        """For each term. A kept one is worth some power, as weak confounders escape a search."""
        frame = self.frame
        is_ample = _AMPLE * (frame.regression.varying.size - 1) <= frame.observations.scarcest[0]
        return self._is_feasible & (frame.keep | is_ample)

    def outmatches(self, selection: _DoubleSelection) -> bool:
        """Among trials, whether the effects are too many for a search, and this model can serve.

        They pass for extra variation until nearly all are in the model, so a search can stop short.
        The odds ratios then shrink by more than the tests show, and idle terms stand in for real
        ones. The signs are more terms found than double selection's theory allows, or lack of fit.
        """
        frame = self.frame
        regression = frame.regression
        has_trials = is_estimated(regression) and frame.observations.trials is not None
        if not (has_trials and self._is_feasible):
            return False
        full = self._fit(regression, None)
        own = fit(regression, selection.outcome.estimate.columns)
        added = full.columns.size - own.columns.size
        if full.dispersion.value > 1 or added <= 0:
            return False
        if (own.columns.size - 1) ** 2 > frame.n:
            return True
        left = regression.residual_df(full.columns.size)
        dispersion = max(float(regression.deviance(full.loss)) / left, 1.0)
        statistic = regression.deviance(own.loss - full.loss) / (added * dispersion)
        return bool(fdtrc(added, left, statistic) < _LACK_OF_FIT)


def _batches(terms: Array) -> list[list[int]]:
    found = np.flatnonzero(terms).tolist()
    return [found[first : first + _BATCH] for first in range(0, len(found), _BATCH)]


def on_all_rows(frame: ModelFrame, alpha: float, adjust: str | None, run: Run) -> Inferred:
    regression = frame.regression
    varying = regression.terms_of(regression.varying)
    full_model = _FullModel(frame)
    in_full = varying & full_model.serves()
    if max(regression.problem.y.size, regression.varying.size) < _WORTH_WORKERS:
        run = replace(run, n_jobs=1)

    selection = _DoubleSelection.of(frame, alpha, run) if (varying & ~in_full).any() else None
    if selection is not None and full_model.outmatches(selection):
        selection, in_full = None, varying

    batches = []
    if in_full.any():
        task = partial(_in_full_model, full_model.adjusted_model(alpha))
        batches += run.map(task, _batches(in_full), "Testing", shared_memory=True)
    if selection is not None:
        found = run.map(selection, _batches(varying & ~in_full), "Testing", shared_memory=True)
        batches.append(selection.allowing_for_missed([own for batch in found for own in batch]))

    figures = np.full((4, regression.owner.size), np.nan)
    term_p = np.full(varying.size, np.nan)
    findings = [*batch for batch in batches]
    for finding in findings:
        figures[:, finding.columns] = finding.figures
        term_p[finding.term] = finding.p
    searched = ~frame.keep & ~np.isnan(term_p)
    adjusted_p = adjusted(term_p[None], searched[None], adjust)[0]
    return Inferred(
        figures=figures,
        term_p=term_p,
        adjusted_p=adjusted_p,
        full_model=in_full,
        trimmed=tuple(sorted(own.term for own in findings if own.is_trimmed)),
    )
