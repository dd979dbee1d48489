"""How well a whole selection procedure predicts new rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, check_count, refuse_unused
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.unpenalized import model_of
from ssdstats.numerics.metrics import ROC_GRID
from ssdstats.numerics.ties import strongest_first
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.notes import coding_notes, describe_sample
from ssdstats.report.numbers import number, percent
from ssdstats.report.result import Plots, Result, Selection, Selector, announce
from ssdstats.report.summary import Block, Table
from ssdstats.rows.quantiles import weighted_quantiles
from ssdstats.rows.units import Fold, make_folds
from ssdstats.workflows.chain import Procedure, whole_procedure
from ssdstats.workflows.repeats import check_selection, repeat
from ssdstats.workflows.scoring import METRICS, Scored, metrics_of

METHODS = {
    "cv": "repeated cross-validation",
    "bootstrap": "the out-of-bag bootstrap",
    "optimism": "the optimism bootstrap",
}


def _refit(
    frame: ModelFrame, method: Selector, scheme: str, fold: Fold | None, run: Run
) -> tuple[Array, list[Scored]]:
    """Repeat the selection on one resample, and score the rows that judge it."""
    counts, held = (
        frame.observations.units.bootstrap(run.rng)
        if fold is None
        else frame.observations.units.split(fold)
    )
    training = frame.reweighted(counts)
    training.check_response()
    choice = method(training, run)
    model = model_of(choice, choice.chosen, training)
    if not model.figures["converged"]:
        raise SsdError("The fit did not converge.")
    if scheme == "optimism":
        return choice.chosen, [
            Scored.of(model, frame, frame.frequency),
            Scored.of(model, frame, counts),
        ]
    return choice.chosen, [Scored.of(model, frame, held)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(Result):
    """The result of `validate`. Plots: "roc" (yes/no only), "calibration", "frequencies"."""

    source: Selection
    procedure: Procedure
    scheme: str
    apparent: dict[str, float]
    corrected: dict[str, float]
    frequency: Array
    fitted: Scored
    held_out: list[Scored]
    failed: int

    @property
    def _title(self) -> str:
        return f"Validation of {self.procedure.label}, with the selection repeated"

    @property
    def _brief(self) -> str:
        metric = next(iter(self.corrected))
        return f"corrected {METRICS[metric].label} {number(self.corrected[metric])}"

    @property
    def selected(self) -> tuple[str, ...]:
        """The terms of the result that was validated."""
        return self.source.selected

    @property
    def selected_formula(self) -> str:
        """A formula of those terms."""
        return self.source.selected_formula

    def tidy(self) -> pl.DataFrame:
        """A row per `metric`: `apparent` on the fitted rows, `corrected`, and their difference."""
        apparent, corrected = (
            np.array(list(figures.values())) for figures in (self.apparent, self.corrected)
        )
        table = {"metric": list(self.apparent), "apparent": apparent, "corrected": corrected}
        return pl.DataFrame(table | {"optimism": apparent - corrected}, nan_to_null=True)

    @property
    def frequencies(self) -> pl.DataFrame:
        """A row per term: the share of resamples that chose it, and whether the result did."""
        terms = pl.Series(self.procedure.frame.formula.labels, dtype=pl.String)
        return pl.DataFrame({"term": terms, "frequency": self.frequency, "selected": self._chosen})

    @property
    def _chosen(self) -> Array:
        return self.procedure.frame.formula.find_terms(self.selected, "")

    def _figures(self) -> dict[str, Any]:
        own = {
            "method": self.scheme,
            "replicates": len(self.held_out) + self.failed,
            "failed": self.failed,
        }
        sample = {name: self.source._figures()[name] for name in ("n", "n_dropped", "events")}
        return sample | own | {name: self.corrected.get(name, np.nan) for name in METRICS}

    def _blocks(self) -> Iterable[Block]:
        metric = next(iter(self.corrected))
        terms = self.procedure.frame.formula.labels
        chosen = self._chosen
        yield (
            f"On new rows, expect {METRICS[metric].label} {number(self.corrected[metric])}, "
            f"against {number(self.apparent[metric])} on the rows fitted. By "
            f"{METHODS[self.scheme]}: {len(self.held_out):,} repeats of the whole selection, "
            f"{self.failed} failed."
        )
        rows = [
            [METRICS[name].label, number(value), number(self.corrected[name])]
            for name, value in self.apparent.items()
        ]
        yield Table("", ["Metric", "Apparent", "Corrected"], rows)
        yield "A calibration slope under 1 means that the predictions are too extreme."
        order = [
            t
            for t in strongest_first(self.frequency).tolist()
            if chosen[t] or self.frequency[t] >= 0.1
        ]
        rows = [
            [terms[t], percent(self.frequency[t]), "yes" if chosen[t] else ""] for t in order[:30]
        ]
        yield Table("The terms chosen most often", ["Term", "Frequency", "In the result"], rows)

    def _footer(self) -> Iterable[Block]:
        frame = self.procedure.frame
        return describe_sample(frame.sample), *frame.notes, *coding_notes(frame)

    def _calibration(self, samples: list[Scored]) -> tuple[Array, Array]:
        """Mean prediction and outcome in up to ten groups."""
        frame = self.procedure.frame
        pooled = Scored.pooled(samples)
        link = pooled.link
        y = pooled.observations.y
        counts = pooled.observations.weights
        groups = int(np.clip(frame.n // 20, 2, 10))
        cuts = weighted_quantiles(link, counts, np.arange(1, groups) / groups)
        group = np.unique(np.searchsorted(cuts, link), return_inverse=True)[1]
        size = np.bincount(group, counts)
        predicted, observed = (np.bincount(group, counts * v) / size for v in (pooled.expected, y))
        return predicted, observed

    def _plots(self) -> Plots:
        frame = self.procedure.frame
        series = {"apparent": [self.fitted], "resampled": self.held_out}

        def roc(ax: Axes | None) -> Axes:
            curves = {}
            for label, samples in series.items():
                heights = [np.interp(ROC_GRID, *points) for s in samples if (points := s.roc())]
                curves[label] = (
                    np.append(0, ROC_GRID),
                    np.append(0, np.mean(heights or [ROC_GRID], axis=0)),
                )
            return plots.curves(
                ax, "ROC curve", "1 - specificity", "Sensitivity", curves, diagonal=True
            )

        def calibration(ax: Axes | None) -> Axes:
            curves = {label: self._calibration(samples) for label, samples in series.items()}
            return plots.curves(
                ax, "Calibration", "Predicted", "Observed", curves, diagonal=True, marker="o"
            )

        def frequencies(ax: Axes | None) -> Axes:
            title, x = "How often each term is chosen", "Share of resamples"
            return plots.ranked_bars(
                ax, title, x, frame.formula.labels, self.frequency, self._chosen
            )

        kinds: Plots = {"roc": roc} if "auc" in self.corrected else {}
        return kinds | {"calibration": calibration, "frequencies": frequencies}


@public
def validate(
    result: Selection,
    *,
    replicates: int = 100,
    method: str = "cv",
    folds: int | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Validation:
    """Estimate how well a result predicts new rows, by repeating all of it on resamples.

    Imputation, tuning and selection are all redone, and so is an earlier selection whose
    `selected_formula` the result was fitted to. A result without coefficients, such as a screen,
    is followed by the unpenalized fit of its terms.

    Args:
        replicates: How many times to repeat the selection.
        method: "cv" scores held-out folds, reshuffled until there are enough. "bootstrap" scores
            the rows that a bootstrap sample leaves out. "optimism" is Harrell's correction,
            which is too kind to a model with many columns for its rows.
        folds: For "cv": 10 by default, stratified by outcome, and of whole clusters.

    >>> fit = ssd.penalized("death ~ .", ssd.load_trauma())
    >>> ssd.validate(fit, replicates=10, seed=1).tidy()["metric"].to_list()
    ['auc', 'brier', 'slope']
    """
    check_selection(result, "validate")
    check_count("replicates", replicates, 2, 100_000)
    check_choice("method", method, METHODS)
    run = Run(seed, n_jobs, progress)
    procedure = whole_procedure(result)
    frame = procedure.frame
    scarcest, what = frame.observations.scarcest
    if scarcest < 3:
        raise SsdError(f"Validation needs at least 3 {what}, not {scarcest}.")
    plans: list[Fold | None] = [None] * replicates
    if method == "cv":
        check_count("folds", 10 if folds is None else folds, 2, 1000)
        count = min(folds or 10, scarcest)
        if clusters := frame.sample.clusters:  # A fold needs two, to have a pair to compare.
            count = min(count, max(clusters // 2, 2))
        plans = [*make_folds(replicates, count, run.rng)]
    else:
        refuse_unused("unless method='cv'", folds=folds)
    model = model_of(result, result.chosen, result.frame)
    fitted = Scored.of(model, result.frame, result.frame.frequency)
    repeats = repeat(partial(_refit, frame, procedure.selector, method), plans, "Validation", run)
    chosen, scored = zip(*repeats.outcomes, strict=True)
    held_out = [samples[0] for samples in scored]
    apparent, corrected = metrics_of(result.frame, [fitted]), metrics_of(frame, held_out)
    if method == "optimism":
        resampled = metrics_of(frame, [samples[1] for samples in scored])
        corrected = {name: apparent[name] - resampled[name] + corrected[name] for name in apparent}
    return announce(
        Validation(
            source=result,
            procedure=procedure,
            scheme=method,
            apparent=apparent,
            corrected=corrected,
            frequency=np.mean(chosen, axis=0),
            fitted=fitted,
            held_out=held_out,
            failed=repeats.failed,
            cautions=frame.cautions + repeats.cautions,
        )
    )
