"""What every result promises. A new result class joins by adding itself to `build`."""

import dataclasses
import pickle
import shutil
import subprocess
import tempfile
from html.parser import HTMLParser

import docx
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from polars.testing import assert_frame_equal
from support import ANALYSES, mixed_table

import ssdstats as ssd
from ssdstats.report.model_result import ModelResult
from ssdstats.report.result import Result, Selection

HOSTILE = "<b>a_1 & $x^$ 5%"
LONG = (
    "a name that runs on and on, well past what any table could give it room for, and then some "
    "more"
)
KINDS = [
    *ANALYSES,
    "dantzig",
    "compare",
    "validate",
    "external",
    "centres",
    "infer",
    "split",
    "saved",
    "design",
    "simulate",
    "runs",
    "experiment",
]
WITHOUT_TERMS = KINDS[: KINDS.index("design")]
MODEL_COLUMNS = [
    "term",
    "factor",
    "estimate",
    "std_error",
    "statistic",
    "p_value",
    "conf_low",
    "conf_high",
    "selected",
]
GLANCE_COLUMNS = [
    "n",
    "n_dropped",
    "events",
    "log_likelihood",
    "deviance",
    "aic",
    "bic",
    "converged",
]


def saved(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(f"{folder}/model.json")
        return ssd.load_model(f"{folder}/model.json")


def build(kind, data, formula="y ~ ."):
    if kind in ANALYSES:
        return ANALYSES[kind](formula, data)
    if kind == "centres":
        data, formula = data.with_columns(centre=pl.int_range(300) % 3), f"{formula} - centre"
    fit = ssd.stepwise(formula, data)
    return {
        "dantzig": lambda: ssd.dantzig(formula, data),
        "compare": lambda: ssd.compare(
            fit, ssd.su_screen(formula, data), ssd.ssd_select(formula, data, seed=1)
        ),
        "validate": lambda: ssd.validate(fit, replicates=4, seed=1),
        "external": lambda: ssd.validate(fit, data.reverse()),
        "centres": lambda: ssd.validate(fit, folds="centre"),
        "infer": lambda: ssd.infer(fit),
        "split": lambda: ssd.infer(fit, replicates=3, seed=1),
        "saved": lambda: saved(fit),
        "design": lambda: ssd.make_design(6, [HOSTILE, LONG, *"cdefg"]),
        "simulate": lambda: ssd.simulate(
            ssd.Scenario("cyclic_8x14", active=2, size=2), {HOSTILE: "su", LONG: "lr"}, 20, seed=1
        ),
        "runs": lambda: ssd.runs_needed([HOSTILE, LONG, "c"], active=1, size=3, method="su"),
        "experiment": lambda: ssd.bayes_screen(
            f"y ~ `{HOSTILE}` * site + `{LONG}`", data.with_columns(pl.col(HOSTILE) > 0), seed=1
        ),
    }[kind]()


@pytest.fixture(scope="module")
def data():
    return mixed_table(0, 300).rename({"a": HOSTILE, "flag": LONG})


@pytest.fixture(scope="module")
def results(data):
    return {kind: build(kind, data) for kind in KINDS}


@pytest.fixture(params=KINDS)
def result(request, results):
    return results[request.param]


def test_every_result_class_is_here(results):
    def leaves(base):
        ours = [sub for sub in base.__subclasses__() if sub.__module__.startswith("ssdstats.")]
        return {leaf for sub in ours for leaf in leaves(sub) or {sub}}

    for name in ssd.__all__:
        getattr(ssd, name)
    assert {type(result) for result in results.values()} == leaves(Result)


def test_frozen_short_and_picklable(result):
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.cautions = ()
    assert len(repr(result)) < 120 and "0x" not in repr(result)
    copy = pickle.loads(pickle.dumps(result))
    assert_frame_equal(copy.tidy(), result.tidy())
    assert str(copy.summary()) == str(result.summary())
    for name, value in (*vars(result).items(), *vars(copy).items()):
        if isinstance(value, np.ndarray) and not name.startswith("_"):
            with pytest.raises(ValueError, match="read-only"):
                value[:] = 0


def test_tables(result):
    assert result.glance().height == 1
    for table in (result.tidy(), result.glance()):
        assert pl.Null not in table.dtypes and pl.Object not in table.dtypes
        assert all(
            column.drop_nulls().is_finite().all() for column in table.select(pl.col(pl.Float64))
        )


def test_glances_stack(results):
    stacked = pl.concat(
        [r.glance() for r in results.values() if isinstance(r, Selection)], how="diagonal"
    )
    assert (
        set(GLANCE_COLUMNS) <= set(stacked.columns)
        and stacked["n"].to_list() == [300] * stacked.height
    )


def test_selection(result, data):
    if hasattr(result, "selected"):
        assert ssd.glm(result.selected_formula, data).selected == result.selected
        assert "300 used, 0 dropped" in " ".join(str(result.summary()).split())


@pytest.mark.parametrize("kind", KINDS)
def test_models(kind, results, data):
    result = results[kind]
    if not isinstance(result, ModelResult):
        assert hasattr(result, "predict") == (kind == "saved")
        return
    table = result.estimates() if kind == "ssd" else result.tidy()
    assert table.columns[:9] == MODEL_COLUMNS
    columns = data.with_columns(
        **{f"site[T.{level}]": pl.col("site") == level for level in ("south", "west")}, Intercept=1
    )
    link = sum(columns[name].to_numpy() * value for name, value in result.coef.items())
    assert len(result.coef) == 7 and np.allclose(
        result.predict(data[:, ::-1].drop("y"), type="link"), link
    )
    assert np.allclose(result.augment()["fitted"] + result.augment()["residual"], data["y"])
    assert result.predict(data.clear()).len() == 0


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.text += text


def test_names_stay_text_in_every_form(result, tmp_path):
    summary = result.summary()
    summary.to_docx(tmp_path / "summary.docx")
    tables = docx.Document(tmp_path / "summary.docx").tables
    assert len(tables) == summary.to_html().count("<table")
    assert max(map(len, str(summary).splitlines())) <= 100
    page = Page(summary.to_html())
    assert (
        "b" not in page.tags and "table" in page.tags and summary._repr_html_() == summary.to_html()
    )
    if not any(hasattr(result, name) for name in ("data", "runs", "intervals")) or hasattr(
        result, "coef"
    ):
        cells = (cell.text for table in tables for row in table.rows for cell in row.cells)
        assert any(HOSTILE in cell for cell in cells)
        assert HOSTILE in str(summary) and HOSTILE in page.text
        assert r"&lt;b&gt;a_1 &amp; \$x^\$ 5%" in summary.to_markdown()
        code = summary.to_latex().replace(r"\allowbreak{}", "")
        assert r"\textless{}b\textgreater{}a\_1 \& \$x\textasciicircum{}\$ 5\%" in code
    assert "|:--" in summary.to_markdown() and r"\begin{tabular}" in summary.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(results, tmp_path):
    body = "\n".join(result.summary().to_latex() for result in results.values())
    (tmp_path / "all.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\\end{{document}}"
    )
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"],
        cwd=tmp_path,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert run.returncode == 0 and b"Overfull" not in run.stdout, run.stdout[-800:]


def test_every_summary_takes_digits_and_labels(result):
    shown = " ".join(str(result.summary(digits=5, labels={HOSTILE: "Age"})).split())
    if isinstance(result, Selection):
        assert "Age" in shown and HOSTILE not in shown


def test_plots(result):
    for kind in result.plot_kinds:
        ax = pyplot.figure().add_subplot()
        assert result.plot(kind, ax=ax) is ax and ax.has_data()
        ax.figure.canvas.draw()  # "$x^$" would fail here if it were read as mathematics.
    with pytest.raises(ssd.SsdError, match="kind"):
        result.plot("pie")


@pytest.mark.parametrize("kind", WITHOUT_TERMS)
def test_a_model_without_terms(kind, data):
    result = build(kind, data, "y ~ 1")
    assert result.selected == () and result.selected_formula == "y ~ 1"
    assert result.glance().height == 1 and "300 used" in " ".join(str(result.summary()).split())
    assert result.tidy().height <= 5
    for plot in result.plot_kinds:
        result.plot(plot).figure.draw_without_rendering()
