"""Exact best subset selection."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_count, listing
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.methods.subsets import SubsetOptions, chosen_model, size_note
from ssdstats.models.assembly import cautions_of
from ssdstats.numerics.branch_and_bound import MOST_TERMS, Search, search
from ssdstats.numerics.criteria import AUTO
from ssdstats.numerics.stepwise import Subsets
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.numbers import fixed
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block, Table

_SCORE_DECIMALS = 14


@dataclass(frozen=True, kw_only=True)
class BestSubset(SubsetOptions):
    top: int = 5
    time_limit: float | None = 60.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("top", self.top, 1, 10_000)
        if self.time_limit not in (None, math.inf):
            check_between("time_limit", self.time_limit, 0, math.inf)

    def __call__(self, frame: ModelFrame, run: Run) -> BestSubsetResult:
        if frame.keep.size > MOST_TERMS:
            raise SsdError(
                f"best_subset takes at most {MOST_TERMS:,} terms, not {frame.keep.size:,}. "
                "Screen first, or use penalized()."
            )
        frame = frame.centred
        subsets = self.subsets(frame)
        found = search(subsets, self.top, self.time_limit or math.inf, run)
        chosen, estimate = chosen_model(frame, found.best.state[0], found.best.loss[0])
        cautions = cautions_of(frame, estimate)
        if not found.finished:
            doubt = "The best model is proven, but not the runners-up"
            if found.gap:
                doubt = f"A model better by up to {found.gap:.2f} may exist"
            cautions += (f"The search was cut short. {doubt}; raise time_limit or set max_size.",)
        # Terms that are in the same models must tie, whatever the order of the sum.
        shares = (_weights(found.best.value, subsets) @ found.best.state).round(_SCORE_DECIMALS)
        scores = frame.basis.for_all_terms(shares)
        return BestSubsetResult(
            sample=frame.sample,
            chosen=chosen,
            scores=scores,
            selector=self,
            origin=frame,
            estimate=estimate,
            cautions=cautions,
            subsets=subsets,
            search=found,
        )


def _weights(values: Array, subsets: Subsets) -> Array:
    weights = np.exp((values[0] - values) / (2 * subsets.criterion.effects.common))
    return weights / weights.sum()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BestSubsetResult(ModelResult):
    """The result of `best_subset`. Plots: "models", "forest"."""

    subsets: Subsets
    search: Search
    method = "best_subset"

    @property
    def label(self) -> str:
        name = self.subsets.criterion.name
        return "Best subset" if name == AUTO else f"Best {name.upper()}"

    @property
    def _title(self) -> str:
        return f"Best subset by {self.subsets.criterion.label}"

    @property
    def _states(self) -> Array:
        best = self.search.best
        return self.frame.basis.for_all_terms(best.state[np.isfinite(best.value)].astype(bool))

    @property
    def models(self) -> pl.DataFrame:
        """The top models: `terms`, `criterion`, its `delta` from the best, and `weight`.

        Weights are proportional to exp(-delta / 2), with delta over any dispersion, and sum to 1.
        """
        states = self._states
        best = self.search.best
        values = best.value[: len(states)]
        terms = [np.flatnonzero(state) for state in states]
        return pl.DataFrame(
            {
                "rank": np.arange(1, values.size + 1),
                "terms": pl.Series(list(map(self._names, terms)), dtype=pl.List(pl.String)),
                "size": states.sum(axis=1),
                "df": self.model.first_slope + best.state[: values.size] @ self.frame.basis.widths,
                "deviance": self.frame.regression.deviance(best.loss[: values.size]),
                "criterion": self.subsets.reported(values),
                "delta": np.maximum(values - values[0], 0.0),
                "weight": _weights(values, self.subsets),
                "formula": list(map(self.sample.formula.text, terms)),
            }
        )

    def _figures(self) -> dict[str, Any]:
        own = {"optimal": self.search.gap == 0, "gap": self.search.gap, "nodes": self.search.nodes}
        return super()._figures() | {"criterion": self.subsets.criterion.name} | own

    def _blocks(self) -> Iterable[Block]:
        yield self._answer(", not proven optimal" if self.search.gap else ", proven optimal")
        yield from self._model_blocks()
        models = self.models
        states = self._states

        def row(m: int) -> list[str]:
            changes = [f"+{name}" for name in self._names(np.flatnonzero(states[m] & ~states[0]))]
            changes += [f"-{name}" for name in self._names(np.flatnonzero(~states[m] & states[0]))]
            figures = (fixed(models[name][m], 2) for name in ("criterion", "delta", "weight"))
            return [str(m + 1), str(models["size"][m]), *figures, listing(changes, 2)]

        headers = [
            "Rank",
            "Terms",
            self.subsets.criterion.heading,
            "Difference",
            "Weight",
            "Change from the best",
        ]
        yield Table("Top models", headers, [row(m) for m in range(min(len(states), 10))], left=[5])
        yield size_note(self.subsets)

    def _plots(self) -> Plots:
        def models(ax: Axes | None) -> Axes:
            states = self._states
            terms = [t for t in np.argsort(-self.scores, kind="stable") if states[:, t].any()]
            deltas = [f"+{delta:.1f}" for delta in self.models["delta"]]
            x = f"Model, by its {self.subsets.criterion.label} above the best"
            return plots.grid(
                ax, "Terms in the top models", x, self._names(terms), deltas, states.T[terms] * 0.7
            )

        return {"models": models} | super()._plots()


@public
def best_subset(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    criterion: str | None = None,
    top: int = 5,
    max_size: int | None = None,
    heredity: bool = True,
    time_limit: float | None = 60.0,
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
) -> BestSubsetResult:
    """Find the subset of terms with the least criterion, and prove it by branch and bound.

    Args:
        criterion: "aic", "bic", "ebic" or "auto". The default, "auto", is BIC when rows are
            ample, and grows stricter as the columns near the rows or pass them.
        top: How many of the best models to find.
        max_size: The most terms besides kept ones. By default a model's columns are limited to
            between a half and a third of the rows, when there are that many to choose from.
        heredity: Whether an interaction needs its parents.
        time_limit: Seconds, or None. At the limit, the result holds the best model found, with
            `optimal` false and a proven `gap` to the optimum in `glance()`.

    >>> best = ssd.best_subset("death ~ dw + asthma + peripheral_vein", ssd.load_trauma())
    >>> best.selected, best.glance()["optimal"].item()
    (('dw', 'peripheral_vein'), True)
    """
    method = BestSubset(
        criterion=criterion, max_size=max_size, heredity=heredity, top=top, time_limit=time_limit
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
