"""One column on each side: its short cuts agree with the general routes."""

import dense
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw

from fasthsic import hsic, nhsic
from fasthsic._gram import routes
from fasthsic._native.tiles.differences import Differences


@pytest.mark.parametrize("n", [*range(2, 20), 129, 349, 350])
def test_short_columns_of_any_length(n):
    x = draw("normal", n)[:, 0]
    y = x**2 + draw("normal", n, seed=1)[:, 0]
    K, L = dense.gram(x), dense.gram(y)
    assert hsic(x, y) == pytest.approx(dense.hsic(K, L), rel=1e-11)
    assert nhsic(x, y) == pytest.approx(dense.nhsic(K, L), rel=1e-11)
    assert hsic(x, y) == hsic(list(x), list(y)) == hsic(np.repeat(x, 2)[::2], y[:, None])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [3, 40, 41])
@pytest.mark.parametrize("unbiased", [False, True])
def test_short_arrays_give_what_their_lists_do(columns, unbiased, dtype):
    X, Y = draw("lognormal", 60, columns).astype(dtype), draw("normal", 60, 2, seed=1)
    for measure in (hsic, nhsic):
        expected = measure(X.tolist(), Y.tolist(), unbiased=unbiased)
        single = dtype == np.float32 and columns > 40
        assert measure(X, Y, unbiased=unbiased) == pytest.approx(expected, 1e-5 if single else 0, 0)


@pytest.mark.parametrize("sigma", [1e-200, 1e-3, 1e4, 1e99])
def test_sorted_columns_at_extreme_bandwidths(sigma):
    x = np.sort(draw("lognormal", 90)[:, 0])
    with routes.forced(routes.Route.TILES):
        expected = nhsic(x, np.sin(x), sigma, 1.0)
    assert nhsic(x, np.sin(x), sigma, 1.0) == pytest.approx(expected, rel=1e-10)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(list(DRAWS)), st.integers(2, 600), st.sampled_from([0, 2, 3, 15]))
def test_every_rank_of_the_differences(kind, n, decimals):
    x = np.sort(draw(kind, n, seed=n)[:, 0].round(decimals))
    expected, ranked = np.sort((x - x[:, None])[np.triu_indices(n, 1)]), Differences(x)
    assert ranked.zeros == np.count_nonzero(expected == 0)
    for rank in np.linspace(0, len(expected) - 2, 50 * (n > 2)).astype(int):
        assert ranked.order_statistics(rank) == tuple(expected[rank : rank + 2])


@pytest.mark.parametrize("repeats", [39, 40, 41, 129])  # about the least run that takes moments
@pytest.mark.parametrize("narrower", [1, 60])
def test_runs_of_rows_that_share_their_bands(repeats, narrower):
    x, y = (np.repeat(draw("cauchy", 12, seed=seed), repeats) for seed in (0, 1))
    x, y = np.append(x, draw("normal", 30)), np.append(y, draw("normal", 30, seed=1))
    sigmas = 1 / narrower, 0.7 / narrower
    with routes.forced(routes.Route.TILES):
        expected = hsic(x, y, *sigmas)
    with routes.forced(routes.Route.FACTORS):
        assert hsic(x, y, *sigmas) == pytest.approx(expected, rel=1e-12)
