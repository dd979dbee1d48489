import json
from pathlib import Path

import matplotlib
import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import ssdstats as ssd

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def trauma():
    return ssd.load_trauma()


@pytest.fixture(scope="session")
def active():
    return set(ssd.trauma_codebook().filter("active")["name"])


@pytest.fixture(scope="session")
def from_r():
    references = json.loads((Path(__file__).parent / "r" / "references.json").read_text())
    return references | {"data": pl.DataFrame(references["data"], strict=False)}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
