"""Tables and plots of coefficients, for one model or several side by side."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.family import Family
from ssdstats.families.table import require
from ssdstats.models.fitted import FittedModel
from ssdstats.report import plots
from ssdstats.report.coefficients import CURVE, REFERENCE, SLOPE, Line, lines_of
from ssdstats.report.numbers import floats, number, p_value, with_error, with_interval
from ssdstats.report.summary import Table

INFERENCE = ("statistic", "p_value", "conf_low", "conf_high")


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


def lines_of_model(model: FittedModel) -> list[Line]:
    """Their places are among the model's estimates."""
    return lines_of(model.spec, model.reported[model.places], model.signed)


def effect_cells(line: Line, figures: Array, ratio_name: str | None) -> list[str]:
    """From an estimate and any ends: it, or its ratio, and then any interval."""
    cells = 1 + (len(figures) > 1)
    if line.kind == REFERENCE:
        return ["reference", ""][:cells]
    if ratio_name and line.kind != SLOPE:
        return [""] * cells
    return with_interval(*figures[:, line.place] * line.multiple, as_ratio=bool(ratio_name))


def coefficient_table(
    caption: str, model: FittedModel, inference: Array | None = None, alpha: float = 0.0
) -> Table:
    """`inference` holds the statistics, the p-values and the intervals' two ends."""
    estimate, error = model.estimates()
    ratio_name = model.family.ratio_name
    figures = estimate[None] if inference is None else np.vstack([estimate, inference[2:]])
    lines = lines_of_model(model)
    has_errors = model.covariance.known

    def row(k: int) -> list[str]:
        line = lines[k]
        effect = effect_cells(line, figures, ratio_name)
        own = ["", ""]
        p = [""] * (inference is not None)
        if line.kind != REFERENCE:
            own = [number(values[line.place] * line.multiple) for values in (estimate, error)]
            p = [] if inference is None else [p_value(inference[1, line.place])]
        if not ratio_name:
            own[0] = effect.pop(0)
        return [line.label, *own[: 1 + has_errors], *effect, *p]

    headers = ["Term", "Estimate", *["SE"] * has_errors, *filter(None, [ratio_name])]
    headers += [] if inference is None else [f"{confidence(alpha)} CI", "p"]
    return Table.whole_in_documents(caption, headers, len(lines), row)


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


def fit_line(model: FittedModel) -> str:
    deviance, null, aic, bic = (
        number(model.figures[name], 1) for name in ("deviance", "null_deviance", "aic", "bic")
    )
    return f"Deviance {deviance} (null {null}), AIC {aic}, BIC {bic}."


def forest(
    ax: Axes | None,
    title: str,
    series: Mapping[str, tuple[Sequence[Line], Array]],
    ratio_name: str | None,
) -> Axes:
    """Each fit has lines, and its estimates with their two ends. Curves cannot be shown."""
    every = [line for lines, _ in series.values() for line in lines]
    shown = {line.label: line.kind for line in every if line.kind in (SLOPE, REFERENCE)}
    row = {label: k for k, label in enumerate(shown)}
    aligned = {}
    for name, (lines, figures) in series.items():
        own = np.full((3, len(row)), np.nan)
        for line in lines:
            if line.kind == SLOPE:
                own[:, row[line.label]] = figures[:, line.place] * line.multiple
        aligned[name] = own[0], own[1], own[2]
    references = np.array([kind == REFERENCE for kind in shown.values()], bool)
    ax = plots.forest(ax, title, list(shown), aligned, ratio_name, references)
    if any(line.kind == CURVE for line in every):
        ax.set_xlabel(f"{ax.get_xlabel()} (curves are left out)", parse_math=False)
    return ax


def forest_series(model: FittedModel, inference: Array | None) -> tuple[list[Line], Array]:
    estimate = model.estimates()[0]
    ends = np.full((2, estimate.size), np.nan) if inference is None else inference[2:]
    return lines_of_model(model), np.vstack([estimate, ends])


def model_forest(
    ax: Axes | None, title: str, model: FittedModel, inference: Array | None, alpha: float | None
) -> Axes:
    """After a selection no interval is valid, and none is drawn."""
    how = "; infer() gives intervals" if alpha is None else f", with {confidence(alpha)} intervals"
    return forest(ax, title + how, {"": forest_series(model, inference)}, model.family.ratio_name)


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
