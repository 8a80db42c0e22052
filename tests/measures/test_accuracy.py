import dense
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import DRAWS, draw
from threadpoolctl import threadpool_limits

from fasthsic import hsic, median_sigma, nhsic, nystrom_factor
from fasthsic._gram import quantiles, terms
from fasthsic._gram.kernel import make_kernel_pair


def exactly(value):
    return pytest.approx(value, rel=1e-9, abs=1e-300)


def test_reference_value():
    x = np.linspace(0, 10, 200)[:, None]
    y = np.sin(x) + 0.3 * np.random.RandomState(0).randn(200, 1)
    assert hsic(x, y) == pytest.approx(0.011830828031023395, rel=1e-12, abs=0)


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize(("n", "columns"), [(61, 1), (400, 1), (261, 3), (140, 45)])
def test_matches_the_definition_at_any_bandwidth(kind, n, columns):
    X, Y = draw(kind, n, columns), draw(kind, n, 1, seed=1)
    median_x, median_y = dense.median_sigma(X), dense.median_sigma(Y)
    for factor in (0.01, 1, 100):
        sigmas = factor * median_x, factor * median_y
        K, L = dense.gram(X, sigmas[0]), dense.gram(Y, sigmas[1])
        for unbiased in (False, True):
            assert hsic(X, Y, *sigmas, unbiased=unbiased) == exactly(dense.hsic(K, L, unbiased))
        assert nhsic(X, Y, *sigmas) == exactly(dense.nhsic(K, L))


@pytest.mark.parametrize("kernel_x", ["gaussian", "laplacian", "linear", "delta", "precomputed"])
@pytest.mark.parametrize("kernel_y", ["gaussian", "linear", "delta"])
@pytest.mark.parametrize("n", [50, 390])
def test_every_kernel(kernel_x, kernel_y, n):
    x = draw("normal", n)[:, 0].round(1)
    y = (x**2 + draw("normal", n, seed=1)[:, 0]).round()
    K = dense.gram(x, kernel=kernel_x.replace("precomputed", "laplacian"))
    L = dense.gram(y, kernel=kernel_y)
    X = K.astype(float) if kernel_x == "precomputed" else x
    for unbiased in (False, True):
        options = {"kernel_x": kernel_x, "kernel_y": kernel_y, "unbiased": unbiased}
        assert hsic(X, y, **options) == exactly(dense.hsic(K, L, unbiased))
        assert nhsic(X, y, **options) == exactly(dense.nhsic(K, L, unbiased))


@pytest.mark.parametrize(
    ("kind", "columns", "factor"),
    [
        ("normal", 2, 1),
        ("offset", 2, 1),
        ("lognormal", 2, 3),
        ("ties", 3, 1),
        ("normal", 4, 100),
        ("cauchy", 1, 0.01),
        ("cauchy", 1, 100),
        ("normal", 1, 1e4),
    ],
)
def test_factors_are_chosen_and_agree_with_tiles(kind, columns, factor):
    X, Y = draw(kind, 12_000, columns), draw(kind, 12_000, columns, seed=1)
    sigmas = factor * median_sigma(X[:500]), factor * median_sigma(Y[:500])
    kernels = make_kernel_pair(X, Y, sigmas, ("auto", "auto"))
    chosen, tiles = terms.pair_terms(*kernels), terms.TileTerms(*(k.gram for k in kernels))
    assert isinstance(chosen, terms.FactorTerms)
    for pair in [(0, 0), (0, 1)]:
        assert chosen.centred(*pair) == exactly(tiles.centred(*pair))
        assert chosen.u_centred(*pair) == exactly(tiles.u_centred(*pair))


def test_mixed_columns_multiply_their_kernels():
    x, labels = draw("normal", 90)[:, 0], np.array(list("abc") * 30)
    y = x * (labels == "a")
    K = dense.gram(x) * (labels[:, None] == labels)
    frame = pd.DataFrame({"x": x, "label": labels})
    assert hsic(frame, y) == exactly(dense.hsic(K, dense.gram(y)))


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize(("n", "columns"), [(501, 1), (500, 1), (30, 2), (403, 3), (260, 50)])
def test_median(kind, n, columns):
    X = draw(kind, n, columns)
    assert median_sigma(X) == pytest.approx(dense.median_sigma(X), rel=1e-13)


@pytest.mark.parametrize("kind", ["normal", "ties"])
@pytest.mark.parametrize("sample", [[0.0], [1e-9], [1e9], [0.0, 1e9]])
def test_median_survives_a_misleading_sample_and_a_full_buffer(kind, sample, monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_GATHERED", 10)
    monkeypatch.setattr(quantiles.RowDistances, "_sample", np.repeat(sample, 300))
    X = draw(kind, 700, 2)
    assert median_sigma(X) == pytest.approx(dense.median_sigma(X), rel=1e-13)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 40), st.integers(1, 2)),
        elements=st.integers(-3, 3).map(float) | st.floats(-1e6, 1e6, width=32),
    )
)
def test_median_of_arbitrary_data(X):
    expected = dense.median_sigma(X) if np.ptp(X, axis=0).any() else 1
    assert median_sigma(X) == pytest.approx(expected, rel=1e-13, abs=0)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "linear", "delta"])
@pytest.mark.parametrize("kind", ["normal", "cauchy", "zeros"])
def test_default_factor_is_the_normalised_kernel(kernel, kind):
    x = draw(kind, 300)[:, 0].round(2)
    F = nystrom_factor(x, kernel=kernel)
    assert np.abs(F @ F.T - dense.normalise(dense.gram(x, kernel=kernel))).max() < 1e-10


def test_n_basis_converges_and_ignores_row_order():
    X = draw("normal", 600, 4)
    Y = np.sin(X[:, :3]) + 0.3 * draw("normal", 600, 3, seed=1)
    errors = [abs(hsic(X, Y, n_basis=b) / hsic(X, Y) - 1) for b in (5, 40, 200, 600)]
    assert errors == sorted(errors, reverse=True)
    assert errors[1] < 0.01 and errors[3] < 1e-9
    F, G = nystrom_factor(X, n_basis=40), nystrom_factor(Y, n_basis=40)
    assert F.shape == (600, 40)
    assert np.sum((F.T @ G) ** 2) == exactly(nhsic(X, Y, n_basis=40))
    assert hsic(X[::-1], Y[::-1], n_basis=40) == exactly(hsic(X, Y, n_basis=40))


def test_default_factor_warns_when_it_is_not_exact():
    with pytest.warns(UserWarning, match="choose n_basis"):
        assert nystrom_factor(draw("normal", 1100, 10)).shape == (1100, 1000)


@pytest.mark.parametrize(
    ("n", "columns", "n_basis"),
    [(3000, 1, None), (9000, 2, None), (1500, 10, None), (700, 60, None), (5000, 6, 70)],
)
def test_same_bits_at_any_thread_count(n, columns, n_basis):
    X, Y = draw("normal", n, columns), draw("normal", n, columns, seed=1)
    results = set()
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.add(nhsic(X, Y, n_basis=n_basis))
    assert len(results) == 1
