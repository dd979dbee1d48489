"""Complementary-pairs stability selection (Shah and Samworth 2013)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_count
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.numerics.design_effects import design_effects
from ssdstats.numerics.ties import at_least, strongest_first
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.notes import alias_column, aliases_of, coding_notes, dispersion_note
from ssdstats.report.numbers import number, percent
from ssdstats.report.result import Plots, Selection, Selector, announce
from ssdstats.report.summary import Block, Table
from ssdstats.workflows.repeats import repeat
from ssdstats.workflows.selectors import Method, as_selector


def _select_in_halves(frame: ModelFrame, method: Selector, pair: int, run: Run) -> Array:
    order = frame.observations.units.shuffled(run.rng)
    halves = order[: order.size // 2 * 2].reshape(-1, 2).T
    return np.array(
        [
            method(frame.reweighted(frame.observations.units.count(half)), run).chosen
            for half in halves
        ]
    )


@dataclass(frozen=True)
class Stability:
    method: Method = "lasso"
    threshold: float = 0.75
    replicates: int = 50

    def __post_init__(self) -> None:
        check_between("threshold", self.threshold, 0.5, 1 + 1e-9)
        check_count("replicates", self.replicates, 2, 100_000)
        as_selector(self.method)

    def __call__(self, frame: ModelFrame, run: Run) -> StabilityResult:
        scarcest, what = frame.observations.scarcest
        if scarcest < 4:
            raise SsdError(
                f"Stability selection halves the data, so it needs at least 4 {what}, not "
                f"{scarcest}."
            )
        frame = frame.centred
        task = partial(_select_in_halves, frame, as_selector(self.method))
        pairs = repeat(task, range(self.replicates), "Stability selection", run)
        scores = np.concatenate(pairs.outcomes).mean(axis=0)
        return StabilityResult(
            sample=frame.sample,
            chosen=at_least(scores, self.threshold),
            scores=scores,
            selector=self,
            origin=frame,
            failed=pairs.failed,
            cautions=pairs.cautions,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StabilityResult(Selection):
    """The result of `stability_select`. Plots: "frequencies"."""

    selector: Stability
    failed: int
    method = "stability"

    @property
    def _title(self) -> str:
        return "Stability selection"

    def tidy(self) -> pl.DataFrame:
        """A row per term. `score` is the share of half-samples that selected it."""
        return self._term_table(
            aliased_with=alias_column(self.sample.formula.labels, aliases_of(self.frame))
        )

    def _figures(self) -> dict[str, Any]:
        free = ~self.frame.keep
        options = self.selector
        mean_size = self.scores[free].sum()
        return super()._figures() | {
            "threshold": float(options.threshold),
            "replicates": options.replicates,
            "failed": self.failed,
            "mean_selected": mean_size,
            "expected_false": mean_size**2 / ((2 * options.threshold - 1) * max(free.sum(), 1)),
        }

    def _blocks(self) -> Iterable[Block]:
        f = self._figures()
        labels = self.sample.formula.labels
        yield self._answer(
            f" in at least {percent(f['threshold'])} of {2 * (f['replicates'] - self.failed)} "
            "half-samples"
        )
        weak = " That says little here; a stricter method or a higher threshold tightens it."
        yield (
            f"A half-sample selects {f['mean_selected']:.1f} terms on average, which bounds the "
            f"expected number of false selections by {number(f['expected_false'], 2)}, if the "
            "method does no worse than guessing and treats unrelated terms "
            f"alike.{weak * bool(f['expected_false'] > max(self.chosen.sum(), 1))}"
        )
        yield Table.shortened(
            "",
            ["Term", "Frequency", "Selected"],
            strongest_first(self.scores).tolist(),
            lambda t: [labels[t], percent(self.scores[t]), "yes" if self.chosen[t] else ""],
            int(np.clip(self.chosen.sum() + 5, 10, 40)),
        )

    def _notes(self) -> Iterable[str]:
        frame = self.frame
        yield from coding_notes(frame)
        yield dispersion_note(frame, design_effects(frame.basis).common, "The selections")

    def _plots(self) -> Plots:
        labels = self.sample.formula.labels
        lines = {"threshold": self.selector.threshold}
        x = "Share of half-samples that select the term"
        return {
            "frequencies": lambda ax: plots.ranked_bars(
                ax, self._title, x, labels, self.scores, self.chosen, thresholds=lines
            )
        }


@public
def stability_select(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    method: Method = "lasso",
    threshold: float = 0.75,
    replicates: int = 50,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    missing: str | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> StabilityResult:
    """Select the terms that a method keeps choosing when it is given half of the data.

    `glance()` holds the bound on the expected number of false selections.

    Args:
        method: A name such as "scad", a `selector(...)`, or a function of (formula, data).
        threshold: The share of half-samples needed, above 0.5.
        replicates: The number of splits into complementary halves.

    >>> "dw" in ssd.stability_select("death ~ .", ssd.load_trauma(), replicates=5, seed=1).selected
    True
    """
    stability = Stability(method, threshold, replicates)
    run = Run(seed, n_jobs, progress)
    frame = model_frame(
        formula,
        data,
        family=family,
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
        missing=missing,
        seed=seed,
    )
    return announce(stability(frame, run))
