"""Order statistics of distances from a tree of boxes: for few columns, and for rows that repeat."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_limits

from fasthsic import median_sigma
from fasthsic._gram import quantiles
from fasthsic._native.tiles import distances
from fasthsic._native.tiles.gram import Gram


@pytest.fixture
def no_tiles(monkeypatch):
    monkeypatch.setattr(distances, "scan", lambda *arguments: pytest.fail("a pass over tiles"))


def check_ranks(X):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "TREE_SHARE", 0)
        patch.setattr(quantiles, "TREE_ROW_NS", 0)
        ranked = quantiles.RowDistances(Gram("gaussian", X))
    expected = np.sort(pdist(X.astype(float)))
    zeros, last = np.count_nonzero(expected == 0), len(expected) - 1
    assert ranked.zeros == zeros
    for rank in {0, max(zeros - 1, 0), zeros, last // 2, last * 9 // 10, last}:
        pair = expected[[rank, min(rank + 1, last)]]
        np.testing.assert_allclose(ranked.order_statistics(rank), pair, rtol=1e-14)


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("columns", [2, 3, 70])
@pytest.mark.parametrize("most_gathered", [10, 1 << 22])
def test_any_rank_is_exact(kind, columns, most_gathered, monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_GATHERED", most_gathered)
    check_ranks(draw(kind, 700 if columns < 70 else 150, columns))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 130), st.sampled_from([2, 5, 64, 65]), st.integers(0, 200), st.booleans())
def test_rows_that_repeat(distinct, columns, repeats, is_signed):
    rng = np.random.default_rng(distinct)
    rows = rng.normal(size=(distinct, columns))
    rows[:, :-1] *= rng.random(columns - 1) < 0.5 * is_signed  # leaves 0 and -0, or all alike
    picks = (distinct * rng.random(repeats) ** 3).astype(int)
    check_ranks(np.vstack([rows, rows[picks] + 0.0]).astype("f4" if columns == 65 else "f8"))


def test_a_lattice_whose_distances_tie():
    check_ranks(np.mgrid[:30, :25].reshape(2, -1).T.astype(float, order="C"))


@pytest.mark.parametrize("kind", ["normal", "cauchy"])
def test_two_long_columns_take_the_tree_and_agree_with_tiles(kind, monkeypatch, request):
    X = draw(kind, 12_000, 2)
    with monkeypatch.context() as patch:
        patch.setattr(quantiles, "TREE_ROW_NS", np.inf)
        expected = median_sigma(X)
    request.getfixturevalue("no_tiles")
    for threads in (1, 3):
        with threadpool_limits(threads):
            assert median_sigma(X) == pytest.approx(expected, rel=1e-15)


def test_many_rows_of_few_values(no_tiles):
    values, rows = draw("normal", 40, 9), np.arange(300_001) ** 2 % 997 % 40
    counts, gaps = np.bincount(rows, minlength=40), np.linalg.norm(values[:, None] - values, axis=2)
    expected = np.quantile(gaps, 0.5, weights=np.outer(counts, counts), method="inverted_cdf")
    assert median_sigma(values[rows]) == pytest.approx(expected, rel=1e-14)


def test_overflow_is_refused(no_tiles):
    X = np.repeat([[0, 0], [1, 0], [1e200, 0], [-1e200, 0]], 1000, axis=0)
    with pytest.raises(ValueError, match="overflow"):
        quantiles.RowDistances(Gram("gaussian", X)).order_statistics(4000 * 3999 // 4)
