"""Inference that stays valid after selection, by repeated sample splitting."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from ssdstats.errors import SsdError, check_between, check_count
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.compiler import Array
from ssdstats.numerics.likelihood import Estimate, fit, null_start
from ssdstats.numerics.parallel import Run, Seed
from ssdstats.numerics.profile import Profile
from ssdstats.numerics.regression import evaluate
from ssdstats.report import plots
from ssdstats.report.model import Model
from ssdstats.report.model_result import RATIO_NAMES
from ssdstats.report.notes import coding_notes, twins, unit_note
from ssdstats.report.numbers import number, p_value, percent, ratio
from ssdstats.report.result import Choice, Plots, Selection, Selector, announce
from ssdstats.report.summary import Block, Table
from ssdstats.workflows.repeats import check_selection, repeat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SELECTING_SHARE = 0.4  # Selecting may be lenient, so testing gets more of the rows.
_LEAST = {"binomial": 10, "gaussian": 20, "poisson": 20}
_ROWS_PER_TESTED_COLUMN, _ROWS_PER_COLUMN = 3, 10  # for a yes/no response, of the rarer outcome
_MOST_ADJUSTING = 100
_MOST_INTERVALS = 100


def _tested_and_fitted(
    choice: Choice, selecting: ModelFrame, testing: ModelFrame
) -> tuple[Array, Array]:
    """The strongest chosen terms that the testing rows have room for, and those to adjust for.

    Runners-up join the model while rows allow, so that a term which the selection missed does
    not lend its effect to another.
    """
    basis, keep, room = selecting.basis, selecting.keep, testing.units.scarcest
    columns = np.arange(basis.columns.size)
    score = evaluate(basis.orthonormal, columns, null_start(basis.problem, columns.size))[1]
    order = np.lexsort(
        (-basis.for_all_terms(basis.sizes(score)), -choice.scores, ~choice.chosen, ~keep)
    )
    used = np.empty(order.size)
    used[order] = testing.encoding.widths[order].cumsum()
    tested = keep | (choice.chosen & (used <= max(room / _ROWS_PER_TESTED_COLUMN, 1)))
    return tested, tested | (used <= min(room / _ROWS_PER_COLUMN, _MOST_ADJUSTING))


def _directions(selecting: ModelFrame, terms: Array) -> Array:
    """The sign that each one-column term has in the selecting rows; 0 for any other."""
    regression, signs = selecting.regression, np.zeros(terms.size)
    columns = regression.columns_of(terms)
    if columns.size < selecting.n:
        estimate = fit(regression, columns, firth=False)
        signs[regression.owner[estimate.columns[1:]]] = np.sign(estimate.beta[1:])
    return signs * (selecting.encoding.widths == 1)


def _p_values(testing: ModelFrame, estimate: Estimate, terms: Array, signs: Array) -> Array:
    """Likelihood-ratio tests, one-sided where the other rows have fixed the direction."""
    regression, p = testing.regression, np.ones(terms.size)
    owner, profile = regression.owner[estimate.columns], Profile(regression, estimate)
    for t in np.intersect1d(owner[1:], np.flatnonzero(terms)):
        two_sided = np.nan_to_num(profile.ratio_test(owner == t, estimate.aliased)[1], nan=1.0)
        agrees = signs[t] * estimate.beta[owner == t][0] > 0
        p[t] = (
            two_sided
            if not signs[t] or np.sum(owner == t) > 1
            else two_sided / 2
            if agrees
            else 1.0
        )
    return np.where(terms, np.minimum(p * terms.sum(), 1.0), 1.0)


def _intervals(testing: ModelFrame, model: Model, terms: Array, alpha: float) -> dict[str, Array]:
    """Estimate, low and high end by column, at the level that the median over splits needs."""
    estimate, error = model.estimates()
    reach = ndtri(1 - alpha / 4)
    if testing.family == "gaussian":
        reach = stdtrit(testing.n - estimate.size, 1 - alpha / 4)
    wanted = np.append(terms, False)[testing.regression.owner[model.estimate.columns]]
    return {
        model.names[model.places[k]]: estimate[k] + np.array([0, -reach, reach]) * error[k]
        for k in np.flatnonzero(wanted)
    }


def _split(
    frame: ModelFrame, method: Selector, shown: Array, alpha: float, split: int, run: Run
) -> tuple[Array, Array, dict[str, Array]]:
    order = frame.units.shuffled(run.rng)
    picks = np.diff(np.floor(np.arange(order.size + 1) * _SELECTING_SHARE)) > 0
    selecting, testing = (
        frame.reweighted(frame.units.count(order[part])) for part in (picks, ~picks)
    )
    tested, terms = _tested_and_fitted(method(selecting, run), selecting, testing)
    model = Model.fitted(testing, terms)
    if not model.estimate.converged:
        raise SsdError("The fit did not converge.")
    p = _p_values(testing, model.estimate, tested, _directions(selecting, tested))
    intervals = _intervals(testing, model, terms & shown, alpha)
    for t in np.flatnonzero(shown & ~terms):  # A term left out is estimated beside those chosen.
        only = np.arange(terms.size) == t
        if testing.regression.columns_of(terms | only).size + 1 < testing.n:
            intervals |= _intervals(testing, Model.fitted(testing, terms | only), only, alpha)
    return tested, p, intervals


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference(Selection):
    """The result of `infer`; `selected` holds the terms confirmed. Plots: "forest"."""

    selector: "Infer"
    p_values: Array
    frequency: Array
    figures: Array  # (3, columns): estimate, low and high
    failed: int
    method = "infer"

    @property
    def _title(self) -> str:
        return "Inference after selection, by repeated sample splitting"

    def tidy(self, exponentiate: bool = False) -> pl.DataFrame:
        """A row per column. `p_value` is its whole term's, adjusted for all the terms.

        `frequency` is the share of splits that chose the term.
        """
        if exponentiate and self.sample.family == "gaussian":
            raise SsdError("exponentiate= gives odds or rate ratios; a Gaussian model has none.")
        columns = self.frame.regression.varying[1:]
        owner, figures = self.frame.regression.owner[columns], self.figures[:, columns]
        with np.errstate(over="ignore"):
            estimate, low, high = np.exp(figures) if exponentiate else figures
        table = {
            "term": pl.Series([self.frame.encoding.names[j] for j in columns], dtype=pl.String),
            "factor": pl.Series(self._names(owner), dtype=pl.String),
            "estimate": estimate,
            "p_value": self.p_values[owner],
            "conf_low": low,
            "conf_high": high,
            "frequency": self.frequency[owner],
            "selected": self.chosen[owner],
        }
        return pl.DataFrame(table, nan_to_null=True)

    def _figures(self) -> dict[str, Any]:
        options = self.selector
        return super()._figures() | {
            "alpha": float(options.alpha),
            "replicates": options.replicates,
            "failed": self.failed,
        }

    def _shown(self) -> pl.DataFrame:
        table = self.tidy().filter(
            (pl.col("frequency") >= 0.25) | pl.col("factor").is_in(self.selector.found)
        )
        return table.sort("p_value", "frequency", descending=[False, True], maintain_order=True)

    def _blocks(self) -> Iterable[Block]:
        alpha, ratio_name, rows = (
            self.selector.alpha,
            RATIO_NAMES.get(self.sample.family),
            self._shown().to_dicts(),
        )
        yield self._answer(f" at a family-wise error rate of {alpha:g}", verb="Confirmed")

        def row(k: int) -> list[str]:
            own = rows[k]
            estimate, low, high = (
                ratio(own[n]) if ratio_name else number(own[n])
                for n in ("estimate", "conf_low", "conf_high")
            )
            interval = "-" if own["conf_low"] is None else f"{low} to {high}"
            return [
                own["term"],
                estimate,
                interval,
                p_value(own["p_value"]),
                percent(own["frequency"]),
            ]

        headers = [
            "Term",
            ratio_name or "Estimate",
            f"{100 * (1 - alpha):g}% CI",
            "Adjusted p",
            "Chosen in",
        ]
        yield Table.shortened("", headers, range(len(rows)), row)
        yield (
            f"In each of {self.selector.replicates - self.failed} splits, {_SELECTING_SHARE:.0%} "
            "of the rows select and the others test. P-values allow for every candidate term; "
            "each interval holds for its own. Both assume that the selection finds the terms "
            "that matter much."
        )

    def _notes(self) -> Iterable[str]:
        return *coding_notes(self.frame), unit_note(self.frame, self.frame.regression.varying)

    def _plots(self) -> Plots:
        def forest(ax: "Axes | None") -> "Axes":
            table, ratio_name = self._shown(), RATIO_NAMES.get(self.sample.family)
            estimate, low, high = table.select("estimate", "conf_low", "conf_high").to_numpy().T
            title = f"{100 * (1 - self.selector.alpha):g}% intervals, valid after selection"
            series = {"": (estimate, low, high)}
            return plots.forest(
                ax,
                title,
                ratio_name or "Estimate",
                table["term"].to_list(),
                series,
                bool(ratio_name),
            )

        return {"forest": forest}


@dataclass(frozen=True)
class Infer:
    method: Selector
    found: tuple[str, ...]  # the terms that the method selected on all the rows
    alpha: float
    replicates: int

    def __call__(self, frame: ModelFrame, run: Run) -> Inference:
        scarcest, least, what = frame.units.scarcest, _LEAST[str(frame.family)], frame.scarcest_name
        if scarcest < least:
            raise SsdError(
                f"The sample is too small to split: infer needs at least {least} {what}, not "
                f"{scarcest}. bayes_screen measures uncertainty in small experiments."
            )
        frame = frame.centred
        shown = frame.formula.find_terms(self.found, "") | (frame.keep.size <= _MOST_INTERVALS)
        splits = repeat(
            partial(_split, frame, self.method, shown, self.alpha),
            range(self.replicates),
            "Splitting",
            run,
        )
        terms, p, intervals = zip(*splits.outcomes, strict=True)
        # Twice the median of valid p-values is valid. A failed split counts as no evidence.
        evidence = np.vstack([*p, np.ones((splits.failed, frame.keep.size))])
        p_values = np.minimum(2 * np.quantile(evidence, 0.5, axis=0, method="inverted_cdf"), 1.0)
        twin = twins(frame)
        p_values[np.bincount(twin, minlength=twin.size)[twin] > 1] = (
            1.0  # Either might be the cause.
        )
        figures, names = np.full((3, frame.encoding.owner.size), np.nan), frame.encoding.names
        for j in np.flatnonzero(np.append(shown, False)[frame.encoding.owner]):
            found = np.array([own[names[j]] for own in intervals if names[j] in own]).reshape(-1, 3)
            found = found[~np.isnan(found).any(axis=1)]
            if 2 * len(found) > self.replicates:  # A split without an interval rules nothing out.
                lacking = np.tile([-np.inf, np.inf], (self.replicates - len(found), 1))
                ends = np.sort(np.vstack([found[:, 1:], lacking]), axis=0)
                figures[:, j] = (
                    np.median(found[:, 0]),
                    ends[(len(ends) - 1) // 2, 0],
                    ends[len(ends) // 2, 1],
                )
        caution = (
            f"With only {scarcest} {what}, splitting has little power: an unconfirmed term may "
            "well matter."
        )
        return Inference(
            sample=frame.sample,
            chosen=p_values <= self.alpha,
            scores=-np.log10(np.maximum(p_values, 1e-300)),
            selector=self,
            origin=frame,
            p_values=p_values,
            frequency=np.mean(terms, axis=0),
            figures=figures,
            failed=splits.failed,
            cautions=splits.cautions + (caution,) * (scarcest < 4 * least),
        )


def infer(
    result: Selection,
    *,
    alpha: float = 0.05,
    replicates: int = 50,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Inference:
    """P-values and intervals that allow for the selection (Meinshausen, Meier and Buhlmann 2009).

    The rows are split many times. One part repeats the selection, the other tests the terms
    chosen, and the medians over splits are corrected so that they stay valid.

    Args:
        alpha: The family-wise error rate; intervals have confidence 1 - alpha.
        replicates: The number of splits.

    >>> fit = ssd.penalized("death ~ .", ssd.load_trauma())
    >>> "dw" in ssd.infer(fit, replicates=5, seed=1).selected
    True
    """
    check_selection(result, "infer")
    check_between("alpha", alpha, 0, 1)
    check_count("replicates", replicates, 1, 10_000)
    method = Infer(result.selector, result.selected, alpha, replicates)
    return announce(method(result.frame, Run(seed, n_jobs, progress)))
