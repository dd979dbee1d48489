"""Tables and plots of coefficients, for one model or several side by side."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.family import Family
from ssdstats.families.table import require
from ssdstats.models.fitted import FittedModel
from ssdstats.report import plots
from ssdstats.report.numbers import floats, number, p_value, ratio, with_error
from ssdstats.report.summary import Table

INFERENCE = ("statistic", "p_value", "conf_low", "conf_high")
_MOST_TESTED_ROWS = 80


def caveat(model: FittedModel) -> str:
    """For a model that shows no p-values."""
    reason = "Standard errors ignore the selection, so no p-values are shown"
    if not model.covariance.known:
        reason = "The estimates are shrunk to predict well, so no errors are shown"
    return f"{reason}; infer() gives valid ones."


def exponentiated(table: pl.DataFrame, family: Family) -> pl.DataFrame:
    """Estimates and intervals as odds, rate or hazard ratios."""
    if family.ratio_name is None:
        kind = family.model_name.lower()
        raise SsdError(f"exponentiate= gives odds or rate ratios; a {kind} model has none.")
    return table.with_columns(pl.col("estimate", "conf_low", "conf_high").exp())


def estimates_table(caption: str, model: FittedModel) -> Table:
    estimate, error = model.estimates()
    ratio_name = model.family.ratio_name
    has_errors = model.covariance.known

    def row(k: int) -> list[str]:
        ratios = [ratio(estimate[k]) if k >= model.first_slope else ""] if ratio_name else []
        errors = [number(error[k])] * has_errors
        return [model.names[model.places[k]], number(estimate[k]), *errors, *ratios]

    headers = ["Term", "Estimate", *["SE"] * has_errors, *filter(None, [ratio_name])]
    return Table.shortened(caption, headers, range(estimate.size), row)


def baseline_table(model: FittedModel) -> pl.DataFrame:
    require(model.family, lambda family: family.censored, "baseline_hazard()")
    assert model.baseline is not None
    return pl.concat(
        pl.DataFrame(
            {"stratum": [label or None] * time.size, "time": time, "hazard": hazard},
            {"stratum": str, "time": float, "hazard": float},
        )
        for label, (time, hazard) in model.baseline.steps.items()
    )


def confidence(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def inference_table(model: FittedModel, inference: Array, alpha: float) -> Table:
    """`inference` holds the statistics, the p-values and the intervals' two ends."""
    estimate, error = model.estimates()
    _, p, low, high = inference
    ratio_name = model.family.ratio_name

    def row(k: int) -> list[str]:
        ends = [ratio(end) if ratio_name else number(end) for end in (low[k], high[k])]
        effect = ["-" if np.isnan(p[k]) else " to ".join(ends)]
        if ratio_name:
            effect = [ratio(estimate[k]), *effect] if k >= model.first_slope else ["", ""]
        return [model.names[k], number(estimate[k]), number(error[k]), *effect, p_value(p[k])]

    interval = f"{confidence(alpha)} CI"
    headers = ["Term", "Estimate", "SE", *filter(None, [ratio_name]), interval, "p"]
    return Table.shortened("", headers, range(estimate.size), row, _MOST_TESTED_ROWS)


def fit_line(model: FittedModel) -> str:
    deviance, null, aic, bic = (
        number(model.figures[name], 1) for name in ("deviance", "null_deviance", "aic", "bic")
    )
    return f"Deviance {deviance} (null {null}), AIC {aic}, BIC {bic}."


def interval_forest(
    ax: Axes | None, title: str, model: FittedModel, inference: Array, alpha: float
) -> Axes:
    slopes = slice(model.first_slope, None)
    low, high = inference[2:, slopes]
    series = {"": (model.estimates()[0][slopes], low, high)}
    title = f"{title}, with {confidence(alpha)} intervals"
    return plots.forest(ax, title, model.names[slopes], series, model.family.ratio_name)


def _aligned(models: Mapping[str, FittedModel], standardized: bool) -> tuple[list[str], Array]:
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
    caption: str,
    models: Mapping[str, FittedModel],
    standardized: bool,
    footer: Iterable[list[str]] = (),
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


def side_by_side_frame(models: Mapping[str, FittedModel], standardized: bool) -> pl.DataFrame:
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


def forest_of(ax: Axes | None, models: Mapping[str, FittedModel]) -> Axes:
    names, figures = _aligned(models, standardized=False)
    first = next(iter(models.values()))
    slopes = slice(first.first_slope, None)
    series = {
        label: (b, b - e, b + e)
        for label, (b, e) in zip(models, figures[:, :, slopes], strict=True)
    }
    title = "Selected terms, with one standard error"
    return plots.forest(ax, title, names[slopes], series, first.family.ratio_name)
