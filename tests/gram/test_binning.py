"""Rows of several columns, binned by the leaves of a k-d tree."""

import numpy as np
import pytest
from samples import draw

from fasthsic._native.tiles.binning import bin_rows


@pytest.mark.parametrize("columns", [1, 2, 7])
@pytest.mark.parametrize("kind", ["normal", "cauchy", "zeros"])
def test_bins_are_the_means_of_their_rows_in_any_order(kind, columns):
    rows = draw(kind, 3000, columns)
    labels, counts, centres, _ = bin_rows(rows, 100)
    np.testing.assert_array_equal(counts, np.bincount(labels, minlength=100))
    np.testing.assert_allclose(centres, [rows[labels == k].mean(axis=0) for k in range(100)])
    order = np.random.default_rng(0).permutation(3000)
    np.testing.assert_array_equal(bin_rows(rows[order], 100).labels, labels[order])


@pytest.mark.parametrize(("most", "exact"), [(35, False), (36, True), (500, True)])
def test_few_distinct_rows_are_their_own_bins(most, exact):
    rows = np.random.default_rng(0).integers(6, size=(2000, 2)) / 10
    labels, counts, centres, merged = bin_rows(rows, most)
    assert len(counts) == min(most, 36) and (centres[labels] == rows).all() == exact != merged


def test_rounding_moves_no_row_of_a_lattice():
    grid = np.indices((41, 41)).reshape(2, -1).T / 10
    blurred = grid + 1e-14 * draw("normal", len(grid), 2)
    np.testing.assert_array_equal(bin_rows(blurred, 200).labels, bin_rows(grid, 200).labels)


def test_the_bulk_is_resolved_beside_a_tail_and_a_far_cluster():
    rows = np.vstack([draw("cauchy", 50_000, 2), 1e7 + draw("normal", 3, 2)])
    labels, _, centres, _ = bin_rows(rows, 1024)
    assert not np.isin(labels[-3:], labels[:-3]).any()
    assert np.median(np.linalg.norm(rows - centres[labels], axis=1)) < 0.35
