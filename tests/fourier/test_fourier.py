"""The float32 pass: against whole matrices, against the cells, and on each side of its limits."""

import pickle

import dense
import numpy as np
import pytest
import selection_oracle as oracle
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from fasthsic import hsic_lasso
from fasthsic._columns import fourier
from fasthsic._columns.comparisons import KernelComparison
from fasthsic._columns.prepared import prepare
from fasthsic._columns.targets import make_target
from fasthsic._input.tables import read_table
from fasthsic._native.reading.chunks import Chunk

TARGETS = {
    "normal": lambda rng, z: (z, "regression"),
    "heavy": lambda rng, z: (z * np.exp(rng.normal(size=len(z))), "regression"),
    "as fast as the last harmonic": lambda rng, z: (np.sin(5.2 * z), "regression"),
    "tied": lambda rng, z: (np.round(2 * z), "regression"),
    "two quantities": lambda rng, z: (np.c_[z, rng.random(len(z))], "regression"),
    "two classes": lambda rng, z: (z > 0.5, "classification"),
    "twelve classes": lambda rng, z: (np.digitize(z, np.linspace(-1.5, 1.5, 11)), "classification"),
}


def varied_columns(rng, z):
    """All of which suit Fourier features, and most of which follow z."""
    n, rank = len(z), z.argsort().argsort() / len(z)
    noise = rng.normal(size=n)
    columns = [
        z,
        z + noise,
        noise,
        z + 1e9,
        1e-30 * z,
        rank,
        -np.log1p(-0.999 * rank),
        np.exp(z / 2),
    ]
    columns += [np.round(8 * z), z * (abs(z) > 0.3), np.sin(200 * rank) + rank, np.sin(60 * rank)]
    return np.column_stack([*columns, (z > 0) + noise / 8, z * np.sqrt(abs(z))])


def target_of(y, task):
    return make_target(read_table(y, "y"), task)[0]


def harmonics_of(y, task="regression", columns=100):
    target = target_of(y, task)
    return fourier.fourier_pass(target, prepare(target, columns), columns)


def on_cells(X, y, task):
    return KernelComparison().against([target_of(y, task)], 1)(*chunk_of(X))[:, 0]


def chunk_of(X, **options):
    return Chunk(X, np.zeros(X.shape[1], bool), **options), np.arange(X.shape[1])


def taken(X, **options):
    """The columns that harmonics take."""
    harmonics = harmonics_of(np.arange(len(X)) % 7, "classification")
    sums = harmonics.sums(*chunk_of(X, **options))
    return sums.places.tolist() if sums else []


@pytest.mark.parametrize("target", TARGETS)
def test_sums_match_whole_matrices(target):
    rng = np.random.default_rng(0)
    z = rng.normal(size=130)
    X, (y, task) = varied_columns(rng, z), TARGETS[target](rng, z)
    L = dense.normalise(oracle.target_kernel(y, task))
    places = (sums := harmonics_of(y, task).sums(*chunk_of(X))).places
    kernels = oracle.design(X)
    assert set(np.flatnonzero(kernels @ L.ravel() < 0.3)) <= set(places) and len(places) > 3
    X = X[:, places]
    assert_allclose(sums.relevance, kernels[places] @ L.ravel(), rtol=0, atol=3e-6)
    assert_allclose(sums.sigma, (X - X[0]).std(axis=0), rtol=1e-12)


@pytest.mark.parametrize("target", ["heavy", "two classes"])
@pytest.mark.parametrize("n", [64, 2_305, 12_000])
def test_long_and_sorted_columns_match_the_cells(n, target):
    rng = np.random.default_rng(1)
    z = np.sort(rng.normal(size=n))
    X, (y, task) = varied_columns(rng, z), TARGETS[target](rng, z + rng.normal(size=n) / 2)
    sums = harmonics_of(y, task).sums(*chunk_of(X))
    assert len(sums.places) > 4
    assert_allclose(sums.relevance, on_cells(X[:, sums.places], y, task), rtol=0, atol=3e-6)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u1"])
def test_a_column_does_not_depend_on_its_neighbours_or_its_layout(dtype):
    rng = np.random.default_rng(2)
    X = (20 * np.abs(rng.normal(size=(200, 131))) ** rng.uniform(0.5, 2, 131)).astype(dtype)
    y, order = X[:, 0] + 20 * rng.normal(size=200), rng.permutation(131)[:70]
    assert len(taken(X)) > 60 and len(taken(X[:, order])) > 30
    whole = hsic_lasso(X, y, 1).relevance
    for layout in np.ascontiguousarray, np.asfortranarray:
        with threadpool_limits(1):
            assert_array_equal(hsic_lasso(layout(X[:, order]), y, 1).relevance, whole[order])


def test_of_columns_with_one_kernel_the_first_is_selected():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(400, 70))
    y = X[:, :5].sum(axis=1) + rng.normal(size=400)
    result = hsic_lasso(np.hstack([X, -X, 1.8 * X + 32, X]), y, 30)
    assert result.selected.tolist() == hsic_lasso(X, y, 30).selected.tolist()


def test_the_path_is_optimal_among_columns_of_every_kind():
    rng = np.random.default_rng(5)
    z = rng.normal(size=100)
    X = np.hstack([varied_columns(rng, z + k * rng.normal(size=100)) for k in range(4)])
    X = np.hstack([X, rng.standard_cauchy((100, 10)), rng.binomial(2, 0.3, (100, 10))])
    y = z + X[:, -1]
    oracle.assert_solves(hsic_lasso(X, y, 15, categorical=[75]), X, y, [75])


def spoiled(n, value, rows=slice(1)):
    column = np.random.default_rng(6).normal(size=n)
    column[rows] = value
    return column[:, None]


@pytest.mark.parametrize(
    ("suits", "does_not"),
    [
        (
            np.arange(64)[:, None] // 4 % 9 + np.arange(64)[:, None] % 4 / 4,
            np.arange(64)[:, None] // 4 % 8 + np.arange(64)[:, None] % 4 / 4,
        ),
        (spoiled(100, 1) * 1e98, spoiled(100, 1) * 1e100),
        (spoiled(100, 1) * 1e-98, spoiled(100, 1) * 1e-102),
        (spoiled(5_000, 6), spoiled(5_000, 30)),
        (spoiled(100, 3, 1), spoiled(100, np.nan, 1)),
        (spoiled(100, 3, 1), spoiled(100, np.inf, 1)),
    ],
    ids=["values in 16 rows", "huge", "tiny", "wild", "missing", "infinite"],
)
def test_which_columns_suit(suits, does_not):
    assert taken(np.hstack([suits, does_not, suits])) == [0, 2]


def test_one_row_with_half_the_variance():
    assert taken(np.hstack([spoiled(100, 7), spoiled(100, 14)]), robust=False) == [0]


@pytest.mark.parametrize(("outermost", "suits"), [(23, True), (25, False)])
def test_the_widest_range(outermost, suits):
    X = spoiled(20_000, np.linspace(-0.5, 0.5, 40) * outermost, slice(1, 41))
    X[41:] *= 0.95
    assert bool(taken(X)) == suits == (np.ptp(X) / X.std() < 24.5)
    if suits:
        y = abs(X[:, 0]) > 1
        found = harmonics_of(y, "classification").sums(*chunk_of(X)).relevance
        assert found == pytest.approx(on_cells(X, y, "classification"), abs=3e-6)


@pytest.mark.parametrize(
    ("share", "noise", "suits"), [(0.07, 0.7, True), (0.03, 0.7, False), (0.07, 0.2, False)]
)
def test_most_rows_in_one_clump(share, noise, suits):
    """Where the kernel's norm is too small, or too small for so large an NHSIC."""
    rng, n = np.random.default_rng(7), 400
    x = np.where(np.arange(n) < share * n, np.linspace(0.3, 1, n)[rng.permutation(n)], 0)
    x, y = x + rng.normal(size=n) / 100, x + rng.normal(size=n) * noise / 2
    sums = harmonics_of(y).sums(*chunk_of(x[:, None], robust=False))
    assert bool(sums) == suits
    if suits:
        L = dense.normalise(oracle.target_kernel(y, "regression"))
        assert sums.relevance == pytest.approx((oracle.normalised(x) * L).sum(), abs=3e-6)


def test_codes_and_categories_are_left_to_the_cells():
    X = np.random.default_rng(8).integers(0, 50, (200, 2))
    assert taken(X) == [0, 1] and taken(X, missing_value=7) == []
    harmonics = harmonics_of(np.sin(np.arange(200)))
    assert harmonics.sums(Chunk(X, np.array([True, False])), np.arange(2)).places.tolist() == [1]


@pytest.mark.parametrize(
    ("n", "d", "classes", "pays"),
    [
        *[(64, 64, 2, True), (63, 64, 2, False), (64, 63, 2, False)],
        *[(100_000, 64, 2, True), (100_001, 64, 2, False)],
        *[(90, 64, 30, True), (89, 64, 30, False), (500, 64, 64, True), (500, 64, 65, False)],
    ],
)
def test_which_problems_use_harmonics(n, d, classes, pays):
    assert bool(harmonics_of(np.arange(n) % classes, "classification", d)) == pays


def test_a_target_travels_without_its_factor():
    rng = np.random.default_rng(9)
    z = rng.normal(size=6_000)
    harmonics, chunk = harmonics_of(z), chunk_of(varied_columns(rng, z))
    pickled = pickle.dumps(harmonics)
    assert len(pickled) < 60 * len(z)
    assert_array_equal(
        pickle.loads(pickled).sums(*chunk).relevance, harmonics.sums(*chunk).relevance
    )
