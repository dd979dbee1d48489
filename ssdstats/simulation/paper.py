"""The models and published error rates of Koukouvinos and Parpoula (2011)."""

import polars as pl

from ssdstats.datasets.files import bundled
from ssdstats.designs.catalogue import load_design
from ssdstats.simulation.scenario import Scenario


def paper_scenarios() -> list[Scenario]:
    """The SU paper's 24 models, on this package's designs of the same sizes.

    Nine coefficient vectors (models 12 to 20) are printed with the wrong length. They keep
    their printed positions, with zeros added or removed at the end, and their `note` says so.

    >>> [scenario.name for scenario in ssd.paper_scenarios() if scenario.note][:2]
    ['model 12', 'model 13']
    """
    models = pl.read_csv(bundled("su_paper_models.csv"), schema_overrides={"note": pl.String})
    designs = {name: load_design(name) for name in models["design"].unique()}
    return [
        Scenario(
            designs[design],
            {
                f"x{j}": float(value)
                for j, value in zip(positions.split(), values.split(), strict=True)
            },
            name=f"model {number}",
            note=note or "",
        )
        for number, design, positions, values, note in models.rows()
    ]


def paper_error_rates() -> pl.DataFrame:
    """Tables 2 and 3 of the SU paper as published: `scenario`, `method`, `type1`, `type2`.

    >>> ssd.paper_error_rates().shape
    (120, 4)
    """
    return pl.read_csv(bundled("su_paper_error_rates.csv"))
