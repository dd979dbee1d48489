"""Seeded hard problems. Each must end in a verified solution or a named error."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from support import (
    FAMILIES,
    PENALTIES,
    least_deviance,
    matrix_table,
    mean_of,
    respond,
    worst_violation,
)

import ssdstats as ssd

KINDS = [
    "separated",
    "rare column",
    "nearly collinear",
    "one event",
    "wide",
    "heavy tails",
    "duplicated",
]
CYCLE = 140  # seeds that cover every kind, family and penalty together


def problem(seed):
    rng = np.random.default_rng(seed)
    kind, family = KINDS[seed % 7], (FAMILIES + ["binomial"] * 2)[seed // 7 % 5]
    n, p = (
        (rng.integers(5, 25), rng.integers(25, 45))
        if kind == "wide"
        else (rng.integers(12, 90), rng.integers(2, 9))
    )
    x = rng.normal(size=(n, p))
    if rng.random() < 0.5:
        x = (x > rng.uniform(-0.5, 1, p)) * 1.0
    if kind == "nearly collinear":
        x[:, 1] = x[:, 0] + 10.0 ** -rng.integers(2, 10) * rng.normal(size=n)
    if kind == "heavy tails":
        x *= np.abs(rng.standard_cauchy(x.shape))
    if kind == "duplicated":
        x[:, -1] = 3 - x[:, 0]
    y = respond((x[:, 0] - x[:, 1]).clip(-9, 9) * (30 if kind == "separated" else 1), family, rng)
    if kind == "one event":
        y = (np.arange(n) == rng.integers(n)) * 1
    if kind == "rare column":
        x[:, 1] = np.arange(n) == y.argmin()
    return x, y, family


def check_glm(x, y, family):
    fit = ssd.glm("y ~ .", matrix_table(x, y), family=family)
    assert fit.converged and np.isfinite(list(fit.coef.values())).all()
    used = x[:, [int(name[1:]) - 1 for name in list(fit.coef)[1:]]]
    z = np.linalg.qr(np.column_stack([np.ones(y.size), used - used.mean(axis=0)]))[0]
    eta = fit.predict(type="link").to_numpy()
    residual = y - mean_of(eta, family)
    if fit.glance()["firth"].item():
        variance = expit(eta) * expit(-eta) if family == "binomial" else np.exp(eta)
        hat = np.sum(np.linalg.qr(z * np.sqrt(variance)[:, None])[0] ** 2, axis=1)
        residual += hat * (0.5 - expit(eta) * (family == "binomial"))
    else:
        assert fit.glance()["deviance"].item() == approx(least_deviance(used, y, family), abs=1e-6)
    assert np.abs(z.T @ residual).max() < 1e-4


def check_path(x, y, family, penalty):
    data = matrix_table(x, y)
    fit = ssd.penalized("y ~ .", data, family=family, penalty=penalty)
    assert fit.converged and np.isfinite(list(fit.coef.values())).all()
    assert worst_violation(fit, data, family, penalty) <= 1e-5


def check_subset(x, y, family):
    fit = ssd.best_subset("y ~ .", matrix_table(x, y), family=family, max_size=2, criterion="aic")
    assert fit.converged and fit.glance()["optimal"].item()
    used = x[:, [int(name[1:]) - 1 for name in fit.selected]]
    assert fit.glance()["deviance"].item() == approx(least_deviance(used, y, family), abs=1e-5)


@pytest.mark.parametrize("batch", range(4))
def test_a_verified_solution_or_a_named_error(batch):
    for seed in range(CYCLE * batch, CYCLE * (batch + 1)):
        x, y, family = problem(seed)
        for check, more in (
            (check_glm, ()),
            (check_path, (PENALTIES[seed % 4],)),
            (check_subset, ()),
        ):
            try:
                check(x, y, family, *more)
            except ssd.SsdError as error:
                assert np.ptp(y) == 0 or (check is check_glm and "penalized" in str(error)), seed
            except AssertionError as error:
                raise AssertionError(f"seed {seed}") from error
