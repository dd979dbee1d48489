import itertools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import ssdstats as ssd
from ssdstats.designs import aberration, catalogue, constructions
from ssdstats.designs.criteria import es2_bound

LEAST_S_MAX = {
    6: (2, 45),
    8: (4, 28),
    10: (6, 9),
    12: (4, 99),
    14: (6, 39),
    16: (4, 240),
    18: (6, 102),
    20: (4, 475),
    22: (6, 210),
}


def inner(matrix):
    return np.abs((matrix.T @ matrix)[np.triu_indices(matrix.shape[1], 1)])


def simple_bound(n, m):
    return n * n * (m - n + 1) / ((n - 1) * (m - 1))


@pytest.mark.parametrize("name", catalogue.NAMES)
def test_bundled_designs(name):
    data = ssd.load_design(name).data
    assert_frame_equal(data, catalogue.construct(name))
    s = inner(data.to_numpy())
    assert not data.to_numpy().sum(axis=0).any() and s.max() < data.height
    assert np.mean(s**2) == approx(simple_bound(*data.shape))
    if name.startswith("cyclic"):
        assert (s.max(), np.sum(s == s.max())) == LEAST_S_MAX[data.height]


@pytest.mark.parametrize("n", [6, 8, 10, 12])
def test_the_sharp_bound_is_met(n):
    for m in range(n, 11 if n == 6 else 3 * n + 1):
        matrix = ssd.make_design(n, m).data.to_numpy()
        assert not matrix.sum(axis=0).any() and inner(matrix).max() < n
        assert np.mean(inner(matrix) ** 2) == approx(es2_bound(n, m)), m


@pytest.mark.parametrize(
    "n, m", [(8, 30), (10, 47), (14, 17), (14, 32), (16, 19), (18, 20), (7, 12), (9, 14)]
)
def test_no_design_beats_the_bound(n, m):
    assert ssd.make_design(n, m).glance()["es2"].item() >= es2_bound(n, m) - 1e-9


@pytest.mark.parametrize("n, m, published", [(12, 26, 8.12311), (14, 24, 7.94), (18, 22, 6.35)])
def test_published_sizes(n, m, published):
    assert np.mean(inner(ssd.make_design(n, m).data.to_numpy()) ** 2) <= published


@pytest.mark.parametrize("n", [4, 8, 12, 16, 20, 24, 28, 36, 40, 48, 52, 100, 244])
def test_hadamard_matrices(n):
    matrix = np.column_stack([np.ones(n), constructions.orthogonal_columns(n)])
    assert np.array_equal(matrix.T @ matrix, n * np.eye(n))


def test_lins_and_wus_designs():
    for matrix in (constructions.half_fraction(12), constructions.interaction_columns(12, 21)):
        assert not matrix.sum(axis=0).any() and inner(matrix).max() < 12
        assert np.mean(inner(matrix) ** 2) == approx(es2_bound(*matrix.shape))


@pytest.mark.parametrize("criterion", ["ues2", "bayes_d"])
def test_other_criteria_against_enumeration(criterion):
    columns = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=4)])
    models = [columns[[0, *chosen]].T for chosen in itertools.combinations(range(1, 16), 6)]
    figures = ssd.make_design(5, 6, criterion=criterion).glance().row(0, named=True)
    if criterion == "ues2":
        assert (
            figures["ue_s2"]
            == approx(min(np.mean(inner(model) ** 2) for model in models))
            == figures["ue_s2_bound"]
        )
    else:
        prior = np.diag([0, *[0.2] * 6])
        assert figures["bayes_d"] == approx(
            max(np.linalg.det(model.T @ model + prior) for model in models) ** (1 / 7)
        )


def test_var_s_plus_trades_mean_for_variance():
    plus, usual = (
        ssd.make_design(12, 26, criterion=name).glance().row(0, named=True)
        for name in ("var_s+", "ues2")
    )
    assert plus["mean_s"] > 0 and plus["var_s"] < 0.85 * usual["var_s"]
    assert plus["ue_s2"] <= plus["ue_s2_bound"] / 0.8 and not plus["aliased_pairs"]


@pytest.mark.parametrize(
    "runs, factors, cause",
    [
        (6, 11, "only 10 different"),
        (3, 4, "runs"),
        (12, 5000, "factors"),
        (8, ["a", "a"], "different"),
    ],
)
def test_impossible_sizes(runs, factors, cause):
    with pytest.raises(ssd.SsdError, match=cause):
        ssd.make_design(runs, factors)


def test_the_run_sheet_is_the_design_at_real_levels():
    design = ssd.make_design(
        8, {"heat": (150, 180.5), "catalyst": ("new", "old"), "stirred": (False, True)}, seed=3
    )
    sheet = design.run_sheet()
    assert sheet["run"].to_list() == list(range(1, 9))
    coded = (
        sheet.select(
            heat=pl.col("heat") > 160, catalyst=pl.col("catalyst") == "old", stirred="stirred"
        ).cast(pl.Int64)
        * 2
        - 1
    )
    assert sorted(coded.rows()) == sorted(design.data.rows()) and coded.rows() != design.data.rows()
    assert_frame_equal(sheet, design.run_sheet())
    assert ssd.evaluate_design(sheet).glance()["es2"].item() == 0


def test_evaluating_a_poor_design():
    matrix = np.array([[1, 0, 1], [1, 0, 1], [0, 1, 1], [0, 1, 0]])
    design = ssd.evaluate_design(matrix)
    assert design.aliased == (("x1", "x2"),)
    assert design.glance().select("balanced", "es2", "s_max", "es2_bound").row(0) == (
        False,
        8,
        4,
        None,
    )
    with pytest.raises(ssd.SsdError, match="'b' has 3"):
        ssd.evaluate_design(pl.DataFrame({"a": [0, 1, 0, 1], "b": [1, 2, 3, 1]}))


def resolution(matrix, most=8):
    """The fewest factors whose product is not balanced."""
    for size in range(1, min(most, matrix.shape[1]) + 1):
        if any(
            matrix[:, c].prod(axis=1).sum()
            for c in itertools.combinations(range(matrix.shape[1]), size)
        ):
            return size
    return None


@pytest.mark.parametrize(
    "n, m, highest",
    [
        *[(8, 3, None), (8, 4, 4), (8, 5, 3), (16, 3, None), (16, 5, 5), (16, 8, 4), (16, 9, 3)],
        *[(32, 6, 6), (32, 7, 4), (32, 16, 4), (64, 7, 7), (64, 8, 5), (64, 32, 4), (128, 9, 6)],
        *[(128, 11, 5), (256, 12, 6), (256, 17, 5), (24, 3, None), (24, 12, 4), (40, 20, 4)],
        *[(112, 7, 4), (200, 8, 4), (240, 8, 4)],
    ],
)
def test_ample_runs_give_the_highest_resolution_and_no_needless_repeat(n, m, highest):
    matrix = ssd.make_design(n, m).data.to_numpy()
    assert resolution(matrix) == highest
    assert len(np.unique(matrix, axis=0)) == min(n, 2**m)


@pytest.mark.parametrize("criterion", ["es2", "ues2", "bayes_d"])
@pytest.mark.parametrize("n, m", [(16, 5), (12, 5), (20, 6)])
def test_every_criterion_that_orthogonal_designs_meet_avoids_repeats(criterion, n, m):
    assert ssd.make_design(n, m, criterion=criterion).data.is_unique().all()


@pytest.mark.parametrize(
    "n, m, es2, s_max", [(15, 30, 8.7242, 5), (19, 38, 10.7298, 5), (24, 276, 23.0401, 8)]
)
def test_the_best_known_odd_and_crowded_sizes(n, m, es2, s_max):
    design = ssd.make_design(n, m)
    matrix = design.data.to_numpy()
    assert np.abs(matrix.sum(axis=0)).max() == n % 2
    assert np.mean(inner(matrix) ** 2) <= es2 and inner(matrix).max() == s_max
    assert design.glance()["efficiency"].item() == 1


@pytest.mark.parametrize("n, sizes", [(5, range(2, 11)), (7, (3, 4, 31, 32, 33))])
def test_the_odd_bound_against_enumeration(n, sizes):
    columns = np.array([c for c in itertools.product((1, -1), repeat=n) if sum(c) == 1])
    squares = np.triu(columns @ columns.T, 1) ** 2
    for m in sizes:
        subsets = np.array(list(itertools.combinations(range(len(columns)), m)))
        flags = np.zeros((len(subsets), len(columns)))
        np.put_along_axis(flags, subsets, 1, axis=1)
        least = np.sum(flags @ squares * flags, axis=1).min() / (m * (m - 1) / 2)
        nguyen_and_cheng = (m * (n * n + n - 1) - n**3) / (n * (m - 1))
        assert nguyen_and_cheng - 1e-9 <= es2_bound(n, m) <= least + 1e-9


def test_the_odd_bound_is_met_where_the_simple_one_is_not():
    matrix = ssd.make_design(13, 20).data.to_numpy()
    assert np.mean(inner(matrix) ** 2) == approx(es2_bound(13, 20))
    assert es2_bound(13, 20) > 1.1 * (20 * 181 - 13**3) / (13 * 19)


def words(matrix, length):
    """The squared mean products of all sets of this many columns."""
    sets = np.array(list(itertools.combinations(range(matrix.shape[1]), length)))
    return np.sum(matrix[:, sets].prod(axis=2).mean(axis=0) ** 2)


@pytest.mark.parametrize(
    "n, m, length, fewest",
    [
        (16, 9, 3, 4),
        (16, 11, 3, 12),
        (32, 7, 4, 1),
        (32, 9, 4, 6),
        (64, 12, 4, 6),
        (64, 20, 4, 125),
    ],
)
def test_fractions_have_the_least_aberration_in_chen_sun_and_wus_catalogue(n, m, length, fewest):
    matrix = ssd.make_design(n, m).data.to_numpy()
    assert (words(matrix, length - 1), words(matrix, length)) == (0, fewest)


@pytest.mark.parametrize("runs", [20, 21])
def test_exchanges_reach_the_least_aberration_that_enumeration_finds(runs):
    rng = np.random.default_rng(0)
    pool = rng.permuted(np.arange(runs)[:, None] % np.full(12, 2), axis=0)

    def aberration_of(codes):
        signs = 2 * codes - 1
        similarity = (signs @ signs.T)[np.triu_indices(runs, 1)]
        return np.sum(similarity == 7), *(np.sum(similarity**power) for power in (2, 3, 4))

    least = min(aberration_of(pool[:, own]) for own in itertools.combinations(range(12), 7))
    assert aberration_of(aberration.least_aberrant(pool, np.arange(7), rng)) == least


@pytest.mark.parametrize(
    "n, m",
    [
        (6, 3),
        (7, 3),
        (10, 3),
        (11, 4),
        (12, 4),
        (14, 4),
        (18, 4),
        (24, 5),
        (30, 5),
        (50, 6),
        (62, 7),
        (250, 8),
    ],
)
def test_no_run_is_repeated_while_another_is_unused(n, m):
    matrix = ssd.make_design(n, m).data.to_numpy()
    assert len(np.unique(matrix, axis=0)) == min(n, 2**m)
    assert np.abs(matrix.sum(axis=0)).max() == n % 2
    assert np.mean(inner(matrix) ** 2) == approx(16 / 6 if n == 12 else es2_bound(n, m))


def test_orthogonality_that_needs_a_repeat_can_still_be_had():
    assert "criterion='ues2'" in str(ssd.make_design(12, 4).summary())
    assert not inner(ssd.make_design(12, 4, criterion="ues2").data.to_numpy()).any()


@pytest.mark.parametrize("n, m", [(8, 5), (12, 7), (16, 6), (16, 5), (14, 20), (32, 6)])
def test_aliasing_with_interactions_is_reported(n, m):
    design = ssd.make_design(n, m)
    matrix, figures = design.data.to_numpy(), design.glance().row(0, named=True)
    triples = itertools.combinations(range(m), 3)
    largest = max(abs(matrix[:, c].prod(axis=1).mean()) for c in triples)
    assert figures["interaction_aliasing"] == approx(largest)
    assert figures["resolution"] == (resolution(matrix) if m < n else None)
    assert ("are clear of interactions" in " ".join(str(design.summary()).split())) == (
        largest == 0
    )


def test_the_correlation_map_shows_signs():
    design = ssd.make_design(12, 16)
    shown = design.plot().collections[0].get_array().filled(1)
    assert np.allclose(shown, np.corrcoef(design.data.to_numpy().T)) and shown.min() < 0
