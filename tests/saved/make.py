"""Adds a file for each kind of model in today's format, with what the model then predicted.

    python tests/saved/make.py

Every later release must open these files, so a released version's folder is never made again.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import ssdstats as ssd
from ssdstats.models.model_file import VERSION

rng = np.random.default_rng(0)
age, dose, years = rng.uniform([20, 1, 1], [80, 9, 5], (400, 3)).round(1).T
site, smoker = rng.choice(["north", "south", "wést"], 400), rng.random(400) < 0.4
link = (age - 50) / 15 + (site == "south") * (dose - 5) / 2 + smoker
data = pl.DataFrame({"age": age, "dose": dose, "years": years, "site": site, "smoker": smoker})
data = data.with_columns(
    y=rng.binomial(1, expit(link)),
    ok=rng.binomial(9, expit(link)),
    visits=rng.poisson(years * np.exp(link / 2)),
    score=link + rng.normal(size=400),
    days=np.ceil(20 * rng.exponential(np.exp(-link / 2))),
)
gappy = data.with_columns(pl.when(pl.int_range(400) % 9 > 0).then(pl.col("age", "site")))
new = gappy[:12].select("age", "dose", "years", "site", "smoker")

terms = "age + dose * site + smoker"
fits = {
    "logistic": ssd.glm("y ~ ns(age, 3) + log(dose) * relevel(site, ref = 'south')", data),
    "firth": ssd.glm("y ~ scale(age) + I(site == 'north' & dose > 2)", data, firth=True),
    "linear": ssd.glm("score ~ poly(age, 2) + bs(dose, df = 4) * smoker", data, family="gaussian"),
    "rates": ssd.glm(f"visits ~ {terms} + offset(log(years))", data, family="poisson"),
    "trials": ssd.glm("cbind(ok, 9 - ok) ~ age + site", data),
    "cox": ssd.glm("Surv(days, years > 2) ~ age + smoker + strata(site)", data),
    "clustered": ssd.glm("y ~ age + site", data, cluster="ok", sampling_weights="years"),
    "imputing": ssd.penalized(f"y ~ {terms}", gappy, missing="impute"),
    "best_subset": ssd.best_subset(f"y ~ {terms} + years", data),
    "stepwise": ssd.stepwise("y ~ years", data),
    "dantzig": ssd.dantzig(f"score ~ {terms} + years", data),
    "sequential": ssd.sequential_select(f"y ~ {terms} + years", data),
    "subsample": ssd.ssd_select(f"y ~ {terms} + years", data, seed=1),
}

folder = Path(__file__).parent / f"version-{VERSION}"
folder.mkdir()
for name, fit in fits.items():
    fit.save(folder / f"{name}.json")
expected = {
    name: {"predict": fit.predict(new).to_list(), "coef": fit.coef} for name, fit in fits.items()
}
expected["cox"]["risk"] = fits["cox"].predict(new, "risk", 10).to_list()
(folder / "_expected.json").write_text(json.dumps({"new": new.to_dicts(), "models": expected}))
