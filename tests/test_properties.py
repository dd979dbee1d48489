"""Seeded properties of every analysis, on tables as messy as we accept."""

from itertools import cycle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from support import ANALYSES, MODELS, SCREENS, figures, mixed_table

import ssdstats as ssd
from ssdstats.frame import stream

EVERY = ANALYSES | {"dantzig": ssd.dantzig}
PREDICTING = [*MODELS, "cv", "ssd", "dantzig"]
FORMULAS = [
    "y ~ .",
    "y ~ (a + on + site)^2 + cost",
    "y ~ ns(a, 3) + on:b + factor(code) + I(site == 'west') + cut(c, 3)",
    "y ~ scale(a) * I(cost > median(cost)) + rcs(b, 3) + interaction(on, zone) + is.na(c)",
]


def cases(names, each):
    """Every case has its own data. The analyses take turns at the formulas and rules for gaps."""
    kinds = cycle((formula, missing) for formula in FORMULAS for missing in ("drop", "impute"))
    rows = [(name, seed, *next(kinds)) for seed, name in enumerate(np.repeat(names, each).tolist())]
    ids = [f"{name}-{seed}" for name, seed, *_ in rows]
    return pytest.mark.parametrize("name, seed, formula, missing", rows, ids=ids)


def messy(seed, n=240):
    """Numbers are multiples of 1/16, which every float width holds exactly."""
    rng = np.random.default_rng(seed)
    data = mixed_table(seed, n).with_columns((pl.col("a", "b", "c") * 16).round() / 16)
    shouted = pl.Series(rng.random(n) < 0.2)
    return data.select(
        "a",
        "b",
        "y",
        c=pl.when(pl.Series(rng.random(n) > 0.05)).then("c"),
        on=pl.when(pl.Series(rng.random(n) > 0.02)).then(pl.col("flag") == 1),
        site=pl.when(shouted).then(pl.col("site").str.to_uppercase() + " ").otherwise("site"),
        cost=pl.Series(rng.choice(["1.250,50", "7.594", "980", "2.000", "15,5"], n)),
        code=pl.Series(rng.choice(["042", "0042", "42"], n)),
        zone=pl.Series(rng.choice(["NA", "1.1", "1.10"], n), dtype=pl.Enum(["NA", "1.10", "1.1"])),
        visits=pl.Series(rng.poisson(40, n)),
    )


def run(name, formula, data, missing, **options):
    return EVERY[name](
        formula, data, **options, **({} if name in SCREENS else {"missing": missing})
    )


@cases(PREDICTING, 3)
def test_a_row_predicts_the_same_wherever_it_stands(name, seed, formula, missing):
    data = messy(seed)
    fit = run(name, formula, data, missing)
    own, again = fit.predict().to_numpy(), fit.predict(data).to_numpy()
    fitted = ~np.isnan(own)  # A row that lacks only a rejected column is dropped, yet predictable.
    assert again[fitted] == approx(own[fitted], abs=1e-10) and fitted.sum() == fit.glance()["n"][0]
    alone = np.array([fit.predict(data[k]).item() for k in range(0, 240, 20)], float)
    assert alone == approx(again[::20], abs=1e-10, nan_ok=True)


@cases([*SCREENS, *MODELS, "dantzig"], 5)
def test_weights_equal_repetition(name, seed, formula, missing):
    data, weights = messy(seed), np.random.default_rng(seed).choice([0, 1, 1, 2, 9], 240)
    weighted = run(name, formula, data.with_columns(w=weights), missing, weights="w")
    repeated = run(name, formula, data[np.repeat(np.arange(240), weights)], missing)
    assert weighted.selected == repeated.selected
    assert figures(weighted) == approx(figures(repeated), rel=1e-4, abs=1e-6)
    assert (weighted.cautions, weighted.sample.notes) == (repeated.cautions, repeated.sample.notes)


@cases(list(EVERY), 1)
def test_numeric_width_and_library_change_nothing(name, seed, formula, missing):
    data = messy(seed)
    narrow = data.cast({pl.Float64: pl.Float32, pl.Int64: pl.UInt8})
    expected = figures(run(name, formula, data, missing))
    for table in (narrow, narrow.to_pandas(), data.to_pandas().convert_dtypes(), data.to_arrow()):
        assert figures(run(name, formula, table, missing)) == approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["su", "pearson", "screens"])
@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from(FORMULAS), st.booleans())
def test_a_stream_equals_memory(name, seed, formula, weighted):
    row = pl.int_range(1500)
    data = messy(seed, 1500).with_columns(
        pl.when(row % 90 > 0).then("y"), w=row % 3, X=row, day=pl.date(2024, 1, 1 + row % 9)
    )
    options = {"weights": "w"} if weighted else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "HEAD_CELLS", 1)
        patch.setattr(stream, "_MOST_DISTINCT", 300)
        streamed = SCREENS[name](formula, data.lazy(), **options)
    eager = SCREENS[name](formula, data, **options)
    assert isinstance(streamed.screened.source, stream.Stream)
    assert_frame_equal(streamed.tidy(), eager.tidy())
    assert str(streamed.summary()) == str(eager.summary())
