"""Results that end in a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.table import as_table
from ssdstats.report import plots
from ssdstats.report.model import Model, mean_of
from ssdstats.report.notes import (
    alias_column,
    coding_notes,
    name_list,
    nested_terms,
    nesting_note,
    twins,
    unit_note,
)
from ssdstats.report.numbers import floats, number, ratio, with_error
from ssdstats.report.result import Choice, Plots, Selection
from ssdstats.report.summary import Block, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RATIO_NAMES: dict[str | None, str] = {"binomial": "Odds ratio", "poisson": "Rate ratio"}
AFTER_SELECTION = (
    "Standard errors ignore the selection, so no p-values are shown; infer() gives valid ones."
)
_INFERENCE = ("statistic", "p_value", "conf_low", "conf_high")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelResult(Selection):
    """A selection with coefficients, which can predict."""

    model: Model

    @property
    def converged(self) -> bool:
        """Whether the fit behind `coef` reached its solution."""
        return self.model.estimate.converged

    @property
    def coef(self) -> dict[str, float]:
        """Estimates by column on the data's own scale; 0 for a rejected column."""
        values = self.model.spread(self.model.estimates()[0], 0.0)
        return dict(zip(self.model.names, values.tolist(), strict=True))

    def predict(self, new: Any = None, type: str = "response") -> pl.Series:
        """A prediction for each row of `new`, or of the data fitted; null if a value is missing.

        `type` is "response" (a probability or mean) or "link" (the linear predictor).
        """
        check_choice("type", type, ("response", "link"))
        frame = self.model.frame
        if new is None:
            link = self._on_data(self.model.link(frame.store, frame.gaps))
        else:
            link = self.model.link_for_table(new)
        return floats(type, link if type == "link" else mean_of(link, frame.family))

    def _on_data(self, values: Array) -> Array:
        full = np.full(self.model.frame.data.height, np.nan)
        full[self.model.frame.rows] = values
        return full

    def augment(self, new: Any = None) -> pl.DataFrame:
        """The data, or `new`, with `fitted` and `link`; for the data also `residual`.

        Rows that the fit dropped hold nulls. A name already in use gains a leading dot.
        """
        frame, link = self.model.frame, self.predict(new, "link").to_numpy()
        table = frame.data if new is None else as_table(new)
        added = {"fitted": mean_of(link, frame.family), "link": link}
        if new is None:
            added["residual"] = self._on_data(frame.y) - added["fitted"]
        for name, values in added.items():
            while name in table.columns:
                name = "." + name
            table = table.hstack([floats(name, values)])
        return table

    def _inference(self, standardized: bool) -> Array:
        """Statistic, p-value and interval, (4, the estimate's columns): unknown after selection."""
        return np.full((len(_INFERENCE), self.model.places.size), np.nan)

    def tidy(self, exponentiate: bool = False, standardized: bool = False) -> pl.DataFrame:
        """A row per column of the model; `factor` is the formula term that it belongs to.

        `exponentiate` turns estimates and intervals into odds or rate ratios. `standardized`
        gives them per standard deviation of each column; a selector's interactions are then
        products of centred columns.
        """
        model = self.model
        if exponentiate and model.frame.family == "gaussian":
            raise SsdError("exponentiate= gives odds or rate ratios; a Gaussian model has none.")
        estimate, error = model.estimates(standardized)
        figures = {"estimate": model.spread(estimate, 0.0), "std_error": model.spread(error)}
        figures |= dict(
            zip(_INFERENCE, map(model.spread, self._inference(standardized)), strict=True)
        )
        if exponentiate:
            with np.errstate(over="ignore"):
                figures |= {
                    name: np.exp(figures[name]) for name in ("estimate", "conf_low", "conf_high")
                }
        owner, labels = model.frame.regression.owner[model.columns], model.frame.formula.labels
        aliases = alias_column(labels, twins(model.frame)).extend_constant(None, 1)
        return pl.DataFrame(
            [
                pl.Series("term", model.names),
                pl.Series("factor", [*labels, "Intercept"]).gather(owner),
                *(floats(name, values) for name, values in figures.items()),
                pl.Series("selected", np.append(self._chosen_in_model, True)[owner]),
                aliases.gather(owner).alias("aliased_with"),
            ]
        )

    @property
    def _chosen_in_model(self) -> Array:
        """A flag for each term of the model's frame. A parent may be fitted yet not selected."""
        return self.chosen

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | self.model.figures()

    def _coefficients(self, caption: str = "Estimates, on the data's own scale") -> Table:
        model = self.model
        (estimate, error), ratio_name = model.estimates(), RATIO_NAMES.get(model.frame.family)

        def row(k: int) -> list[str]:
            ratios = [ratio(estimate[k]) if k else ""] if ratio_name else []
            return [model.names[model.places[k]], number(estimate[k]), number(error[k]), *ratios]

        headers = ["Term", "Estimate", "SE", *filter(None, [ratio_name])]
        return Table.shortened(caption, headers, range(estimate.size), row)

    def _fit_line(self) -> str:
        f = self.model.figures()
        deviance, null, aic, bic = (
            number(float(f[k]), 1) for k in ("deviance", "null_deviance", "aic", "bic")
        )
        return f"Deviance {deviance} (null {null}), AIC {aic}, BIC {bic}."

    def _model_blocks(self) -> Iterable[Block]:
        return self._coefficients(), f"{self._fit_line()} {AFTER_SELECTION}"

    def _notes(self) -> Iterable[str]:
        return *coding_notes(self.frame), *self._model_notes()

    def _model_notes(self) -> Iterable[str]:
        model, frame = self.model, self.model.frame
        nested = nested_terms(frame, self._chosen_in_model)
        nested = {t: host for t, host in nested.items() if not model.terms[t]}
        others = [j for j in model.estimate.aliased if frame.regression.owner[j] not in nested]
        yield nesting_note(frame, nested)
        yield name_list(
            "Set aside as aliased (a combination of earlier columns)",
            [frame.encoding.names[j] for j in others],
        )
        yield unit_note(frame, model.estimate.columns)

    def _plots(self) -> Plots:
        return {"forest": lambda ax: forest_of(ax, {self.label: self.model})}


def model_of(choice: Choice, frame: ModelFrame) -> Model:
    """A result's own model, or else the unpenalized fit of the terms chosen in `frame`."""
    return getattr(choice, "model", None) or Model.of_selection(frame, choice.chosen)


def _aligned(models: Mapping[str, Model], standardized: bool) -> tuple[list[str], Array]:
    """The columns in any model, and (models, 2, columns) estimates and errors, NaN where out."""
    own = [[model.names[k] for k in model.places] for model in models.values()]
    used = {name for names in own for name in names}
    order = [name for model in models.values() for name in model.names if name in used]
    place = {name: k for k, name in enumerate(dict.fromkeys(order))}
    figures = np.full((len(own), 2, len(place)), np.nan)
    for m, (model, names) in enumerate(zip(models.values(), own, strict=True)):
        figures[m][:, [place[name] for name in names]] = model.estimates(standardized)
    return list(place), figures


def side_by_side(
    caption: str, models: Mapping[str, Model], standardized: bool, footer: Iterable[list[str]] = ()
) -> Table:
    """Estimate (SE) for each model, in the layout of the trauma paper's tables."""
    names, figures = _aligned(models, standardized)

    def row(k: int) -> list[str]:
        return [
            names[k],
            *("0 (-)" if np.isnan(b) else with_error(b, e) for b, e in figures[:, :, k]),
        ]

    table = Table.shortened(caption, ["Term", *models], range(len(names)), row, most=70)
    return Table(caption, table.headers, [*table.rows, *footer], omitted=table.omitted)


def side_by_side_frame(models: Mapping[str, Model], standardized: bool) -> pl.DataFrame:
    names, figures = _aligned(models, standardized)
    return pl.DataFrame(
        [
            pl.Series("model", [label for label in models for _ in names], pl.String),
            pl.Series("term", names * len(models), pl.String),
            pl.Series("estimate", np.nan_to_num(figures[:, 0]).ravel()),
            floats("std_error", figures[:, 1].ravel()),
            pl.Series("selected", ~np.isnan(figures[:, 0]).ravel()),
        ]
    )


def forest_of(ax: "Axes | None", models: Mapping[str, Model]) -> "Axes":
    names, figures = _aligned(models, standardized=False)
    ratio_name = RATIO_NAMES.get(next(iter(models.values())).frame.family)
    series = {
        label: (b, b - e, b + e) for label, (b, e) in zip(models, figures[:, :, 1:], strict=True)
    }
    title = "Selected terms, with one standard error"
    return plots.forest(ax, title, ratio_name or "Estimate", names[1:], series, bool(ratio_name))
