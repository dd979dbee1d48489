"""The table and the plot of one column's effect on the mean prediction."""

from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.errors import SsdError
from ssdstats.models.effects import SCALES, Averages, Uncertainty, skewed_difference
from ssdstats.models.settings import Settings
from ssdstats.report import plots
from ssdstats.report.model_tables import confidence
from ssdstats.report.notes import mean_name
from ssdstats.report.style import labelled
from ssdstats.rows.cells import number_label

_MOST_RUG_MARKS = 1000


def _text(value: Any) -> str:
    return number_label(value) if isinstance(value, float) else str(value)


def effect_table(
    averages: Averages, column: str, ends: tuple[Any, Any], uncertainty: Uncertainty | None
) -> pl.DataFrame:
    if any(np.ndim(value) or value != value for value in ends):
        raise SsdError("low= and high= must each be one value of the column.")
    low, high = (averages.at(column, value) for value in ends)
    rows = []
    for measure in sorted(averages.measures, key=list(SCALES).index):
        scale = SCALES[measure]
        figures = high.on(scale).less(low.on(scale)).with_ends(uncertainty)
        if measure == "difference" and uncertainty and uncertainty.steady:
            figures = skewed_difference(low, high, uncertainty)
        rows.append((measure, *(figures if measure == "difference" else np.exp(figures)).tolist()))
    schema = {"measure": str, "estimate": float, "conf_low": float, "conf_high": float}
    return (
        pl.DataFrame(rows, schema, orient="row")
        .fill_nan(None)
        .with_columns(
            low=pl.lit(_text(ends[0])),
            high=pl.lit(_text(ends[1])),
            mean_low=low.value,
            mean_high=high.value,
        )
    )


def effect_plot(
    ax: Axes | None, averages: Averages, settings: Settings, uncertainty: Uncertainty | None
) -> Axes:
    """The mean response, or in Cox's model the hazard ratio to the reference or the median."""
    column, levels = settings.column, settings.levels
    grid = levels or settings.grid.tolist()
    scale = SCALES[averages.measures[-1]]
    means = [averages.at(column, value).on(scale) for value in grid]
    name = mean_name(averages.frame)
    if averages.model.family.censored:
        reference = levels[0] if levels else settings.median
        origin = averages.at(column, reference).on(scale)
        means = [mean.less(origin) for mean in means]
        name = f"Hazard ratio, against {_text(reference) if levels else format(reference, '.4g')}"
    middle, low, high = scale.back(np.array([mean.with_ends(uncertainty) for mean in means]).T)

    title = f"Effect of {plots.short(column)}, averaged over the rows"
    title += f", with {confidence(uncertainty.alpha)} intervals" if uncertainty else ""
    ax = plots.canvas(ax, title, labelled(column), name)
    if levels:
        places = np.arange(len(levels))
        ax.vlines(places, low, high, color=plots.BLUE)
        ax.plot(places, middle, "o", color=plots.BLUE)
        plots.name_columns(ax, list(map(_text, levels)))
        ax.set_xlim(-0.5, len(levels) - 0.5)
    else:
        ax.plot(grid, middle, color=plots.BLUE)
        ax.fill_between(grid, low, high, color=plots.SKY, alpha=0.3, linewidth=0)
        seen = np.unique(settings.values.numbers)
        seen = seen[(grid[0] <= seen) & (seen <= grid[-1])][:: seen.size // _MOST_RUG_MARKS + 1]
        ax.vlines(
            seen, 0, 0.02, color=plots.BLACK, linewidth=0.4, transform=ax.get_xaxis_transform()
        )
    if averages.model.family.censored:
        ax.axhline(1, color=plots.BLACK, linewidth=0.7)
        plots.as_ratios(ax, "y")
    return ax
