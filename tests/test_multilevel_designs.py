"""Designs of any levels, in blocks and under constraints, judged by scipy's chi-square."""

import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats.contingency import crosstab

import ssdstats as ssd
from ssdstats.designs.walks import Space


def factors_of(counts):
    """`counts` gives how many factors have each number of levels."""
    return {f"f{q}_{j}": tuple(range(q)) for q, m in counts.items() for j in range(m)}


def chi2(a, b):
    counts = crosstab(a, b).count
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return np.sum((counts - expected) ** 2 / expected)


def pairs_of(table):
    """Each pair's chi-square, and the most that it could be."""
    columns = [column.to_numpy() for column in table]
    return np.array(
        [
            (chi2(a, b), table.height * (min(len(set(a)), len(set(b))) - 1))
            for a, b in itertools.combinations(columns, 2)
        ]
    ).T


def liu_and_lin(n, m, levels):
    return (n * levels**2 - (n * (n - 1) + 2 * m * n) * levels + m * n * (m + n - 1)) / (2 * n - 2)


@pytest.mark.parametrize(
    "n, counts, efficiency",
    [
        (9, {3: 8}, 1),
        (12, {3: 11}, 1),
        (12, {2: 6, 3: 6, 4: 2}, 0.955),
        (16, {4: 10}, 1),
        (18, {3: 17}, 1),
        (18, {2: 10, 3: 10}, 0.916),
        (24, {2: 10, 3: 10, 4: 5}, 0.922),
        (27, {3: 26}, 1),
        (25, {5: 12}, 1),
    ],
)
def test_supersaturated_sizes(n, counts, efficiency):
    factors = factors_of(counts)
    design = ssd.make_design(n, factors)
    sheet = design.run_sheet().drop("run")
    assert all(np.ptp(np.bincount(column)) == 0 for column in sheet)
    found, most = pairs_of(sheet)
    bound = liu_and_lin(n, len(factors), sum(map(len, factors.values())))
    assert bound / found.sum() >= efficiency - 1e-9 and (found < most - 1e-9).all()
    figures = design.glance().select("chi2", "chi2_bound", "efficiency", "max_correlation").row(0)
    assert figures == approx((found.sum(), bound, bound / found.sum(), np.sqrt(found / most).max()))


@pytest.mark.parametrize(
    "n, counts",
    [
        (9, {3: 4}),
        (12, {2: 4, 3: 1}),
        (16, {2: 6, 4: 3}),
        (18, {2: 1, 3: 7}),
        (27, {3: 13}),
        (50, {5: 11}),
        (64, {2: 9, 4: 5, 8: 2}),
    ],
)
def test_known_orthogonal_arrays_are_found(n, counts):
    data = ssd.make_design(n, factors_of(counts)).data
    assert pairs_of(data)[0].max() == approx(0) and data.is_unique().all()


def test_ample_runs_keep_three_level_interactions_off_the_main_effects():
    design = ssd.make_design(27, factors_of({3: 4}))
    assert all(
        design.data[c].is_unique().all() for c in itertools.combinations(design.data.columns, 3)
    )
    assert design.glance().select("resolution", "interaction_aliasing").row(0) == (4, 0)


def test_the_search_reaches_the_least_that_enumeration_finds():
    halves = {c for c in itertools.permutations([0, 0, 0, 1, 1, 1]) if c[0] == 0}
    thirds = set(itertools.permutations([0, 0, 1, 1, 2, 2]))
    first = (0, 0, 1, 1, 2, 2)
    least = min(
        chi2(first, b) + chi2(c, d) + sum(chi2(x, y) for x in (first, b) for y in (c, d))
        for b in thirds
        if b[0] == 0 and b.index(1) < b.index(2) and b != first
        for c, d in itertools.combinations(halves, 2)
    )
    assert ssd.make_design(6, factors_of({3: 2, 2: 2})).glance()["chi2"].item() == approx(least)


@given(st.integers(0, 1000))
def test_a_walk_keeps_the_margins_and_stops_at_its_goal(seed):
    rng = np.random.default_rng(seed)
    space = Space(int(rng.integers(12, 30)), rng.integers(2, 6, 9))
    start = space.random(rng)
    goal = 0.75 * space.rank(start).cost
    best, end = space.walk(start, goal, rng)
    assert np.array_equal(np.sort(end, axis=0), np.sort(start, axis=0))
    assert space.rank(best).cost < space.rank(start).cost
    assert np.array_equal(best, end) == (space.rank(best).cost <= goal)


REAL = {
    "solvent": ("water", "EtOH", "IPA"),
    "temp": (70, 120),
    "pH": (4.5, 7.0, 9.5),
    "stir": (False, True),
    "salt": ("none", "added"),
    "time": (10, 30),
}
BOILS = (pl.col("solvent") == "EtOH") & (pl.col("temp") > 100)


def test_data_are_coded_and_the_sheet_is_real():
    design = ssd.make_design(12, REAL)
    data, sheet = design.data, design.run_sheet()
    assert data["solvent"].dtype == pl.Enum(REAL["solvent"]) and set(data["temp"]) == {-1, 1}
    assert data["pH"].dtype == pl.Enum(["4.5", "7", "9.5"])
    assert all(set(sheet[name]) == set(levels) for name, levels in REAL.items())
    for table in (data, sheet, sheet.cast(pl.String)):
        assert ssd.evaluate_design(table).glance()["chi2"].item() == approx(pairs_of(data)[0].sum())


@pytest.mark.parametrize(
    "n, factors, blocks",
    [(12, 16, 2), (12, 10, 2), (32, 30, 2), (24, 12, 3), (18, factors_of({3: 9}), 3)],
)
def test_every_factor_is_balanced_within_every_block(n, factors, blocks):
    design = ssd.make_design(n, factors, blocks=blocks)
    sheet = design.run_sheet(seed=1)
    assert sheet["block"].to_list() == [
        f"B{k + 1}" for k in range(blocks) for _ in range(n // blocks)
    ]
    assert max(chi2(sheet["block"].to_numpy(), own) for own in sheet[:, 2:]) == approx(0)
    assert not design.aliased and "block" not in design.data
    judged = ssd.evaluate_design(sheet).glance()
    assert judged.select("blocks", "block_correlation", "factors").row(0) == (
        blocks,
        0,
        design.data.width,
    )


@pytest.mark.parametrize(
    "n, m, blocks", [(8, 3, 2), (16, 4, 2), (16, 6, 2), (32, 5, 4), (64, 6, 4)]
)
def test_blocks_are_clear_of_interactions_where_they_can_be(n, m, blocks):
    sheet = ssd.make_design(n, m, blocks=blocks).run_sheet()
    for part in sheet.partition_by("block"):
        matrix = part[:, 2:].to_numpy()
        assert np.array_equal(matrix.T @ matrix, len(matrix) * np.eye(m))


def test_other_criteria_take_blocks_too():
    plain, blocked = (ssd.make_design(12, 14, criterion="bayes_d", blocks=k) for k in (1, 2))
    assert sorted(plain.data.rows()) == sorted(blocked.data.rows())
    assert blocked.run_sheet()["block"].value_counts()["count"].to_list() == [6, 6]


@pytest.mark.parametrize("blocks", [1, 2])
def test_forbidden_runs_are_left_out_and_the_rest_stays_balanced(blocks):
    design = ssd.make_design(12, REAL, forbid=BOILS, blocks=blocks)
    sheet = design.run_sheet()
    assert sheet.filter(BOILS).is_empty() and sheet.select("solvent", "temp").n_unique() == 5
    free = design.tidy().filter(~pl.col("term").is_in(["solvent", "temp"]))
    assert free["balanced"].all() and not design.aliased


def test_balance_gives_way_where_it_would_alias_two_factors():
    both = (pl.col("x1") > 0) & (pl.col("x2") > 0)
    data = ssd.make_design(12, 5, forbid=both).data
    assert data.group_by("x1", "x2").len()["len"].to_list() == [4, 4, 4]  # D-optimal


@pytest.mark.parametrize(
    "forbid",
    [pl.sum_horizontal(pl.all()) > -14, (pl.sum_horizontal(pl.all()) > 0) & (pl.col("x1") > 0)],
)
def test_a_rule_on_all_the_factors(forbid):
    design = ssd.make_design(20, 20, forbid=forbid)
    assert design.data.filter(forbid).is_empty() and not design.aliased
    assert all(column.n_unique() == 2 for column in design.data)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"forbid": pl.col("temp") > 0}, "rules out every run\\."),
        ({"forbid": pl.col("solvent") == "IPA"}, "every run with solvent = 'IPA'"),
        ({"forbid": (pl.col("temp") > 100) != pl.col("stir")}, "temp and stir always change"),
        ({"forbid": pl.col("heat") > 1}, "names 'heat'"),
        ({"forbid": pl.col("temp") + 1}, "true or false"),
        ({"forbid": pl.col("temp").str.contains("a")}, "cannot be worked out"),
        ({"forbid": "temp > 100"}, "polars expression"),
        ({"criterion": "bayes_d"}, "two-level"),
        ({"blocks": 7}, "blocks"),
        ({"factors": {"block": (1, 2), "b": (1, 2)}, "blocks": 2}, "named 'block'"),
        ({"factors": {"a": range(7), "b": (1, 2)}}, "at least 13 runs"),
        ({"factors": {"a": (1, 2, 1.0), "b": (1, 2)}}, "different levels"),
        ({"runs": 6, "factors": factors_of({3: 16})}, "no factor determines another"),
    ],
)
def test_impossible_requests(options, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.make_design(**{"runs": 12, "factors": REAL} | options)


def test_a_rule_that_forbids_nothing_draws_a_warning():
    with pytest.warns(ssd.SsdWarning, match="rules out no run"):
        ssd.make_design(12, REAL, forbid=pl.col("temp") == 100)
