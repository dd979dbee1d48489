"""Generalized linear models, with Firth's fit where maximum likelihood has no answer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_choice
from ssdstats.frame.build import Keep, model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.methods.intervals import Intervals
from ssdstats.numerics.columns import column_values
from ssdstats.numerics.wald import wald_tests
from ssdstats.parallel import Run
from ssdstats.report import plots
from ssdstats.report.model import Model, mean_of
from ssdstats.report.model_result import RATIO_NAMES, ModelResult
from ssdstats.report.notes import coding_notes, naive_p_cautions
from ssdstats.report.numbers import counted, number, p_value, ratio
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MODEL_NAMES: dict[str | None, str] = {
    "binomial": "Logistic",
    "gaussian": "Linear",
    "poisson": "Poisson",
}


@dataclass(frozen=True)
class Glm:
    firth: bool | None = None
    interval: str | None = None
    alpha: float = 0.05

    def __post_init__(self) -> None:
        check_choice("firth", self.firth, (None, True, False))
        check_choice("interval", self.interval, (None, "wald", "profile"))
        check_between("alpha", self.alpha, 0, 1)

    def __call__(self, frame: ModelFrame, run: Run) -> "GlmResult":
        if self.firth and frame.family == "gaussian":
            raise SsdError("firth=True is for the binomial and Poisson families.")
        model = Model.fitted(frame, np.ones(frame.keep.size, bool), self.firth)
        return GlmResult(
            sample=frame.sample,
            chosen=model.terms,
            scores=wald_tests(frame.regression, model.estimate)[0],
            selector=self,
            origin=frame,
            model=model,
            cautions=model.cautions() + naive_p_cautions(frame.sample),
            run=run,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmResult(ModelResult):
    """The result of `glm`. Plots: "forest"."""

    selector: Glm
    run: Run
    method = "glm"

    @property
    def _title(self) -> str:
        return (
            f"{MODEL_NAMES[self.sample.family]} regression{' (Firth)' * self.model.estimate.firth}"
        )

    @property
    def selected_formula(self) -> str:
        """The formula fitted. It selects nothing, so it remembers only an earlier selection."""
        formula = super().selected_formula
        return formula if self.sample.earlier else str(formula)

    @cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self.model, self.selector.interval, self.selector.alpha, self.run)

    def _inference(self, standardized: bool) -> Array:
        if not self.model.estimate.converged:
            return super()._inference(standardized)
        return self._intervals.figures(standardized)

    def _test_terms(self, terms: Array) -> pl.DataFrame:
        owner = self.frame.regression.owner[self.model.estimate.columns]
        contained = {parent for t, parent in self.sample.formula.parents if self.chosen[t]}
        usable, labels = self.model.estimate.converged, self.sample.formula.labels
        rows = [
            (
                labels[t],
                int(np.sum(owner == t)),
                *(self._intervals.profile.ratio_test(owner == t) if usable else (None, None)),
            )
            for t in terms
            if t not in contained
        ]
        schema = {"term": str, "df": int, "statistic": float, "p_value": float}
        return pl.DataFrame(rows, schema, orient="row").fill_nan(None)

    def term_tests(self) -> pl.DataFrame:
        """A likelihood-ratio test of each whole term that no interaction contains, as R's drop1.

        The likelihood is penalized for a Firth fit. A linear model uses F = statistic / df.
        """
        return self._test_terms(np.flatnonzero(self.chosen))

    def to_statsmodels(self) -> Any:
        """The same model as fitted statsmodels GLM results, for its diagnostics."""
        if self.model.estimate.firth:
            raise SsdError("statsmodels has no Firth fit; pass firth=False for maximum likelihood.")
        import pandas
        import statsmodels.api as sm

        frame = self.frame
        store = replace(frame.encoding, centres=False).encode(frame.store, frame.gaps)
        columns = zip(self.model.names, self.model.columns, strict=True)
        matrix = pandas.DataFrame({name: column_values(store, j) for name, j in columns})
        family = getattr(sm.families, str(frame.family).title())()
        response = pandas.Series(frame.y, name=frame.response.name)
        glm = sm.GLM(response, matrix, family, freq_weights=frame.weights)
        return glm.fit(self.model.estimates()[0], use_t=frame.family == "gaussian")

    @property
    def _level(self) -> str:
        return f"{100 * (1 - self.selector.alpha):g}%"

    def _blocks(self) -> Iterable[Block]:
        model, ratio_name = self.model, RATIO_NAMES.get(self.sample.family)
        (estimate, error), (_, p, low, high) = model.estimates(), self._inference(False)

        def row(k: int) -> list[str]:
            ends = [ratio(end) if ratio_name else number(end) for end in (low[k], high[k])]
            effect = ["-" if np.isnan(p[k]) else " to ".join(ends)]
            if ratio_name:
                effect = [ratio(estimate[k]), *effect] if k else ["", ""]
            return [model.names[k], number(estimate[k]), number(error[k]), *effect, p_value(p[k])]

        yield f"{counted(len(self.selected), 'term')} fitted. {self._fit_line()}"
        headers = ["Term", "Estimate", "SE", *filter(None, [ratio_name]), f"{self._level} CI", "p"]
        yield Table.shortened("", headers, range(estimate.size), row, most=80)
        kind = "penalized likelihood" if model.estimate.firth else "likelihood"
        if self._intervals.too_large_to_profile:
            yield (
                "Intervals and p-values: Wald, from the unpenalized information, which is more "
                "cautious than these standard errors. interval='profile' is better, but slow at "
                "this size."
            )
            return
        usual = "t tests" if self.sample.family == "gaussian" else "Wald"
        how = f"profile {kind}" if self._intervals.profiled else usual
        yield f"Intervals and p-values: {how}."
        if biased := int(np.count_nonzero(self._intervals.material_bias(False)[1:])):
            yield (
                "With this many columns, maximum likelihood is biased. Intervals and p-values "
                f"allow for that in {counted(biased, 'estimate')}; firth=True corrects the "
                "estimates too."
            )
        widths = np.bincount(
            self.frame.regression.owner[model.columns][1:], minlength=self.chosen.size
        )
        tests = self._test_terms(np.flatnonzero(widths > 1)).rows()
        rows = [
            [term, str(df), number(statistic, 2), p_value(p)] for term, df, statistic, p in tests
        ]
        yield Table(f"Whole factors, by {kind} ratio", ["Term", "df", "Statistic", "p"], rows)
        yield self._dispersion_note()

    def _dispersion_note(self) -> str:
        frame, residual_df = self.frame, self.sample.n - self.model.places.size
        if frame.family != "poisson" or residual_df < 5:
            return ""
        mean = mean_of(self.model.link(frame.store, frame.gaps), frame.family)
        dispersion = frame.weights @ ((frame.y - mean) ** 2 / np.maximum(mean, 1e-12)) / residual_df
        if dispersion < 1.5:
            return ""
        return (
            f"The counts vary {number(dispersion, 1)} times as much as a Poisson model allows, so "
            "these standard errors are too small by a factor of about "
            f"{number(dispersion**0.5, 1)}."
        )

    def _notes(self) -> Iterable[str]:
        return *coding_notes(self.frame, with_aliases=False), *self._model_notes()

    def _plots(self) -> Plots:
        def forest(ax: "Axes | None") -> "Axes":
            low, high = self._inference(False)[2:, 1:]
            ratio_name = RATIO_NAMES.get(self.sample.family)
            return plots.forest(
                ax,
                f"{self._title}, with {self._level} intervals",
                ratio_name or "Estimate",
                self.model.names[1:],
                {"": (self.model.estimates()[0][1:], low, high)},
                bool(ratio_name),
            )

        return {"forest": forest}


def glm(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    firth: bool | None = None,
    interval: str | None = None,
    alpha: float = 0.05,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    missing: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> GlmResult:
    """Fit a logistic, linear or Poisson regression.

    If some outcomes can be predicted perfectly, maximum likelihood has no finite answer. The
    terms responsible are then named, and the fit is Firth's.

    Args:
        firth: True or False forces Firth's fit or maximum likelihood.
        interval: "wald", or "profile" for profile intervals and likelihood-ratio p-values. The
            default is "profile" for a Firth fit of up to 60 coefficients. Otherwise it is Wald's,
            widened where few events a column bias an estimate.
        alpha: Intervals have confidence 1 - alpha.

    >>> fit = ssd.glm("death ~ unconscious + ambulance_arrival", ssd.load_trauma())
    >>> fit.tidy(exponentiate=True)["term"].to_list()
    ['Intercept', 'unconscious', 'ambulance_arrival']
    """
    method, run = Glm(firth, interval, alpha), Run(None, n_jobs, progress)
    return announce(method(model_frame(formula, data, family, event, keep, weights, missing), run))
