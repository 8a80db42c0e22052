"""Each null against its definition, written with whole matrices."""

import itertools
import math

import dense
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw
from scipy import stats

from fasthsic import hsic, hsic_test
from fasthsic._gram import permutations
from fasthsic._gram.centred_pair import KernelSummary, centre_pair
from fasthsic._gram.kernel import make_kernel
from fasthsic._input.tables import read_table
from fasthsic._native.nulls.permuted_sums import draw_orders
from fasthsic._nulls import moments, two_by_two


def kernel(X, sigma=None, name="auto"):
    return make_kernel(read_table(X, "X"), sigma, name, fitting=True)


def u_centred(X, sigma, name="gaussian"):
    return dense.u_centre(dense.gram(X, sigma, name, float))


def summary_of(A, values=11):
    sums = (A**2).sum(), (A**3).sum(), (A**4).sum(), (A @ A * A).sum()
    return KernelSummary(*sums, tuple(np.linalg.eigvalsh(A)[:-4:-1]), values)


def products(A, B, orders):
    return np.array([np.vdot(A, B[np.ix_(order, order)]) for order in orders])


def all_products(A, B):
    return products(A, B, itertools.permutations(range(len(A))))


@pytest.mark.parametrize("n", [4, 5, 6, 7])
@pytest.mark.parametrize("columns", [1, 3])
def test_moments_and_exact_p_match_full_enumeration(n, columns):
    X, Y = draw("normal", n, columns), draw("lognormal", n, columns, seed=1)
    values = all_products(u_centred(X, 1.0), u_centred(Y, 2.0))
    pair = centre_pair(kernel(X, 1.0), kernel(Y, 2.0))
    assert pair.product == pytest.approx(values[0], rel=1e-10)
    assert values.mean() == pytest.approx(0, abs=1e-13)
    null = moments.PermutationNull(n, pair.x.summary, pair.y.summary).moments
    assert null.deviation == pytest.approx(values.std(), rel=1e-10)
    shape = moments.pearson3_of(null).shape
    assert 2 / shape**0.5 == pytest.approx(max(stats.skew(values), 1e-4), rel=1e-9)
    assert null.skewness == pytest.approx(stats.skew(values), rel=1e-9)
    for options in [{}, {"null": "permutation", "n_resamples": 5039}]:
        result = hsic_test(X, Y, 1.0, 2.0, **options)
        assert (result.null, result.pvalue) == ("exact", np.mean(values > values[0] - 1e-12))


@pytest.mark.parametrize(
    ("n", "shares", "values", "rough"),
    [
        (370, (0.5, 0.5), 2, True),
        (430, (0.5, 0.5), 2, False),
        (370, (0.5, 0.5), 11, True),  # many values, but in two clusters
        (1000, (0.2, 0.2), 2, True),
    ],
)
def test_a_small_table_is_rough(n, shares, values, rough):
    x, y = (summary_of(u_centred(np.arange(n) < share * n, 1.0), values) for share in shares)
    found = moments.PermutationNull(n, x, y).moments
    # For two binary variables, n over the geometric mean of the squares of their kurtoses.
    kurtoses = [1 / (share * (1 - share)) - 3 for share in shares]
    assert found.effective_rows == pytest.approx(n / math.prod(kurtoses), rel=0.05)
    assert found.rough == rough


@pytest.mark.parametrize(("rows", "rough"), [(3.9, True), (4.1, False)])
def test_a_null_that_a_few_rows_decide_is_rough(rows, rough):
    n = 100
    summary = KernelSummary(1.0, 0.0, 1 / (rows * (n - 1)), 0.3, (0.5, 0.4, 0.3), 11)
    found = moments.PermutationNull(n, summary, summary).moments
    assert found.effective_rows == pytest.approx(rows) and found.rough == rough


@pytest.mark.parametrize("score", [-1, 2, 4, 10, 300])
def test_ladders_and_screens_have_the_pvalue_of_the_null_that_a_result_carries(score):
    x, y = (summary_of(u_centred(draw("normal", 200, seed=seed), 1.0)) for seed in (0, 1))
    null = moments.PermutationNull(200, x, y)
    product = score * null.moments.deviation
    carried = null.analytic(product)
    assert moments.name_of(carried) == ("spectral" if score > 2 else "pearson3")
    found = moments.smooth_log_pvalues(200, np.array([[product]]), [x], [y])
    assert found.item() == pytest.approx(carried.log_tail(product), rel=1e-12)


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize(("n", "columns"), [(37, 1), (256, 2), (700, 1), (700, 4)])
def test_sums_of_each_route(kind, n, columns):
    X, Y = draw(kind, n, columns), draw("normal", n, columns, seed=1)
    A, B = u_centred(X, 1.5), u_centred(Y, 2.0)
    pair = centre_pair(kernel(X, 1.5), kernel(Y, 2.0))
    found, expected = pair.x.summary, summary_of(A)
    assert pair.product == pytest.approx(np.vdot(A, B), rel=1e-8)
    assert found.squares == pytest.approx(expected.squares, rel=1e-10)
    # Past 256 rows the rest is estimated from a sample.
    assert found.fourths == pytest.approx(expected.fourths, 0.2 if n > 256 else 1e-9)
    error = (found.triangles - expected.triangles) / expected.squares**1.5
    assert abs(error) < (1e-10 if n <= 256 else 0.03 if columns == 1 else 0.08)


@pytest.mark.parametrize("kind", ["normal", "lognormal", "cauchy"])
def test_far_tail_is_within_a_factor_of_two_of_the_spectral_limit(kind):
    n, X = 1000, draw(kind, 1000)
    result = hsic_test(X, X, multiscale=False)
    K = dense.gram(X / X.std(), result.sigma_x, dtype=float)
    spectrum = np.linalg.eigvalsh(dense.centre(K))[-25:]
    weights = np.outer(spectrum, spectrum).ravel() / n**3
    # Imhof's inversion of the characteristic function, by the midpoint rule.
    u = (np.arange(6000) + 0.5) * 0.04 / weights.max()
    scaled = np.outer(u, weights[weights > 1e-5 * weights.max()])
    size = np.exp(-np.log1p(scaled**2).sum(axis=1) / 4) / u * (u[1] - u[0]) / np.pi
    phase = (np.arctan(scaled) - scaled).sum(axis=1) / 2
    grid = weights.max() * np.linspace(15, 50, 200)
    limit = 0.5 + np.sin(phase - np.outer(grid, u) / 2) @ size
    at = np.argmax(limit < 1e-6)
    assert 0.8e-6 < limit[at] < 1e-6
    assert 0.5 < result.null_tail(grid[at]) / limit[at] < 2
    assert 0.7 < hsic_test(X, X, null="spectral").null_tail(grid[at]) / limit[at] < 1.4


@pytest.mark.parametrize(("n", "columns"), [(6, 1), (130, 2), (500, 1), (500, 50)])
def test_gamma_matches_its_definition(n, columns):
    X = draw("normal", n, columns)
    Y = draw("lognormal", n, columns, seed=1) + 0.2 * X
    K, L = (dense.gram(V, 3.0, dtype=float) for V in (X, Y))
    off = ~np.eye(n, dtype=bool)
    terms = dense.centre(K) * dense.centre(L)
    mean = (1 - K[off].mean()) * (1 - L[off].mean()) / n
    variance = 2 * (n - 4) * (n - 5) / math.perm(n, 4) * np.mean(terms[off] ** 2)
    shape, scale = mean**2 / variance, n * variance / mean
    result = hsic_test(X, Y, 3.0, 3.0, null="gamma")
    found = result.statistic, result.distribution.shape, result.distribution.scale, result.pvalue
    expected = terms.sum() / n, shape, scale, stats.gamma.sf(terms.sum() / n, shape, scale=scale)
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_gamma_on_full_rank_factors_is_near_the_exact_one():
    X, Y = draw("normal", 500), draw("normal", 500, seed=1)
    exact, factored = (hsic_test(X, Y, null="gamma", n_basis=b) for b in (None, 60))
    assert factored.statistic == pytest.approx(exact.statistic, rel=1e-8)
    assert factored.pvalue == pytest.approx(exact.pvalue, abs=0.01)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(8, 300), st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_two_by_two_matches_the_sum_over_all_tables(n, share_a, share_b, share_both):
    a, b = (2 + int(share * (n - 4)) for share in (share_a, share_b))
    counts = np.arange(max(0, a + b - n), min(a, b) + 1)
    x, rows = np.arange(n) < a, np.arange(n)
    ys = [(rows >= a - k) & (rows < a - k + b) for k in counts]
    values = np.array([hsic(x, y, 1.0, 1.0, unbiased=True) for y in ys])
    at = int(share_both * (len(counts) - 1))
    as_large = values > values[at] - 1e-11 * np.ptp(values)
    expected = np.logaddexp.reduce(stats.hypergeom.logpmf(counts[as_large], n, a, b))
    result = hsic_test(x, ys[at], 1.0, 1.0)
    assert result.null == "exact" and result.statistic == pytest.approx(values[at], abs=1e-12)
    assert result.log_pvalue == pytest.approx(expected, abs=1e-9)
    batch = two_by_two.log_two_by_two_tail(n, a, b, counts)
    assert batch[at] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("a", "b"), [(10, 10), (40, 200), (100, 40), (150, 150), (600, 600)])
def test_far_tail_holds_at_any_depth_on_rare_coincidences(a, b):
    """A trace of noise hides two binary variables from the exact test, which is then the oracle."""
    n, rows = 2000, np.arange(2000)
    noise = 1e-6 * draw("normal", n, 2)
    x, counts = rows < a, np.arange(math.ceil(a * b / n), min(a, b) + 1)
    result = hsic_test(x + noise[:, 0], (rows < b) + noise[:, 1], 1.0, 1.0)
    exact = hsic_test(x, rows < b, 1.0, 1.0).distribution
    values = exact.scale * two_by_two.marked_product(n, a, b, counts)
    true, found = exact.log_tail(values), result.distribution.log_tail(values)
    assert result.null == "spectral"
    assert (true - found)[true < math.log(1e-3)].max() < math.log(2)


def test_orders_are_uniform_and_do_not_depend_on_the_batch():
    orders = draw_orders(5, 3, 7, 1, 30_000)
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert found.tolist() == [list(order) for order in itertools.permutations(range(5), 3)]
    assert stats.chisquare(counts).pvalue > 1e-3
    np.testing.assert_array_equal(draw_orders(5, 3, 7, 100, 50), orders[99:149])
    np.testing.assert_array_equal(np.unique(draw_orders(5, 3, None, 0, 60), axis=0), found)


@pytest.mark.parametrize("kind", ["normal", "zeros", "ties"])
@pytest.mark.parametrize(
    ("n", "columns", "count", "entries"),
    [(45, 1, 9, None), (400, 1, 9999, None), (400, 5, 9, None), (400, 5, 9, 3000)],
    ids=["whole", "factors", "one strip", "many strips"],
)
def test_permuted_products_of_each_route(kind, n, columns, count, entries, monkeypatch):
    if entries:
        monkeypatch.setattr(permutations, "STRIP_ENTRIES", entries)
    X, Y = draw(kind, n), draw("lognormal", n, columns, seed=1)
    pair = centre_pair(kernel(X, 1.0), kernel(Y, 2.0))
    _, _, rows, drawn = permutations._arrange(pair)
    assert (drawn < n) == (kind == "zeros")
    A, B = u_centred(X[rows], 1.0), u_centred(Y[rows], 2.0)
    orders = [np.append(o, np.setdiff1d(np.arange(n), o)) for o in draw_orders(n, drawn, 5, 0, 9)]
    expected, sums = products(A, B, orders)[1:], permutations.PermutedProducts(pair, count)
    found = np.append(sums(5, range(3)), sums(5, range(3, 8)))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8 * expected.std())
