"""Plans: small sets of rows, drawn from the outcome alone, and how design-like they are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_count
from ssdstats.families.table import family_named
from ssdstats.frame.formula import quote
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import Outcomes, read_outcomes
from ssdstats.frame.table import as_table
from ssdstats.numerics.regression import dense
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.rows.units import Units

LEAST_RUNS = 10  # by default
LEAST_GIVEN_RUNS = 4
MOST_PLANS = 1000
_SMALL_TABLE_RUNS = 40
MOST_COLUMNS = 5000

Population = Outcomes | ModelFrame


def usual_runs(population: Population) -> int:
    return max(population.observations.n // 100, _SMALL_TABLE_RUNS)


def balanced_plans(
    population: Population, runs: int | None, count: int, rng: np.random.Generator
) -> list[Array]:
    """Disjoint plans, half events and half not; or half above the median and half below."""
    y = population.observations.y
    binary = population.observations.binary
    units = population.observations.units
    strata = units.strata
    if not binary:
        shuffled = units.shuffled(rng)
        strata = tuple(np.array_split(shuffled[np.argsort(y[shuffled], kind="stable")], 2))
    scarce, plentiful = sorted(strata, key=len)
    if runs:
        half = runs // 2
        other = runs - half
    else:
        half = other = max(min(usual_runs(population) // 2, scarce.size // count), LEAST_RUNS // 2)
    if half * count > scarce.size or other * count > plentiful.size:
        short, each = (scarce, half) if half * count > scarce.size else (plentiful, other)
        what = "rows on one side of the median"
        if binary:
            what = "events" if short is strata[0] else "non-events"
        raise SsdError(
            f"{count} plans of {half + other} rows need {each * count:,} {what}, but the data "
            f"have {short.size:,}. Use fewer plans or runs, or analyse all the rows."
        )
    parts = [
        rng.permutation(stratum)[: size * count].reshape(count, size)
        for stratum, size in ((scarce, half), (plentiful, other))
    ]
    return list(np.hstack(parts))


def uniform_plans(
    population: Population, runs: int, count: int, rng: np.random.Generator
) -> list[Array]:
    (units,) = Units.of(population.observations.frequency).strata
    if runs > units.size:
        raise SsdError(
            f"A plan of {runs:,} runs needs that many rows, but the data have {units.size:,}."
        )
    return [rng.choice(units, runs, replace=False) for _ in range(count)]


def read_sheet(sheet: Any) -> pl.DataFrame:
    """Without any columns that were filled in beside the two."""
    sheet = as_table(sheet)
    if (
        not {"row", "plan"} <= set(sheet.columns)
        or not sheet.height
        or not sheet["row"].dtype.is_integer()
    ):
        raise SsdError(
            "plans must be a number, or the frame from draw_plans, with the columns row and plan."
        )
    return sheet.select("row", "plan")


def plans_from_sheet(population: Population, sheet: pl.DataFrame) -> list[Array]:
    rows = sheet["row"].fill_null(-1).to_numpy()
    places = np.searchsorted(population.rows, rows).clip(max=population.rows.size - 1)
    unknown = population.rows[places] != rows
    repeated = np.bincount(places)[places] > population.observations.frequency[places]
    if (unknown | repeated).any():
        raise SsdError(
            "plans repeats a row, or lists one without an outcome. Pass the table that it was "
            "drawn from."
        )
    plan = sheet["plan"].rank("dense").fill_null(0).to_numpy()
    return [places[plan == number] for number in np.unique(plan)]


@dataclass(frozen=True, eq=False)
class Plan:
    """Some rows of the frame that was read, and their quality as a design."""

    rows: Array  # of the user's table
    frame: ModelFrame
    constant_columns: int = 0
    es2: float = np.nan
    largest_correlation: float = np.nan
    rejection: str | None = None

    @classmethod
    def measured(cls, read: ModelFrame, rows: Array) -> Plan:
        rows = np.sort(rows)
        places = np.searchsorted(read.rows, rows[np.isin(rows, read.rows)])
        frame = read.reweighted(np.bincount(places, minlength=read.rows.size)).filled_once
        if not frame.observations.varies:
            no_events = frame.observations.event is not None and not frame.y.any()
            return cls(rows, frame, rejection="no events" if no_events else "one outcome only")
        columns = frame.regression.varying[1:]
        constant = read.regression.varying.size - 1 - columns.size
        if columns.size < 2:
            return cls(rows, frame, constant)
        values = _as_design(frame, columns)
        largest = min(np.abs(np.triu(values @ values.T, 1)).max() / frame.n, 1.0)
        return cls(rows, frame, constant, _es2(values), largest)


def _as_design(frame: ModelFrame, columns: Array) -> Array:
    """Standardized (columns, runs). A run counts once, however many trials it has."""
    values = dense(frame.regression.problem, columns)
    values = np.repeat(values, frame.frequency.astype(np.int64), axis=1)
    if frame.observations.trials is None:
        return values
    return (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)


def _es2(values: Array) -> float:
    """E(s2) of standardized columns, with those of two levels coded -1 and +1."""
    columns, runs = values.shape
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    two_level = ((values == low) | (values == high)).all(axis=1, keepdims=True)
    coded = np.where(two_level, np.sign(values), values)
    products = coded.T @ coded if runs < columns else coded @ coded.T  # Their squares sum alike.
    return max((np.sum(products**2) - columns * runs**2) / (columns * (columns - 1)), 0.0)


@public
def draw_plans(
    response: str,
    data: Any,
    *,
    runs: int | None = None,
    plans: int = 5,
    family: str = "binomial",
    event: object = None,
    weights: str | None = None,
    seed: Seed = None,
) -> pl.DataFrame:
    """Choose the rows whose covariates are worth collecting, from the outcome alone.

    Returns `row` (counted from 0) and `plan`. Fill in the covariates of those rows, leave the
    others missing, and pass this frame to `ssd_select` as `plans=`.

    Args:
        response: The outcome's column, or a formula, whose right side is not read.
        runs: Rows in a plan; by default a hundredth of the table, and 40 on small tables.
        plans: The number of plans.

    >>> ssd.draw_plans("death", ssd.load_trauma().select("death"), seed=1).shape
    (350, 2)
    """
    options = DataOptions(family=family_named(family), event=event, weights=weights)
    check_count("plans", plans, 1, MOST_PLANS)
    if runs is not None:
        check_count("runs", runs, LEAST_GIVEN_RUNS)
    table = as_table(data)
    response = str(response)
    is_formula = response not in table.columns and ("~" in response or "(" in response)
    left = response.partition("~")[0] if is_formula else quote(response)
    outcomes = read_outcomes(f"{left} ~ 1", table, options)
    drawn = balanced_plans(outcomes, runs, plans, Run(seed).rng)
    sheet = {
        "row": outcomes.rows[np.concatenate(drawn)],
        "plan": np.repeat(np.arange(plans) + 1, drawn[0].size),
    }
    return pl.DataFrame(sheet).sort("plan", "row")
