"""Making a design of any size, and judging anyone's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ssdstats.designs.criteria import most_balanced_columns
from ssdstats.designs.design import Design
from ssdstats.designs.search import FLIP_CRITERIA, best_balanced, best_by_flips
from ssdstats.errors import SsdError, check_choice, check_count, listing
from ssdstats.frame.outcomes import empty_rows
from ssdstats.frame.set_aside import named_like_identifier
from ssdstats.frame.table import as_table
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.rows.cells import read_column, to_factor, without_unused_levels

MOST_RUNS, MOST_FACTORS = 256, 1000
_MOST_EVALUATED = 3000
_SPELLINGS = {
    "e(s2)": "es2",
    "ue(s2)": "ues2",
    "ue_s2": "ues2",
    "var(s+)": "var_s+",
    "var_s": "var_s+",
}
_LOW_WORDS = ("-", "low", "lo", "l", "off")


def default_names(count: int) -> list[str]:
    return [f"x{j + 1}" for j in range(count)]


def _named_levels(
    factors: int | Iterable[str] | Mapping[str, Sequence[Any]],
) -> dict[str, tuple[Any, Any]]:
    if isinstance(factors, str) or not isinstance(factors, Iterable):
        check_count("factors", factors, 2, MOST_FACTORS)
        return dict.fromkeys(default_names(int(factors)), (-1, 1))
    names = list(factors)
    check_count("The number of factors", len(names), 2, MOST_FACTORS)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise SsdError("Factor names must be text, and all different.")
    named = {}
    for name in names:
        levels = factors[name] if isinstance(factors, Mapping) else (-1, 1)
        if (
            not isinstance(levels, list | tuple)
            or len(levels) != 2
            or levels[0] == levels[1]
            or None in levels
        ):
            raise SsdError(
                f"Factor {name!r} needs two different levels, low then high, not {levels!r}."
            )
        named[name] = (levels[0], levels[1])
    return named


@public
def make_design(
    runs: int,
    factors: int | Iterable[str] | Mapping[str, Sequence[Any]],
    *,
    criterion: str = "es2",
    seed: Seed = 0,
) -> Design:
    """Make a two-level design with no aliased columns, by construction or else by search.

    Args:
        runs: From 4 to 256. With an odd number, the levels' counts differ by one.
        factors: Their number (at most 1,000), their names, or a dict from name to (low, high).
        criterion: "es2" for balanced columns of least E(s2), ties broken by s_max, or for
            an orthogonal design by its aliasing with interactions. Without balance:
            "ues2", "var_s+" (for effects whose signs are known) or "bayes_d".
        seed: Fixes the search and the order of the run sheet.

    >>> design = ssd.make_design(12, 26)
    >>> round(design.glance()["es2"].item(), 4)
    8.1231
    """
    check_count("runs", runs, 4, MOST_RUNS)
    criterion = _SPELLINGS.get(str(criterion).lower(), criterion)
    check_choice("criterion", criterion, ("es2", *FLIP_CRITERIA))
    named = _named_levels(factors)
    rng = Run(seed).rng
    runs = int(runs)
    most = most_balanced_columns(runs) if criterion == "es2" else 2 ** (runs - 1) - 1
    if len(named) > most:
        kind = "balanced columns" if criterion == "es2" else "columns"
        raise SsdError(
            f"{runs} runs have only {most} different {kind}, so some of {len(named)} factors "
            "would be fully aliased. Use more runs or fewer factors."
        )
    if criterion == "es2":
        construction, matrix = best_balanced(runs, len(named), rng)
    else:
        construction, matrix = best_by_flips(runs, len(named), criterion, rng)
    return Design(
        matrix=matrix,
        names=list(named),
        levels=list(named.values()),
        construction=construction,
        order_seed=int(rng.integers(2**32)),
    )


@public
def evaluate_design(frame: Any) -> Design:
    """Judge any two-level design: balance, E(s2) against its bound, s_max and aliasing.

    Args:
        frame: A table or a 2-D array with a column per factor, at any two levels. A column of
            run numbers is set aside.

    >>> ssd.evaluate_design(ssd.load_design("cyclic_6x10").run_sheet()).glance()["es2"].item()
    4.0
    """
    if isinstance(frame, Design):
        return frame
    if isinstance(frame, np.ndarray | list) and np.ndim(frame) == 2:
        frame = pl.DataFrame(np.asarray(frame), default_names(len(frame[0])), orient="row")
    table = as_table(frame)
    check_count("The number of factors", table.width, 2, _MOST_EVALUATED)
    table = table.filter(
        ~np.isin(np.arange(table.height), empty_rows(table, np.arange(table.height)))
    )
    columns = []
    named = {}
    aside = []
    for column in table:
        values = without_unused_levels(read_column(column))
        factor = to_factor(values)
        numeric = values.levels is None
        labels = factor.levels or ()
        if not labels or (len(labels) == table.height > 2 and named_like_identifier(column.name)):
            aside.append(column.name)
            continue
        if np.isnan(factor.numbers).any() or len(labels) != 2:
            found = "missing values" if len(labels) == 2 else f"{len(labels)}: {listing(labels)}"
            raise SsdError(f"Every factor needs two levels, but {column.name!r} has {found}.")
        high = factor.numbers > 0
        if not (numeric or factor.ordered) and labels[1].casefold() in _LOW_WORDS:
            high = ~high
        columns.append(np.where(high, 1, -1))
        named[column.name] = (column[int(high.argmin())], column[int(high.argmax())])
    check_count("The number of factors", len(named), 2, _MOST_EVALUATED)
    return Design(
        matrix=np.column_stack(columns),
        names=list(named),
        levels=list(named.values()),
        construction="given",
        notes=(f"Set aside as empty or as run numbers: {listing(aside)}.",) if aside else (),
    )
