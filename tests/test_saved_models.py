"""The model file: it predicts as its model did, holds no rows, and lasts."""

import errno
import hashlib
import json
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from pytest import approx
from support import MODELS, RANDOMIZED, B, mixed_table, python, text

import ssdstats as ssd
from ssdstats.models import model_file

RELEASED = sorted((Path(__file__).parent / "saved").glob("version-*/[a-z]*.json"))
FITS = MODELS | {"ssd": RANDOMIZED["ssd"], "dantzig": ssd.dantzig}
RICH = "y ~ ns(a, 3) * site + poly(b, 2) + factor(flag) + offset(c / 3)"


def reloaded(fit, folder):
    fit.save(folder / "model.json")
    return ssd.load_model(folder / "model.json")


@pytest.mark.parametrize("missing", ["drop", "impute"])
@pytest.mark.parametrize("name", FITS)
def test_it_comes_back_whole(name, missing, tmp_path):
    data, new = (
        mixed_table(seed, 300).with_columns(pl.when(pl.col("b") < 1.5).then(pl.col("a", "site")))
        for seed in (0, 1)
    )
    fit = FITS[name](RICH, data, missing=missing)
    loaded = reloaded(fit, tmp_path)
    for kind in ("response", "link"):
        assert_series_equal(loaded.predict(new, kind), fit.predict(new, kind), check_exact=True)
    assert loaded.coef == fit.coef and loaded.selected == fit.selected
    table = fit.estimates if name == "ssd" else fit.tidy
    for options in ({}, {"standardized": True}, {"exponentiate": name != "dantzig"}):
        assert_frame_equal(loaded.tidy(**options), table(**options), check_exact=True)
    assert_frame_equal(loaded.glance(), fit.glance()[loaded.glance().columns])
    estimates = next(block for block in loaded.summary().blocks if not isinstance(block, str))
    assert any(getattr(block, "rows", None) == estimates.rows for block in fit.summary().blocks)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "model.json").read_bytes()


def test_it_predicts_identically_in_a_new_process(tmp_path):
    fit, new = ssd.glm(RICH, mixed_table(0, family="poisson"), family="poisson"), mixed_table(1)
    fit.save(tmp_path / "model.json")
    new.write_parquet(tmp_path / "new.parquet")
    script = (
        "import polars, ssdstats\n"
        "print(ssdstats.load_model('model.json').predict(polars.read_parquet('new.parquet')).to_list())"
    )
    assert json.loads(python(script, cwd=tmp_path).stdout) == fit.predict(new).to_list()


@pytest.mark.parametrize("name", ["glm", "scad", "ssd"])
def test_its_size_does_not_grow_with_the_rows(name, tmp_path):
    sizes = []
    for n in (3000, 100_000):
        data = mixed_table(0, n).with_columns(name=pl.format("Patient {}", pl.int_range(n)))
        terms = ["a", "flag", "site", "ns(b, 3)"]
        FITS[name]("y ~ . + ns(b, 3) - b - c", data, keep=terms).save(tmp_path / "model.json")
        stored = (tmp_path / "model.json").read_text()
        assert "Patient" not in stored
        sizes.append(len(stored))
    assert sizes[1] < 1.1 * sizes[0] < 20_000


def test_a_level_that_only_dropped_rows_have(tmp_path):
    data = mixed_table(0)
    data = pl.concat([data, data[:1].with_columns(site=pl.lit("annex"), a=None)])
    fit = ssd.stepwise("y ~ a * site + flag", data, keep="a:site")
    loaded = reloaded(fit, tmp_path)
    assert loaded.predict(data).to_list() == fit.predict().to_list()
    with pytest.raises(ssd.SsdError, match="annex"):
        loaded.predict(data.fill_null(0))


def test_odd_names_and_cautions_survive(tmp_path):
    data = B.select(pl.col("y"), pl.col("y").alias("a `b`\n≥\\"), pl.col("z").alias("TRUE"))
    fit = ssd.glm("y ~ . + log(`TRUE`)", data, firth=False)
    fit.save(tmp_path / "model.json")
    with pytest.warns(ssd.SsdWarning):
        loaded = ssd.load_model(tmp_path / "model.json")
    assert loaded.predict(data).to_list() == fit.predict(data).to_list()
    assert "did not converge" in text(loaded)
    with pytest.raises(ssd.SsdError, match="holds no rows"):
        loaded.predict()


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_stored_file_still_opens(path):
    expected = json.loads((path.parent / "_expected.json").read_text())
    loaded, own = ssd.load_model(path), expected["models"][path.stem]
    predicted = loaded.predict(pl.DataFrame(expected["new"])).to_numpy()
    assert predicted == approx(np.array(own["predict"], float), rel=1e-10, nan_ok=True)
    if "risk" in own:
        risk = loaded.predict(pl.DataFrame(expected["new"]), "risk", 10).to_numpy()
        assert risk == approx(np.array(own["risk"], float), rel=1e-10, nan_ok=True)
    assert loaded.coef == own["coef"] and "used" in text(loaded)
    assert dict(loaded.tidy()["term", "estimate"].rows()).items() <= own["coef"].items()


@pytest.mark.parametrize("version, digest", [(1, "76c8a33ba02ec8e9")])
def test_released_files_are_frozen(version, digest):
    files = sorted((Path(__file__).parent / "saved" / f"version-{version}").glob("*.json"))
    stored = b"".join(path.read_bytes().strip() for path in files)
    assert hashlib.sha256(stored).hexdigest().startswith(digest)


def test_todays_version_has_stored_files():
    assert f"version-{model_file.VERSION}" in {path.parent.name for path in RELEASED}


@pytest.fixture
def path(tmp_path):
    ssd.glm("y ~ x + log(z)", B).save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda stored: stored[:-200], "damaged"),
        (lambda stored: b"", "damaged"),
        (lambda stored: b"\x80\x04\x95", "not a saved model"),
        (lambda stored: b"[" * 100_000, "not a saved model"),
        (lambda stored: b"[1]", "not a model saved"),
        (lambda stored: stored.replace(b'"beta": [-0', b'"beta": [0'), "changed after"),
        (lambda stored: stored.replace(b'"content"', b'"contents"'), "changed after"),
        (lambda stored: stored.replace(b'"version": 1', b'"version": 99'), "newer.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_file(path, spoil, cause):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.load_model(path)


def test_a_file_laid_out_anew_still_opens(path):
    before = ssd.load_model(path).predict(B)
    whole = json.loads(
        path.read_text(), parse_float=lambda s: int(f) if (f := float(s)) % 1 == 0 else f
    )
    path.write_text(json.dumps(whole, indent=2, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert_series_equal(ssd.load_model(path).predict(B), before)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model["spec"]["variables"][1].update(call="open('made', 'w')"),
        lambda model: model["beta"].pop(),
        lambda model: model["columns"].__setitem__(2, 7),
        lambda model: model.update(family="os.system"),
    ],
)
def test_a_right_checksum_excuses_nothing(path, change, monkeypatch):
    monkeypatch.chdir(path.parent)
    content = model_file.read_model_file(path)
    change(content["model"])
    model_file.write_model_file(path, content)
    with pytest.raises(ssd.SsdError, match="damaged"):
        ssd.load_model(path)
    assert os.listdir() == ["model.json"]


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        ssd.glm("y ~ z", B).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match=r"absent.model\.json"):
        ssd.glm("y ~ z", B).save(path.parent / "absent" / "model.json")


def test_saving_again_keeps_a_private_file_private(path):
    path.chmod(0o600)
    mode = path.stat().st_mode
    ssd.glm("y ~ z", B).save(str(path))
    assert path.stat().st_mode == mode and ssd.load_model(path).selected == ("z",)
