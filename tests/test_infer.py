"""Inference on all the rows."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, stats
from sklearn.linear_model import Lasso
from statsmodels.stats.multitest import multipletests
from support import matrix_table, mixed_table, noise, respond, text

import ssdstats as ssd
from benchmarks import studies
from benchmarks.common import chain, shared
from ssdstats.frame.build import model_frame
from ssdstats.numerics import likelihood
from ssdstats.numerics.adjusted_model import AdjustedModel, OutcomeFit
from ssdstats.numerics.held_out import HeldOutFits
from ssdstats.numerics.missed import MissedShare, posterior_of_sizes, search_df
from ssdstats.parallel import Run
from ssdstats.workflows.all_rows import _DoubleSelection

FIGURES = ["estimate", "conf_low", "conf_high", "p_unadjusted"]


def inferred(data, formula="y ~ .", adjust="fwer", **options):
    return ssd.infer(ssd.penalized(formula, data, **options), adjust=adjust)


def test_an_ample_linear_model_is_the_full_one_with_robust_errors():
    data = noise(0, 400, 4, [0.4, 0.1], "gaussian")
    data = data.with_columns(y=pl.col("y") * (1 + pl.col("x3").abs() / 4))
    peer = smf.ols("y ~ x1 + x2 + x3 + x4", data.to_pandas()).fit(cov_type="HC2", use_t=True)
    expected = np.column_stack([peer.params, peer.conf_int(), peer.pvalues])[1:]
    ours = inferred(data, family="gaussian").tidy().select(FIGURES).to_numpy()
    assert ours == approx(expected, rel=2e-3, abs=1e-5)


def with_a_far_row():
    data = noise(0, 400, 4, [0.4, 0.1], "gaussian")
    far = pl.int_range(400) == 7
    return data.with_columns(x1=pl.col("x1") + 900 * far, y=1000 * (pl.col("y") + 360 * far))


def test_a_term_with_a_far_row_is_tested_on_the_others():
    data = with_a_far_row()
    result = inferred(data, family="gaussian")
    peer = smf.ols("y ~ x1 + x2 + x3 + x4", data.filter(pl.col("x1") < 100).to_pandas())
    peer = peer.fit(cov_type="HC2", use_t=True)
    expected = peer.params["x1"], *peer.conf_int().loc["x1"], peer.pvalues["x1"]
    assert result.tidy().select(FIGURES).row(0) == approx(expected, rel=2e-3)
    assert "x1" in result.selected and "far out in the term: x1." in text(result)


def test_far_rows_count_their_weights():
    data, weights = with_a_far_row(), 1 + np.arange(400) % 3
    weighted = inferred(data.with_columns(w=weights), family="gaussian", weights="w")
    repeated = inferred(data[np.repeat(np.arange(400), weights)], family="gaussian")
    one, other = (own.tidy().select(FIGURES).to_numpy() for own in (weighted, repeated))
    assert one == approx(other) and weighted.inferred.trimmed == (0,)


def test_a_level_of_one_row_has_no_others_to_be_tested_on():
    data = with_a_far_row().with_columns(x1=1 * (pl.col("x1") > 100))
    assert "x1" not in inferred(data, family="gaussian").selected


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_an_ample_model_has_the_likelihood_ratio_and_its_profile(family):
    data = mixed_table(3, 3000, family).with_columns(b=pl.col("b") - 0.05 * pl.col("y"))
    table = inferred(data, family=family, dispersion=1).tidy()
    full = ssd.glm("y ~ .", data, family=family, interval="profile", dispersion=1).tidy()[1:]
    for column in ("estimate", "conf_low", "conf_high"):
        assert ((table[column] - full[column]) / full["std_error"]).abs().max() < 0.1
    model = smf.logit if family == "binomial" else smf.poisson
    terms = ["a", "b", "c", "flag", "site"]
    whole = model("y ~ " + "+".join(terms), data.to_pandas()).fit(disp=0)
    for term in ("b", "c"):
        rest = model("y ~ " + "+".join(set(terms) - {term}), data.to_pandas()).fit(disp=0)
        ours = stats.chi2.isf(table.filter(term=term)["p_unadjusted"].item(), 1)
        assert ours == approx(2 * (whole.llf - rest.llf), rel=0.015)


@pytest.mark.parametrize(
    "exposed, events, base", [(1, 1, 10), (2, 2, 40), (7, 7, 5000), (30, 4, 100)]
)
def test_a_rare_column_gets_about_the_exact_p_value(exposed, events, base):
    row = pl.int_range(10_000, eager=True)
    data = pl.DataFrame({"x": row < exposed, "y": (row < events) | (row >= 10_000 - base)})
    chance = stats.hypergeom(10_000, base + events, exposed)
    mid_p = 2 * chance.sf(events) + chance.pmf(events)
    ours = inferred(data).tidy()["p_unadjusted"].item()
    assert mid_p / 1.7 < ours < mid_p * 1.7


def test_two_rows_without_an_event_are_no_risk():
    row = pl.int_range(20_000, eager=True)
    data = pl.DataFrame({"x": row.is_in([100, 200]), "y": row < 40})
    found = ssd.infer(ssd.glm("y ~ x", data)).tidy(exponentiate=True).row(0, named=True)
    # The plain profile's limit solves 2 * 2 * log(1 + 0.002 * ratio) = 3.84.
    assert found["conf_low"] < 1e-3 and 800 < found["conf_high"] < 3000 and found["p_value"] > 0.8


CELLS = [
    *(studies.Cell(150, 30, "many weak", response) for response in studies.FAMILIES),
    *(studies.Cell(150, 30, "many weak", sampling=sampling) for sampling in studies.OPTIONS),
    *(studies.Cell(200, 24, "three strong", kind=kind) for kind in ("rare", "factors")),
    studies.Cell(100, 120, "three strong", kind="correlated"),
    studies.Cell(100, 5, "three strong", kind="pairs"),
]


@pytest.mark.parametrize("cell", CELLS, ids=str)
def test_every_column_has_an_interval_that_agrees_with_its_p_value(cell):
    study = cell.draw(np.random.default_rng(0))
    fit = ssd.penalized(study.formula, study.data, family=study.family, **study.options)
    for alpha in (0.01, 0.3):
        table = ssd.infer(fit, alpha=alpha).tidy()
        estimate, low, high, p = table.select(FIGURES).to_numpy().T
        assert ((low <= estimate) & (estimate <= high) & np.isfinite(estimate)).all()
        assert ((low > 0) | (high < 0)).tolist() == (p < alpha).tolist()


@pytest.mark.parametrize(
    "adjust, rule, alpha", [("fwer", "holm", 0.05), ("fdr", "fdr_bh", 0.1), ("by", "fdr_by", 0.1)]
)
def test_the_adjustment_is_over_whole_terms_that_are_not_kept(adjust, rule, alpha):
    data = mixed_table(1).with_columns(c=pl.col("c") + 0.3 * pl.col("y"))
    result = inferred(data, keep="c", adjust=adjust)
    terms = result.tidy().unique("factor", maintain_order=True)
    others, kept = terms.filter(pl.col("factor") != "c"), terms.filter(factor="c")
    assert others["p_value"].to_list() == approx(multipletests(others["p_term"], method=rule)[1])
    assert kept["p_value"].item() == kept["p_unadjusted"].item()
    assert result.selected == tuple(terms.filter(pl.col("p_value") <= alpha)["factor"])


def test_a_factors_p_value_is_printed_once():
    result = inferred(mixed_table(2, 120))
    lines = [line.split() for line in str(result.summary()).splitlines() if line.startswith("site")]
    own = result.tidy().filter(factor="site")["p_value"][0]
    assert [len(line) for line in lines] == [3, 4, 8, 8] and float(lines[0][-1]) == approx(
        own, abs=0.006
    )


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_the_answer_does_not_depend_on_coding_or_the_selector(family):
    extra = noise(1, 150, 25).drop("y")
    data = (
        mixed_table(0, family=family).hstack(extra).with_columns(x1=pl.col("x1") + pl.col("flag"))
    )
    changed = data.reverse()[:, ::-1].with_columns(
        pl.col("site").replace("north", "up"), a=pl.col("a") * -1e3 + 7
    )
    one, *others = (
        result.tidy().unique("factor").sort("factor")["p_term"].to_numpy()
        for result in (
            inferred(data, family=family),
            inferred(changed, family=family),
            ssd.infer(ssd.stepwise("y ~ .", data, family=family, criterion="aic")),
        )
    )
    for other in others:
        assert np.log(other) == approx(np.log(one), rel=1e-4, abs=1e-6)


def test_weights_are_repeated_rows():
    data = noise(0, 80, 30, [1.5]).with_columns(w=pl.int_range(80) % 3 + 1)
    repeated = data[np.repeat(np.arange(80), data["w"])].drop("w")
    one, other = inferred(data, weights="w"), inferred(repeated)
    assert one.tidy()[FIGURES].to_numpy() == approx(other.tidy()[FIGURES].to_numpy(), abs=1e-5)


def idle_statistics(draw, count):
    """The z statistic of x1, which is idle, in many data sets."""
    tables = (inferred(draw(np.random.default_rng(seed))).tidy() for seed in range(count))
    return np.array(
        [np.sign(own["estimate"][0]) * stats.norm.isf(own["p_unadjusted"][0] / 2) for own in tables]
    )


@pytest.mark.parametrize("df", [1, 4])
def test_the_share_that_was_missed_counts_true_sizes_and_not_the_tests_that_fell_short(df):
    rng = np.random.default_rng(0)
    squares = np.repeat([0.0, 9.0, 25.0], [8000, 1500, 500])
    p = stats.chi2.sf(rng.noncentral_chisquare(df, squares), df)
    is_left_out = p > 0.001
    missed = MissedShare.of(posterior_of_sizes(p, np.full(p.size, df))[is_left_out], unit=1e-5)
    assert missed.mean == approx(1e-5 * squares[is_left_out].sum(), rel=0.08)


def test_strong_effects_that_the_search_misses_are_covered():
    covered = []
    for seed in range(12):
        table = inferred(noise(seed, 150, 120, [1.0] * 14)).tidy()[:14]
        covered.append(((table["conf_low"] < 1) & (table["conf_high"] > 1)).mean())
    assert np.mean(covered) + 2 * stats.sem(covered) >= 0.93  # as the audit judges


def test_an_idle_term_cannot_steer_the_search_in_its_favour():
    """Only the idle terms that the search chose are tested, to save time."""
    run, false = Run(0, 1, False), 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x = chain(rng, 200, 120, 0.6)
        time, end = rng.exponential(size=(2, 200)) / [np.exp(x[::6].sum(axis=0) / 2), np.ones(200)]
        data = matrix_table(x.T, time < end).with_columns(time=np.minimum(time, end))
        frame = model_frame("Surv(time, y) ~ .", data, family="cox")
        selection = _DoubleSelection.of(frame, 0.05, run)
        idle = [term for term in np.flatnonzero(selection.predictors).tolist() if term % 6]
        false += any(own.p < 0.05 / 120 for own in selection(idle, run))
    assert false <= stats.binom.isf(0.1, 25, 0.05)


def test_the_fit_without_a_term_is_the_lasso_of_the_others():
    data = noise(0, 120, 60, [0.5] * 10, "gaussian")
    basis = model_frame("y ~ .", data, family="gaussian").basis
    fits = HeldOutFits.of(basis, certain=np.zeros(60, bool))
    anchor = fits.without(np.array([0]), adjusted_for=0)
    values = stats.zscore(data.select(pl.exclude("y", "x1"), "y").to_numpy())
    x, y = values[:, :-1], values[:, -1]
    peer = Lasso(fits.lam, tol=1e-10).fit(x, y).predict(x)
    assert fits.beta[1] != 0 and anchor.link == approx(peer, abs=1e-4)
    assert anchor.inflation == approx(np.mean((y - peer) ** 2), rel=1e-3)


def test_the_cost_of_a_search_is_its_covariance_with_the_data():
    rng = np.random.default_rng(0)
    sizes = np.repeat([0.0, 3.0], [18_000, 2_000])
    errors = rng.normal(size=sizes.size)
    p = stats.chi2.sf((sizes + errors) ** 2, 1)
    is_picked = p < 0.002
    expected = errors @ ((sizes + errors) * is_picked) - is_picked.sum()
    df = np.ones(p.size)
    assert search_df(p, df, posterior_of_sizes(p, df), is_picked.sum()) == approx(expected, rel=0.1)


def test_a_close_stand_in_gets_no_credit():
    def draw(rng):
        x = rng.normal(size=(300, 30))
        x[:, 0] = x[:, 1] + 0.1 * x[:, 0]
        return matrix_table(x, respond(1.5 * x[:, 1], "binomial", rng))

    z = idle_statistics(draw, 40)
    assert abs(z.mean()) < 0.5 and 0.7 < z.std() < 1.3


def test_many_weak_effects_do_not_pass_through_a_common_cause():
    def draw(rng):
        x = shared(rng, 300, 60, 0.5)
        return matrix_table(x.T, respond(0.04 * x[1:].sum(axis=0), "binomial", rng))

    z = idle_statistics(draw, 30)
    assert abs(z.mean()) < 0.5 and 0.7 < z.std() < 1.3


def test_idle_p_values_are_uniform_on_wide_data():
    rng = np.random.default_rng(0)
    x = chain(rng, 300, 900, 0.5)
    result = inferred(matrix_table(x.T, respond(1.2 * x[::300].sum(axis=0), "binomial", rng)))
    assert result.selected == ("x1", "x301", "x601")
    p = result.tidy().filter(~pl.col("selected"))["p_unadjusted"]
    assert p.count() == 897 and p.quantile(0.1) == approx(0.1, abs=0.04)
    assert p.median() == approx(0.5, abs=0.07)


def test_idle_terms_that_separate_the_outcomes_do_not_inflate_the_real_ones():
    """The peer is told which terms are active."""
    ratios, covered = [], []
    for seed in range(30):
        data = noise(seed, 100, 50, [3, 3, 3])
        fit = ssd.penalized("y ~ .", data)
        if len(fit.selected) < 5:
            continue
        table = ssd.infer(fit).tidy()[:3]
        peer = smf.logit("y ~ x1 + x2 + x3", data.to_pandas()).fit(disp=0).params[1:].to_numpy()
        ratios += list(table["estimate"].to_numpy() / peer)
        covered += list((table["conf_low"] < 3) & (table["conf_high"] > 3))
    assert len(covered) >= 15 and np.mean(covered) >= 0.93
    assert 0.8 < np.median(ratios) < 1.25 and max(ratios) < 2


def test_real_terms_that_separate_the_outcomes_are_not_held_back():
    result = inferred(noise(0, 100, 30).with_columns(y=pl.col("x1") + pl.col("x2") > 0))
    assert result.selected == ("x1", "x2")
    assert result.tidy()["conf_high"][:2].min() > 30  # The true slopes are infinite.


@pytest.mark.parametrize("seed", [25, 59])
def test_a_fit_that_nearly_separates_keeps_its_signs(seed):
    """Maximum likelihood is finite here, but its first-order bias is larger than itself."""
    data = noise(seed, 100, 3, [8, 8, 8])
    table = inferred(data).tidy()
    assert table["selected"].all() and (table["conf_low"] < 8).all()
    assert (table["estimate"] > 4).all() and (table["conf_high"] > 8).all()


def test_a_term_that_the_search_missed_gets_the_profiles_outer_limit():
    data = noise(0, 600, 3, [1.5, 1.5, 1.5])
    whole, own = (model_frame("y ~ .", data, family="binomial").regression for _ in range(2))
    every = np.arange(4)
    lacking_x3 = OutcomeFit(whole, likelihood.fit(whole, every[:-1]))
    model = AdjustedModel(own, every, np.zeros(4, bool), lacking_x3, alpha=0.05)
    estimate, _, high, _ = next(model.findings([2])).figures[:, 0]

    y = data["y"].to_numpy()
    x = sm.add_constant(data.drop("y").to_numpy())
    peer = sm.Logit(y, x).fit(disp=0)

    def beyond_limit(slope):
        held = sm.Logit(y, x[:, :-1], offset=slope * x[:, -1]).fit(disp=0)
        return 2 * (peer.llf - held.llf) - stats.chi2.isf(0.05, 1)

    # The peer keeps its first-order bias, of about 2%.
    assert estimate == approx(peer.params[-1], rel=0.03)
    assert high == approx(optimize.brentq(beyond_limit, peer.params[-1], 3), rel=0.03)


def test_a_kept_term_has_firths_estimate_from_the_full_model():
    data = noise(0, 200, 30, [1, 0.3, 0.3])
    first = ssd.stepwise("y ~ .", data, keep="x1")
    result = ssd.infer(ssd.glm(first.selected_formula, data, keep="x1"))
    full = ssd.glm("y ~ .", data, firth=True).tidy().row(1, named=True)
    ours = result.tidy().row(0, named=True)
    assert ours["estimate"] == approx(full["estimate"], rel=1e-6)
    assert ours["conf_low"] == approx(full["conf_low"], abs=0.25 * full["std_error"])
    assert "A kept term is adjusted for all the others" in text(result)


@pytest.mark.parametrize(
    "truth, response, seed, is_full",
    [
        ("many weak", studies.TRIALS, 1, True),  # The search finds 14 terms,
        ("many weak", studies.TRIALS, 7, True),  # or stops short.
        ("three strong", studies.TRIALS, 0, False),
        ("many weak", studies.BETA_TRIALS, 0, False),
    ],
)
def test_many_effects_on_trials_get_the_full_model(truth, response, seed, is_full):
    study = studies.Cell(100, 50, truth, response).draw(np.random.default_rng(seed))
    result = inferred(study.data, study.formula)
    firth = ssd.glm(study.formula, study.data, firth=True).tidy()["estimate"][1:].to_numpy()
    assert (result.tidy()["estimate"].to_numpy() == approx(firth, abs=1e-5)) == is_full
    assert ("Each term is adjusted for all the others" in text(result)) == is_full


def test_variation_too_slight_to_detect_still_widens_the_tests():
    rng = np.random.default_rng(11)
    x = rng.normal(size=(120, 20))
    data = matrix_table(x, rng.poisson(np.exp(2 + 0.5 * x[:, 0] + 0.11 * rng.normal(size=120))))
    peer = smf.glm("y ~ x1", data.to_pandas(), family=sm.families.Poisson()).fit()
    assert 1.05 < peer.pearson_chi2 / peer.df_resid < 1.2
    free, fixed = (
        stats.chi2.isf(inferred(data, family="poisson", **own).tidy()["p_unadjusted"][1:], 1)
        for own in ({}, {"dispersion": 1})
    )
    assert np.median(fixed / free) == approx(peer.pearson_chi2 / peer.df_resid, rel=0.005)


@pytest.mark.parametrize("columns", [2, 60])
def test_terms_that_others_determine_are_not_tested(columns):
    data = noise(0, 200, columns + 2, [1.5, 1.5, 1.5])
    result = inferred(data.with_columns(copy="x1", total=pl.col("x2") + pl.col("x4")))
    untested = result.tidy().filter(pl.col("estimate").is_null())["term"]
    assert set(untested) == {"x1", "copy", "x2", "x4", "total"} and result.selected == ("x3",)
    assert "Not tested" in text(result)


def test_the_trauma_factors(trauma, active):
    confirmed = set(ssd.infer(ssd.penalized("death ~ .", trauma)).selected)
    assert len(confirmed) >= 11 and confirmed <= active


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"method": "all_rows", "replicates": 5}, "replicates= has no effect"),
        ({"method": "split", "adjust": "fdr"}, "only adjust='fwer'"),
        ({"method": "rows"}, "'all_rows', 'split'"),
        ({"adjust": "none"}, "'fdr'"),
    ],
)
def test_refusals(options, complaint):
    with pytest.raises(ssd.SsdError, match=complaint):
        ssd.infer(ssd.glm("y ~ a", mixed_table(0)), **options)


def test_an_endless_interval_does_not_flatten_the_plot():
    data = mixed_table(0).with_columns(rare=(pl.col("y") == 1) & (pl.int_range(150) < 20))
    result = inferred(data)
    assert result.tidy()["conf_high"][-1] == np.inf
    ax = result.plot()
    assert ax.get_xlim()[1] < 1e4 and ">" in [line.get_marker() for line in ax.lines]
