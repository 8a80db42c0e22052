"""The sums of every pair of rungs, on every route, against dense matrices."""

import dense
import numpy as np
import pytest
from samples import draw

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import RUNGS
from fasthsic._gram.centred_ladder import LEAST_CHANGE, Variable, centre_ladders, useful_rungs
from fasthsic._gram.centred_pair import MOST_SAMPLE_ROWS
from fasthsic._gram.kernel import make_kernel
from fasthsic._gram.routes import Route
from fasthsic._input.tables import read_table
from fasthsic._native.tiles.binning import MOST_BINS, bin_column
from fasthsic._native.tiles.gradients import Centring, from_tiles
from fasthsic._native.tiles.gram import RADIAL_KERNELS, Gram
from fasthsic._native.tiles.ladder_sums import ladder_sums

N = 270
X, NOISE = draw("normal", N, 2), draw("normal", N, 2, seed=1)
Y = np.sin(3 * X) + NOISE
SIDES = {
    "column": lambda V: (V[:, 0], "gaussian"),
    "tied": lambda V: (V[:, 0].round(1), "gaussian"),
    "columns": lambda V: (V, "gaussian"),
    "clusters": lambda V: (V + 300 * np.sign(V[::-1]), "gaussian"),
    **{name: lambda V, name=name: (V[:, 0], name) for name in dense.RADIAL},
    "classes": lambda V: (V[:, 0].round(), "delta"),
    "many classes": lambda V: ((60 * V[:, 0]).round(), "delta"),
    "linear": lambda V: (V, "linear"),
}


def variable(values, name):
    kernel = make_kernel(read_table(values, "V"), None, name, fitting=True)
    return Variable.of(kernel, kernel.sigma is not None)


def matrices(ladder):
    """Those that the ladder stands for: of its bins, of its Nystrom factors, or exact."""
    for place in range(len(ladder.rungs)):
        kernel = ladder.kernel_at(place)
        rows = kernel.gram.rows
        if place >= len(ladder.unbinned) and ladder.bins:
            rows = ladder.bins.gram.rows[ladder.bins.labels]
        if kernel.n_basis:
            yield dense.u_centre(kernel.factor @ kernel.factor.T)
        else:
            rows = rows[:, 0] if kernel.name == "delta" else rows
            yield dense.u_centre(dense.gram(rows, kernel.sigma, kernel.name, dtype=float))


@pytest.mark.parametrize("route", [Route.WHOLE, Route.TILES, Route.TABLE, Route.FACTORS])
@pytest.mark.parametrize(
    "kinds",
    [
        ("column", "column"),
        *(("tied", name) for name in dense.RADIAL),
        ("classes", "column"),
        ("column", "many classes"),
        ("columns", "column"),
        ("columns", "columns"),
        ("columns", "classes"),
        ("columns", "many classes"),
        ("clusters", "columns"),
        ("linear", "tied"),
    ],
)
def test_products_and_powers(route, kinds, monkeypatch):
    monkeypatch.setattr(routes, "LEAVES", 150)
    with routes.forced(route):
        ladders = centre_ladders(variable(*SIDES[kinds[0]](X)), variable(*SIDES[kinds[1]](Y)))
    left, right = list(matrices(ladders.x)), list(matrices(ladders.y))
    assert max(len(left), len(right)) >= 3
    expected = np.array([[np.vdot(A, B) for B in right] for A in left])
    norms = np.outer(*([np.linalg.norm(A) for A in side] for side in (left, right)))
    np.testing.assert_allclose(
        ladders.products / norms, expected / norms, atol=1e-10 if "clusters" in kinds else 1e-11
    )
    for ladder, dense_side in ((ladders.x, left), (ladders.y, right)):
        for place, A in enumerate(dense_side):
            powers = [(A**2).sum(), (A**3).sum(), (A**4).sum(), np.vdot(A @ A, A)]
            known = 1 if place < len(ladder.unbinned) else 4  # the others come from a sample
            np.testing.assert_allclose(ladder.summaries[place][:known], powers[:known], rtol=1e-9)


def test_leading_eigenvalues_on_bins():
    ladders = centre_ladders(variable(X[:, 0].round(), "auto"), variable(Y[:, 0], "auto"))
    for found, A in zip(ladders.x.summaries, matrices(ladders.x), strict=True):
        assert found.leading[0] == pytest.approx(np.linalg.eigvalsh(A)[-1], rel=0.02)


@pytest.mark.parametrize(("n", "binned"), [(0, False), (1, True)])
def test_long_columns_are_binned_and_the_chosen_pair_is_exact(n, binned):
    x, y = (V[: routes.MOST_ROWS_UNBINNED + n, 0] for V in (X, Y))
    ladders = centre_ladders(variable(x, "auto"), variable(y, "auto"))
    assert bool(ladders.x.bins) == binned
    pair = ladders.pair(3, 1)
    A = dense.u_centre(dense.gram(x[:, None] / x.std(), pair.x.kernel.sigma, dtype=float))
    B = dense.u_centre(dense.gram(y[:, None] / y.std(), pair.y.kernel.sigma, dtype=float))
    assert pair.product == pytest.approx(np.vdot(A, B), rel=1e-9)
    assert ladders.products[3, 1] == pytest.approx(pair.product, rel=0.05)


@pytest.mark.parametrize("distinct", [3, MOST_BINS, MOST_BINS + 1, 5000])
@pytest.mark.parametrize("kind", ["normal", "cauchy"])
def test_binning(kind, distinct):
    x = np.resize(draw(kind, distinct)[:, 0], 5000)
    labels, counts, values, merged = bin_column(x, np.sort(x), 1.0, MOST_BINS)
    assert merged == (distinct > MOST_BINS) == (values[labels] != x).any()
    assert len(values) <= MOST_BINS and (np.diff(labels[np.argsort(x)]) >= 0).all()
    np.testing.assert_array_equal(counts, np.bincount(labels))
    np.testing.assert_allclose(values, [np.median(x[labels == k]) for k in range(len(values))])
    np.testing.assert_array_equal(
        bin_column(-x, np.sort(-x), 1.0, MOST_BINS)[0], labels.max() - labels
    )
    assert np.median(np.abs(values[labels] - x)) < RUNGS[-1]


def test_a_rare_far_cluster_stays_apart():
    x = np.append(draw("normal", 100_000)[:, 0], [50, 50.1, 50.2])
    labels = bin_column(x, np.sort(x), 1.0, MOST_BINS)[0]
    assert labels[:-3].max() < labels[-3]


def test_rungs_with_few_close_pairs_or_no_change_are_left_out():
    assert useful_rungs([0.9, 0.6, 0.3, 0.011, 0.009], 100) == [0, 1, 2, 3]
    assert useful_rungs([0.9, 0.6, 1.1 / MOST_SAMPLE_ROWS, 0.9 / MOST_SAMPLE_ROWS], 10**6) == [
        0,
        1,
        2,
    ]
    for change, rungs in [(0.9 * LEAST_CHANGE, [0, 1, 2]), (1.1 * LEAST_CHANGE, [0, 1, 2, 3])]:
        assert useful_rungs([0.9, 0.6, 0.4, 0.4 * (1 - change)], 100) == rungs
        assert useful_rungs([0.999, 0.995, 0.99, 0.99 - 0.01 * change], 100) == rungs


def test_the_core_takes_no_kernel_for_another():
    assert set(RADIAL_KERNELS) == set(dense.RADIAL)
    with pytest.raises(ValueError, match="no kernel is named 'cosine'"):
        Gram("cosine", X)
    linear, laplacian = (variable(X, name).kernel.gram for name in ("linear", "laplacian"))
    with pytest.raises(ValueError, match="no ladder"):
        ladder_sums([linear, linear], [laplacian])
    with pytest.raises(ValueError, match="no derivative"):
        from_tiles(Centring(linear, False), Centring(laplacian, False), False, True, False, 0)
