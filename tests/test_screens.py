import itertools
import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from sklearn.metrics import mutual_info_score, normalized_mutual_info_score
from statsmodels.stats.multitest import multipletests
from support import B, matrix_table, mixed_table

import ssdstats as ssd
from ssdstats.frame import stream


def discrete(seed, n=300, classes=3):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    x = np.column_stack(
        [
            np.where(rng.random(n) < 0.15 * (j % 4), y, rng.integers(2 + j % 5, size=n))
            for j in range(10)
        ]
    )
    x[:, 9] = np.where(rng.random(n) < 0.8, x[:, 3], x[:, 9])
    return x, y


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("seed, n", [(0, 40), (1, 300), (2, 150_001)])
def test_against_scipy_and_scikit_learn(seed, n, classes):
    x, y = discrete(seed, n, classes)
    data = matrix_table(x, y)
    su = ssd.su_screen("y ~ .", data).tidy().to_dicts()
    tests = {
        name: ssd.chisq_screen("y ~ .", data, test=name, exact=name == "fisher").tidy().to_dicts()
        for name in ("pearson", "lr", "fisher")
    }
    for j, column in enumerate(x.T):
        table = stats.contingency.crosstab(column, y).count
        assert su[j]["su"] == approx(normalized_mutual_info_score(column, y), abs=1e-12)
        assert su[j]["information_gain"] == approx(
            mutual_info_score(column, y) / math.log(2), abs=1e-12
        )
        assert su[j]["entropy"] == approx(stats.entropy(table.sum(axis=1), base=2), abs=1e-12)
        for name, power in (("pearson", 1), ("lr", 0)):
            expected = stats.chi2_contingency(table, correction=False, lambda_=power)
            assert [tests[name][j][key] for key in ("statistic", "p_value", "df")] == approx(
                expected[:3], rel=1e-10, abs=1e-10
            )
        if table.shape == (2, 2):
            assert tests["fisher"][j]["p_value"] == approx(
                stats.fisher_exact(table).pvalue, rel=1e-10
            )


@pytest.mark.parametrize(
    "cells", [(8, 2, 4, 6), (3, 3, 3, 3), (200, 2, 3, 0), (500_000, 9000, 90_000, 1750)]
)
def test_mid_p(cells):
    data = pl.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": cells})
    null = stats.hypergeom(sum(cells), cells[2] + cells[3], cells[1] + cells[3])
    chance, observed = null.pmf(np.arange(cells[1] + cells[3] + 1)), null.pmf(cells[3])
    tied = np.isclose(chance, observed, rtol=1e-9, atol=0)
    expected = chance[(chance < observed) & ~tied].sum() + chance[tied].sum() / 2
    assert ssd.su_screen("y ~ x", data, weights="n").tidy()["p_value"].item() == approx(
        expected, rel=1e-8
    )


def test_a_sparse_table_against_every_permutation():
    x, events = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 2]), (0, 1, 2, 4)
    tables = [
        stats.contingency.crosstab(x, np.isin(range(12), rows)).count
        for rows in itertools.combinations(range(12), 4)
    ]
    observed = stats.contingency.crosstab(x, np.isin(range(12), events)).count
    g = np.array(
        [mutual_info_score(None, None, contingency=table) for table in [observed, *tables]]
    ).round(10)
    chance = np.array(
        [stats.random_table(t.sum(axis=1), t.sum(axis=0)).pmf(t) for t in [observed, *tables]]
    ).round(10)
    data = pl.DataFrame({"x": x, "y": np.isin(range(12), events)})
    screen = ssd.su_screen("y ~ x", data)
    assert screen.tidy()["p_value"].item() == approx(
        np.mean(g[1:] > g[0]) + np.mean(g[1:] == g[0]) / 2, abs=0.008
    )
    assert ssd.chisq_screen("y ~ x", data, test="fisher").tidy()["p_value"].item() == approx(
        np.mean(chance[1:] <= chance[0]), abs=0.008
    )
    su = g[1:] / g[0] * screen.tidy()["su"].item()
    assert screen.rules["false_positive_rate"][1] == approx(np.mean(su >= 0.05), abs=0.015)


def test_the_false_positive_rate_of_a_threshold_is_exact():
    design = ssd.load_design("cyclic_8x14").data
    outcomes = [pl.int_range(8).is_in(rows) for rows in itertools.combinations(range(8), 3)]
    screens = [ssd.su_screen("y ~ .", design.with_columns(y=y), threshold=0.05) for y in outcomes]
    assert screens[0].rules["false_positive_rate"][1] == approx(
        np.mean([len(s.selected) / 14 for s in screens])
    )


def test_equal_tables_tie_and_the_median_is_strict():
    data = ssd.Scenario("cyclic_12x22", {"x1": 2}).generate(1)
    table = ssd.su_screen("y ~ .", data, threshold="median").tidy()
    assert table["su"].n_unique() == table["su"].round(8).n_unique() < 6
    assert table["selected"].to_list() == (table["su"] > table["su"].median()).to_list()
    assert ssd.su_screen("y ~ .", data, threshold=table["su"].max()).selected


@pytest.mark.parametrize("name", ssd.list_designs()["name"])
def test_the_default_holds_its_level_on_designs(name):
    assert (
        ssd.simulate(ssd.Scenario(name, active=0), "su", 3000, seed=1).tidy()["type1"].item()
        <= 0.23
    )


def test_the_default_holds_its_level_at_7000_rows(trauma):
    null = ssd.Scenario(trauma.drop("death"), active=0, intercept=-3)
    assert ssd.simulate(null, "su", 300, seed=1).tidy()["type1"].item() == approx(0.10, abs=0.03)


def test_adjustment():
    data = matrix_table(*discrete(0))
    table = ssd.su_screen("y ~ .", data, adjust="fdr").tidy()
    assert table["p_adjusted"].to_numpy() == approx(stats.false_discovery_control(table["p_value"]))
    assert table["selected"].to_list() == (table["p_adjusted"] <= 0.1).to_list()


@pytest.mark.parametrize(
    "adjust, method", [("fwer", "holm"), ("bonferroni",) * 2, ("by", "fdr_by"), ("fdr", "fdr_bh")]
)
def test_adjustments_against_statsmodels(adjust, method):
    data = matrix_table(*discrete(1, 60)).select(pl.lit(0).alias("constant"), pl.all())
    table = ssd.chisq_screen("y ~ .", data, adjust=adjust).tidy()
    expected = multipletests(table["p_value"][1:].to_numpy(), method=method)[1]
    assert table["p_adjusted"].to_list() == approx([1, *expected])


def test_scores_keep_their_order_when_p_underflows():
    data = pl.DataFrame(
        {"a": [0, 1, 0, 1], "b": [0, 1, 1, 1], "y": [0, 1, 0, 1], "n": [9000, 9000, 900, 10]}
    )
    scores = ssd.chisq_screen("y ~ .", data, weights="n").tidy()["score"]
    assert math.inf > scores[0] > scores[1] > 300


def test_continuous_columns_are_cut_at_quantiles():
    data = mixed_table(0)
    row = ssd.su_screen("y ~ a", data, bins=4).tidy().row(0, named=True)
    cuts = np.quantile(data["a"], [0.25, 0.5, 0.75], method="inverted_cdf")
    assert row["cuts"] == approx(cuts)
    assert row["su"] == approx(
        normalized_mutual_info_score(np.searchsorted(cuts, data["a"]), data["y"])
    )


def test_where_screens_disagree():
    comparison = ssd.compare_screens("y ~ x + z", B, exact=False)
    assert comparison.disagreements == ("x",)
    assert comparison.tidy().select("selected_pearson", "selected_fisher").row(0) == (True, False)


@pytest.mark.parametrize("seed", range(4))
def test_fcbf_and_cmim_from_their_definitions(seed):
    x, y = discrete(seed)
    data, su = matrix_table(x, y), normalized_mutual_info_score
    kept = []
    for j in sorted(range(10), key=lambda j: -su(x[:, j], y)):
        if all(su(x[:, j], x[:, k]) < su(x[:, j], y) for k in kept):
            kept.append(j)
    assert ssd.fcbf("y ~ .", data).selected == tuple(f"x{j + 1}" for j in sorted(kept))

    def given(j, k):
        return sum(
            np.mean(x[:, k] == v) * mutual_info_score(x[x[:, k] == v, j], y[x[:, k] == v])
            for v in set(x[:, k])
        )

    order = []
    for _ in range(4):
        order.append(
            max(
                set(range(10)) - set(order),
                key=lambda j: min([mutual_info_score(x[:, j], y), *(given(j, k) for k in order)]),
            )
        )
    assert ssd.cmim("y ~ .", data, k=4).tidy().drop_nulls("step").sort("step")[
        "term"
    ].to_list() == [f"x{j + 1}" for j in order]


@pytest.mark.parametrize("options", [{}, {"weights": "w", "keep": "c"}])
@pytest.mark.parametrize("formula", ["y ~ .", "I(y == 0) ~ a + c + flag:site + log(w + 1)"])
def test_a_stream_gives_the_same_as_memory(tmp_path, monkeypatch, formula, options):
    monkeypatch.setattr(stream, "HEAD_CELLS", 1)
    monkeypatch.setattr(stream, "_MOST_DISTINCT", 500)
    row = pl.int_range(4500)
    data = mixed_table(0, n=4500).with_columns(
        pl.when(row % 7 > 0).then("b"),
        pl.when(row % 50 > 0).then("y"),
        (pl.col("flag") * -1).alias("copy"),
        id=row,
        w=row % 3,
        site=pl.when(row > 4000).then(pl.col("site").str.to_uppercase()).otherwise("site"),
        name=pl.format("p{}", row),
        c=pl.col("c").round(1).cast(pl.String).str.replace(".", ",", literal=True),
        late=pl.when(row > 3000).then("a"),
    )
    data = pl.concat([data, data.clear(3)]).rename({"copy": "^copy$"})
    data.write_parquet(tmp_path / "t.parquet")
    streamed, eager = (
        ssd.su_screen(formula, table, **options)
        for table in (pl.scan_parquet(tmp_path / "t.parquet"), data)
    )
    assert isinstance(streamed.screened.source, stream.Stream)
    assert_frame_equal(streamed.tidy(), eager.tidy())
    assert_frame_equal(streamed.glance(), eager.glance())


def test_a_very_common_value_is_a_bin_by_itself():
    x = np.r_[np.zeros(170), -np.arange(1, 16), np.arange(1, 16)]
    y = np.r_[np.arange(170) < 17, np.arange(15) < 14, np.arange(15) < 2]
    data = pl.DataFrame({"x": x, "negative": -x, "y": y})
    screen = ssd.su_screen("y ~ .", data)
    assert screen.selected == ("x", "negative") and screen.scores[0] == screen.scores[1]
    row = ssd.chisq_screen("y ~ x", data).tidy().select("statistic", "df").row(0)
    assert row == (approx(69.59, abs=0.005), 2)


@pytest.mark.parametrize("bins", [None, 2, 3, 4])
def test_bins_do_not_depend_on_the_sign(bins):
    rng = np.random.default_rng(0)
    for n in range(21, 61):
        x = np.column_stack([rng.normal(size=n), rng.poisson(9, n), np.arange(n) / 7])
        x[rng.random(n) < rng.random(), 1] = rng.integers(5, 12)
        y = rng.normal(size=n)
        one, other = (
            ssd.su_screen("y ~ .", matrix_table(s * x, s * y), bins=bins) for s in (1, -1)
        )
        assert one.scores == approx(other.scores, abs=1e-12)


def test_one_event_in_one_row_is_worth_one_in_a_thousand():
    row = pl.int_range(10_000, eager=True)
    data = pl.DataFrame({"x": row == 0, "y": row < 10})
    exact, textbook = (ssd.chisq_screen("y ~ x", data, exact=flag) for flag in (True, False))
    assert exact.tidy()["p_value"].item() == approx(0.001) and exact.scores == approx([3])
    assert textbook.tidy()["p_value"].item() == approx(3e-219, rel=0.2, abs=0)


@pytest.mark.parametrize("test, power", [("pearson", 1), ("lr", 0)])
@pytest.mark.parametrize("sizes, error", [((9, 3), 1e-9), ((6, 6), 1e-9), ((6, 2, 4), 0.012)])
def test_sparse_p_values_against_every_permutation(test, power, sizes, error):
    x = np.repeat(np.arange(len(sizes)), sizes)
    outcomes = [np.isin(range(12), rows) for rows in itertools.combinations(range(12), 4)]
    tables = (stats.contingency.crosstab(x, y).count for y in outcomes)
    null = np.round([stats.chi2_contingency(t, False, power).statistic for t in tables], 9)
    for k in np.unique(null, return_index=True)[1]:
        screen = ssd.chisq_screen("y ~ x", pl.DataFrame({"x": x, "y": outcomes[k]}), test=test)
        assert screen.tidy()["p_value"].item() == approx(np.mean(null >= null[k]), abs=error)


def test_ample_counts_get_the_textbook_p_value():
    data = matrix_table(*discrete(1, 3000, 2))
    assert_frame_equal(*(ssd.chisq_screen("y ~ .", data, exact=f).tidy() for f in (True, False)))


@pytest.mark.parametrize("adjust, alpha", [(None, 0.2), ("fdr", 0.1), ("fwer", 0.05)])
def test_an_adjustment_comes_with_its_usual_level(adjust, alpha):
    data = ssd.Scenario("cyclic_12x22", {"x1": 2}).generate(1)
    assert ssd.su_screen("y ~ .", data, adjust=adjust).glance()["alpha"].item() == alpha


@pytest.mark.parametrize("screen", [ssd.su_screen, ssd.chisq_screen])
def test_an_adjustment_rests_on_exact_tails_while_counts_are_modest(screen):
    data = pl.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [10, 2, 2, 10]})
    p = screen("y ~ x", data, weights="n", adjust="fwer").tidy()["p_value"].item()
    assert p == approx(stats.fisher_exact([[10, 2], [2, 10]]).pvalue)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_rare_genotype_gets_exact_p_values(transposed):
    table = np.array([[160, 90], [25, 31], [1, 5]])
    sizes, cases = table.sum(axis=1), table[:, 1].sum()
    firsts = [(a, b, cases - a - b) for b in range(sizes[1] + 1) for a in range(cases - b + 1)]
    firsts = np.array([own for own in firsts if own[2] <= sizes[2]])
    chance = stats.multivariate_hypergeom.pmf(firsts, sizes, cases)

    def g(own):
        return stats.chi2_contingency([own, sizes - own], lambda_="log-likelihood").statistic

    excess = np.array(list(map(g, firsts))) - g(table[:, 1])
    cells = pl.DataFrame({"a": list("ppqqrr"), "b": list("uvuvuv"), "w": table.ravel()})
    formula = "a ~ b" if transposed else "b ~ a"
    mid = chance[excess > 1e-9].sum() + chance[np.abs(excess) <= 1e-9].sum() / 2
    assert ssd.su_screen(formula, cells, weights="w").tidy()["p_value"].item() == approx(mid)
    own = stats.multivariate_hypergeom.pmf(table[:, 1], sizes, cases)
    fisher = ssd.chisq_screen(formula, cells, weights="w", test="fisher").tidy()["p_value"].item()
    assert fisher == approx(chance[chance <= own * (1 + 1e-9)].sum())
