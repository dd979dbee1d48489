"""What a design's summary says about its figures."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from ssdstats.errors import listing
from ssdstats.report.numbers import counted, fixed
from ssdstats.report.summary import Block, Table

Figures = dict[str, Any]  # as in glance()
_ROMAN = dict(enumerate(("III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"), start=3))


def _against_bound(f: Figures) -> str:
    name, key = ("E(s2)", "es2") if f["es2"] is not None else ("sum of chi-square", "chi2")
    value, bound = f[key], f[f"{key}_bound"]
    if value == 0:
        return "Every two factors are orthogonal."
    if not bound:
        return f"The largest correlation between two factors is {f['max_correlation']:.2f}."
    verdict = "meets" if value == bound else f"is {f['efficiency']:.1%} efficient against"
    caveat = ", which allows for no blocks" * (f["blocks"] > 1 and value > bound)
    return f"Its {name} of {value:.4f} {verdict} the lower bound, {bound:.4f}{caveat}."


def _interactions(f: Figures) -> str:
    aliasing, resolution = f["interaction_aliasing"], f["resolution"]
    if aliasing is None:
        return ""
    opening = f"Resolution {_ROMAN[resolution]}. " if resolution else ""
    if aliasing:
        how = "fully aliased with" if aliasing == 1 else f"aliased by up to {aliasing:.2f} with"
        return f"{opening}Some main effects are {how} an interaction of two other factors."
    among = ", but some of those are aliased with each other" * (resolution == 4)
    return f"{opening}Main effects are clear of interactions of two other factors{among}."


def _blocking(f: Figures) -> str:
    overlap = f["block_correlation"]
    if overlap is None:
        return ""
    clear = (
        f"overlap the factors by at most {overlap:.2f}" if overlap else "are clear of every factor"
    )
    return f"The {f['blocks']} blocks {clear}. Analyse with keep='block'."


def _measures(f: Figures) -> Table:
    rows = [["Largest correlation", fixed(f["max_correlation"])]]
    if f["es2"] is None:
        pairs = f["factors"] * (f["factors"] - 1) / 2
        rows += [
            ["Chi-square, summed over pairs", fixed(f["chi2"], 4)],
            ["Its lower bound", fixed(f["chi2_bound"], 4)],
            ["Its mean", fixed(f["chi2"] / pairs, 4)],
        ]
    else:
        rows += [
            ["E(s2), the mean squared inner product", fixed(f["es2"], 4)],
            ["s_max, the largest inner product", str(f["s_max"])],
            ["Pairs at s_max", f"{f['s_max_count']:,}"],
            ["UE(s2), counting the intercept", fixed(f["ue_s2"], 4)],
            ["Lower bound on UE(s2)", fixed(f["ue_s2_bound"], 4)],
            ["Mean and variance of s", f"{fixed(f['mean_s'], 2)}, {fixed(f['var_s'], 2)}"],
            ["Bayesian D", fixed(f["bayes_d"], 4)],
        ]
    return Table("", ["Measure", "Value"], rows)


def describe_design(
    figures: Figures, factors: pl.DataFrame, aliased: Sequence[tuple[str, str]]
) -> Iterator[Block]:
    uneven = listing(factors.filter(~pl.col("balanced"))["term"])
    balance = f"Unbalanced factors: {uneven}." if uneven else "The design is balanced."
    yield f"{balance} {_against_bound(figures)}"
    pairs = listing(f"{a} = {b}" for a, b in aliased)
    aliases = f"Fully aliased pairs: {pairs}." if pairs else "No two factors are fully aliased."
    yield f"{aliases} {_interactions(figures)}".strip()
    yield _blocking(figures)
    if repeats := figures["repeated_runs"]:
        yield f"{counted(repeats, 'run')} of the {figures['runs']:,} would repeat another."
    yield _measures(figures)
