"""Error rates over simulated data sets, with their Monte Carlo errors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.kernels.roc import rank_quality
from ssdstats.report import plots
from ssdstats.report.numbers import counted, fixed
from ssdstats.report.result import Plots, Result
from ssdstats.report.summary import Block, Table

_ROC_GRID = np.linspace(0, 1, 41)
_RATES = ("type1", "type2", "power", "fdr", "auc")


@dataclass(frozen=True, eq=False)
class Tally:
    """One method on one scenario. Arrays have a value for each data set; NaN if undefined."""

    auc: Array
    roc_sum: Array
    constant: Array
    type1: Array = field(default_factory=lambda: np.empty(0))
    type2: Array = field(default_factory=lambda: np.empty(0))
    fdr: Array = field(default_factory=lambda: np.empty(0))
    errors: tuple[str, ...] = ()

    @classmethod
    def of_ranking(cls, scores: Array, active: Array, constant: Array) -> Tally:
        auc, curves = np.empty(len(scores)), np.empty((len(scores), _ROC_GRID.size))
        rank_quality(scores, active, auc, curves)
        return cls(auc, curves.sum(axis=0), constant)

    def with_choices(self, chosen: Array, active: Array, errors: dict[int, str]) -> Tally:
        ones = np.ones(active.shape[1], np.float32)
        picked, real, hits = (
            flags.astype(np.float32) @ ones for flags in (chosen, active, chosen & active)
        )
        false = (picked - hits).astype(float)
        with np.errstate(invalid="ignore"):
            type1 = false / (ones.size - real)
            type2 = 1 - hits.astype(float) / real
        return replace(
            self,
            type1=type1,
            type2=type2,
            fdr=false / np.maximum(picked, 1),
            errors=tuple(errors.values()),
        )

    @classmethod
    def joined(cls, parts: Sequence[Tally]) -> Tally:
        arrays = {
            n: np.concatenate([getattr(p, n) for p in parts])
            for n in ("auc", "constant", "type1", "type2", "fdr")
        }
        errors = tuple(error for part in parts for error in part.errors)
        return cls(
            roc_sum=np.sum([part.roc_sum for part in parts], axis=0), errors=errors, **arrays
        )

    @property
    def power(self) -> Array:
        return 1 - self.type2

    def figures(self) -> dict[str, float]:
        figures = {}
        for name in _RATES:
            values = getattr(self, name)
            values = values[~np.isnan(values)]
            figures[name] = values.mean() if values.size else np.nan
            figures[f"{name}_se"] = (
                values.std(ddof=1) / np.sqrt(values.size) if values.size > 1 else np.nan
            )
        constant = int(self.constant.sum())
        return figures | {
            "replicates": self.auc.size,
            "failed": constant + len(self.errors),
            "constant": constant,
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Result):
    """The result of `simulate`. Plots: "roc", "errors"."""

    tallies: dict[tuple[str, str], Tally]
    notes: dict[str, str]

    @property
    def _title(self) -> str:
        return "Simulated error rates"

    @property
    def _brief(self) -> str:
        f = self._figures()
        return (
            f"{counted(f['methods'], 'method')}, {counted(f['scenarios'], 'scenario')}, "
            f"{f['replicates']:,} data sets each"
        )

    @cached_property
    def _table(self) -> pl.DataFrame:
        rows = [
            {"scenario": scenario, "method": method} | t.figures()
            for (scenario, method), t in self.tallies.items()
        ]
        return pl.DataFrame(rows).fill_nan(None)

    def tidy(self) -> pl.DataFrame:
        """A row per scenario and method: `type1`, `type2`, `power`, `fdr` and `auc`.

        Each has a Monte Carlo error, as in `type1_se`. `failed` counts the data sets with no
        answer, of which `constant` had a constant response.
        """
        return self._table.clone()

    @property
    def averages(self) -> pl.DataFrame:
        """A row per method, averaged over the scenarios."""
        errors = [
            ((pl.col(f"{n}_se") ** 2).mean() / pl.col(f"{n}_se").count()).sqrt() for n in _RATES
        ]
        counts = pl.col("replicates", "failed", "constant").sum()
        return self._table.group_by("method", maintain_order=True).agg(
            pl.col(*_RATES).mean(), *errors, counts
        )

    @property
    def roc(self) -> pl.DataFrame:
        """The mean ROC curve of each scenario and method: `fpr` and `tpr`."""
        return pl.concat(
            pl.DataFrame(
                {
                    "scenario": scenario,
                    "method": method,
                    "fpr": _ROC_GRID,
                    "tpr": tally.roc_sum / (np.isfinite(tally.auc).sum() or np.nan),
                },
                nan_to_null=True,
            )
            for (scenario, method), tally in self.tallies.items()
        )

    def _figures(self) -> dict[str, Any]:
        table = self._table
        return {
            "scenarios": table["scenario"].n_unique(),
            "methods": table["method"].n_unique(),
            "replicates": table["replicates"][0],
            "failed": table["failed"].sum(),
        }

    def _blocks(self) -> Iterable[Block]:
        averages = self.averages
        table = self._table
        total = pl.col("type1").fill_null(0) + pl.col("type2").fill_null(0)
        best = averages.sort(total, maintain_order=True).row(0, named=True)
        lead = (
            f"{best['method']} has the least Type I + II error, with"
            if averages.height > 1
            else f"{best['method']} has"
        )
        yield (
            f"{lead} power {fixed(best['power'], 2)} and Type I error {fixed(best['type1'], 2)} "
            f"({self._brief})."
        )
        headers = ["Type I", "Type II", "Power", "FDR", "AUC", "Failed"]

        def cells(row: dict[str, Any]) -> list[str]:
            rates = (
                "-" if row[n] is None else f"{fixed(row[n])} ({fixed(row[f'{n}_se'])})"
                for n in _RATES
            )
            return [*rates, f"{row['failed']:,}"]

        several = table.height > averages.height
        caption = (
            "Mean over scenarios (Monte Carlo error)" if several else "Rate (Monte Carlo error)"
        )
        yield Table(
            caption,
            ["Method", *headers],
            [[row["method"], *cells(row)] for row in averages.to_dicts()],
        )
        if several and table.height <= 24:
            rows = [
                [f"{row['scenario']}: {row['method']}", *cells(row)] for row in table.to_dicts()
            ]
            yield Table("By scenario", ["Scenario and method", *headers], rows)
        if constant := averages["constant"][0]:
            yield (
                f"{counted(constant, 'data set')} had a constant response. Like any failure, "
                "those count as selecting nothing."
            )
        if self.notes:
            yield f"See the note of these scenarios: {listing(self.notes, 12)}."

    def _plots(self) -> Plots:
        def roc(ax: Axes | None) -> Axes:
            mean = self.roc.group_by("method", "fpr", maintain_order=True).agg(pl.col("tpr").mean())
            curves = {
                f"{method} (AUC {fixed(auc)})": (
                    np.append(0, _ROC_GRID),
                    np.append(0, mean.filter(method=method)["tpr"].to_numpy()),
                )
                for method, auc in self.averages.select("method", "auc").rows()
            }
            return plots.curves(
                ax, "Mean ROC curve of the ranking", "Type I error", "Power", curves, diagonal=True
            )

        def errors(ax: Axes | None) -> Axes:
            parts = self._table.partition_by("method", maintain_order=True)
            series = {
                part["method"][0]: (part["type1"].to_numpy(), part["type2"].to_numpy())
                for part in parts
            }
            return plots.curves(
                ax,
                "Error rates, a point for each scenario",
                "Type I error",
                "Type II error",
                series,
                marker="o",
                line=False,
            )

        return {"roc": roc, "errors": errors}
