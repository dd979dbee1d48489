"""Results side by side, on the same rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.formula import Formula
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.fitted import FittedModel
from ssdstats.models.unpenalized import model_of
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.model_tables import forest, forest_series, side_by_side, side_by_side_frame
from ssdstats.report.notes import coding_notes, describe_sample, name_list, names_of
from ssdstats.report.numbers import counted, number
from ssdstats.report.result import Plots, Result, Selection, announce, formula_of, one_row
from ssdstats.report.summary import Block, Table

_FIGURES = ("df", "log_likelihood", "deviance", "aic", "bic", "converged")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result):
    """The result of `compare`. Plots: "terms", "forest"."""

    results: dict[str, Selection]
    fitted: dict[str, FittedModel]
    notes: tuple[str, ...]

    @property
    def _title(self) -> str:
        return "Results compared"

    @property
    def _brief(self) -> str:
        return listing(self.results, 4)

    @property
    def _formulas(self) -> list[Formula]:
        return [result.sample.formula for result in self.results.values()]

    @property
    def _first(self) -> Selection:
        return next(iter(self.results.values()))

    @property
    def selected(self) -> tuple[str, ...]:
        """The terms that every result selects."""
        shared = set.intersection(*(set(result.selected) for result in self.results.values()))
        return tuple(term for term in self._first.selected if term in shared)

    @property
    def selected_formula(self) -> str:
        """A formula of the terms that every result selects."""
        first = self._first
        label = " and ".join(self.results)
        chosen = first.sample.formula.find_terms(self.selected, "")
        return formula_of(self, first.sample.formula, chosen, label, first._table)

    def tidy(self, standardized: bool = False) -> pl.DataFrame:
        """A row per model and column: `model`, `term`, `estimate`, `std_error`, `selected`."""
        return side_by_side_frame(self.fitted, standardized)

    @property
    def models(self) -> pl.DataFrame:
        """A row per model, with its size and fit on the shared rows."""
        return pl.concat(
            one_row(
                {
                    "model": label,
                    "n": self._first.fitted_frame.n,
                    "n_selected": len(self.results[label].selected),
                }
                | {name: value for name, value in model.figures.items() if name in _FIGURES}
            )
            for label, model in self.fitted.items()
        )

    def _figures(self) -> dict[str, Any]:
        models = self.models
        n = self._first.fitted_frame.n
        best = {
            f"best_{name}": models.sort(name, maintain_order=True)["model"][0]
            for name in ("aic", "bic")
        }
        return {"n": n, "n_models": models.height, "n_selected": len(self.selected)} | best

    def _blocks(self) -> Iterable[Block]:
        figures = self._figures()
        shared = self.selected
        yield (
            "All select "
            f"{counted(len(shared), 'term')}{f' ({names_of(shared, 20)})' if shared else ''}. "
            f"Least AIC: {figures['best_aic']}. Least BIC: {figures['best_bic']}."
        )
        rows = [
            [
                row["model"],
                str(row["n_selected"]),
                *(number(row[name], 1) for name in ("deviance", "aic", "bic")),
            ]
            for row in self.models.to_dicts()
        ]
        yield Table("", ["Model", "Terms", "Deviance", "AIC", "BIC"], rows)
        yield side_by_side(
            "Estimate (SE), on the data's own scale", self.fitted, standardized=False
        )
        yield "These figures ignore the selection; validate() tells how well each would predict."

    def _footer(self) -> Iterable[str]:
        frames = [result.fitted_frame for result in self.results.values()]
        coding = (
            note
            for frame in frames
            for note in (*frame.cautions, *frame.notes, *coding_notes(frame))
        )
        return describe_sample(frames[0].sample), *self.notes, *dict.fromkeys(coding)

    def _plots(self) -> Plots:
        def terms(ax: Axes | None) -> Axes:
            chosen = [set(result.selected) for result in self.results.values()]
            votes = Counter(term for result in self.results.values() for term in result.selected)
            names = [term for term, _ in votes.most_common()]
            cells = np.array([[0.7 * (name in own) for own in chosen] for name in names])
            return plots.grid(
                ax, "Terms selected by each result", "", names, list(self.results), cells
            )

        def estimates(ax: Axes | None) -> Axes:
            series = {label: forest_series(model, None) for label, model in self.fitted.items()}
            title = "Estimates; infer() gives intervals"
            return forest(ax, title, series, self._first.frame.family.ratio_name)

        return {"terms": terms, "forest": estimates}


def _labelled(results: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Selection]:
    everything = [*results, *named.values()]
    if not everything or not all(isinstance(result, Selection) for result in everything):
        raise SsdError(
            "compare takes the results of fits, screens or selections, as separate arguments."
        )
    labelled: dict[str, Selection] = {}
    for result in results:
        labels = (result.label + f" {k}" * (k > 1) for k in range(1, len(everything) + 1))
        labelled[next(label for label in labels if label not in labelled | named)] = result
    return labelled | named


def _shared_rows(frames: list[ModelFrame]) -> Array:
    rows = reduce(np.intersect1d, (frame.rows for frame in frames))

    def outcome(frame: ModelFrame) -> tuple[object, ...]:
        places = np.searchsorted(frame.rows, rows)
        time = frame.observations.time
        return (
            frame.family,
            frame.data.height,
            frame.y[places].tobytes(),
            frame.frequency[places].tobytes(),
            frame.observations.counts[places].tobytes(),
            None if time is None else time[places].tobytes(),
            frame.formula.strata,
            frame.held.roles.sampling_weights,
            frame.held.roles.cluster,
        )

    if not rows.size or len(set(map(outcome, frames))) > 1:
        raise SsdError(
            "These results cannot be compared on the same rows: they differ in the table, the "
            "response, the event, the family, the strata, the weights or the clusters."
        )
    return rows


@public
def compare(*results: Selection, **named: Selection) -> Comparison:
    """Set results side by side, with their estimates and fit on the same rows.

    A result that used more rows than the others is repeated on the rows that all share. One
    without coefficients, such as a screen, gets the unpenalized fit of its selected terms.
    Pass results by keyword to label them.

    >>> trauma = ssd.load_trauma()
    >>> both = ssd.compare(ssd.penalized("death ~ .", trauma), ssd.stepwise("death ~ .", trauma))
    >>> both.models["model"].to_list()
    ['SCAD', 'stepwise']
    """
    labelled = _labelled(results, named)
    rows = _shared_rows([result.fitted_frame for result in labelled.values()])
    repeated = [
        label for label, result in labelled.items() if result.fitted_frame.rows.size > rows.size
    ]
    labelled |= {label: labelled[label].on_rows(rows) for label in repeated}
    refitted = [label for label, result in labelled.items() if not isinstance(result, ModelResult)]
    fitted = {
        label: model_of(result, result.chosen, result.fitted_frame)
        for label, result in labelled.items()
    }
    notes = (
        name_list(f"Repeated on the {rows.size:,} rows that all results share", repeated),
        name_list("Shown by the unpenalized fit of the terms selected", refitted),
    )
    cautions = tuple(
        f"{label}: {caution}" for label, model in fitted.items() for caution in model.cautions
    )
    return announce(Comparison(results=labelled, fitted=fitted, notes=notes, cautions=cautions))
