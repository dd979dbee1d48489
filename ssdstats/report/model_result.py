"""Results that end in a model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_choice
from ssdstats.families.table import require
from ssdstats.frame.formula import columns_of
from ssdstats.frame.new_rows import read_new_rows
from ssdstats.frame.table import Header, as_table
from ssdstats.models.assembly import fitted_model, for_new_rows
from ssdstats.models.effects import Averages, Horizon, Uncertainty
from ssdstats.models.experiment import Experiment
from ssdstats.models.fitted import FittedModel
from ssdstats.models.model_file import FilePath
from ssdstats.models.outcome import Outcome
from ssdstats.models.settings import Settings, column_named
from ssdstats.numerics.concordance import concordance
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.proportional import proportionality_tests
from ssdstats.numerics.regression import with_intercept
from ssdstats.report.coefficients import is_curve
from ssdstats.report.effects import effect_plot, effect_table
from ssdstats.report.equation import equation
from ssdstats.report.experiment_plots import experiment_plots
from ssdstats.report.model_tables import (
    INFERENCE,
    baseline_table,
    caveat,
    coefficient_table,
    exponentiated,
    fit_line,
    model_forest,
)
from ssdstats.report.notes import (
    alias_column,
    aliases_of,
    coding_notes,
    dispersion_note,
    hazard_note,
    imputation_note,
    name_list,
    nested_terms,
    nesting_note,
)
from ssdstats.report.numbers import floats
from ssdstats.report.result import Plots, Selection, one_row
from ssdstats.report.saved_model import SavedModel
from ssdstats.report.summary import Block, Concern

_MOST_AVERAGED_ROWS = 10_000  # for each point of a curve


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelResult(Selection):
    """A selection with coefficients, which can predict.

    The plot "effect" shows the mean prediction along the column `term`. An experiment, in which no
    factor has over ten levels, also has "half_normal", "main_effects" and "interactions".
    """

    estimate: Estimate  # on `fitted_frame`

    @cached_property
    def model(self) -> FittedModel:
        return fitted_model(self.fitted_frame, self.estimate)

    @cached_property
    def _model_for_new_rows(self) -> FittedModel:
        return for_new_rows(self.model, self.fitted_frame)

    @property
    def converged(self) -> bool:
        """Whether the fit behind `coef` reached its solution."""
        return self.estimate.converged

    @property
    def coef(self) -> dict[str, float]:
        """Estimates by column on the data's own scale; 0 for a rejected column."""
        values = self.model.spread(self.model.estimates()[0], 0.0)
        return dict(zip(self.model.names, values.tolist(), strict=True))

    def predict(
        self, new: Any = None, type: str = "response", time: float | None = None
    ) -> pl.Series:
        """A prediction for each row of `new`, or of the data fitted; null if a value is missing.

        `type` is "response" (a probability or mean) or "link" (the linear predictor). In Cox's
        model the response is the hazard relative to a row at the means, and "risk" is the chance
        of the event by `time`.
        """
        if new is not None:
            return floats(type, self._model_for_new_rows.predict(new, type, time))
        observations = self.fitted_frame.observations
        values = self.model.on_scale(self._link, type, time, lambda: observations.stratum_labels)
        return floats(type, self._on_data(values))

    @property
    def _link(self) -> Array:
        frame = self.fitted_frame
        return self.model.link(frame.store, frame.gaps, frame.observations.offset)

    def baseline_hazard(self) -> pl.DataFrame:
        """Of Cox's model, for a row at the means: `stratum`, `time` and the cumulative `hazard`."""
        return baseline_table(self.model)

    def hazard_tests(self) -> pl.DataFrame:
        """For Cox's model, test whether each term's hazard ratio changes with time, as cox.zph.

        The last row, `GLOBAL`, tests all the terms at once.
        """
        return self._hazard_tests.clone()

    @cached_property
    def _hazard_tests(self) -> pl.DataFrame:
        require(self.model.family, lambda family: family.censored, "hazard_tests()")
        frame = self.fitted_frame
        owner = frame.regression.owner[self.estimate.columns]
        terms = np.unique(owner[1:]).tolist()
        groups = {frame.formula.labels[t]: np.flatnonzero(owner == t) for t in terms}
        groups |= {"GLOBAL": np.arange(1, owner.size)} if terms else {}
        statistics, p = proportionality_tests(frame.regression, self.estimate, [*groups.values()])
        table = {"term": [*groups], "df": [own.size for own in groups.values()]}
        return pl.DataFrame(table, {"term": str, "df": int}).with_columns(
            statistic=statistics, p_value=p
        )

    @cached_property
    def _concordance(self) -> float:
        return concordance(self._link, self.fitted_frame.observations)

    def _on_data(self, values: Array) -> Array:
        full = np.full(self.fitted_frame.data.height, np.nan)
        full[self.fitted_frame.rows] = values
        return full

    @property
    def _uncertainty(self) -> Uncertainty | None:
        """None after a selection, which the covariance ignores."""
        return None

    def _link_reaches(self, new: Any) -> Array:
        if self._uncertainty is None:
            raise SsdError(
                "interval=True needs a converged glm() whose terms were fixed beforehand, since "
                "an interval after a selection would be too short. Fit the selected terms to new "
                "rows, or use infer()."
            )
        if new is None:
            frame = self.fitted_frame
            return self._on_data(
                self._uncertainty.link_reaches(self.model, frame.store, frame.gaps)
            )
        model = self._model_for_new_rows
        rows = read_new_rows(Header(as_table(new)), model.spec)
        if not rows.incomplete.size:
            return np.empty(0)
        return self._uncertainty.link_reaches(model, rows.store, rows.gaps)

    def _averages(self, **options: Any) -> Averages:
        frame = self.fitted_frame
        own = frame.with_selection(self.model.terms)
        return Averages(self._model_for_new_rows, own, **options)

    def effect(
        self, variable: str, low: Any = None, high: Any = None, *, time: float | None = None
    ) -> pl.DataFrame:
        """Compare the mean prediction if every row had the value `high`, with that at `low`.

        By default those are the column's two levels, or its quartiles. A row per `measure`:
        "difference", "ratio", and for a risk "odds_ratio". Cox's model gives the hazard ratio, or
        with `time` compares the risks by then. After a selection the intervals are null.
        """
        frame = self.frame
        settings = Settings(frame, column_named(frame, variable))
        uncertainty = self._uncertainty
        horizon = None
        if time is not None:
            require(frame.family, lambda family: family.censored, "time=")
            check_between("time", time, 0, math.inf)
            regression = self.fitted_frame.regression
            horizon = Horizon.of(regression, self.estimate, time)
            # The baseline hazard's own error is known only for a simple sample.
            uncertainty = uncertainty if regression.observations.has_likelihood else None
        ends = settings.usual_pair(low, high)
        return effect_table(self._averages(horizon=horizon), settings.column, ends, uncertainty)

    def equation(self, digits: int = 8) -> str:
        """The whole prediction equation, with any knots, as assignments that R can run."""
        return equation(self.model, digits)

    def augment(self, new: Any = None, interval: bool = False) -> pl.DataFrame:
        """The data, or `new`, with `fitted` and `link`; for the data also `residual`.

        For a `glm`, `interval` adds `conf_low` and `conf_high`, for the mean and not for one
        outcome. Rows that the fit dropped hold nulls. A name already in use gains a leading dot.
        """
        check_choice("interval", interval, (True, False))
        frame = self.fitted_frame
        link = self.predict(new, "link").to_numpy()
        table = frame.data if new is None else as_table(new)
        added = {"fitted": frame.family.mean(link)}
        if interval:
            reaches = self._link_reaches(new)
            added["conf_low"] = frame.family.mean(link - reaches)
            added["conf_high"] = frame.family.mean(link + reaches)
        added["link"] = link
        if new is None:
            added["residual"] = self._on_data(
                frame.y - self.model.expected(self._link, frame.observations)
            )
        for name, values in added.items():
            while name in table.columns:
                name = "." + name
            table = table.hstack([floats(name, values)])
        return table

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, for `load_model`. The file holds no row of data."""
        tables = {
            "tidy": self._coefficient_table(standardized=False),
            "standardized": self._coefficient_table(standardized=True),
            "glance": one_row(ModelResult._figures(self)),
        }
        losses = self.sample.cautions  # They need no warning each time that it is loaded.
        saved = SavedModel(
            model=self._model_for_new_rows,
            title=self._title,
            selected=self.selected,
            selected_formula=str(self.selected_formula),
            coefficients=self.coef,
            tables=tables,
            alpha=self._alpha,
            outcome=Outcome.of(self.fitted_frame),
            notes=tuple(str(note) for note in (*losses, *self._footer()) if note),
            cautions=tuple(caution for caution in self.cautions if caution not in losses),
        )
        saved.save(path)

    def _coefficient_table(self, standardized: bool) -> pl.DataFrame:
        return self.tidy(standardized=standardized)

    @property
    def _alpha(self) -> float | None:
        """Of the intervals, if there are any."""
        return None

    def _inference(self, standardized: bool) -> Array:
        """Statistic, p-value and interval, (4, the estimate's columns): unknown after selection."""
        return np.full((len(INFERENCE), self.model.places.size), np.nan)

    def tidy(self, exponentiate: bool = False, standardized: bool = False) -> pl.DataFrame:
        """A row per column of the model; `factor` is the formula term that it belongs to.

        `exponentiate` turns estimates and intervals into odds or rate ratios. `standardized`
        gives them per standard deviation of each column; a selector's interactions are then
        products of centred columns. With imputation, `missing_information` is the share of an
        estimate's variance that is due to it.
        """
        model = self.model
        estimate, error = model.estimates(standardized)
        figures = {"estimate": model.spread(estimate, 0.0), "std_error": model.spread(error)}
        inference = map(model.spread, self._inference(standardized))
        figures |= dict(zip(INFERENCE, inference, strict=True))
        owner = model.spec.owner[model.reported]
        labels = model.spec.formula.labels
        aliases = alias_column(labels, aliases_of(self.fitted_frame)).extend_constant(None, 1)
        table = pl.DataFrame(
            [
                pl.Series("term", model.names, pl.String),
                pl.Series("factor", [*labels, "Intercept"]).gather(owner),
                *(floats(name, values) for name, values in figures.items()),
                pl.Series("selected", with_intercept(self._chosen_in_model)[owner]),
                aliases.gather(owner).alias("aliased_with"),
            ]
        )
        if model.spec.imputes:
            shares = model.spread(model.missing_information(standardized))
            table = table.with_columns(floats("missing_information", shares))
        return exponentiated(table, model.family) if exponentiate else table

    @property
    def _chosen_in_model(self) -> Array:
        """A flag for each term of the model's frame. A parent may be fitted yet not selected."""
        return self.chosen

    def _figures(self) -> dict[str, Any]:
        own = {"concordance": self._concordance} if self.model.family.censored else {}
        return super()._figures() | self.model.figures | own

    def _model_blocks(self) -> Iterable[Block]:
        yield coefficient_table("", self.model)
        yield f"{fit_line(self.model)} {caveat(self.model)}"

    def _notes(self) -> Iterable[str]:
        return *coding_notes(self.frame, with_references=False), *self._model_notes()

    def _model_notes(self) -> Iterable[str]:
        frame = self.fitted_frame
        fitted = self.model.terms
        nested = nested_terms(frame, self._chosen_in_model)
        nested = {t: host for t, host in nested.items() if not fitted[t]}
        others = [j for j in self.estimate.aliased if frame.regression.owner[j] not in nested]
        has_errors = self.estimate.covariance.known
        if frame.family.censored and self.converged and has_errors:
            yield hazard_note(self._concordance, self._hazard_tests)
        if frame.has_gaps and has_errors:
            shares = np.zeros(frame.keep.size + 1)
            owner = self.model.spec.owner[self.model.reported[self.model.places]]
            np.maximum.at(shares, owner, self.model.missing_information())
            yield imputation_note(frame, shares[:-1], fitted)
        yield nesting_note(frame, nested)
        heading = "Set aside as aliased (a combination of earlier columns)"
        yield Concern(name_list(heading, [frame.spec.names[j] for j in others]))
        yield dispersion_note(frame, self.estimate.dispersion.value, "Errors, tests and criteria")

    def _effect_plot(self, ax: Axes | None, term: str | None = None) -> Axes:
        frame = self.frame
        if term is None:  # A curve needs a picture the most.
            spec = self._model_for_new_rows.spec
            v = max(range(len(spec.formula.variables)), key=lambda v: is_curve(spec, v))
            term = columns_of(spec.formula.variables[v])[0]
        settings = Settings(frame, column_named(frame, term))
        averages = self._averages(most_rows=None if settings.levels else _MOST_AVERAGED_ROWS)
        return effect_plot(ax, averages, settings, self._uncertainty)

    def _forest_plot(self, ax: Axes | None) -> Axes:
        inference = None if self._alpha is None else self._inference(False)
        return model_forest(ax, self._title, self.model, inference, self._alpha)

    def _plots(self) -> Plots:
        kinds: Plots = {"forest": self._forest_plot}
        if self.model.terms.any():
            kinds["effect"] = self._effect_plot
        return kinds | experiment_plots(Experiment.of(self.fitted_frame), self._chosen_in_model)
