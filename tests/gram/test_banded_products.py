"""The product of two banded factors: its value however it is cut up, and its memory."""

import tracemalloc

import dense
import numpy as np
import pytest
from dense_loss import dense_loss
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from fasthsic import hsic, hsic_loss, hsic_test, nhsic
from fasthsic._gram import routes
from fasthsic._native.factors import banded
from fasthsic._native.factors.banded_products import CentredProduct, centred_cross_norm

# Columns in units of their bandwidth. A band covers 12.8 of these, a strip at most 102, and a part
# of a strip one band high about 800.
SPREADS = {
    "wide": lambda rng, n: rng.normal(size=n),
    "narrow": lambda rng, n: 40 * rng.normal(size=n),
    "sparse": lambda rng, n: 4 * n * rng.random(n),
    "apart": lambda rng, n: 1e7 * rng.normal(size=n),
    "cauchy": lambda rng, n: 10 * rng.standard_cauchy(n),
    "half zeros": lambda rng, n: 2 * n * rng.random(n) * (rng.random(n) < 0.5),
}


def variable(kind, n, seed):
    rng = np.random.default_rng(seed)
    if kind in SPREADS:
        return SPREADS[kind](rng, n)
    return rng.integers({"two classes": 2, "many classes": n // 2}[kind], size=n).astype(str)


def sigma(values):
    return None if values.dtype.kind == "U" else 1.0


def gram(values):
    return dense.gram(values, sigma(values), "gaussian" if sigma(values) else "delta", float)


KINDS = [*SPREADS, "two classes", "many classes"]


@pytest.mark.parametrize("kind_x", KINDS)
@pytest.mark.parametrize("kind_y", KINDS)
def test_every_shape_of_product_matches_the_definition(kind_x, kind_y):
    x, y = variable(kind_x, 300, 0), variable(kind_y, 300, 1)
    K, L, sigmas = gram(x), gram(y), (sigma(x), sigma(y))
    with routes.forced(routes.Route.FACTORS):
        assert hsic(x, y, *sigmas) == pytest.approx(dense.hsic(K, L), rel=1e-11, abs=0)
        assert nhsic(x, y, *sigmas) == pytest.approx(dense.nhsic(K, L), rel=1e-11, abs=0)
        if sigma(y):
            value, gradient = hsic_loss(x, y, *sigmas)
            expected = dense_loss(K, y, 1.0)
            assert value == pytest.approx(expected[0], rel=1e-11, abs=0)
            # Rows that are all apart have a gradient of 0, so the value sets the least scale.
            assert np.abs(gradient - expected[1][:, 0]).max() < 1e-11 * max(
                np.abs(expected[1]).max(), value
            )


def banded_and_dense(rng, n, width, rank):
    start, values = rng.integers(rank - width + 1, size=n), rng.random((width, n))
    start[rng.random(n) < rng.random()] = start[0]  # so that some strips are long
    matrix = np.zeros((n, rank))
    matrix[np.arange(n), start + np.arange(width)[:, None]] = values
    return banded.Banded(start, rank, None, values), matrix


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    n=st.sampled_from([2, 16, 17, 127, 128, 129, 400]),
    widths=st.tuples(*[st.sampled_from([1, 5, 32, 130])] * 2),
    f_extra=st.sampled_from([0, 1, 224, 225, 2016, 2017]),
    g_extra=st.sampled_from([0, 31, 32, 224, 225, 600]),
    seed=st.integers(0, 100),
)
def test_any_bands_give_the_dense_product(n, widths, f_extra, g_extra, seed):
    rng = np.random.default_rng(seed)
    f, F = banded_and_dense(rng, n, widths[0], widths[0] + f_extra)
    g, G = banded_and_dense(rng, n, widths[1], widths[1] + g_extra)
    F -= F.mean(axis=0)
    assert centred_cross_norm(f, g) == pytest.approx(np.square(G.T @ F).sum(), rel=1e-10)
    weights, signs, counted = rng.normal(size=n), rng.choice([-1.0, 1.0], g.rank), g.rank // 2
    C = (G.T * weights) @ F
    norm, forms = CentredProduct(f, g).weighted_forms(weights, weights @ G / n, signs, counted)
    expected = np.einsum("ij,ij->i", (G * signs) @ C, F)
    assert norm == pytest.approx(np.square(C[:counted]).sum(), rel=1e-10)
    assert np.abs(forms - expected).max() < 1e-10 * np.abs(expected).max()


CALLS = {"hsic": hsic, "nhsic": nhsic, "hsic_test": hsic_test, "hsic_loss": hsic_loss}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "kinds",
    [
        ("apart", "apart"),
        ("apart", "wide"),
        ("wide", "apart"),
        ("sparse", "narrow"),
        ("half zeros", "half zeros"),
        ("cauchy", "cauchy"),
        ("many classes", "apart"),
        ("two classes", "apart"),
    ],
)
def test_memory_is_under_1000_bytes_a_row_at_any_bandwidth(name, kinds):
    n = 6000
    x, y = variable(kinds[0], n, 0), variable(kinds[1], n, 1)
    options = {"null": "pearson3"} if name == "hsic_test" else {}
    with routes.forced(routes.Route.FACTORS), threadpool_limits(2):
        # A first call imports what it needs, and sets aside a test's two samples of fixed size.
        CALLS[name](x, y, sigma(x), sigma(y), **options)
        tracemalloc.start()
        try:
            CALLS[name](x, y, sigma(x), sigma(y), **options)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 1000 * n


def test_bands_that_lose_to_tiles_are_let_go():
    x, y = np.random.default_rng(0).normal(size=(2, 4000))
    with threadpool_limits(2):
        tracemalloc.start()
        try:
            hsic(x, y, 1e-7, 1e-7)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 1000 * len(x)


@pytest.mark.parametrize("kinds", [("wide", "wide"), ("cauchy", "cauchy"), ("sparse", "narrow")])
def test_same_bits_at_any_thread_count(kinds):
    x, y = variable(kinds[0], 6000, 0), variable(kinds[1], 6000, 1)
    results = set()
    for threads in (1, 2, 3):
        with routes.forced(routes.Route.FACTORS), threadpool_limits(threads):
            value, gradient = hsic_loss(x, y, 1.0, 1.0)
            results.add((hsic(x, y, 1.0, 1.0), value, gradient.tobytes()))
    assert len(results) == 1
