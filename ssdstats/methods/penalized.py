"""Penalized regression: the lasso, SCAD, Hard, MCP, ridge and the elastic net."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import (
    SsdError,
    check_between,
    check_choice,
    check_count,
    listing,
    refuse_unused,
)
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.kernels.path import Trace
from ssdstats.methods.by_term import check_factors, check_signs, settled, settled_signs, values_of
from ssdstats.methods.cross_validation import MOST_FOLDS, Validated, cross_validate
from ssdstats.methods.penalized_result import BY_FOLDS, TUNING_NAMES, PenalizedResult
from ssdstats.methods.tuning import Path, PathOptions, trace_path
from ssdstats.models.assembly import aliased_terms, cautions_of
from ssdstats.numerics.criteria import AUTO
from ssdstats.numerics.design_effects import criterion_for
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.path import PathSolver, has_run_off
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.numerics.sandwich import penalized_estimate, shrunk_estimate, too_large_to_invert
from ssdstats.numerics.ties import first_least
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report.result import announce

_USUAL_FOLDS = 10
_MARGIN = 0.0025  # of the deviance, that each denser mix must gain; less is mostly chance


class _Tuned(NamedTuple):
    path: Path
    place: int  # on it
    tune: str
    validated: Validated
    cautions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Penalized(PathOptions):
    lam: float | Sequence[float] | Array | None = None
    tune: str | None = None
    folds: int | str | None = None

    def __post_init__(self) -> None:
        check_choice("penalty", self.penalty, PENALTIES)
        check_choice("tune", self.tune, (None, *TUNING_NAMES))
        check_choice("algorithm", self.algorithm, ("newton", "lqa"))
        check_choice("heredity", self.heredity, (True, False))
        check_factors(self.penalty_factor)
        check_signs(self.signs)
        self._check_mix()
        if self.algorithm == "lqa":
            refuse_unused("with algorithm='lqa'", signs=self.signs)
        if not self._has_choice:
            refuse_unused("with a single lam", tune=self.tune)
        if self._rule not in BY_FOLDS:
            refuse_unused("unless tune='cv' or 'cv_1se'", folds=self.folds)
        elif not isinstance(self.folds, str | None):
            check_count("folds", self.folds, 2, MOST_FOLDS)

    def _check_mix(self) -> None:
        penalty = PENALTIES[self.penalty]
        if not penalty.l1_ratios:
            refuse_unused("unless penalty='enet'", l1_ratio=self.l1_ratio)
        elif self.l1_ratio is not None:
            check_between("l1_ratio", self.l1_ratio, 0, 1, closed=True)
        elif self._rule not in BY_FOLDS:
            raise SsdError(
                f"Only cross-validation tunes l1_ratio. With tune={self.tune!r}, give it."
            )
        if self.tune in (AUTO, "ebic") and (self.l1_ratio == 0 or not penalty.selects):
            raise SsdError(
                f"tune={self.tune!r} charges for selecting terms, which ridge does not do. Use "
                "'cv', 'gcv', 'aic' or 'bic'."
            )

    @cached_property
    def lams(self) -> Array | None:
        if self.lam is None:
            return None
        lams = np.array(self.lam, ndmin=1)
        usable = lams.dtype.kind in "iuf" and lams.ndim == 1 and 0 < lams.size <= 10_000
        if not (
            usable and np.isfinite(lams).all() and lams.min() >= 0 and (lams[1:] < lams[:-1]).all()
        ):
            raise SsdError("lam must be a number from 0 up, or a decreasing sequence of them.")
        return lams.astype(float)

    @property
    def _l1_ratios(self) -> tuple[float | None, ...]:
        tried = PENALTIES[self.penalty].l1_ratios
        return tried if tried and self.l1_ratio is None else (self.l1_ratio,)

    @property
    def _has_choice(self) -> bool:
        return self.lams is None or self.lams.size > 1 or len(self._l1_ratios) > 1

    @property
    def _rule(self) -> str:
        if self.tune is not None:
            return self.tune
        return "cv" if PENALTIES[self.penalty].predicts and self._has_choice else AUTO

    def __call__(self, frame: ModelFrame, run: Run) -> PenalizedResult:
        selector, frame = self._settled(frame)
        path, index, tune, validated, cautions = selector._tuned(frame, run)
        solver, point = path.final_solution(index, tune, self._rule == AUTO)
        estimate = _estimate(frame, solver, path.lams[index], point)
        basis = frame.basis
        terms = basis.for_all_terms(path.terms_in(point.beta[0]) | basis.keep)
        ends_path = has_run_off(path.trace) & (self.lams is None)  # That is no failure.
        if failed := np.count_nonzero(~path.converged & ~ends_path):
            cautions += (f"The solver did not converge at {failed} value(s) of lam; see path.",)
        scores = path.entry_lams if solver.penalty.selects else basis.sizes(point.beta[0])
        return PenalizedResult(
            sample=frame.sample,
            chosen=terms & (frame.keep | ~aliased_terms(frame, estimate)),
            scores=basis.for_all_terms(scores) * frame.regression.y_scale,
            selector=selector,
            origin=frame,
            estimate=estimate,
            cautions=cautions_of(frame, estimate) + cautions,
            solutions=path,
            given_lams=self.lams,
            index=index,
            tune=tune,
            validated=validated,
            solver=solver,
        )

    def _settled(self, frame: ModelFrame) -> tuple[Penalized, ModelFrame]:
        """With the terms that its options name found. One that has no penalty is kept."""
        if self.penalty_factor is None and self.signs is None:
            return self, frame.centred
        factors = settled(frame, self.penalty_factor, "penalty_factor")
        free = values_of(frame, factors, 1.0) == 0
        if (free & ~frame.keep).any():
            frame = replace(frame, keep=frame.keep | free)
        frame = frame.centred
        return replace(self, penalty_factor=factors, signs=settled_signs(frame, self.signs)), frame

    def _tuned(self, frame: ModelFrame, run: Run) -> _Tuned:
        shared = PathOptions(*(getattr(self, field.name) for field in fields(PathOptions)))
        mixes = [replace(shared, l1_ratio=share) for share in self._l1_ratios]
        paths = [trace_path(frame, mix, self.lams, self.lams is None, run) for mix in mixes]
        rule = self._rule
        if rule not in BY_FOLDS:
            (path,) = paths
            rule = criterion_for(frame.basis).name if rule == AUTO else rule
            path, index = path.chosen_by(rule)
            return _Tuned(path, index, rule, Validated.unknown(path.lams.size))

        curves, cautions = cross_validate(paths, self.folds or _USUAL_FOLDS, run)
        means = [
            np.where(path.converged & ~np.isnan(curve.mean), curve.mean, np.inf)
            for path, curve in zip(paths, curves, strict=True)
        ]
        least = np.array([own.min() for own in means])
        best = first_least(least * (1 + _MARGIN * np.arange(least.size)))
        index = first_least(means[best])
        if rule == "cv_1se":
            index = int(np.argmax(means[best] <= means[best][index] + curves[best].error[index]))
        return _Tuned(paths[best], index, rule, curves[best], cautions)


def _estimate(frame: ModelFrame, solver: PathSolver, lam: float, point: Trace) -> Estimate:
    predicts = solver.penalty.predicts
    if not (predicts or too_large_to_invert(solver, point.beta[0])):
        return penalized_estimate(solver, lam, point)
    estimate = shrunk_estimate(solver, lam, point)
    if estimate.separating.size:
        names = listing(frame.formula.labels[t] for t in estimate.separating)
        advice = "Give a small penalty_factor in place of keep= or a lam of 0."
        if solver.penalty.concave:
            advice = "The model is too large for Firth's fit, so use penalty='lasso' or 'enet'."
        raise SsdError(
            f"Separation by {names}: with no penalty there, the estimates are infinite. {advice}"
        )
    return estimate


@public
def penalized(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    penalty: str = "scad",
    lam: float | Sequence[float] | Array | None = None,
    tune: str | None = None,
    l1_ratio: float | None = None,
    algorithm: str = "newton",
    folds: int | str | None = None,
    heredity: bool = True,
    penalty_factor: Mapping[str, float] | None = None,
    signs: Mapping[str, int] | None = None,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    missing: str | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> PenalizedResult:
    """Select terms, or predict, by penalized likelihood. Columns may outnumber rows.

    Minimizes -loglik / n plus the penalty on standardized columns, along a path of lam. Factors
    enter whole. The default gives a short model; to predict, use penalty="enet".

    Args:
        penalty: "scad" (a = 3.7), "lasso", "hard", "mcp" (gamma = 3), "ridge" or "enet".
        lam: A number, or a decreasing sequence that is fitted in full. By default, 100 values
            down from the empty model, and more if those end above the noise.
        tune: "auto", "bic", "ebic", "aic", "gcv", "cv", or "cv_1se" for the largest lam within
            a standard error of the best. The default is "cv" for ridge and the elastic net, and
            else "auto": BIC when rows are ample, and stricter as the columns near the rows.
        l1_ratio: The elastic net's share of the lasso, from 0 (ridge) to 1. By default
            cross-validation chooses among 0, 0.04, 0.15, 0.5 and 1.
        algorithm: "newton", or "lqa" for Fan and Li's local quadratic approximation.
        folds: Of cross-validation: a number, 10 by default, stratified by outcome; or a column
            whose levels are the folds.
        heredity: Whether an interaction brings its parents, and is penalized more than a main
            effect. A parent that the penalty would leave at zero is fitted without it.
        penalty_factor: Some terms' own multiples of lam, as in {"age": 0.5}. A 0 keeps the term.
        signs: +1 or -1 for each term whose coefficient is known to have that sign or be 0.

    >>> fit = ssd.penalized("death ~ .", ssd.load_trauma(), penalty="lasso")
    >>> "ambulance_arrival" in fit.selected, fit.path.height
    (True, 100)
    """
    method = Penalized(
        penalty=penalty,
        lam=lam,
        tune=tune,
        l1_ratio=l1_ratio,
        algorithm=algorithm,
        folds=folds,
        heredity=heredity,
        penalty_factor=penalty_factor,
        signs=signs,
    )
    run = Run(seed, n_jobs, progress)
    frame = model_frame(
        formula,
        data,
        family=family,
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        folds=folds if isinstance(folds, str) else None,
        dispersion=dispersion,
        missing=missing,
        seed=seed,
    )
    return announce(method(frame, run))
