"""A two-level design, its quality, and its run sheet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.designs import criteria
from ssdstats.errors import listing
from ssdstats.lazy import cached_property
from ssdstats.parallel import Run, Seed
from ssdstats.report import plots
from ssdstats.report.numbers import fixed
from ssdstats.report.result import Plots, Result
from ssdstats.report.summary import Block, Table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design(Result):
    """A two-level design. Plots: "correlation", "design".

    Below, s is the inner product of two columns coded -1 and +1.
    """

    matrix: Array
    names: Sequence[str]
    levels: Sequence[tuple[Any, Any]]
    construction: str
    order_seed: int = 0
    notes: tuple[str, ...] = ()

    @property
    def data(self) -> pl.DataFrame:
        """The factors alone, coded -1 and +1."""
        return pl.DataFrame(self.matrix.astype(np.int64), list(self.names), orient="row")

    def run_sheet(self, seed: Seed = None) -> pl.DataFrame:
        """The runs in random order at their real levels, after a `run` number.

        The same design gives the same sheet each time, unless a `seed` asks for another.
        """
        order = Run(self.order_seed if seed is None else seed).rng.permutation(len(self.matrix))
        high = (self.matrix[order] > 0).astype(int)
        columns = []
        for j, (name, levels) in enumerate(zip(self.names, self.levels, strict=True)):
            both = pl.Series(list(levels), strict=False)
            # As an Enum, text keeps the low level as the reference.
            both = both.cast(pl.Enum(both)) if both.dtype == pl.String else both
            columns.append(both.gather(high[:, j]).alias(name))
        run = next(
            name for name in ("run", "run_id", "run_number", "run_no") if name not in self.names
        )
        return pl.DataFrame([pl.Series(run, np.arange(1, order.size + 1)), *columns])

    @cached_property
    def _inner(self) -> Array:
        columns = self.matrix.astype(float)
        return columns.T @ columns - len(columns) * np.eye(columns.shape[1])

    @cached_property
    def _correlation(self) -> Array:
        return np.corrcoef(self.matrix.T) - np.eye(len(self.names))

    @property
    def aliased(self) -> tuple[tuple[str, str], ...]:
        """The pairs of factors that no data from this design could tell apart."""
        pairs = np.argwhere(np.triu(np.abs(self._inner) == len(self.matrix)))
        return tuple((self.names[a], self.names[b]) for a, b in pairs)

    def tidy(self) -> pl.DataFrame:
        """A row per factor: its levels and their counts, and its worst overlap with another."""
        high = (self.matrix > 0).sum(axis=0)
        sizes = np.abs(self._correlation)
        return pl.DataFrame(
            {
                "term": list(self.names),
                "low": [str(low) for low, _ in self.levels],
                "high": [str(high) for _, high in self.levels],
                "n_low": len(self.matrix) - high,
                "n_high": high,
                "balanced": np.abs(self.matrix.sum(axis=0)) <= 1,
                "s_max": np.abs(self._inner).max(axis=1).astype(np.int64),
                "max_correlation": sizes.max(axis=1),
                "closest": [
                    self.names[j] for j in (sizes - np.eye(len(sizes))).round(12).argmax(axis=1)
                ],
            }
        )

    def _figures(self) -> dict[str, Any]:
        n, m = self.matrix.shape
        es2, s_max, s_max_count = criteria.rank(self.matrix)
        balanced = bool(np.abs(self.matrix.sum(axis=0)).max() <= 1)
        bound = criteria.es2_bound(n, m) if balanced else np.nan
        bound = es2 if abs(bound - es2) < 1e-9 else bound
        s = criteria.inner_products(criteria.with_intercept(self.matrix))
        return {
            "runs": n,
            "factors": m,
            "construction": self.construction,
            "balanced": balanced,
            "es2": es2,
            "es2_bound": bound,
            "efficiency": bound / es2 if es2 else 1.0,
            "s_max": s_max,
            "s_max_count": s_max_count,
            "max_correlation": np.abs(self._correlation).max(),
            "aliased_pairs": len(self.aliased),
            "ue_s2": np.mean(s**2),
            "ue_s2_bound": criteria.ue_s2_bound(n, m),
            "mean_s": s.mean(),
            "var_s": s.var(),
            "bayes_d": criteria.bayes_d(self.matrix),
        }

    @property
    def _brief(self) -> str:
        return f"{len(self.matrix)} runs, {len(self.names)} factors"

    @property
    def _title(self) -> str:
        return f"Two-level design: {self._brief} ({self.construction})"

    def _blocks(self) -> Iterable[Block]:
        f = self._figures()
        if f["balanced"]:
            met = f["efficiency"] == 1
            verdict = (
                "meets the lower bound"
                if met
                else f"is {f['efficiency']:.1%} efficient against the lower bound"
            )
            yield (
                f"The design is balanced. Its E(s2) of {f['es2']:.4f} {verdict}, "
                f"{f['es2_bound']:.4f}."
            )
        else:
            uneven = self.tidy().filter(~pl.col("balanced"))["term"]
            yield (
                f"Unbalanced factors: {listing(uneven)}. The E(s2) bound needs balance, so judge "
                "by UE(s2)."
            )
        pairs = listing(f"{a} = {b}" for a, b in self.aliased)
        yield f"Fully aliased pairs: {pairs}." if pairs else "No two factors are fully aliased."
        rows = [
            ["E(s2), the mean squared inner product", fixed(f["es2"], 4)],
            ["s_max, the largest inner product", str(f["s_max"])],
            ["Pairs at s_max", f"{f['s_max_count']:,}"],
            ["Largest correlation", fixed(f["max_correlation"])],
            ["UE(s2), counting the intercept", fixed(f["ue_s2"], 4)],
            ["Lower bound on UE(s2)", fixed(f["ue_s2_bound"], 4)],
            ["Mean and variance of s", f"{fixed(f['mean_s'], 2)}, {fixed(f['var_s'], 2)}"],
            ["Bayesian D", fixed(f["bayes_d"], 4)],
        ]
        yield Table("", ["Measure", "Value"], rows)
        yield from self.notes

    def _plots(self) -> Plots:
        sizes = np.abs(self._correlation) + np.diag(np.full(len(self.names), np.nan))
        runs = [str(k + 1) for k in range(len(self.matrix))]
        return {
            "correlation": lambda ax: plots.grid(
                ax,
                "Correlations between factors",
                "",
                self.names,
                self.names,
                sizes,
                scale="Absolute correlation",
            ),
            "design": lambda ax: plots.grid(
                ax,
                "Factors at their high level",
                "Run",
                self.names,
                runs,
                0.7 * (self.matrix.T > 0),
            ),
        }
