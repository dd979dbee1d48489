"""The bundled designs: those of the SU paper's sizes, from this package's own constructions."""

from dataclasses import replace

import numpy as np
import polars as pl

from ssdstats.datasets.files import bundled
from ssdstats.designs.constructions import LARGEST_CYCLIC, cyclic, tang_wu
from ssdstats.designs.design import Design
from ssdstats.designs.evaluate import evaluate_design
from ssdstats.designs.make import default_names
from ssdstats.errors import check_choice
from ssdstats.public import public

_CYCLIC = {f"cyclic_{n}x{2 * n - 2}": n for n in range(6, LARGEST_CYCLIC + 1, 2)}
NAMES = (*_CYCLIC, "tangwu_12x22")


def construct(name: str) -> pl.DataFrame:
    """What the file of a bundled design holds."""
    matrix = np.asarray(
        cyclic(_CYCLIC[name]) if name in _CYCLIC else tang_wu(12, 22, np.random.default_rng(0))
    )
    return pl.DataFrame(matrix, default_names(matrix.shape[1]), orient="row")


@public
def load_design(name: str) -> Design:
    """A bundled design, by a name from `list_designs`. Its factors are x1, x2 and so on.

    >>> ssd.load_design("cyclic_12x22").data.shape
    (12, 22)
    """
    check_choice("name", name, NAMES)
    design = evaluate_design(pl.read_csv(bundled(f"designs/{name}.csv")))
    return replace(design, construction="cyclic" if name in _CYCLIC else "Tang-Wu")


def list_designs() -> pl.DataFrame:
    """The bundled designs, a row each, with their size and quality. All are E(s2)-optimal.

    >>> ssd.list_designs()["name"][0]
    'cyclic_6x10'
    """
    figures = pl.concat(load_design(name).glance() for name in NAMES)
    shown = [
        "runs",
        "factors",
        "construction",
        "es2",
        "es2_bound",
        "efficiency",
        "s_max",
        "s_max_count",
    ]
    return figures.select(pl.Series("name", NAMES), *shown)
