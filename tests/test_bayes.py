"""The sampler against exact posteriors, and what is built on it."""

import itertools
from functools import partial

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import betaln, expit, ndtri
from support import matrix_table, mixed_table, noise, real_table, text

import ssdstats as ssd
from ssdstats.kernels.polya_gamma import draw_polya_gamma
from ssdstats.numerics import chains, posterior


@pytest.mark.parametrize("eta", [0.01, 1.5, -3.0, 3.3, 12.0])
def test_polya_gamma_by_its_laplace_transform(eta):
    draws = np.empty(200_000)
    draw_polya_gamma(np.full(draws.size, eta), np.ones(draws.size), np.random.default_rng(0), draws)
    for t in (1, 5, 20):
        expected = np.cosh(eta / 2) / np.cosh(np.sqrt(eta**2 / 4 + t / 2))
        assert np.exp(-t * draws).mean() == approx(expected, abs=0.002)


@pytest.mark.parametrize("count", [21, 10**6])
@pytest.mark.parametrize("eta", [0.0, 1.5, 6.0, -12.0])
def test_a_sum_of_many_has_the_cumulants_of_its_series(eta, count):
    draws = np.empty(400_000)
    counts = np.full(draws.size, float(count))
    draw_polya_gamma(np.full(draws.size, eta), counts, np.random.default_rng(0), draws)
    weights = 0.5 / ((np.pi * (np.arange(10**5) + 0.5)) ** 2 + eta**2 / 4)
    assert draws.mean() == approx(weights.sum(), rel=1e-3)
    assert draws.var() * count == approx(weights @ weights, rel=0.01)
    skewness = 2 * np.sum(weights**3) / (weights @ weights) ** 1.5 / np.sqrt(count)
    assert stats.skew(draws) == approx(skewness, abs=0.015)


def beta_binomial(k, pool, rest):
    return np.exp(betaln(1 + k, max(rest, 1) + pool - k) - betaln(1, max(rest, 1)))


def orthonormal(x):
    return np.linalg.qr(x - x.mean(axis=0))[0] * np.sqrt(len(x))


def linear_evidence(z, y):
    y, n = y - y.mean(), y.size
    covariances = (np.eye(n) + slab**2 * z @ z.T for slab in 2.0 ** np.arange(-3, 5))
    return np.mean(
        [
            np.linalg.det(c) ** -0.5 * (y @ np.linalg.solve(c, y)) ** (-(n - 1) / 2)
            for c in covariances
        ]
    )


def logistic_evidence(z, y, offset=0):
    normal = ndtri(stats.qmc.Sobol(1 + z.shape[1], seed=0).random(2**15))
    etas = (5 * normal[:, :1] + slab * normal[:, 1:] @ z.T for slab in 2.0 ** np.arange(-2, 3))
    return np.mean([expit((eta + offset) * (2 * y - 1)).prod(axis=1).mean() for eta in etas])


def poisson_evidence(z, y, offset):
    """By importance sampling around the mode, with a heavy tail."""
    z = np.column_stack([np.ones(y.size), z])
    normal = ndtri(stats.qmc.Sobol(z.shape[1], seed=0).random(2**12))
    evidence = []
    for slab in 2.0 ** np.arange(-4, 2):
        spread = np.append(10, np.full(z.shape[1] - 1, slab))
        mode = np.zeros(z.shape[1])
        mode[0] = np.log(y.mean())
        for _ in range(30):
            mean = np.exp(z @ mode + offset)
            precision = (z.T * mean) @ z + np.diag(spread**-2)
            mode += np.linalg.solve(precision, z.T @ (y - mean) - mode / spread**2)
        proposal = stats.multivariate_normal(mode, 2 * np.linalg.inv(precision))
        beta = mode + normal @ np.linalg.cholesky(proposal.cov).T
        log_joint = stats.poisson.logpmf(y, np.exp(beta @ z.T + offset)).sum(axis=1)
        log_joint += stats.norm.logpdf(beta, 0, spread).sum(axis=1)
        evidence.append(np.exp(log_joint - proposal.logpdf(beta)).mean())
    return np.mean(evidence)


def exact(blocks, y, evidence, prior):
    models = np.array(list(itertools.product([0, 1], repeat=len(blocks))))
    weights = np.array(
        [
            prior(model)
            and prior(model)
            * evidence(
                np.column_stack([np.empty((y.size, 0)), *itertools.compress(blocks, model)]), y
            )
            for model in models
        ]
    )
    return models, weights / weights.sum()


def by_each_sampler(formula, data, family):
    """Augmented, and then corrected. Ten outcomes are far from normal, so that has much to do."""
    screen = partial(ssd.bayes_screen, formula, data, family=family, draws=30_000, seed=1)
    results = [screen()]
    if family == "binomial":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(chains, "_MOST_AUGMENTED", 0)
            results.append(screen())
    return results


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_against_enumeration(family):
    x = ssd.load_design("cyclic_10x18").data.to_numpy()[:, [0, 1, 4, 9, 12, 15]]
    y = x @ [2, 0, -1, 0, 0, 0] + np.random.default_rng(1).normal(size=10)
    y = (y > 0) * 1 if family == "binomial" else y
    evidence = logistic_evidence if family == "binomial" else linear_evidence
    models, weights = exact(
        list(x.T[:, :, None] * 1.0), y, evidence, lambda model: beta_binomial(model.sum(), 6, 1.5)
    )
    size = models.sum(axis=1, keepdims=True)
    missed, false = (
        weights @ (models / np.maximum(size, 1)),
        weights @ ((1 - models) / np.maximum(6 - size, 1)),
    )
    for result in by_each_sampler("y ~ .", matrix_table(x, y), family):
        assert result.scores == approx(weights @ models, abs=0.012)
        assert result.chosen.tolist() == (missed > false).tolist()
        type2 = result.glance()["expected_type2"].item()
        assert type2 == approx(missed[~result.chosen].sum(), abs=0.01)


def test_an_offset_against_enumeration():
    x = ssd.load_design("cyclic_10x18").data.to_numpy()[:, [0, 1, 4, 9]]
    offset = 2.0 * x[:, 0] + np.linspace(-1, 1, 10)
    y = 1 * (x @ [2, 0, -1, 0] + np.random.default_rng(1).normal(size=10) > 0)
    models, weights = exact(
        list(x.T[:, :, None] * 1.0),
        y,
        lambda z, y: logistic_evidence(z, y, offset),
        lambda model: beta_binomial(model.sum(), 4, 1),
    )
    data = matrix_table(x, y).with_columns(known=offset)
    for result in by_each_sampler("y ~ . + offset(known)", data, "binomial"):
        assert result.scores == approx(weights @ models, abs=0.012)


@pytest.mark.parametrize("room", [300, 4])
def test_counts_with_a_factor_against_enumeration(monkeypatch, room):
    monkeypatch.setattr(posterior, "_MOST_COLUMNS", room)
    data = mixed_table(3, n=40, family="poisson").drop("c").with_columns(known=pl.col("b") / 3)
    blocks = [orthonormal(data.select(name).to_numpy()) for name in ("a", "b", "flag")]
    blocks.append(orthonormal(data.select("site").to_dummies(drop_first=True).to_numpy()))
    offset = (data["known"] - data["known"].mean()).to_numpy()
    models, weights = exact(
        blocks,
        data["y"].to_numpy(),
        lambda z, y: poisson_evidence(z, y, offset),
        lambda model: (model.sum() + model[3] <= room) * beta_binomial(model.sum(), 4, 1),
    )
    result = ssd.bayes_screen(
        "y ~ . + offset(known)", data, family="poisson", dispersion=1, draws=20_000, seed=1
    )
    assert result.scores == approx(weights @ models, abs=0.012)


def test_thousands_of_rows_against_enumeration():
    """One effect is so clear that a rescaling of it is never tried. The peer pools equal rows."""
    rng, copies = np.random.default_rng(4), 110
    x, offset = rng.normal(size=(40, 3)), np.linspace(-1, 1, 40)
    y = rng.poisson(np.exp(x @ [0.4, 0.045, 0] + offset), (copies, 40))
    models, weights = exact(
        [orthonormal(column[:, None]) for column in x.T],
        y.sum(axis=0),
        lambda z, y: poisson_evidence(z, y, offset + np.log(copies)),
        lambda model: model[0] * beta_binomial(model.sum(), 3, 1),
    )
    data = matrix_table(np.tile(x, (copies, 1)), y.ravel()).with_columns(
        known=np.tile(offset, copies)
    )
    result = ssd.bayes_screen(
        "y ~ . + offset(known)", data, family="poisson", dispersion=1, draws=2000, seed=1
    )
    assert 0.2 < result.scores[1] < 0.9
    assert result.scores == approx(weights @ models, abs=0.012)


@pytest.mark.parametrize("heredity, needed", [("weak", 1), ("strong", 2), ("none", 0)])
def test_interactions_against_enumeration(heredity, needed):
    rng = np.random.default_rng(2)
    x, pairs = rng.choice([-1.0, 1.0], (14, 3)), [(0, 1), (0, 2), (1, 2)]
    y = x[:, 0] + 0.8 * x[:, 0] * x[:, 1] + rng.normal(size=14)

    def prior(model):
        eligible = np.array([model[a] + model[b] >= needed for a, b in pairs])
        allowed = not model[3:][~eligible].any()
        return allowed and beta_binomial(model[:3].sum(), 3, 1) * beta_binomial(
            model[3:].sum(), eligible.sum(), eligible.sum() / 2
        )

    centred = x - x.mean(axis=0)
    columns = [*x.T, *(centred[:, a] * centred[:, b] for a, b in pairs)]
    models, weights = exact([orthonormal(c[:, None]) for c in columns], y, linear_evidence, prior)
    result = ssd.bayes_screen(
        "y ~ .^2", matrix_table(x, y), family="gaussian", heredity=heredity, draws=30_000, seed=1
    )
    assert result.scores == approx(weights @ models, abs=0.012)
    terms = result.tidy()["term"].to_numpy()
    involved = [weights @ models[:, [f"x{j}" in t for t in terms]].any(axis=1) for j in (1, 2, 3)]
    assert result.factors["factor"].to_list() == ["x1", "x2", "x3"]
    assert result.factors["score"].to_list() == approx(involved, abs=0.03)
    chance = {tuple(terms[model == 1]): own for model, own in zip(models, weights, strict=True)}
    for own, probability in result.models.select("terms", "probability").rows():
        assert probability == approx(chance[tuple(own)], abs=0.03)
    assert result.models["probability"].is_sorted(descending=True)


@pytest.mark.parametrize("room", [300, 5])
def test_a_factor_against_enumeration(monkeypatch, room):
    """With room for all the columns' products, and with room for all but one column's."""
    monkeypatch.setattr(posterior, "_MOST_COLUMNS", room)
    data = mixed_table(5, n=30, family="gaussian")
    blocks = [
        orthonormal(
            data.select(name).to_dummies(drop_first=True).to_numpy()
            if name == "site"
            else data.select(name).to_numpy()
        )
        for name in data.columns[:5]
    ]
    models, weights = exact(
        blocks,
        data["y"].to_numpy(),
        linear_evidence,
        lambda model: (model.sum() + model[4] <= room) * beta_binomial(model.sum(), 5, 1.25),
    )
    assert ssd.bayes_screen(
        "y ~ .", data, family="gaussian", draws=20_000, seed=1
    ).scores == approx(weights @ models, abs=0.012)


@pytest.mark.parametrize(
    "family, formula, design", [("gaussian", "y ~ .^2", (12, 8)), ("binomial", "y ~ .", (24, 22))]
)
def test_noise_leaves_most_factors_out(family, formula, design):
    null, shares = ssd.Scenario(ssd.make_design(*design), active=0, family=family), []
    for seed in range(40):
        terms = ssd.bayes_screen(formula, null.generate(seed), family=family, seed=1).selected
        shares.append(len({factor for term in terms for factor in term.split(":")}) / design[1])
    assert np.mean(shares) <= 0.15


def test_noise_leaves_most_factors_out_of_a_tiny_design():
    """Over all the outcomes of six runs. Turning every one over changes nothing."""
    runs = ssd.load_design("cyclic_6x10").data
    outcomes = (np.arange(1, 32)[:, None] >> np.arange(6)) % 2
    screens = (ssd.bayes_screen("y ~ .", runs.with_columns(y=y), seed=1) for y in outcomes)
    assert 0 < np.mean([screen.chosen for screen in screens]) <= 0.15


def test_fdr_takes_the_most_terms_within_the_share():
    data = noise(0, 400, 30, [0.8, 0.8, 0.4, 0.3, 0.3, 0.2])
    sizes = []
    for fdr in (0.005, 0.1, 0.4):
        result = ssd.bayes_screen("y ~ .", data, fdr=fdr, keep="x30", seed=1)
        table = result.tidy()[:-1].sort("score", descending=True)
        size = table["selected"].sum()
        assert table["selected"][:size].all() and "x30" in result.selected
        assert 1 - table["score"][:size].mean() <= fdr < 1 - table["score"][: size + 1].mean()
        assert result.glance()["expected_fdr"].item() == approx(1 - table["score"][:size].mean())
        assert f"false discovery rate of {fdr}" in text(result)
        sizes.append(size)
    assert sizes[0] < sizes[1] < sizes[2]
    with pytest.raises(ssd.SsdError, match="costs= has no effect"):
        ssd.bayes_screen("y ~ .", data, fdr=0.1, costs=(2, 1))


@pytest.mark.parametrize(
    "package, item, formula",
    [
        ("survival", "flchain", "death ~ . - chapter"),
        ("medicaldata", "covid_testing", "I(result == 'positive') ~ clinic_name + age + pan_day"),
        ("medicaldata", "strep_tb", "improved ~ . - patient_id"),  # One column separates.
    ],
)
def test_chains_agree_on_real_tables(package, item, formula):
    one, other = (ssd.bayes_screen(formula, real_table(package, item), seed=k) for k in (1, 2))
    assert one.glance()["converged"].item() and other.glance()["converged"].item()
    assert one.scores == approx(other.scores, abs=0.2)


def test_large_counts_with_extra_variation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 12))
    y = rng.poisson(1e4 * np.exp(x[:, 0] - 0.5 * x[:, 1]) * rng.gamma(10, 0.1, 200))
    result = ssd.bayes_screen("y ~ .", matrix_table(x, y), family="poisson", fdr=0.1, seed=1)
    assert result.selected == ("x1", "x2") and result.glance()["converged"].item()


def test_costs_move_the_selection():
    data = ssd.Scenario("cyclic_14x26", active=3, size=3).generate(2)
    strict, usual, lenient = (
        set(ssd.bayes_screen("y ~ .", data, costs=c, seed=1).selected)
        for c in ((5, 1), (1, 1), (1, 5))
    )
    assert strict < usual < lenient


def test_short_chains_do_not_pass_for_converged(trauma):
    with pytest.warns(ssd.SsdWarning, match="did not converge"):
        assert (
            not ssd.bayes_screen("death ~ .", trauma, draws=10, seed=1).glance()["converged"].item()
        )


def test_it_beats_the_papers_rule_near_the_ceiling():
    family = [
        ssd.Scenario(name, active=(1, 5), size=(1, 5)) for name in ssd.list_designs()["name"][:9]
    ]
    methods = {"bayes": "bayes", "paper": ssd.selector("su", threshold=0.05)}
    bayes, paper = ssd.simulate(family, methods, 60, seed=1).averages.to_dicts()
    assert (
        bayes["auc"] > paper["auc"]
        and bayes["type1"] + bayes["type2"] < paper["type1"] + paper["type2"] - 0.03
    )


def test_follow_up_runs_split_an_aliased_pair():
    data = (
        ssd.load_design("cyclic_12x22")
        .data.select("x1", "x2", "x3", twin="x1")
        .with_columns(y=pl.col("x1") > 0)
    )
    sheet = ssd.follow_up(ssd.bayes_screen("y ~ .", data, seed=1), runs=3)
    assert sheet.schema == data.drop("y").schema
    assert (sheet["x1"] != sheet["twin"]).all()


def test_follow_up_beats_random_runs():
    design, errors = ssd.load_design("cyclic_12x22").data, []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        beta = rng.permutation([3, -3, 3] + [0] * 19)
        start = design.with_columns(y=rng.random(12) < expit(design.to_numpy() @ beta))
        for guided in (True, False):
            data = start
            for _ in range(4):
                runs = (
                    ssd.follow_up(ssd.bayes_screen("y ~ .", data, seed=seed), 4)
                    if guided
                    else pl.DataFrame(rng.choice([-1, 1], (4, 22)), design.columns)
                )
                data = pl.concat(
                    [data, runs.with_columns(y=rng.random(4) < expit(runs.to_numpy() @ beta))]
                )
            errors.append(
                np.sum((ssd.bayes_screen("y ~ .", data, seed=seed).scores - (beta != 0)) ** 2)
            )
    assert np.mean(errors[::2]) < np.mean(errors[1::2])
