"""What must not matter."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import ANALYSES, MODELS, RANDOMIZED, SCREENS, figures, mixed_table

import ssdstats as ssd

seeds = st.integers(0, 10**6)
DETERMINISTIC = SCREENS | MODELS
deterministic = pytest.mark.parametrize("analysis", DETERMINISTIC.values(), ids=DETERMINISTIC)


def assert_same(analysis, data, changed, terms=None, **options):
    """The same terms, and the same fitted values or scores."""
    one, other = analysis("y ~ .", data), analysis("y ~ .", changed, **options)
    assert {(terms or {}).get(term, term) for term in one.selected} == set(other.selected)
    if hasattr(one, "coef"):
        assert one.glance()["deviance"].item() == approx(
            other.glance()["deviance"].item(), rel=1e-5
        )
        assert one.glance()["bic"].item() == approx(other.glance()["bic"].item(), rel=1e-5)
    else:
        assert sorted(figures(one).values()) == approx(sorted(figures(other).values()), abs=1e-9)


@deterministic
@given(seeds)
def test_row_order(analysis, seed):
    data = mixed_table(seed)
    assert_same(analysis, data, data.sample(fraction=1, shuffle=True, seed=seed))


@deterministic
@given(
    seeds,
    st.permutations(["a", "b", "c", "flag", "site", "y"]),
    st.lists(st.text(min_size=2), min_size=2, max_size=2, unique=True),
)
def test_column_order_and_names(analysis, seed, order, names):
    data, renamed = mixed_table(seed), {"a": "1" + names[0], "site": "2" + names[1]}
    assert_same(analysis, data, data.select(order).rename(renamed), renamed)


@deterministic
@given(seeds, st.integers(-8, 8), st.booleans())
def test_units(analysis, seed, power, timestamp):
    data = mixed_table(seed)
    changed = data.with_columns(
        pl.col("a", "flag") * 10.0**power, b=pl.col("b") * 1e3 + 1.7e12 * timestamp
    )
    assert_same(analysis, data, changed)


@pytest.mark.parametrize("analysis", [*MODELS.values(), ssd.dantzig], ids=[*MODELS, "dantzig"])
@given(seeds, st.integers(-8, 8))
def test_units_of_a_continuous_response(analysis, seed, power):
    data = mixed_table(seed, family="gaussian")
    one = analysis("y ~ .", data, family="gaussian")
    other = analysis(
        "y ~ .", data.with_columns((pl.col("y") + 1e4) * 10.0**power), family="gaussian"
    )
    assert other.converged and other.coef["a"] == approx(one.coef["a"] * 10.0**power, rel=1e-5)


@deterministic
@given(seeds)
def test_zero_one_against_plus_minus(analysis, seed):
    data = mixed_table(seed)
    assert_same(analysis, data, data.with_columns(pl.col("flag", "y") * 2 - 1))


@deterministic
@given(seeds, st.permutations(["north", "south", "west"]))
def test_reference_level(analysis, seed, levels):
    data = mixed_table(seed)
    assert_same(analysis, data, data.cast({"site": pl.Enum(levels)}))


@given(seeds, st.permutations(["north", "south", "west"]))
def test_reference_level_in_dantzig(seed, levels):
    data = mixed_table(seed, n=30, family="gaussian")
    one, other = (
        ssd.dantzig("y ~ .", data),
        ssd.dantzig("y ~ .", data.cast({"site": pl.Enum(levels)})),
    )
    assert one.path["terms"].to_list() == other.path["terms"].to_list()


def weighted_and_repeated(seed):
    weights = np.random.default_rng(seed).integers(4, size=150)
    data = mixed_table(seed)
    return data.with_columns(w=weights), data[np.repeat(np.arange(150), weights)]


@pytest.mark.parametrize("name", [*DETERMINISTIC, "cv", "stability"])
@given(seeds)
def test_weights_against_repeated_rows(name, seed):
    weighted, repeated = weighted_and_repeated(seed)
    assert_same(ANALYSES[name], repeated, weighted, weights="w")


@pytest.mark.parametrize(
    "judge, options", [(ssd.validate, {}), (ssd.validate, {"method": "bootstrap"}), (ssd.infer, {})]
)
def test_resampling_treats_weights_as_rows(judge, options):
    weighted, repeated = weighted_and_repeated(4)
    fits = ssd.stepwise("y ~ .", weighted, weights="w"), ssd.stepwise("y ~ .", repeated)
    one, other = (
        judge(fit, replicates=10, seed=1, **options).tidy().select(pl.col(pl.Float64))
        for fit in fits
    )
    assert one.to_numpy() == approx(other.to_numpy(), abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("analysis", MODELS.values(), ids=MODELS)
@given(seeds)
def test_swapping_the_event_flips_the_signs(analysis, seed):
    data = mixed_table(seed)
    one, other = analysis("y ~ .", data).tidy(), analysis("y ~ .", data, event=0).tidy()
    assert one["estimate"].to_numpy() == approx(-other["estimate"].to_numpy(), abs=1e-6)
    assert one["std_error"].to_numpy() == approx(
        other["std_error"].to_numpy(), abs=1e-6, nan_ok=True
    )


@pytest.mark.parametrize(
    "analysis", [*RANDOMIZED.values(), ssd.best_subset], ids=[*RANDOMIZED, "best_subset"]
)
@given(seeds)
def test_number_of_workers(analysis, seed):
    data = mixed_table(seed)
    assert figures(analysis("y ~ .", data, n_jobs=1)) == figures(analysis("y ~ .", data, n_jobs=2))


def panel(seed):
    """One wave against the rest, whose dummies all have the same score."""
    rng = np.random.default_rng(seed)
    wave = np.arange(300) % 20
    dummies = {f"wave{k}": 1 * (wave == k) for k in range(20) if k != 9}
    laws = {f"law{k}": 1 * (rng.normal(wave, 2) > rng.uniform(3, 16)) for k in range(8)}
    return pl.DataFrame({"y": 1 * (wave == 9)} | dummies | laws)


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_column_order_does_not_choose_a_local_minimum_where_scores_tie(penalty):
    for data in map(panel, range(25)):
        one, other = (
            ssd.penalized("y ~ .", table, penalty=penalty)
            for table in (data, data.select(data.columns[::-1]))
        )
        assert set(one.selected) == set(other.selected)
