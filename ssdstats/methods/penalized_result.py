"""The result of `penalized`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.frame.uncentring import uncentred
from ssdstats.methods.by_term import values_of
from ssdstats.methods.cross_validation import Validated
from ssdstats.methods.tuning import Path
from ssdstats.numerics.criteria import CRITERIA, CRITERION_NAMES
from ssdstats.numerics.path import PathSolver
from ssdstats.numerics.sandwich import MOST_INVERTED, diverging, too_large_to_invert
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.notes import name_list
from ssdstats.report.result import Plots
from ssdstats.report.summary import Block

BY_FOLDS = {"cv": "cross-validation", "cv_1se": "cross-validation, within one standard error"}
TUNING_NAMES = CRITERION_NAMES | {"gcv": "GCV"} | BY_FOLDS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PenalizedResult(ModelResult):
    """The result of `penalized`. Plots: "path", "tuning", "forest"."""

    solutions: Path
    given_lams: Array | None
    index: int
    tune: str
    validated: Validated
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
        given = self.given_lams
        return self.solutions.lams * self.frame.regression.y_scale if given is None else given

    @property
    def lam(self) -> float:
        """The value of lam chosen."""
        return float(self._lams[self.index])

    @property
    def l1_ratio(self) -> float | None:
        """The elastic net's share of the lasso, as given or chosen; `path` is at that share."""
        return self.solutions.options.l1_ratio

    @cached_property
    def _path_table(self) -> pl.DataFrame:
        path = self.solutions
        regression = self.frame.regression
        effective = np.array(
            [
                np.nan if too_large_to_invert(path.solver, beta) else path.effective_df(i)
                for i, beta in enumerate(path.trace.beta)
            ]
        )
        table = {
            "lam": self._lams,
            "df": path.df - regression.family.censored,
            "deviance": regression.deviance(path.trace.loss),
            **{name: path.criterion(name) for name in CRITERIA},
            "gcv": path.gcv(effective),
            "cv": self.validated.mean,
            "cv_se": self.validated.error,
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
        return super()._figures() | {
            "penalty": self.solutions.options.penalty,
            "lam": self.lam,
            "tune": self.tune if self._was_tuned else pl.String,
            "iterations": self.solutions.trace.steps[self.index],
            "l1_ratio": np.nan if self.l1_ratio is None else float(self.l1_ratio),
        }

    @property
    def _was_tuned(self) -> bool:
        return self._lams.size > 1 or self.tune in BY_FOLDS

    def _blocks(self) -> Iterable[Block]:
        how = f", chosen by {TUNING_NAMES[self.tune]}" if self._was_tuned else ""
        mix = "" if self.l1_ratio is None else f" and l1_ratio = {self.l1_ratio:g}"
        verb = "Selected" if self.solver.penalty.selects else "Shrank"
        yield self._answer(f" at lam = {self.lam:.3g}{mix}{how}", verb)
        yield from self._model_blocks()
        estimate = self.estimate
        if estimate.firth:
            yield "The penalized solution diverges, so the selected terms were refitted without it."
        elif estimate.separating.size:
            yield (
                f"Separation by {listing(self._names(estimate.separating))}: only the penalty "
                "keeps these estimates finite, and the standard errors are model-based."
            )
        if not (estimate.covariance.known or self.solver.penalty.predicts):
            yield f"With over {MOST_INVERTED:,} columns, the model has no standard errors."
        terms = self.frame.basis.terms
        freed = self.solver.unpenalized
        among = self.solver.among
        if freed is not None:
            yield name_list("Fitted without the penalty", self._names(terms[freed]))
        if among is not None:
            dropped = terms[self.solutions.entered[self.index] & ~among]
            yield name_list("On the path at this lam, but dropped", self._names(dropped))
        signs = values_of(self.frame, self.solutions.options.signs, 0.0)
        yield name_list("Held at 0 or above", self._names(np.flatnonzero(signs > 0)))
        yield name_list("Held at 0 or below", self._names(np.flatnonzero(signs < 0)))
        if self.solutions.saturated:
            yield (
                f"The path ends at lam = {self._lams[-1]:.3g}, where the model fits the data "
                "perfectly."
            )

    def _plots(self) -> Plots:
        def path(ax: Axes | None) -> Axes:
            beta = (
                self.frame.basis.spread(self.solutions.trace.beta)[:, 1:]
                * self.frame.regression.y_scale
            )
            names = self.frame.spec.names[1:]
            return plots.paths(
                ax, f"{self.label} path", "lam", self._lams, beta, names, choice=self.index
            )

        def tuning(ax: Axes | None) -> Axes:
            if self.tune in BY_FOLDS:
                name = "Held-out deviance per row"
                values = self.validated.mean
            elif self.tune == "gcv":
                name = "GCV"
                values = self.path["gcv"].to_numpy()
            else:
                name = TUNING_NAMES[self.tune]
                values = self.solutions.criterion(self.tune)
            known = ~np.isnan(values)
            curve = {"": (self._lams[known], values[known])}
            ax = plots.curves(ax, f"Tuning {self.label}", "lam", name, curve, marker=".")
            if self.tune in BY_FOLDS:
                error = self.validated.error
                ax.fill_between(
                    self._lams, values - error, values + error, color=plots.SKY, alpha=0.3
                )
            return plots.mark_choice(ax, self.lam, self._lams.min() > 0)

        return {"path": path, "tuning": tuning} | super()._plots()
