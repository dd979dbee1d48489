"""The kinds of plot that results are drawn with, in one colour-blind safe style."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LinearSegmentedColormap
lazy from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ssdstats.arrays import Array
from ssdstats.report.style import labelled

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#B8B8B8", "#222222"
PALETTE = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY, BLACK)
DASHES = ("-", "--", "-.", ":")
MOST_NAMES = 80
Z95 = 1.959964  # standard errors, either side of a 95% interval's centre
_FURTHEST_LOG_RATIO = np.log(1e6)


def short(name: str) -> str:
    name = " ".join(labelled(name).split())
    return name if len(name) <= 48 else f"{name[:26]}\u2026{name[-21:]}"


def canvas(ax: Axes | None, title: str, x: str, y: str = "", names: int = 0) -> Axes:
    """The axes to draw on; a new figure is tall enough for `names` rows."""
    if ax is None:
        height = max(1.6 + 0.17 * names, 3.0) if names else 4.8
        ax = pyplot.figure(figsize=(8, height), layout="constrained").add_subplot()
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def named_rows(ax: Axes | None, title: str, x: str, names: Sequence[str]) -> tuple[Axes, Array]:
    """Axes with a named row for each of the first MOST_NAMES names."""
    rows = np.arange(min(len(names), MOST_NAMES))
    more = f" (first {rows.size} of {len(names):,})" if rows.size < len(names) else ""
    ax = canvas(ax, title + more, x, names=max(rows.size, 1))
    ax.set_yticks(rows, [short(name) for name in names[: rows.size]], fontsize=8, parse_math=False)
    ax.set_ylim(max(rows.size, 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    if not names:
        ax.text(0.5, 0.5, "No terms to show", ha="center", transform=ax.transAxes)
    return ax, rows


def legend(ax: Axes, entries: Mapping[str, Any], **place: Any) -> None:
    if entries:
        labels = [" " + short(label) for label in entries]  # A leading "_" would hide one.
        for text in ax.legend(entries.values(), labels, fontsize=8, **place).get_texts():
            text.set_parse_math(False)


def ranked_bars(
    ax: Axes | None,
    title: str,
    x: str,
    names: Sequence[str],
    values: Array,
    chosen: Array,
    *,
    thresholds: Mapping[str, float] | None = None,
) -> Axes:
    order = np.argsort(-values, kind="stable")
    ax, rows = named_rows(ax, title, x, [names[i] for i in order])
    values, chosen = values[order[rows]], chosen[order[rows]]
    entries: dict[str, Any] = {
        label: ax.barh(rows[flags], values[flags], color=color, height=0.7)
        for label, flags, color in (("selected", chosen, BLUE), ("not selected", ~chosen, GREY))
        if flags.any()
    }
    for k, (label, value) in enumerate((thresholds or {}).items()):
        entries[label] = ax.axvline(
            value, color=PALETTE[1 + k], linestyle=DASHES[1 + k % 3], linewidth=1.2
        )
    legend(ax, entries, loc="lower right")
    return ax


def as_ratios(ax: Axes, direction: str) -> None:
    """Make that axis logarithmic, with plain numbers on it."""
    ax.set(**{f"{direction}scale": "log"})
    axis = ax.xaxis if direction == "x" else ax.yaxis
    low, high = ax.get_xlim() if direction == "x" else ax.get_ylim()
    if high / low < 1000:
        steps = (1, 2, 5) if high / low > 6 else (1, 1.2, 1.5, 2, 3, 4, 5, 6, 7, 8, 9)
        axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """At 0, 1 and so on."""
    angle = 90 if sum(map(len, names)) > 50 else 0
    ax.set_xticks(
        range(len(names)), map(short, names), fontsize=8, rotation=angle, parse_math=False
    )


def forest(
    ax: Axes | None,
    title: str,
    names: Sequence[str],
    series: Mapping[str, tuple[Array, Array, Array]],
    ratio_name: str | None,
    references: Array | None = None,
) -> Axes:
    """Estimates with their low and high ends, for one or more fits. NaN is not drawn.

    The rows flagged as `references` get an open mark at no effect.

    An interval without an end, or with one far beyond all meaning, ends in an arrow.
    """
    as_ratio = ratio_name is not None
    ax, rows = named_rows(ax, title, ratio_name or "Estimate", names)
    reach = _FURTHEST_LOG_RATIO if as_ratio else np.inf
    every = np.concatenate([[0.0], *(f[rows] for figures in series.values() for f in figures)])
    drawn = every[np.abs(every) < reach]
    margin = np.ptp(drawn) / 10 or 1.0
    least, most = drawn.min() - margin, drawn.max() + margin
    entries = {}
    for k, (label, figures) in enumerate(series.items()):
        cut = (np.clip(f[rows], least, most) for f in figures)
        middle, low, high = (np.exp(f) if as_ratio else f for f in cut)
        height = rows + 0.7 * ((k + 0.5) / len(series) - 0.5)
        color = PALETTE[k % len(PALETTE)]
        ax.hlines(height, low, high, color=color, linewidth=1.2)
        for end, runs_on, arrow in (
            (low, figures[1][rows] < least, "<"),
            (high, figures[2][rows] > most, ">"),
        ):
            if runs_on.any():
                ax.plot(end[runs_on], height[runs_on], arrow, color=color, markersize=4)
        (entries[label],) = ax.plot(middle, height, "os^Dv"[k % 5], color=color, markersize=4)
    ax.axvline(float(as_ratio), color=BLACK, linewidth=0.7)
    if references is not None and (heights := rows[references[rows]]).size:
        marks = np.full(heights.size, float(as_ratio))
        ax.plot(marks, heights, "o", color=BLACK, markerfacecolor="white", markersize=4)
    if as_ratio:
        if not names:
            ax.set_xlim(0.5, 2)
        as_ratios(ax, "x")
    ax.grid(axis="y", color="#EEEEEE")
    ax.set_axisbelow(True)
    legend(ax, entries if len(entries) > 1 else {}, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def grid(
    ax: Axes | None,
    title: str,
    x: str,
    names: Sequence[str],
    columns: Sequence[str],
    values: Array,
    *,
    scale: str = "",
    most: float = 1.0,
    signed: bool = False,
) -> Axes:
    """A cell for each name and column, darker for more, and blank for NaN. Negatives are red."""
    ax, rows = named_rows(ax, title, x, names)
    columns = columns[:MOST_NAMES]
    places = np.arange(len(columns))
    name_columns(ax, columns)
    ax.spines[:].set_visible(False)
    if rows.size and places.size:
        colours = ["#662506", RED, ORANGE] * signed + ["#EDEDED", SKY, BLUE, "#023858"]
        shades = LinearSegmentedColormap.from_list("ssdstats", colours)
        cells = ax.pcolormesh(
            np.append(places, places.size) - 0.5,
            np.append(rows, rows.size) - 0.5,
            values[: rows.size, : places.size],
            cmap=shades,
            vmin=-most * signed,
            vmax=most,
            edgecolor="white",
            linewidth=0.4,
        )
        if scale:
            ticks = MaxNLocator(5, integer=most > 1)
            ax.figure.colorbar(
                cells, ax=ax, label=scale, shrink=min(1, 20 / rows.size), ticks=ticks
            )
    return ax


def curves(
    ax: Axes | None,
    title: str,
    x: str,
    y: str,
    series: Mapping[str, tuple[Array, Array]],
    *,
    diagonal: bool = False,
    marker: str = "",
    line: bool = True,
) -> Axes:
    ax = canvas(ax, title, x, y)
    entries = {}
    for k, (label, points) in enumerate(series.items()):
        style = DASHES[k % len(DASHES)] if line else "none"
        color = PALETTE[k % len(PALETTE)]
        (entries[label],) = ax.plot(
            *points, linestyle=style, marker=marker, markersize=4, color=color
        )
    if diagonal:
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
    legend(ax, entries if len(entries) > 1 else {}, loc="lower right" if diagonal else "best")
    return ax


def mark_choice(ax: Axes, choice: float, log: bool) -> Axes:
    """For a curve over a tuning parameter: strong penalties on the left, the choice marked."""
    if log:
        ax.set_xscale("log")
    ax.axvline(choice, color=BLACK, linestyle=":", linewidth=1)
    ax.invert_xaxis()
    return ax


def paths(
    ax: Axes | None,
    title: str,
    x: str,
    at: Array,
    values: Array,
    names: Sequence[str],
    *,
    choice: int,
    log: bool = True,
) -> Axes:
    """A line for each column of `values`.

    The largest at the row `choice` are named; if it has none, those that are largest along the way.
    """
    ax = canvas(ax, title, x, "Standardized coefficient")
    sizes = np.abs(values[choice]) if values[choice].any() else np.abs(values).sum(axis=0)
    most = len(PALETTE) * (3 if values[choice].any() else 1)
    shown = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), most)]
    others = np.setdiff1d(np.flatnonzero(values.any(axis=0)), shown)
    marker = "o" if at.size == 1 else ""
    ax.plot(at, np.zeros(at.size), color=BLACK, linewidth=0.6)
    if others.size:
        ax.plot(at, values[:, others], color=GREY, linewidth=0.6, marker=marker)
    entries = {}
    for k, j in enumerate(shown):
        color = PALETTE[k % len(PALETTE)]
        dash = DASHES[k // len(PALETTE)]
        (entries[names[j]],) = ax.plot(
            at, values[:, j], linewidth=1.3, marker=marker, color=color, linestyle=dash
        )
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return mark_choice(ax, at[choice], log and at.min() > 0)
