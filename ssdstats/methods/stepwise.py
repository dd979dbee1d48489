"""Stepwise selection by an information criterion."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, refuse_unused
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.methods.subsets import SubsetOptions, chosen_model, size_note
from ssdstats.models.assembly import cautions_of
from ssdstats.numerics.stepwise import Subsets
from ssdstats.numerics.wald import wald_tests
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.numbers import fixed
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block, Table

_MOST_TERMS = 20_000


@dataclass(frozen=True, kw_only=True)
class Stepwise(SubsetOptions):
    direction: str = "both"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("direction", self.direction, ("forward", "backward", "both"))
        if self.direction == "backward":
            refuse_unused("when stepping backward from the full model", max_size=self.max_size)

    def __call__(self, frame: ModelFrame, run: Run) -> StepwiseResult:
        if frame.keep.size > _MOST_TERMS:
            raise SsdError(
                f"Stepwise selection takes at most {_MOST_TERMS:,} terms. Use penalized()."
            )
        frame = frame.centred
        backward = self.direction == "backward"
        if backward and frame.regression.wide:
            raise SsdError(
                "Stepping backward needs more rows than columns, or for Surv() more events; use "
                "direction='forward'."
            )
        subsets = self.subsets(frame)
        steps = []
        if backward:  # It starts from the full model, whatever its size.
            subsets = replace(subsets, max_columns=None)
        with run.bar("Stepwise", None, unit=" steps") as advance:
            for step in subsets.steps(subsets.forced | backward, self.direction):
                steps.append(step)
                advance(1)
        if not steps:
            raise SsdError("The starting model did not converge; look for extreme columns.")
        chosen, estimate = chosen_model(frame, steps[-1].state, steps[-1].loss)
        return StepwiseResult(
            sample=frame.sample,
            chosen=chosen,
            scores=wald_tests(frame.regression, estimate)[0],
            selector=self,
            origin=frame,
            estimate=estimate,
            cautions=cautions_of(frame, estimate),
            subsets=subsets,
            states=frame.basis.for_all_terms(np.array([step.state for step in steps])),
            values=subsets.reported(np.array([step.value for step in steps])),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StepwiseResult(ModelResult):
    """The result of `stepwise`. Plots: "steps", "forest"."""

    selector: Stepwise
    subsets: Subsets
    states: Array
    values: Array
    method = "stepwise"

    @property
    def _title(self) -> str:
        return f"Stepwise selection ({self.selector.direction}) by {self.subsets.criterion.label}"

    @property
    def steps(self) -> pl.DataFrame:
        """A row per change: the `action`, the `term`, and the `size` and `criterion` after it.

        Changes made together, as when an interaction brings its parents, share a `step`.
        """
        before, changed = np.nonzero(self.states[1:] != self.states[:-1])
        actions = np.where(self.states[before + 1, changed], "add", "drop")
        step = np.append(0, before + 1)
        return pl.DataFrame(
            {
                "step": step,
                "action": ["start", *actions.tolist()],
                "term": pl.Series([None, *self._names(changed)], dtype=pl.String),
                "size": self.states.sum(axis=1)[step],
                "criterion": self.values[step],
            }
        )

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {
            "criterion": self.subsets.criterion.name,
            "steps": self.values.size - 1,
        }

    def _blocks(self) -> Iterable[Block]:
        yield self._answer()
        yield from self._model_blocks()
        rows = [
            [str(k), action, term or "", fixed(value, 2)]
            for k, action, term, _, value in self.steps.rows()
        ]
        caption = "Steps" if len(rows) <= 20 else "The last 20 steps"
        yield Table(
            caption,
            ["Step", "Action", "Term", self.subsets.criterion.heading],
            rows[-20:],
            left=[1, 2],
        )
        yield size_note(self.subsets)

    def _plots(self) -> Plots:
        def steps(ax: Axes | None) -> Axes:
            series = {"": (np.arange(self.values.size), self.values)}
            return plots.curves(
                ax, self._title, "Step", self.subsets.criterion.heading, series, marker="o"
            )

        return {"steps": steps} | super()._plots()


@public
def stepwise(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    direction: str = "both",
    criterion: str | None = None,
    max_size: int | None = None,
    heredity: bool = True,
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
) -> StepwiseResult:
    """Add or drop one term at a time while that lowers the criterion.

    With the default criterion the search also looks a few steps past one that does not pay, and
    may exchange two terms or add an interaction with its parents. Any other criterion takes the
    textbook's single steps.

    Args:
        direction: "forward" or "both" from the kept terms, or "backward" from the full model.
        criterion: As in `best_subset`, as are `max_size` and `heredity`.

    >>> ssd.stepwise("death ~ dw + asthma", ssd.load_trauma()).steps["term"].to_list()
    [None, 'dw']
    """
    method = Stepwise(
        direction=direction, criterion=criterion, max_size=max_size, heredity=heredity
    )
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
    return announce(method(frame, run))
