"""Penalized regression: the lasso, SCAD, Hard and MCP."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, check_count, listing, refuse_unused
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.frame.uncentring import uncentred
from ssdstats.lazy import cached_property
from ssdstats.methods.cross_validation import cross_validate
from ssdstats.methods.tuning import Path, PathOptions, trace_path
from ssdstats.models.assembly import aliased_terms, cautions_of
from ssdstats.numerics.criteria import AUTO, CRITERIA, CRITERION_NAMES
from ssdstats.numerics.design_effects import criterion_for
from ssdstats.numerics.path import PathSolver
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.numerics.sandwich import diverging, penalized_estimate
from ssdstats.numerics.ties import first_least
from ssdstats.parallel import Run, Seed
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.notes import name_list
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TUNING_NAMES = CRITERION_NAMES | {"gcv": "GCV", "cv": "cross-validation"}


@dataclass(frozen=True)
class Penalized(PathOptions):
    lam: float | Sequence[float] | Array | None = None
    tune: str | None = None
    folds: int | None = None

    def __post_init__(self) -> None:
        check_choice("penalty", self.penalty, PENALTIES)
        check_choice("tune", self.tune, (None, *TUNING_NAMES))
        check_choice("algorithm", self.algorithm, ("newton", "lqa"))
        check_choice("heredity", self.heredity, (True, False))
        if self.tune != "cv":
            refuse_unused("unless tune='cv'", folds=self.folds)
        elif self.folds is not None:
            check_count("folds", self.folds, 2, 1000)
        if self.lams is not None and self.lams.size == 1:
            refuse_unused("with a single lam", tune=self.tune)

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

    def __call__(self, frame: ModelFrame, run: Run) -> "PenalizedResult":
        frame = frame.centred
        path = trace_path(frame, self, self.lams, self.lams is None, run)
        by_default = self.tune in (None, AUTO)
        tune = criterion_for(frame.basis).name if by_default else str(self.tune)
        validated = np.full((2, path.lams.size), np.nan)
        cautions: tuple[str, ...] = ()
        if tune == "gcv":
            index = path.best_by_gcv()
        elif tune == "cv":
            validated, cautions = cross_validate(path, self.folds or 10, run)
            index = first_least(np.where(path.converged, validated[0], np.inf))
        else:
            index = path.best_by(tune)
        solver, point = path.final_solution(index, tune, by_default)
        estimate = penalized_estimate(solver, path.lams[index], point)
        terms = path.terms_in(point.beta[0]) | frame.basis.keep
        if failed := np.count_nonzero(~path.converged):
            cautions += (f"The solver did not converge at {failed} value(s) of lam; see path.",)
        ever = path.terms.any(axis=0)
        entry = np.zeros(frame.basis.terms.size)
        entry[ever] = path.lams[path.terms[:, ever].argmax(axis=0)] * frame.regression.y_scale
        return PenalizedResult(
            sample=frame.sample,
            chosen=frame.basis.for_all_terms(terms)
            & (frame.keep | ~aliased_terms(frame, estimate)),
            scores=frame.basis.for_all_terms(entry),
            selector=self,
            origin=frame,
            estimate=estimate,
            cautions=cautions_of(frame, estimate) + cautions,
            solutions=path,
            index=index,
            tune=tune,
            validated=validated,
            solver=solver,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PenalizedResult(ModelResult):
    """The result of `penalized`. Plots: "path", "tuning", "forest"."""

    selector: Penalized
    solutions: Path
    index: int
    tune: str
    validated: Array
    solver: PathSolver  # of `coef`; it may have freed or dropped some of the path's terms
    method = "penalized"

    @property
    def label(self) -> str:
        return self.solver.penalty.label

    @property
    def _title(self) -> str:
        return f"Penalized regression ({self.label})"

    @cached_property
    def _lams(self) -> Array:
        given = self.selector.lams
        return self.solutions.lams * self.frame.regression.y_scale if given is None else given

    @property
    def lam(self) -> float:
        """The value of lam chosen."""
        return float(self._lams[self.index])

    @cached_property
    def _path_table(self) -> pl.DataFrame:
        path = self.solutions
        regression = self.frame.regression
        effective = np.array([path.effective_df(i) for i in range(path.lams.size)])
        table = {
            "lam": self._lams,
            "df": path.df - regression.family.censored,
            "deviance": regression.deviance(path.trace.loss),
            **{name: path.criterion(name) for name in CRITERIA},
            "gcv": path.gcv(effective),
            "cv": self.validated[0],
            "cv_se": self.validated[1],
            "effective_df": effective,
            "kkt": path.trace.violation * regression.y_scale,
            "iterations": path.trace.steps,
            "converged": path.converged,
            "diverging": diverging(path.solver, path.lams, path.trace),
        }
        return pl.DataFrame(table, nan_to_null=True)

    @property
    def path(self) -> pl.DataFrame:
        """A row per lam: `df` (the model's coefficients, the intercept too), deviance and criteria.

        `kkt` is the largest departure from the optimality conditions. `diverging` marks
        solutions that separation sends toward infinity.
        """
        return self._path_table.clone()

    def coef_path(self) -> pl.DataFrame:
        """`lam`, then the penalized coefficients on the data's own scale, named as in `coef`."""
        frame = self.frame
        raw = frame.regression.to_data_scale(frame.basis.spread(self.solutions.trace.beta))
        raw = uncentred(frame.spec, raw)
        names = ["lam", *("`lam`" if name == "lam" else name for name in self.model.names)]
        return pl.DataFrame(
            np.column_stack([self._lams, raw[:, self.model.reported]]), names, orient="row"
        )

    def _figures(self) -> dict[str, Any]:
        tune = self.tune if self._lams.size > 1 else pl.String
        own = {"penalty": self.selector.penalty, "lam": self.lam, "tune": tune}
        return super()._figures() | own | {"iterations": self.solutions.trace.steps[self.index]}

    def _blocks(self) -> Iterable[Block]:
        how = f", chosen by {TUNING_NAMES[self.tune]}" if self._lams.size > 1 else ""
        yield self._answer(f" at lam = {self.lam:.3g}{how}")
        yield from self._model_blocks()
        estimate = self.estimate
        if estimate.firth:
            yield "The penalized solution diverges, so the selected terms were refitted without it."
        elif estimate.separating.size:
            yield (
                f"Separation by {listing(self._names(estimate.separating))}: only the penalty "
                "keeps these estimates finite, and the standard errors are model-based."
            )
        terms = self.frame.basis.terms
        freed = self.solver.unpenalized
        among = self.solver.among
        if freed is not None:
            yield name_list("Fitted without the penalty", self._names(terms[freed]))
        if among is not None:
            dropped = terms[self.solutions.entered[self.index] & ~among]
            yield name_list("On the path at this lam, but dropped", self._names(dropped))
        if self.solutions.saturated:
            yield (
                f"The path ends at lam = {self._lams[-1]:.3g}, where the model fits the data "
                "perfectly."
            )

    def _plots(self) -> Plots:
        def path(ax: "Axes | None") -> "Axes":
            beta = (
                self.frame.basis.spread(self.solutions.trace.beta)[:, 1:]
                * self.frame.regression.y_scale
            )
            names = self.frame.spec.names[1:]
            return plots.paths(
                ax, f"{self.label} path", "lam", self._lams, beta, names, choice=self.index
            )

        def tuning(ax: "Axes | None") -> "Axes":
            if self.tune == "cv":
                name = "Held-out deviance per row"
                values = self.validated[0]
            elif self.tune == "gcv":
                name = "GCV"
                values = self.path["gcv"].to_numpy()
            else:
                name = TUNING_NAMES[self.tune]
                values = self.solutions.criterion(self.tune)
            known = ~np.isnan(values)
            curve = {"": (self._lams[known], values[known])}
            ax = plots.curves(ax, f"Tuning {self.label}", "lam", name, curve, marker=".")
            if self.tune == "cv":
                error = self.validated[1]
                ax.fill_between(
                    self._lams, values - error, values + error, color=plots.SKY, alpha=0.3
                )
            return plots.mark_choice(ax, self.lam, self._lams.min() > 0)

        return {"path": path, "tuning": tuning} | super()._plots()


def penalized(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    penalty: str = "scad",
    lam: float | Sequence[float] | Array | None = None,
    tune: str | None = None,
    algorithm: str = "newton",
    folds: int | None = None,
    heredity: bool = True,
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
    """Select terms by penalized likelihood. Columns may outnumber rows; factors enter whole.

    Minimizes -loglik / n plus the penalty on standardized columns, along a path of lam.

    Args:
        penalty: "scad" (a = 3.7), "lasso", "hard" or "mcp" (gamma = 3).
        lam: A number, or a decreasing sequence that is fitted in full. By default, 100 values
            down from the empty model, and more if those end above the noise.
        tune: "auto", "bic", "ebic", "aic", "gcv" or "cv". The default, "auto", is BIC when rows
            are ample, and grows stricter as the columns near the rows or pass them.
        algorithm: "newton", or "lqa" for Fan and Li's local quadratic approximation.
        folds: For tune="cv"; 10 by default, stratified by outcome.
        heredity: Whether an interaction brings its parents, and is penalized more than a main
            effect. A parent that the penalty would leave at zero is fitted without it.

    >>> fit = ssd.penalized("death ~ .", ssd.load_trauma(), penalty="lasso")
    >>> "ambulance_arrival" in fit.selected, fit.path.height
    (True, 100)
    """
    method = Penalized(
        penalty=penalty, lam=lam, tune=tune, algorithm=algorithm, folds=folds, heredity=heredity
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
        dispersion=dispersion,
        missing=missing,
        seed=seed,
    )
    return announce(method(frame, run))
