"""The plots that experimenters read: half-normal, main effects and interactions."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.models.experiment import Experiment
from ssdstats.numerics.ties import strongest_first
from ssdstats.report.notes import mean_name
from ssdstats.report.plots import BLACK, BLUE, DASHES, GREY, PALETTE, canvas, legend, short
from ssdstats.report.result import Plots
from ssdstats.report.style import labelled

_MOST_NAMED = 12  # points, and main effects
_LEAST_NAMED = 3
_MOST_INTERACTIONS = 4
_GAP = 0.8  # between panels, in levels
_ROOM = 70  # characters that fit along the axis


def _half_normal(experiment: Experiment, chosen: Array, ax: Axes | None) -> Axes:
    frame = experiment.frame
    sizes = experiment.contrast_sizes(chosen | frame.keep)
    terms = np.flatnonzero(~np.isnan(sizes) & ~frame.keep)
    terms = terms[strongest_first(sizes[terms])]
    quantiles = ndtri(1 - (np.arange(terms.size) + 0.5) / (2 * terms.size))
    title = "Half-normal plot: active effects stand off the line"
    ax = canvas(ax, title, "Size of effect, on the coded scale", "Half-normal quantile")
    taken = chosen[terms]
    entries = {
        label: ax.plot(sizes[terms[flags]], quantiles[flags], "o", color=color, markersize=5)[0]
        for label, flags, color in (("selected", taken, BLUE), ("not selected", ~taken, GREY))
        if flags.any()
    }
    noise = sizes[terms] if taken.all() else sizes[terms[~taken]]
    if noise.size:
        ax.axline((0, 0), (np.median(noise), ndtri(0.75)), color=BLACK, linewidth=0.7, zorder=0)
    named = _LEAST_NAMED if taken.all() else max(taken.sum(), _LEAST_NAMED)
    for t, height in zip(terms[: min(named, _MOST_NAMED)], quantiles, strict=False):
        place: dict[str, Any] = {"xytext": (6, -3), "textcoords": "offset points"}
        ax.annotate(
            short(frame.formula.labels[t]),
            (sizes[t], height),
            fontsize=8,
            parse_math=False,
            **place,
        )
    ax.set_xlim(0, 1.15 * sizes[terms].max(initial=0) or 1)
    ax.set_ylim(0, 1.1 * quantiles.max(initial=1))
    legend(ax, entries if len(entries) > 1 else {}, loc="lower right")
    return ax


def _panels(ax: Axes, names: Sequence[str], levels: Sequence[Sequence[str]]) -> list[Array]:
    """Label a stretch of the axis for each name, and return where its levels go."""
    starts = np.cumsum([0, *(len(own) + _GAP for own in levels)])
    places = [start + np.arange(len(own)) for start, own in zip(starts, levels, strict=False)]
    labels = [short(label) for own in levels for label in own]
    is_crowded = max(map(len, labels)) * starts[-1] > _ROOM
    ax.set_xticks(
        np.concatenate(places), labels, fontsize=8, rotation=90 * is_crowded, parse_math=False
    )
    top = ax.secondary_xaxis("top")
    is_crowded = max(map(len, names)) * len(names) > 1.3 * _ROOM
    centres = [own.mean() for own in places]
    top.set_xticks(
        centres, map(short, names), fontsize=9, rotation=90 * is_crowded, parse_math=False
    )
    top.tick_params(length=0)
    top.spines["top"].set_visible(False)
    for start in starts[1:-1]:
        ax.axvline(start - (1 + _GAP) / 2, color="#EEEEEE", zorder=0)
    ax.set_xlim(-0.7, starts[-1] - _GAP - 0.3)
    return places


def _strongest_factors(experiment: Experiment, chosen: Array) -> tuple[list[int], set[int]]:
    """Those in a selected term come first, and are also returned as a set."""
    formula = experiment.frame.formula
    selected = {
        v
        for t in np.flatnonzero(chosen & ~experiment.frame.keep).tolist()
        for v in formula.terms[t]
    }
    spans = {v: np.ptp(experiment.mean_response(v)).round(12) for v in experiment.levels}
    return sorted(spans, key=lambda v: (v not in selected, -spans[v])), selected


def _main_effects(experiment: Experiment, chosen: Array, ax: Axes | None) -> Axes:
    order, selected = _strongest_factors(experiment, chosen)
    shown = order[:_MOST_NAMED]
    more = f" (strongest {len(shown)} of {len(order):,})" * (len(shown) < len(order))
    ax = canvas(
        ax, f"Main effects, with selected factors in blue{more}", "", mean_name(experiment.frame)
    )
    names = [experiment.frame.formula.variable_labels[v] for v in shown]
    places = _panels(ax, names, [experiment.levels[v].labels for v in shown])
    for v, own in zip(shown, places, strict=True):
        ax.plot(
            own,
            experiment.mean_response(v),
            "o-",
            color=BLUE if v in selected else GREY,
            markersize=4,
        )
    ax.axhline(experiment.frame.observations.mean, color=BLACK, linewidth=0.6, zorder=0)
    return ax


def _pairs(experiment: Experiment, chosen: Array) -> list[tuple[int, ...]]:
    """The selected interactions of two factors; if there is none, pairs of the strongest three."""
    terms = experiment.frame.formula.terms
    pairs = [t for t in np.flatnonzero(chosen).tolist() if len(terms[t]) == 2]
    pairs = [t for t in pairs if set(terms[t]) <= experiment.levels.keys()]
    if not pairs:
        return list(itertools.combinations(_strongest_factors(experiment, chosen)[0][:3], 2))
    sizes = np.nan_to_num(experiment.contrast_sizes(chosen)[pairs])
    return [terms[pairs[k]] for k in strongest_first(sizes)[:_MOST_INTERACTIONS]]


def _interactions(experiment: Experiment, chosen: Array, ax: Axes | None) -> Axes:
    title = "Interactions: without one, lines are parallel"
    ax = canvas(ax, title, "", mean_name(experiment.frame))
    names = list(map(labelled, experiment.frame.formula.variable_labels))
    levels = experiment.levels
    pairs = _pairs(experiment, chosen)
    places = _panels(
        ax, [f"{names[a]}, by {names[b]}" for a, b in pairs], [levels[a].labels for a, _ in pairs]
    )
    seconds = list(dict.fromkeys(b for _, b in pairs))
    entries = {}
    for (a, b), own in zip(pairs, places, strict=True):
        marker = "os^D"[seconds.index(b)]
        for k, means in enumerate(experiment.mean_response(b, a)):
            style: dict[str, Any] = {
                "color": PALETTE[k % len(PALETTE)],
                "linestyle": DASHES[k % len(DASHES)],
            }
            (line,) = ax.plot(own, means, marker=marker, markersize=5, **style)
            entries[f"{names[b]} = {levels[b].labels[k]}"] = line
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def experiment_plots(experiment: Experiment | None, chosen: Array) -> Plots:
    if experiment is None:
        return {}
    kinds = {"half_normal": _half_normal, "main_effects": _main_effects}
    if len(experiment.levels) > 1:
        kinds["interactions"] = _interactions
    return {kind: partial(draw, experiment, chosen) for kind, draw in kinds.items()}
