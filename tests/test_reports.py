"""Tables fit to submit: their rows, precision, labels, and the Word and LaTeX forms."""

import re
import shutil
import subprocess
import zipfile

import docx
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import B, mixed_table, python, text

import ssdstats as ssd
from ssdstats.report.numbers import with_interval

ODD_LABELS = [
    "≥65",
    "\N{GREEK SMALL LETTER BETA}-blocker",
    "Größe (m²), µg/dL ± 5 °C",
    "Łódź, São Paulo, Đà Nẵng",
    "年齢 Возраст 😀",
    "W" * 150,
    '[1]{"a"}\\input{x} 100% #$&_^~ <w:p/> \x00\x0b',
]


def rows_of(summary):
    table = next(block for block in summary.blocks if not isinstance(block, str))
    return {row[0]: dict(zip(table.headers[1:], row[1:], strict=True)) for row in table.rows}


@pytest.mark.parametrize(
    "ratios, shown",
    [
        ((1.0193, 1.0181, 1.0205), ["1.019", "1.018 to 1.020"]),
        ((1.014, 0.911, 1.129), ["1.01", "0.91 to 1.13"]),
        ((1.31, 1.003, 1.71), ["1.310", "1.003 to 1.710"]),
        ((0.031, 0.0021, 0.45), ["0.031", "0.002 to 0.450"]),
        ((40, 2, np.inf), ["40.00", "2.00 to >1e6"]),
    ],
)
def test_a_ratio_and_its_interval_share_a_precision(ratios, shown):
    assert with_interval(*np.log(ratios), as_ratio=True) == shown


@given(st.floats(-9, 9), st.floats(-6, 0), st.sampled_from([-1, 1]))
def test_an_estimate_can_be_told_from_its_ends(size, width, sign):
    estimate = sign * 10**size
    reach = abs(estimate) * 10**width
    middle, interval = with_interval(estimate, estimate - reach, estimate + reach)
    low, high = interval.split(" to ")
    assert float(low) < float(middle) < float(high)
    assert len({len(re.search(r"\.(\d+)", own)[1]) for own in (low, middle, high)}) == 1


def test_signs_read_as_yes_against_no():
    """B has odds of 2 to 8 at x = 0, and 6 to 4 at x = 1."""
    fit = ssd.glm("y ~ x", B.with_columns(x=2 * pl.col("x") - 1))
    signed = rows_of(fit.summary())["x (+1 vs -1)"]
    assert signed == rows_of(ssd.glm("y ~ x", B).summary())["x"] and signed["Odds ratio"] == "6.00"
    assert fit.plot().lines[0].get_xdata() == approx([6]) and "squared" not in text(fit)
    assert fit.coef["x"] == approx(np.log(6) / 2)


@pytest.mark.parametrize(
    "analysis", [ssd.glm, ssd.stepwise, lambda *a, **k: ssd.infer(ssd.glm(*a, **k))]
)
def test_reference_levels_are_shown_and_curves_have_no_ratios(analysis):
    fit = analysis("y ~ ns(a, 3) + site", mixed_table(0, 600), keep=["site", "ns(a, 3)"])
    rows = rows_of(fit.summary())
    assert rows["site = north"]["Odds ratio"] == "reference"
    assert not any(row["Odds ratio"] for name, row in rows.items() if name.startswith("ns("))
    names = [label.get_text() for label in fit.plot("forest").get_yticklabels()]
    assert names == ["site = north", "site = south", "site = west"]


def test_a_forest_has_whole_intervals_or_none(tmp_path):
    data = mixed_table(0, 600)
    fit = ssd.glm("y ~ a", data)
    fit.save(tmp_path / "model.json")
    ends = fit.tidy(exponentiate=True)["conf_low", "conf_high"].row(1)
    for result in (fit, ssd.load_model(tmp_path / "model.json")):
        assert result.plot().collections[0].get_segments()[0][:, 0] == approx(ends)
    bars = ssd.stepwise("y ~ a", data).plot("forest").collections[0].get_segments()
    assert not any(map(len, bars))


def test_digits_and_labels():
    data = mixed_table(0, 600).with_columns(log=pl.col("b").exp())
    fit = ssd.glm("y ~ a * flag + site + log(log)", data)
    labels = {"a": "Age", "site": "Hospital", "log": "Dose", "y": "Death", "unused": "?"}
    summary = fit.summary(digits=4, labels=labels)
    rows = rows_of(summary)
    assert {"Age", "Hospital = south", "log(Dose)", "Age:flag"} < set(rows)
    assert rows["Age"]["Estimate"] == f"{fit.coef['a']:.4f}"
    assert rows["Age"]["Odds ratio"] == f"{np.exp(fit.coef['a']):.4f}"
    assert "site" not in str(summary) and "Death = 1" in str(summary) and "Age" not in text(fit)
    assert "Age" in str(ssd.su_screen("y ~ .", data).summary(labels=labels))
    assert fit.plot("effect", term="a", labels=labels).get_xlabel() == "Age"
    with pytest.raises(ssd.SsdError, match="labels must be"):
        fit.summary(labels=["Age"])


def test_the_answer_comes_first_and_then_what_needs_care():
    rng = np.random.default_rng(0)
    x, idle = rng.normal(size=(2, 300))
    data = pl.DataFrame(
        {"x": x, "idle": idle, "y": rng.poisson(np.exp(2 + x) * rng.gamma(2, 0.5, 300))}
    )
    answer, care, *_, bookkeeping = ssd.glm("y ~ .", data, family="poisson").summary().blocks
    assert answer.startswith("Of 2 terms, 1 is associated") and answer.endswith(": x.")
    assert care.startswith("Dispersion") and "300 used" in bookkeeping


@pytest.fixture(scope="module")
def paper(trauma):
    labels = dict(zip(trauma.columns[1:], ODD_LABELS, strict=False))
    fit = ssd.glm("death ~ .", trauma)
    chosen = ssd.sequential_select("death ~ .", trauma[:2000, :12])
    return fit.summary(labels=labels) + chosen.summary(labels=labels) + fit.equation()


def test_word_holds_every_row_and_keeps_text_as_text(paper, tmp_path):
    figure = ssd.glm("y ~ x", B).plot()
    paper.to_docx(tmp_path / "paper.docx", figures=[figure])
    document = docx.Document(tmp_path / "paper.docx")
    cells = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert cells[9:] == [list(row) for row in paper.blocks[1].rows[8:]] and len(cells) == 72
    for row, label in zip(cells[2:], ODD_LABELS, strict=False):
        assert row[0] == re.sub("[\x00\x0b]", " ", label) + " (+1 vs -1)"
    assert len(document.inline_shapes) == 1
    assert (
        "&lt;w:p/&gt;"
        in zipfile.ZipFile(tmp_path / "paper.docx").read("word/document.xml").decode()
    )


def test_without_the_extra_the_error_names_it():
    script = (
        "import sys, ssdstats as ssd; sys.modules['docx'] = None\n"
        "try: ssd.make_design(4, 2).summary().to_docx('never.docx')\n"
        "except ssd.SsdError as error: print(error)"
    )
    assert "word extra" in python(script).stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_label_and_fits_the_page(paper, tmp_path):
    source = f"\\documentclass{{article}}\\begin{{document}}\n{paper.to_latex()}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert run.returncode == 0 and b"Overfull" not in run.stdout, run.stdout[-800:]


def test_latex_spells_symbols_and_breaks_long_tables(paper):
    code = paper.to_latex()
    assert code.isascii() and r"$\geq$65" in code and r"$\beta$" in code
    assert max(part.count(r"\tabularnewline") for part in code.split(r"\begin{tabular}")) <= 31
