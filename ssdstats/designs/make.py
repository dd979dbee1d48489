"""Making a design of any size."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.designs import criteria
from ssdstats.designs.association import two_level_codes
from ssdstats.designs.blocking import assign_blocks, best_blocked
from ssdstats.designs.constrained import best_allowed
from ssdstats.designs.constraint import Constraint
from ssdstats.designs.design import Design, level_labels
from ssdstats.designs.search import Named, best_balanced
from ssdstats.designs.sheet import BLOCK, block_labels
from ssdstats.designs.unbalanced import FLIP_CRITERIA, best_by_flips
from ssdstats.errors import SsdError, TooFewRuns, check_choice, check_count
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report.result import announce

Factors = int | Iterable[str] | Mapping[str, Sequence[Any]]

LEAST_RUNS, MOST_RUNS = 4, 256
_MOST_FACTORS = 1000
_MOST_LEVELS = 3000  # in all
_BALANCED = "es2"
_SPELLINGS = {
    "e(s2)": _BALANCED,
    "chi2": _BALANCED,
    "ue(s2)": "ues2",
    "ue_s2": "ues2",
    "var(s+)": "var_s+",
    "var_s": "var_s+",
}
_NEEDS_REPEAT = (
    "At this size, the least E(s2) needs a run to be repeated while another is left out. For that "
    "design, pass criterion='ues2'."
)


def default_names(count: int) -> list[str]:
    return [f"x{j + 1}" for j in range(count)]


def most_levels(runs: int) -> int:
    return max(math.ceil(runs / 2), 2)


def _levels_of(name: str, given: Any) -> pl.Series:
    complaint = f"Factor {name!r} needs two or more different levels, in order, not {given!r}."
    if not isinstance(given, list | tuple | range | np.ndarray | pl.Series):
        raise SsdError(complaint)
    cells = [own.item() if isinstance(own, np.generic) else own for own in given]
    levels = pl.Series(cells, strict=False)
    has_gap = levels.has_nulls() or any(own != own for own in levels)
    if levels.dtype.is_nested() or has_gap or not len(set(level_labels(levels))) == len(cells) > 1:
        raise SsdError(complaint)
    # As an Enum, text keeps the first level as the reference.
    return (levels.cast(pl.Enum(levels)) if levels.dtype == pl.String else levels).alias(name)


def read_factors(factors: Factors) -> list[pl.Series]:
    """Each one's levels, under its name."""
    if isinstance(factors, str) or not isinstance(factors, Iterable):
        check_count("factors", factors, 2, _MOST_FACTORS)
        factors = default_names(int(factors))
    names = list(factors)
    check_count("The number of factors", len(names), 2, _MOST_FACTORS)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise SsdError("Factor names must be text, and all different.")
    given = factors if isinstance(factors, Mapping) else dict.fromkeys(names, (-1, 1))
    levels = [_levels_of(name, given[name]) for name in names]
    check_count("The number of levels in all", sum(map(len, levels)), 4, _MOST_LEVELS)
    return levels


def _check_room(runs: int, levels: Sequence[pl.Series], criterion: str) -> None:
    widest = max(levels, key=len)
    if len(widest) > most_levels(runs):
        raise TooFewRuns(
            f"Factor {widest.name!r} has {len(widest)} levels, which need at least "
            f"{2 * len(widest) - 1} runs."
        )
    most = criteria.most_balanced_columns(runs) if criterion == _BALANCED else 2 ** (runs - 1) - 1
    two_level = sum(len(own) == 2 for own in levels)
    if two_level > most:
        kind = "balanced columns" if criterion == _BALANCED else "columns"
        raise TooFewRuns(
            f"{runs} runs have only {most} different {kind}, so some of {two_level} factors "
            "would be fully aliased. Use more runs or fewer factors."
        )


def _best(runs: int, counts: Array, criterion: str, blocks: int, rng: np.random.Generator) -> Named:
    """With more than one block, the blocks are a last factor."""
    if criterion != _BALANCED:
        name, signs = best_by_flips(runs, counts.size, criterion, rng)
        codes = two_level_codes(signs)
        return name, assign_blocks(codes, blocks, rng) if blocks > 1 else codes
    return (
        best_blocked(runs, counts, blocks, rng) if blocks > 1 else best_balanced(runs, counts, rng)
    )


def _bound_needs_a_repeat(codes: Array) -> bool:
    """Near a full factorial, the few runs added or left out would have to meet it themselves."""
    runs, factors = codes.shape
    if codes.max() > 1 or abs(2**factors - runs) not in (3, 4, 5):
        return False
    return criteria.rank(2 * codes - 1)[0] > criteria.es2_bound(runs, factors) + 1e-9


@public
def make_design(
    runs: int,
    factors: Factors,
    *,
    criterion: str = _BALANCED,
    blocks: int = 1,
    forbid: pl.Expr | None = None,
    seed: Seed = 0,
) -> Design:
    """Make a design with no aliased factors, by construction or else by search.

    Args:
        runs: From 4 to 256. A factor's levels are as equally common as this allows.
        factors: Their number (at most 1,000), their names, or a dict from name to levels: two,
            low then high, or more.
        criterion: "es2" repeats no run while another is unused, and then has the least E(s2),
            or with more levels chi-square. Ties go to the least largest correlation, and then
            to the least aliasing with interactions. For two levels without balance: "ues2",
            "var_s+" (for effects whose signs are known) or "bayes_d".
        blocks: How many days, batches or the like the runs are divided among. The run sheet
            then has a column `block`, for the analysis to `keep`.
        forbid: An expression on the real levels that is true for runs that cannot be made. The
            factors that it reads may end up unbalanced.
        seed: Fixes the search and the order of the run sheet.

    >>> round(ssd.make_design(12, 26).glance()["es2"].item(), 4)
    8.1231
    >>> factors = {"solvent": ("water", "EtOH", "IPA"), "temp": (70, 120), "stir": (False, True)}
    >>> boils = (pl.col("solvent") == "EtOH") & (pl.col("temp") > 100)
    >>> ssd.make_design(10, factors, blocks=2, forbid=boils).run_sheet().filter(boils).height
    0
    """
    check_count("runs", runs, LEAST_RUNS, MOST_RUNS)
    runs = int(runs)
    check_count("blocks", blocks, 1, runs // 2)
    criterion = _SPELLINGS.get(str(criterion).lower(), criterion)
    check_choice("criterion", criterion, (_BALANCED, *FLIP_CRITERIA))
    levels = read_factors(factors)
    counts = np.array([len(own) for own in levels])
    if criterion != _BALANCED and (counts.max() > 2 or forbid is not None):
        raise SsdError(f"criterion={criterion!r} is for two-level factors, without forbid=.")
    if blocks > 1 and any(own.name == BLOCK for own in levels):
        raise SsdError(f"With blocks=, no factor can be named {BLOCK!r}.")
    _check_room(runs, levels, criterion)

    rng = Run(seed).rng
    constraint = None if forbid is None else Constraint(forbid, levels)
    cautions = constraint.cautions if constraint else ()
    if constraint and not cautions:
        construction, codes = best_allowed(runs, constraint, int(blocks), rng)
    else:
        construction, codes = _best(runs, counts, criterion, int(blocks), rng)
    labels = None
    if blocks > 1:
        codes = codes[np.argsort(codes[:, -1], kind="stable")]
        labels = pl.Series(block_labels(blocks)).gather(codes[:, -1])
        codes = codes[:, :-1]
    if constraint:
        constraint.check(codes)
    is_plain = criterion == _BALANCED and forbid is None and blocks == 1
    design = Design(
        codes=codes,
        levels=levels,
        construction=construction,
        blocks=labels,
        order_seed=int(rng.integers(2**32)),
        notes=(_NEEDS_REPEAT,) * (is_plain and _bound_needs_a_repeat(codes)),
        cautions=cautions,
    )
    return announce(design)
