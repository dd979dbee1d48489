"""Every example runs, and every page shows what it prints today."""

import doctest
import re
import runpy
from pathlib import Path

import polars as pl
import pytest

import ssdstats as ssd

ROOT = Path(__file__).parent.parent
BUILD = runpy.run_path(str(ROOT / "docs" / "build.py"))


@pytest.mark.parametrize("page", BUILD["PAGES"], ids=lambda page: page.name)
def test_the_page_is_up_to_date(page):
    text = page.read_text(encoding="utf-8")
    assert BUILD["built"](page) == text, "run: python docs/build.py"
    for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", text):
        assert (page.parent / link).exists(), link


def test_the_reference_lists_every_public_name():
    assert set(" ".join(BUILD["SECTIONS"].values()).split()) == set(ssd.__all__) - {"Design"}


@pytest.mark.parametrize("name", sorted(set(ssd.__all__) - {"Design", "SsdError", "SsdWarning"}))
def test_the_docstring_example(name):
    example = doctest.DocTestParser().get_doctest(
        getattr(ssd, name).__doc__, {"ssd": ssd, "pl": pl}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_quickstart(capsys):
    runpy.run_path(str(ROOT / "vignettes" / "quickstart.py"))
    assert "Best AIC" in capsys.readouterr().out
