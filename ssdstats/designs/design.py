"""A design, its quality, and its run sheet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.designs import aberration, association, criteria
from ssdstats.designs.association import ALIASED, Contrasts
from ssdstats.designs.sheet import BLOCK
from ssdstats.designs.verdicts import describe_design
from ssdstats.frame.set_aside import RUN_NAMES
from ssdstats.parallel import Run, Seed
from ssdstats.report import plots
from ssdstats.report.result import Plots, Result
from ssdstats.report.summary import Block
from ssdstats.rows.cells import number_label, take

_TWO_LEVEL_FIGURES: dict[str, Any] = {
    "es2": pl.Float64,
    "es2_bound": pl.Float64,
    "efficiency": pl.Float64,
    "s_max": pl.Int64,
    "s_max_count": pl.Int64,
    "ue_s2": pl.Float64,
    "ue_s2_bound": pl.Float64,
    "mean_s": pl.Float64,
    "var_s": pl.Float64,
    "bayes_d": pl.Float64,
}


def level_labels(levels: pl.Series) -> list[str]:
    return [number_label(own) if isinstance(own, float) else str(own) for own in levels]


def _efficiency(value: float, bound: float) -> tuple[float, float]:
    """And the bound, which is the value itself if only rounding error parts them."""
    return (1.0, value) if abs(value - bound) < 1e-9 * (1 + value) else (bound / value, bound)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design(Result):
    """A design. Plots: "correlation", "design".

    Below, s is the inner product of two columns coded -1 and +1. For a factor of more levels, a
    correlation is Cramer's V.
    """

    codes: Array  # (runs, factors), which index the levels
    levels: Sequence[pl.Series]  # of each factor, under its name
    construction: str
    blocks: pl.Series | None = None  # each run's
    order_seed: int = 0
    notes: tuple[str, ...] = ()

    @cached_property
    def _names(self) -> list[str]:
        return [own.name for own in self.levels]

    @cached_property
    def _counts(self) -> Array:
        return np.array([len(own) for own in self.levels])

    @property
    def _is_two_level(self) -> bool:
        return bool(self._counts.max() == 2)

    @property
    def data(self) -> pl.DataFrame:
        """The factors alone. Those of two levels are coded -1 and +1, and the others are Enums."""
        columns = []
        for levels, codes in zip(self.levels, self.codes.T, strict=True):
            labels = level_labels(levels)
            coded = (
                pl.Series([-1, 1]) if len(labels) == 2 else pl.Series(labels, dtype=pl.Enum(labels))
            )
            columns.append(coded[codes].alias(levels.name))
        return pl.DataFrame(columns)

    @cached_property
    def _block_codes(self) -> Array:
        """In the order in which they first appear."""
        labels = [None] * len(self.codes) if self.blocks is None else self.blocks.to_list()
        place = {label: k for k, label in enumerate(dict.fromkeys(labels))}
        return np.array([place[label] for label in labels])

    def run_sheet(self, seed: Seed = None) -> pl.DataFrame:
        """The runs at their real levels, after a `run` number and any `block`.

        Their order is random within each block. The same design gives the same sheet each time,
        unless a `seed` asks for another.
        """
        order = Run(self.order_seed if seed is None else seed).rng.permutation(len(self.codes))
        order = order[np.argsort(self._block_codes[order], kind="stable")]
        run = next(name for name in RUN_NAMES if name not in self._names)
        columns = [pl.Series(run, np.arange(1, order.size + 1))]
        if self.blocks is not None:
            columns.append(take(self.blocks, order).alias(BLOCK))
        return pl.DataFrame([*columns, *map(take, self.levels, self.codes[order].T, strict=False)])

    @cached_property
    def _contrasts(self) -> Contrasts:
        return Contrasts.of(self.codes)

    @cached_property
    def _correlation(self) -> Array:
        """0 on the diagonal. It has a sign where both factors have two levels."""
        contrasts = self._contrasts
        sizes = contrasts.cramers_v(contrasts) - np.eye(self._counts.size)
        first = contrasts.columns[:, contrasts.starts] * (self._counts == 2)
        return np.where(first.T @ first < 0, -sizes, sizes) + 0.0

    @property
    def aliased(self) -> tuple[tuple[str, str], ...]:
        """The pairs of factors that no data from this design could tell apart."""
        pairs = np.argwhere(np.triu(np.abs(self._correlation) >= ALIASED))
        return tuple((self._names[a], self._names[b]) for a, b in pairs)

    @cached_property
    def _level_sizes(self) -> list[Array]:
        return [np.bincount(own) for own in self.codes.T]

    def tidy(self) -> pl.DataFrame:
        """A row per factor: its levels and their counts, and its worst overlap with another.

        `low` and `high` are the first and the last of its `levels`.
        """
        sizes = np.abs(self._correlation)
        signs = 2.0 * self.codes - 1
        s_max = np.abs(signs.T @ signs - len(signs) * np.eye(len(sizes))).max(axis=1)
        return pl.DataFrame(
            {
                "term": self._names,
                "low": [str(own[0]) for own in self.levels],
                "high": [str(own[-1]) for own in self.levels],
                "n_low": [own[0] for own in self._level_sizes],
                "n_high": [own[-1] for own in self._level_sizes],
                "balanced": [bool(np.ptp(own) <= 1) for own in self._level_sizes],
                "s_max": pl.Series(
                    [int(s) if self._is_two_level else None for s in s_max], dtype=pl.Int64
                ),
                "max_correlation": sizes.max(axis=1),
                "closest": [self._names[j] for j in (sizes - np.eye(len(sizes))).argmax(axis=1)],
                "levels": self._counts,
            }
        )

    def _two_level_figures(self, balanced: bool) -> dict[str, Any]:
        signs = 2 * self.codes - 1
        es2, s_max, s_max_count = criteria.rank(signs)
        efficiency, bound = 1.0 if es2 == 0 else np.nan, np.nan
        if balanced:
            efficiency, bound = _efficiency(es2, criteria.es2_bound(*signs.shape))
        s = criteria.inner_products(criteria.with_intercept(signs))
        return {
            "es2": es2,
            "es2_bound": bound,
            "efficiency": efficiency,
            "s_max": s_max,
            "s_max_count": s_max_count,
            "ue_s2": np.mean(s**2),
            "ue_s2_bound": criteria.ue_s2_bound(*signs.shape),
            "mean_s": s.mean(),
            "var_s": s.var(),
            "bayes_d": criteria.bayes_d(signs),
        }

    def _interaction_figures(self, is_orthogonal: bool) -> dict[str, Any]:
        aliasing = aberration.interaction_aliasing(self._contrasts)
        resolution = None
        if is_orthogonal:
            resolution = 3 if aliasing > 0 else aberration.resolution(self.codes)
        return {"interaction_aliasing": aliasing, "resolution": resolution or pl.Int64}

    @cached_property
    def _quality(self) -> dict[str, Any]:
        runs = len(self.codes)
        contrasts = self._contrasts
        unevenness = max(np.ptp(own) for own in self._level_sizes)
        chi2 = round(float(np.triu(contrasts.chi2(contrasts), 1).sum()), 10)
        efficiency, bound = _efficiency(
            chi2, association.chi2_bound(runs, self._counts, not unevenness)
        )
        figures = {
            "runs": runs,
            "factors": self._counts.size,
            "construction": self.construction,
            "balanced": unevenness <= 1,
            **_TWO_LEVEL_FIGURES,
            "efficiency": efficiency,
            "max_correlation": np.abs(self._correlation).max(),
            "aliased_pairs": len(self.aliased),
            "chi2": chi2,
            "chi2_bound": bound,
            "repeated_runs": association.repeated_runs(self.codes),
            **self._interaction_figures(is_orthogonal=not (chi2 or unevenness)),
            "blocks": self._block_codes.max() + 1,
            "block_correlation": np.nan,
        }
        if self._block_codes.any():
            blocks = Contrasts.of(self._block_codes[:, None])
            figures["block_correlation"] = blocks.cramers_v(contrasts).max()
        return figures | (self._two_level_figures(unevenness <= 1) if self._is_two_level else {})

    def _figures(self) -> dict[str, Any]:
        return dict(self._quality)

    @property
    def _brief(self) -> str:
        return f"{len(self.codes)} runs, {len(self.levels)} factors"

    @property
    def _title(self) -> str:
        kind = "Two" if self._is_two_level else "Mixed" if np.ptp(self._counts) else "Multi"
        return f"{kind}-level design: {self._brief} ({self.construction})"

    def _blocks(self) -> Iterable[Block]:
        yield from describe_design(self.glance().row(0, named=True), self.tidy(), self.aliased)
        yield from self.notes

    def _plots(self) -> Plots:
        names = self._names
        scale = "Correlation" + ("" if self._is_two_level else ", or Cramer's V")
        runs = [str(k + 1) for k in range(len(self.codes))]
        return {
            "correlation": lambda ax: plots.grid(
                ax,
                "Correlations between factors",
                "",
                names,
                names,
                self._correlation + np.diag(np.full(len(names), np.nan)),
                scale=scale,
                signed=True,
            ),
            "design": lambda ax: plots.grid(
                ax,
                "Levels, darker from first to last",
                "Run",
                names,
                runs,
                0.7 * (self.codes / (self._counts - 1)).T,
            ),
        }
