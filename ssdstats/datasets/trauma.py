"""A synthetic stand-in for the trauma registry of Parpoula, Drosou, Koukouvinos and Mylona."""

import numpy as np
import polars as pl
from scipy.special import expit, ndtri

from ssdstats.datasets.files import bundled
from ssdstats.errors import check_count
from ssdstats.parallel import Run, Seed
from ssdstats.public import public

BUNDLED_SEED = 2005
_INTERCEPT = -4.08
_CAUSES = ["severity", "frailty", "road", "workup"]
_CHUNK = 50_000


def trauma_codebook() -> pl.DataFrame:
    """The 70 factors of the synthetic trauma data, and how they are generated.

    Returns a row per factor: its `name`, `paper_name` (x1 to x70), `description`, `prevalence`,
    true `coefficient` on the standardized factor, whether it is `active`, and its loadings on
    four latent causes. Coefficients are the paper's Table 1; the rest is invented.

    >>> ssd.trauma_codebook()["active"].sum()
    14
    """
    book = pl.read_csv(bundled("trauma_codebook.csv"))
    return book.insert_column(5, (pl.col("coefficient") != 0).alias("active"))


@public
def make_trauma(n: int = 7000, *, seed: Seed = None) -> pl.DataFrame:
    """Generate synthetic trauma patients: `death` (0/1) and 70 factors (-1/+1).

    Four latent causes correlate the factors through a Gaussian copula. Death follows the
    paper's Table 1 on the standardized factors. These are not real patients.

    Args:
        n: Number of patients.
        seed: Makes the data repeatable.

    >>> ssd.make_trauma(500, seed=1).shape
    (500, 71)
    """
    check_count("n", n, 1, 25_000_000)
    rng = Run(seed).rng
    book = trauma_codebook()
    loadings = book.select(_CAUSES).to_numpy()
    prevalence = book["prevalence"].to_numpy()[:, None]
    own_share = np.sqrt(1 - (loadings**2).sum(axis=1, keepdims=True))
    effects = book["coefficient"].to_numpy() / np.sqrt(prevalence * (1 - prevalence)).ravel()
    table = np.empty((1 + book.height, n), np.int64)
    for start in range(0, n, _CHUNK):
        part = table[:, start : start + _CHUNK]
        latent = loadings @ rng.standard_normal((len(_CAUSES), part.shape[1]))
        present = latent + own_share * rng.standard_normal(latent.shape) > -ndtri(prevalence)
        part[0] = rng.random(part.shape[1]) < expit(_INTERCEPT + effects @ (present - prevalence))
        part[1:] = np.where(present, 1, -1)
    return pl.DataFrame(dict(zip(["death", *book["name"]], table, strict=True)))


def load_trauma() -> pl.DataFrame:
    """The bundled synthetic trauma data: 7,000 rows from `make_trauma`.

    >>> ssd.load_trauma().shape
    (7000, 71)
    """
    return pl.read_parquet(bundled("trauma.parquet"))
