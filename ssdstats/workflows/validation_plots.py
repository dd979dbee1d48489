"""Pictures of predictions against outcomes: ROC, calibration and decision curves."""

from collections.abc import Mapping

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.models.calibration import calibration_curve
from ssdstats.numerics.metrics import ROC_GRID, net_benefit
from ssdstats.report import plots
from ssdstats.rows.quantiles import weighted_quantiles
from ssdstats.workflows.scoring import Scored

_BINS = 60
_BAR_HEIGHT = 0.12  # of the axes, for the tallest bar of the spread
_THRESHOLDS = 100
_HIGHEST_RISKS = 0.99  # the quantile at which a decision curve ends


def _by_time(sample: Scored) -> str:
    return "" if sample.horizon is None else f" by time {sample.horizon:g}"


def roc_plot(series: Mapping[str, list[Scored]], ax: Axes | None) -> Axes:
    curves = {}
    for label, samples in series.items():
        heights = [np.interp(ROC_GRID, *points) for own in samples if (points := own.roc())]
        curves[label] = np.append(0, ROC_GRID), np.append(0, np.mean(heights or [ROC_GRID], axis=0))
    return plots.curves(ax, "ROC curve", "1 - specificity", "Sensitivity", curves, diagonal=True)


def calibration_plot(samples: list[Scored], rows: int, ax: Axes | None) -> Axes:
    """`rows` is how many different ones the samples hold."""
    whole = Scored.pooled(samples)
    sample = whole.at_horizon()
    copies = whole.observations.n / rows
    curve = calibration_curve(sample.link, sample.observations, sample.family, copies)
    what = f"risk{_by_time(whole)}" if sample.family.takes_trials else "mean"
    title = "Calibration, with 95% intervals and the spread of predictions"
    ax = plots.canvas(ax, title, f"Predicted {what}", f"Observed {what}")
    ax.plot(curve.predicted, curve.observed, "-" if curve.is_smooth else "o", color=plots.BLUE)
    if curve.is_smooth:
        ax.fill_between(
            curve.predicted, curve.low, curve.high, color=plots.SKY, alpha=0.3, linewidth=0
        )
    else:
        ax.vlines(curve.predicted, curve.low, curve.high, color=plots.BLUE)
    least, most = curve.predicted[[0, -1]]
    margin = (most - least) / 25 or abs(most) / 25 or 1.0
    ax.axline((least, least), slope=1, color=plots.BLACK, linewidth=0.7, linestyle="--")
    span = least - margin, most + margin
    heights, edges = np.histogram(whole.risk, _BINS, span, weights=whole.observations.weights)
    heights = _BAR_HEIGHT * heights / heights.max()
    ax.stairs(
        heights, edges, fill=True, color=plots.GREY, transform=ax.get_xaxis_transform(), zorder=0
    )
    ax.set_xlim(*span)
    drawn = curve.observed if curve.is_smooth else [*curve.low, *curve.high]
    low, high = np.nanmin([*drawn, least]), np.nanmax([*drawn, most])
    room = (high - low) or margin
    ax.set_ylim(low - 0.2 * room, high + 0.15 * room)
    # The room below is for the spread, and no outcome can lie there.
    floor, ceiling = sample.family.mean_range
    ticks = [tick for tick in ax.get_yticks() if low - 0.2 * room <= tick <= high + 0.15 * room]
    ax.set_yticks([tick for tick in ticks if floor - 1e-9 <= tick <= ceiling + 1e-9])
    return ax


def decision_table(samples: list[Scored]) -> pl.DataFrame:
    sample = Scored.pooled(samples).at_horizon()
    observations = sample.observations
    (highest,) = weighted_quantiles(sample.risk, observations.weights, np.array([_HIGHEST_RISKS]))
    highest = min(max(highest, 2 * observations.mean), _HIGHEST_RISKS)
    thresholds = np.linspace(0, highest, _THRESHOLDS + 1)[1:]
    return pl.DataFrame(
        {
            "threshold": thresholds,
            "net_benefit": net_benefit(sample.risk, observations, thresholds),
            "treat_all": net_benefit(np.ones(sample.risk.size), observations, thresholds),
        }
    )


def decision_plot(samples: list[Scored], ax: Axes | None) -> Axes:
    thresholds, model, everyone = decision_table(samples).to_numpy().T
    series = {
        "Treat by the model": (thresholds, model),
        "Treat all": (thresholds, everyone),
        "Treat none": (thresholds, np.zeros(thresholds.size)),
    }
    x = f"Risk{_by_time(samples[0])} from which treatment is worth it"
    ax = plots.curves(ax, "Decision curve", x, "Net benefit, in true positives a row", series)
    top = max(model.max(), everyone.max(), 1e-3)
    ax.set_ylim(-0.2 * top, 1.1 * top)
    return ax
