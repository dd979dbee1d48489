"""Tables mean what their author meant: declared levels, guesses about text, types and losses."""

import datetime as dt
import io
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from support import ANALYSES, MODELS, B, figures, mixed_table, text

import ssdstats as ssd
from ssdstats import SsdError, SsdWarning
from ssdstats.frame import stream


def groups(counts, dtype=pl.String):
    """From label to (events, rows)."""
    labels = [label for label, (_, rows) in counts.items() for _ in range(rows)]
    y = [int(k < events) for events, rows in counts.values() for k in range(rows)]
    return pl.DataFrame({"g": pl.Series(labels, dtype=dtype), "y": y})


def assert_risks(fit, data, counts):
    expected = [events / rows for events, rows in counts.values() for _ in range(rows)]
    assert fit.predict().to_list() == approx(expected)
    assert fit.predict(data).to_list() == approx(expected)
    assert [fit.predict({"g": label}).item() for label in data["g"]] == approx(expected)


@pytest.mark.parametrize("term", ["factor(g)", "g", "."])
def test_codes_with_leading_zeros_stay_apart(term):
    counts = {"042": (8, 10), "0042": (2, 10), "486": (5, 10)}
    data = groups(counts)
    row = ssd.chisq_screen(f"y ~ {term}", data).tidy().select("statistic", "df").row(0)
    assert row == (approx(7.2), 2)
    assert_risks(ssd.glm(f"y ~ {term}", data), data, counts)


@pytest.mark.parametrize(
    "labels",
    [("1.1", "1.10", "2"), ("EU", "NA", "APAC"), ("yes", "Yes", "YES"), ("1", "1.0", "01")],
)
@pytest.mark.parametrize("declared", ["enum", "categorical", "pandas", "factor"])
def test_declared_levels_are_never_merged_or_lost(labels, declared):
    counts = dict(zip(labels, [(3, 10), (3, 4), (5, 10)], strict=True))
    dtype = {"enum": pl.Enum(labels), "factor": pl.String}.get(declared, pl.Categorical)
    data = groups(counts, dtype)
    table = data.to_pandas() if declared == "pandas" else data
    assert_risks(ssd.glm("y ~ factor(g)" if declared == "factor" else "y ~ .", table), data, counts)


def test_na_among_regions_is_asked_about_and_elsewhere_is_missing():
    with pytest.raises(SsdError, match="North America"):
        ssd.glm("y ~ g", groups({"EU": (3, 10), "NA": (3, 4), "APAC": (5, 10)}))
    for term in ("g", "factor(g)"):
        fit = ssd.glm(f"y ~ {term}", groups({"AA": (3, 10), "NA": (2, 4), "AG": (5, 10)}))
        assert fit.glance()["n_dropped"].item() == 4


def test_numbers_in_text_under_factor_keep_their_order():
    data = groups({"10": (3, 10), " 9": (2, 4), "9": (1, 4), "100": (5, 10)})
    assert list(ssd.glm("y ~ factor(g)", data).coef)[1:] == ["factor(g)[T.10]", "factor(g)[T.100]"]


def test_integers_beyond_a_floats_digits_are_distinct_levels():
    counts = {2**53: (3, 10), 2**53 + 1: (3, 4)}
    data = groups(counts, pl.Int64)
    assert_risks(ssd.glm("y ~ factor(g)", data), data, counts)


@pytest.mark.parametrize("twelve", ["１２", "١٢", "１２．０"])  # noqa: RUF001
def test_other_digits_are_digits(twelve):
    data = B.with_columns(z=pl.Series([twelve, "2", "3", "4", "5"] * 4))
    clean = B.with_columns(z=pl.Series([12, 2, 3, 4, 5] * 4))
    assert ssd.glm("y ~ z", data).coef == approx(ssd.glm("y ~ z", clean).coef)


@pytest.mark.parametrize(
    "labels, is_date",
    [
        (["10mg20", "5FU500"], False),
        (["10-10-10", "20-20-20"], False),
        (["1-arm-12", "2-arm-12"], False),
        (["Block 1 2020", "Block 2 2020"], False),
        (["2024-01-31", "2024-02-29 08:30:00"], True),
        (["31/01/2024", "1/2/2024"], True),
        (["1/31/24", "2/1/24"], True),
        (["31.01.2024", "01.02.2024"], True),
        (["31JAN2024", "01FEB2024"], True),
        (["31-Jan-24", "1-Feb-24"], True),
        (["January 31, 2024", "Feb 1, 2024"], True),
    ],
)
def test_a_date_is_what_parses_as_one(labels, is_date):
    data = B.select("y", g=pl.Series(labels * 10))
    assert ssd.glm("y ~ .", data).selected == (() if is_date else ("g",))
    assert ssd.glm("y ~ g", data).selected == ("g",)


def test_a_guess_about_numbers_is_made_once(tmp_path):
    data = B.with_columns(cost=pl.Series(["1.250,50", "7.594", "980", "2.000", "15,5"] * 4))
    fit = ssd.glm("y ~ cost + offset(log(cost))", data)
    fit.save(tmp_path / "model.json")
    for model in (fit, ssd.load_model(tmp_path / "model.json")):
        assert model.predict(data[1]).item() == fit.predict({"cost": 7594}).item()
        with pytest.raises(SsdError, match=r"decimal mark ','.*'1\.25'"):
            model.predict({"cost": "1.25"})
    in_dollars = ssd.glm("y ~ z", B.with_columns(z=pl.format("${}", "z")))
    with pytest.raises(SsdError, match="unit"):
        in_dollars.predict({"z": "€3"})


def test_a_comparison_does_not_hide_an_unseen_level():
    fit = ssd.glm('y ~ I(g == "Male")', groups({"Male": (8, 10), "Female": (3, 10)}))
    assert fit.predict({"g": ["male ", "Female", "NA"]}).to_list() == [
        approx(0.8),
        approx(0.3),
        None,
    ]
    with pytest.raises(SsdError, match="'M', which the model has not seen"):
        fit.predict({"g": ["M"]})


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"glm"}))
def test_a_rejected_column_may_hold_anything(name):
    data = mixed_table(1, 600).select("a", "y", idle=pl.Series(["p", "q"] * 300))
    fit = MODELS[name]("y ~ .", data)
    new = {"a": [1, 2.5], "idle": ["new", "levels"]}
    assert fit.selected == ("a",)
    assert fit.predict(new).to_list() == fit.predict({"a": [1.0, 2.5]}).to_list()


@pytest.mark.parametrize(
    "first, second, obvious",
    [
        ("Dead", "Alive", False),
        ("Case", "Control", False),
        ("Died", "Survived", False),
        ("1. Positive", "2. Negative", False),
        ("Relapse", "No relapse", False),
        ("Smoker", "Nonsmoker", False),
        ("Died", "Discharged", False),
        ("Alive", "Dead", True),
        ("Alive", "Not alive", True),
        ("Control", "Treated", True),
        ("Low", "High", True),
    ],
)
def test_stata_labels(first, second, obvious):
    file = io.BytesIO()
    coded = B.with_columns(y=pl.col("y") + 1).to_pandas()
    coded.to_stata(file, write_index=False, value_labels={"y": {1: first, 2: second}})
    data = pd.read_stata(io.BytesIO(file.getvalue()))
    assert ssd.glm("y ~ x", data, event=first).coef["x"] == approx(-1.791759)
    if obvious:
        assert ssd.glm("y ~ x", data).coef["x"] == approx(1.791759)
    else:
        with pytest.raises(SsdError, match="event="):
            ssd.glm("y ~ x", data)


def test_an_event_is_named_by_its_label():
    data = B.with_columns(
        y=pl.col("y").replace_strict({0: "1.1", 1: "1.10"}, return_dtype=pl.Categorical)
    )
    assert ssd.glm("y ~ x", data, event="1.10").coef["x"] == approx(1.791759)
    for event, table in ((True, B), (1.0, B), ("1", B), (1, B.cast({"y": pl.Boolean}))):
        assert ssd.glm("y ~ x", table, event=event).coef["x"] == approx(1.791759)


def sorted_by_outcome(n=400):
    data = mixed_table(2, n)
    return data[np.argsort(data["y"] + np.random.default_rng(0).normal(0, 0.3, n))]


@pytest.mark.parametrize("name", ["SEQN", "X", "outcomeid", "folio"])
@pytest.mark.parametrize("analysis", [ssd.su_screen, ssd.penalized])
def test_row_numbers_are_known_by_their_values(name, analysis):
    clean = sorted_by_outcome()
    numbers = 73_557 + np.random.default_rng(1).integers(1, 9, 400).cumsum()
    data = clean.with_columns(pl.Series(name, numbers))
    with pytest.warns(SsdWarning, match=f"identifier: {name}"):
        assert figures(analysis("y ~ .", data)) == approx(figures(analysis("y ~ .", clean)))
    assert analysis(f"y ~ {name}", data).selected == (name,)
    if name != "folio":
        assert name not in figures(analysis("y ~ .", data.sample(400, shuffle=True, seed=1)))


@pytest.mark.parametrize("name", ["year", "Age", "study_day", "dose.mg"])
def test_a_column_that_counts_time_is_used_whatever_the_order_of_the_rows(name):
    steps = np.arange(120)
    y = steps / 30 + np.random.default_rng(0).standard_normal(120)
    data = pl.DataFrame({name: 1 + steps, "other": np.cos(steps), "y": y})
    for rows in (data, data.sample(120, shuffle=True, seed=1)):
        assert ssd.penalized("y ~ .", rows, family="gaussian").selected == (name,)


def test_real_integers_stay():
    rng = np.random.default_rng(0)
    short = B[:12].with_columns(NO=pl.int_range(12) + 1, year=pl.int_range(12) + 2000)
    long = sorted_by_outcome().with_columns(
        rank=pl.col("a").rank("ordinal"), income=np.sort(rng.choice(10**6, 400, replace=False))
    )
    doses = pl.DataFrame({"dose": range(100), "y": [0, 1] * 50, "w": 3})
    assert {"NO", "year"} <= set(figures(ssd.su_screen("y ~ .", short)))
    assert {"rank", "income"} <= set(figures(ssd.su_screen("y ~ .", long)))
    assert ssd.glm("y ~ .", doses, weights="w").selected == ("dose",)


def test_an_identifier_is_judged_on_the_whole_stream(monkeypatch):
    monkeypatch.setattr(stream, "HEAD_CELLS", 1)
    row = pl.int_range(300_000)
    data = mixed_table(0, 300_000).select(
        "y", "flag", store_id=row % 25_000, site_id=row % 90, SEQN=row
    )
    streamed, eager = (ssd.su_screen("y ~ .", table) for table in (data.lazy(), data))
    assert_frame_equal(streamed.tidy(), eager.tidy())
    assert streamed.cautions == eager.cautions and "SEQN" not in eager.tidy()["term"]


def test_a_stream_finds_aliases_among_the_bins_that_were_asked_for(monkeypatch):
    monkeypatch.setattr(stream, "HEAD_CELLS", 1)
    i = np.arange(42_000)
    data = pl.DataFrame({"y": (i % 7 < 3) | (i % 20 > 16), "a": i % 20, "b": i % 20 >= 10})
    assert ssd.su_screen("y ~ .", data.lazy(), bins=2).tidy()["aliased_with"].to_list() == [
        "b",
        "a",
    ]


DAYS = [3, 10, 40, 41, 100] * 4
START = dt.datetime(1970, 1, 1)
AS_NUMBERS = {
    "date": pl.Series([(START + dt.timedelta(d)).date() for d in DAYS]),
    "datetime": pl.Series([START + dt.timedelta(d) for d in DAYS], dtype=pl.Datetime("ns", "UTC")),
    "duration": pl.Series([dt.timedelta(d) for d in DAYS]),
    "time": pl.Series([dt.time(0, *divmod(d, 60)) for d in DAYS]),
    "decimal": pl.Series(map(Decimal, DAYS)),
    "half": pl.Series(DAYS).cast(pl.Float16),
    "unsigned": pl.Series(DAYS, dtype=pl.UInt64),
    "bytes": pl.Series([str(d).encode() for d in DAYS]),
}


@pytest.mark.parametrize("kind", AS_NUMBERS)
@pytest.mark.parametrize("term", ["t", "log(t)", "factor(t)"])
def test_what_r_would_use_works_when_named(kind, term):
    data = B.with_columns(t=AS_NUMBERS[kind])
    expected = ssd.glm(f"z ~ x * {term}", B.with_columns(t=pl.Series(DAYS)), family="poisson")
    fit = ssd.glm(f"z ~ x * {term}", data, family="poisson")
    assert list(fit.coef.values()) == approx(list(expected.coef.values()), abs=1e-9)
    assert fit.predict(data.to_pandas()).to_list() == approx(expected.predict().to_list())


def test_the_types_of_pandas():
    frame = B.to_pandas().assign(
        month=pd.period_range("2020-01", periods=20, freq="M"),
        band=pd.cut(B["z"].to_numpy(), [0, 2, 10, 20]),
        interval=pd.arrays.IntervalArray(pd.cut(B["z"].to_numpy(), [0, 2, 10])),
        mixed=pd.Series([1, 2.0, np.int8(3), Decimal(4), "5"] * 4),
        grade=pd.Categorical(B["z"].to_numpy() * 5.0),
    )
    for term, same in (("band", "I(z > 2)"), ("interval", "I(z > 2)"), ("mixed", "z")):
        assert list(ssd.glm(f"y ~ {term}", frame).coef.values()) == approx(
            list(ssd.glm(f"y ~ {same}", B).coef.values())
        )
    assert "days since 1970" in text(ssd.glm("y ~ month", frame))
    fit = ssd.glm("y ~ grade", frame)
    assert fit.predict({"grade": 10}).item() == approx(fit.predict()[1])


def test_one_row_in_any_usual_form():
    data = mixed_table(0).with_columns(on=pl.col("b") > 0, day=pl.date(2024, 1, 1 + pl.col("flag")))
    fit, frame = ssd.glm("y ~ a + site + on + day", data), data.to_pandas()
    row = data.row(3, named=True)
    forms = [
        row,
        [row],
        row | {"day": str(row["day"])},
        data[3],
        frame.iloc[3],
        frame.iloc[[3]],
        frame.iloc[3].to_dict(),
        list(frame.itertuples())[3],
        data.to_numpy(structured=True)[3],
        {name: column.to_numpy()[3] for name, column in data.to_dict().items()},
    ]
    assert [fit.predict(form).item() for form in forms] == approx([fit.predict()[3]] * len(forms))
    for gap in (None, np.nan, pd.NA):
        assert fit.predict(row | {"site": gap}).item() is None
        assert fit.predict([row, row | {"a": gap}]).is_null().to_list() == [False, True]


@pytest.mark.parametrize("name", ANALYSES)
def test_a_column_that_is_set_aside_is_warned_of(name):
    data = mixed_table(0, 300).with_columns(visit=pl.date(2024, 1, 1), id=pl.int_range(300))
    with pytest.warns(SsdWarning, match="date or time: visit.*identifier: id"):
        result = ANALYSES[name]("y ~ .", data)
    assert text(result).count("identifier: id") == 1


def test_a_term_without_an_estimate_is_warned_of():
    with pytest.warns(SsdWarning, match="No estimate for twice, same"):
        ssd.glm("y ~ .", B.with_columns(twice=2 * pl.col("x"), same=1))


@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
def test_dropped_rows_are_warned_of_if_they_differ(family):
    def cautions(seed, informative):
        data, rng = mixed_table(seed, 400, family), np.random.default_rng(seed)
        high = (data["y"] > data["y"].mean()).to_numpy() if informative else 0.3
        gaps = pl.Series(rng.random(400) < 0.25 * high)
        fit = ssd.glm("y ~ .", data.with_columns(pl.when(~gaps).then("b")), family=family)
        return any("may be biased" in caution for caution in fit.cautions)

    assert all(cautions(seed, True) for seed in range(10))
    assert sum(cautions(seed, False) for seed in range(100)) <= 3


def test_routine_cases_are_quiet():
    lines = (
        mixed_table(0, 300).with_columns(pl.when(pl.int_range(300) % 40 > 0).then("b")).write_csv()
    )
    saved = "\n".join(f"{k or ''},{line}," for k, line in enumerate(lines.splitlines()))
    with warnings.catch_warnings():
        warnings.simplefilter("error", SsdWarning)
        for data in (pl.read_csv(saved.encode()), pd.read_csv(io.StringIO(saved))):
            for analysis in (ssd.su_screen, ssd.glm, ssd.penalized):
                assert "Set aside" in text(analysis("y ~ .", data))
