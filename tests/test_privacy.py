"""A pickle carries only the columns that its analysis used."""

import io
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import ANALYSES, mixed_table

import ssdstats as ssd
from ssdstats.frame import stream

SALARY = 123456.789
FIRST_ID = 987_654_000


def patients(n=300, kind=pl.String):
    """Read from a file, so that its text columns may share memory."""
    row = pl.int_range(n)
    data = mixed_table(0, n).with_columns(
        name=pl.format("Secret patient number {}", row),
        site=pl.col("site") + " general hospital",
        patient_id=FIRST_ID + row,
        salary=SALARY,
    )
    data[1, "name"] = data[0, "name"].lower()
    table = pl.read_csv(io.StringIO(data.write_csv()))
    return table.with_columns(pl.col("name", "site").cast(kind))


def checked_copy(result):
    result.summary()
    stored = pickle.dumps(result)
    assert b"ecret" not in stored and np.float64(SALARY).tobytes() not in stored
    for kind in (np.float64, np.int64):
        assert kind(FIRST_ID + 5).tobytes() not in stored
    copy = pickle.loads(stored)
    assert_frame_equal(copy.tidy(), result.tidy())
    return copy


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
@pytest.mark.parametrize("formula", ["y ~ a + site + log(flag + 1)", "y ~ . - salary"])
@pytest.mark.parametrize("name", ANALYSES)
def test_unused_and_set_aside_columns_stay_behind(name, formula, kind):
    data = patients(kind=kind).with_columns(w=1)
    result = ANALYSES[name](formula, data, weights="w")
    copy = checked_copy(result)
    assert_frame_equal(copy.frame.data, data[copy.frame.data.columns])
    assert copy.frame.formula.labels == result.frame.formula.labels
    if hasattr(result, "augment"):
        assert "name" in result.augment() and "name" not in copy.augment()


def test_results_built_on_others():
    data, formula = patients(), "y ~ . - salary"
    first = ssd.su_screen(formula, data)
    fit = ssd.stepwise(first.selected_formula, data)
    validation = ssd.validate(fit, replicates=3, seed=1)
    assert ssd.validate(checked_copy(fit), replicates=3, seed=1).corrected == validation.corrected
    sheet = ssd.draw_plans("y", data, seed=1).with_columns(who=pl.lit("Secret"))
    drawn = ssd.ssd_select(formula, data, plans=sheet, seed=1)
    for result in (validation, ssd.infer(fit, replicates=2), ssd.compare(first, fit), drawn):
        checked_copy(result)


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_stream(in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "HEAD_CELLS", 1)
    data = patients(2000).with_columns(copy="flag")[:, ::-1]
    data.write_parquet(tmp_path / "t.parquet")
    query = data.lazy() if in_memory else pl.scan_parquet(tmp_path / "t.parquet")
    screen = ssd.su_screen("y ~ . - salary", query)
    fresh = pickle.loads(pickle.dumps(screen))
    assert "flag" in fresh.tidy()["aliased_with"]
    checked_copy(screen)
    assert (len(pickle.dumps(screen)) > 2000 * 8 * 3) == in_memory  # A file's rows stay in it.
