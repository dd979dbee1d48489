"""Tables as people save them, formulas as R users write them, and the stated limits."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from support import ANALYSES, B, figures, mixed_table

import ssdstats as ssd
from ssdstats import SsdError
from ssdstats.rows.cells import read_column

CLEAN = mixed_table(3).with_columns(
    pl.col("a", "b", "c").round(2), y=pl.col("y").replace_strict({0: "no", 1: "yes"})
)
CSV = CLEAN.write_csv()
HEADER, *LINES = CSV.splitlines()


def lines(change):
    return "\n".join([HEADER, *(change(k, line) for k, line in enumerate(LINES))]) + "\n"


SAVED = {
    "bom": ("\ufeff" + CSV, ","),
    "crlf": (CSV.replace("\n", "\r\n"), ","),
    "decimal commas": (CSV.replace(",", ";").replace(".", ","), ";"),
    "padded": (CSV.replace(",", " , "), ","),
    "trailing separators": (CSV.replace("\n", ",,\n"), ","),
    "empty rows": (lines(lambda k, line: line + "\n,,,,," * (k % 40 == 0)) + "\n\n", ","),
    "mixed case": (lines(lambda k, line: line.upper() if k % 5 == 0 else line), ","),
    "row names": ("\n".join(f"{k or ''},{line}" for k, line in enumerate([HEADER, *LINES])), ","),
}
READERS = {
    "polars": lambda text, separator: pl.read_csv(text.encode(), separator=separator),
    "pandas": lambda text, separator: pd.read_csv(io.StringIO(text), sep=separator),
}


@pytest.fixture(scope="module")
def clean_figures():
    return {name: figures(analysis("y ~ .", CLEAN)) for name, analysis in ANALYSES.items()}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("saved", SAVED)
def test_saved_forms_give_the_clean_result(saved, reader, clean_figures):
    data = reader(*SAVED[saved])
    for name in ["glm", "su", *list(ANALYSES)[list(SAVED).index(saved) :: len(SAVED)]]:  # in turn
        found = figures(ANALYSES[name]("y ~ .", data))
        assert list(found.values()) == approx(list(clean_figures[name].values()))
    fit = ssd.glm("y ~ .", CLEAN)
    assert fit.predict(data).drop_nulls().to_list() == approx(fit.predict().to_list())


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    "text, cause",
    [
        (CSV.replace(",", ";"), "wrong separator"),
        (CSV.replace(",", "\t"), "wrong separator"),
        ("Trial export,,,,,\n" + CSV, "title"),
        ("Trial export,,,,,\n,,,,,\n" + CSV, "title"),
    ],
)
def test_a_misread_file_names_the_cause(text, cause, reader):
    with pytest.raises(SsdError, match=cause):
        ssd.su_screen("y ~ .", reader(text, ","))


def test_excel(tmp_path):
    CLEAN.write_excel(tmp_path / "t.xlsx")
    assert ssd.glm("y ~ .", pl.read_excel(tmp_path / "t.xlsx")).coef == approx(
        ssd.glm("y ~ .", CLEAN).coef
    )


def test_other_containers_and_types():
    frame = CLEAN.to_pandas()
    forms = [
        CLEAN.lazy(),
        CLEAN.to_arrow(),
        CLEAN.to_dict(as_series=False),
        frame.convert_dtypes(),
        frame.astype(object),
        frame.astype({"site": "category", "y": "category", "flag": "boolean"}),
        frame.set_index(frame.index[::-1]),
        CLEAN.cast({"a": pl.Decimal(10, 2), "flag": pl.Int128, "site": pl.Categorical}),
        CLEAN.cast(pl.String),
    ]
    for data in forms:
        assert list(ssd.glm("y ~ .", data).coef.values()) == approx(
            list(ssd.glm("y ~ .", CLEAN).coef.values())
        )


def test_the_order_of_pandas_categories_counts_only_if_chosen():
    frame = B.to_pandas().assign(y=lambda d: np.where(d.y == 1, "dead", "survived"))
    with pytest.raises(SsdError, match="event="):
        ssd.glm("y ~ x", frame.astype({"y": "category"}))
    chosen = frame.astype({"y": pd.CategoricalDtype(["survived", "dead"])})
    assert ssd.glm("y ~ x", chosen).coef["x"] == approx(1.791759)


def numbers_read(cells):
    """What a text column is taken for, seen through a fit of the identity."""
    line = ssd.glm("y ~ x", pl.DataFrame({"x": [0, 1, 2], "y": [0, 1, 2]}), family="gaussian")
    return line.predict(pl.DataFrame({"x": cells})).to_list()


@pytest.mark.parametrize(
    "cells, numbers",
    [
        (["1,5", " 2 ", "1,234"], [1.5, 2, 1.234]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["0,123", "1e3"], [0.123, 1000]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1 234,5", "\u22122"], [1234.5, -2]),
        (["5%", "12.5 %"], [5, 12.5]),
        (["", "NA", "N/A", "NaN", ".", "?", " NA ", "3"], [None] * 7 + [3]),
    ],
)
def test_numbers_in_text(cells, numbers):
    assert numbers_read(cells) == [None if number is None else approx(number) for number in numbers]


@pytest.mark.parametrize(
    "cells, named",
    [
        (["7", "8", "<5"], "<5"),
        (["1,234", "12"], "1,234"),
        (["1", "inf"], "inf"),
        ([1.0, -np.inf], "-inf"),
    ],
)
def test_doubtful_numbers_are_named(cells, named):
    data = pl.DataFrame({"dose": cells * 6, "y": [0, 0, 1, 1, 1, 0] * len(cells)})
    for analysis in (ssd.su_screen, ssd.glm, ssd.penalized):
        with pytest.raises(SsdError, match=f"'dose'.*{named}"):
            analysis("y ~ .", data)


def test_short_labels_keep_their_case():
    data = B.with_columns(
        g=pl.Series(["AA", "Aa", "aa", "aa "] * 5),
        word=pl.Series(["No", "no", "Yes", "YES", "no"] * 4),
    )
    assert list(ssd.glm("y ~ g + word", data).coef) == [
        "Intercept",
        "g[T.Aa]",
        "g[T.aa]",
        "word[T.YES]",
    ]


def test_labels_that_look_alike_are_one_level():
    cities = pl.Series(["Z\u00fcrich", "Zu\u0308rich", "Bern", "Bern\u200b", "BERN\xa0"] * 4)
    assert len(ssd.glm("y ~ city", B.with_columns(city=cities)).coef) == 2


def test_formulas_mean_what_they_do_in_r(from_r):
    for case in from_r["linear"]:
        fit = ssd.glm("gaussian ~ " + case["right"], from_r["data"], family="gaussian")
        assert fit.glance().select("aic", "bic").row(0) == approx((case["aic"], case["bic"])), case[
            "right"
        ]
        assert fit.predict(from_r["data"].head(5)).to_list() == approx(case["fitted"]), case[
            "right"
        ]


def test_small_integers_do_not_overflow():
    data = pl.DataFrame(
        {"a": [100, 90, -100, 3], "b": [100, 7, 50, 2]}, schema={"a": pl.Int8, "b": pl.Int8}
    )
    data = data.with_columns(y=pl.col("a").cast(float) * pl.col("b"))
    assert ssd.glm("y ~ a:b", data, family="gaussian").coef["a:b"] == approx(1)


@pytest.mark.parametrize(
    "formula, cause",
    [
        ("y", "needs one '~'"),
        ("~ x", "left of"),
        ("y ~", "Cannot read"),
        ("y ~ x z", "Cannot read"),
        ("y ~ x - 1", "intercept"),
        ("y ~ 0 + x", "intercept"),
        ("y ~ x + y", "also appears"),
        ("y ~ x:offset(z)", "by itself"),
        ("y ~ log(x)", "-inf"),
        ("y ~ sqrt(z - 2)", "nan"),
        ("y ~ log(z", "bracket"),
        ("y ~ x | z", r"'\|'"),
        ("y ~ 2", "not a term"),
        ("y ~ z^0.5", "whole number"),
        ("y ~ I(z.real)", "not a column"),
        ("y ~ I([z][0])", "Cannot read"),
        ("y ~ open('f')", "do not support"),
        ("y ~ I(9**9**9 * z)", "inf"),
        ("y ~ poly(x, 3)", "poly"),
        ("z ~ x", "has 5"),
        ("I(y > 2) ~ x", "every row"),
    ],
)
def test_bad_formulas(formula, cause):
    with pytest.raises(SsdError, match=cause):
        ssd.glm(formula, B)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"family": "logit"}, "family"),
        ({"keep": "xx"}, "nearest is 'x'"),
        ({"weights": "w"}, "frequencies"),
        ({"missing": "omit"}, "missing"),
        ({"event": 7}, "not a value"),
        ({"lam": [0.1, 0.2]}, "decreasing"),
        ({"lam": 0.1, "tune": "cv"}, "no effect"),
        ({"folds": 5}, "no effect"),
        ({"lam": -1}, "lam"),
        ({"family": "gaussian", "event": 1}, "event="),
        ({"n_jobs": 0}, "n_jobs"),
        ({"seed": 1.5}, "seed"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(SsdError, match=cause):
        ssd.penalized("y ~ x + z", B.with_columns(w=0.5), **options)


def test_a_few_incomplete_rows_are_dropped_and_counted():
    data = CLEAN.with_columns(pl.when(pl.int_range(150) >= 5).then("b"))
    fit = ssd.glm("y ~ .", data)
    assert fit.glance().select("n", "n_dropped").row(0) == (145, 5)
    assert fit.coef == approx(ssd.glm("y ~ .", CLEAN[5:]).coef)
    assert fit.augment()["fitted"].is_null().to_list() == [True] * 5 + [False] * 145


def test_the_data_are_not_changed_and_later_changes_do_not_leak():
    data = CLEAN.with_columns(pl.col("site").str.to_uppercase())
    before = data.clone()
    fit = ssd.glm("y ~ .", data)
    assert_frame_equal(data, before)
    expected = fit.augment()
    data[0, "a"] = 99.0
    assert_frame_equal(fit.augment(), expected)


@pytest.mark.parametrize(
    "formula", ["y ~ .^4", "y ~ .^500", "y ~ .:.:.", "y ~ factor(x1):factor(x2):factor(x3)"]
)
def test_an_enormous_formula_is_refused_before_anything_is_built(formula):
    data = pl.DataFrame(
        np.random.default_rng(0).normal(size=(200, 500)), [f"x{j}" for j in range(500)]
    )
    data = data.with_columns(y=pl.int_range(200) % 2)
    tracemalloc.start()
    with pytest.raises(SsdError, match="limit"):
        ssd.penalized(formula, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_a_long_spelled_out_formula():
    data = pl.DataFrame(
        np.random.default_rng(0).integers(2, size=(30, 3001)),
        ["y", *(f"x{j}" for j in range(3000))],
    )
    assert ssd.su_screen("y ~ " + " + ".join(data.columns[1:]), data).tidy().height == 3000


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Binary])
def test_a_column_has_only_the_levels_in_its_own_rows(kind):
    whole = pl.Series(["west", "east", "south", None, "north", "south"]).cast(kind)
    values = read_column(pl.concat([whole[2:], whole[4:5]], rechunk=False))
    assert values.levels == ("north", "south")
    np.testing.assert_array_equal(values.numbers, [1, np.nan, 0, 1, 0])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [(["1e-5", "2E+3"], [1e-5, 2e3]), (["-1", "+2"], [-1, 2]), (["<20", "20-50", ">50"], None)],
)
def test_signs_and_exponents_are_numbers_but_ranges_are_levels(cells, numbers):
    values = read_column(pl.Series(cells))
    assert values.numbers.tolist() == numbers if numbers else set(values.levels) == set(cells)
