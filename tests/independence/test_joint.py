"""The joint test, against its dense definition and its own permutations."""

import itertools
import pickle
import tracemalloc

import dense
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw

from fasthsic import joint_hsic_test
from fasthsic._gram import joint_terms, routes
from fasthsic._gram.kernel import make_kernel
from fasthsic._input.tables import read_table


def gram(variable, sigma):
    if sigma is None:
        return dense.gram(variable, kernel="delta")
    return dense.gram(dense.scores(variable), sigma)


def dhsic(matrices):
    K = np.array(matrices)
    return float(
        K.prod(axis=0).mean() + K.mean(axis=(1, 2)).prod() - 2 * K.mean(axis=2).prod(axis=0).mean()
    )


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    n=st.sampled_from([40, 128, 129, 300]),
    shapes=st.lists(
        st.tuples(st.sampled_from([*DRAWS, "labels"]), st.sampled_from([1, 1, 3, 45])),
        min_size=2,
        max_size=5,
    ),
)
def test_the_statistic_is_the_dense_one(n, shapes):
    variables = [
        draw("ties", n, 1, seed)[:, 0].astype(str) if kind == "labels" else draw(kind, n, d, seed)
        for seed, (kind, d) in enumerate(shapes)
    ]
    result = joint_hsic_test(*variables, null="gamma")
    expected = dhsic(list(map(gram, variables, result.sigmas)))
    assert result.statistic == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("count", [2, 3])
def test_permutations_are_those_of_whole_rows(count):
    variables = [draw("normal", 4, 2, seed) for seed in range(count)]
    result = joint_hsic_test(*variables, null="permutation", n_resamples=20_000, rng=0)
    first, *others = map(gram, variables, result.sigmas)
    shuffles = [[K[np.ix_(p, p)] for p in itertools.permutations(range(4))] for K in others]
    every = np.array([dhsic([first, *rest]) for rest in itertools.product(*shuffles)])
    assert np.abs(result.distribution.statistics[:500, None] - every).min(axis=1).max() < 1e-14
    assert result.pvalue == pytest.approx(np.mean(every >= result.statistic - 1e-14), abs=0.01)
    terms = joint_terms.JointTerms(
        [make_kernel(read_table(v, "v"), fitting=True) for v in variables]
    )
    assert terms.null_mean() == pytest.approx(every.mean())


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("route", [routes.Route.WHOLE, routes.Route.TABLE])
def test_every_route_permutes_alike(count, route):
    numbers = draw("normal", 150, count - 1)
    numbers = np.sign(numbers) if route is routes.Route.TABLE else numbers
    variables, found = [*numbers.T, draw("ties", 150).astype(str)], []
    for each in (route, routes.Route.TILES):
        with routes.forced(each):
            kernels = [make_kernel(read_table(v, "v"), fitting=True) for v in variables]
            assert routes.choose_joint(kernels)[0] is each
            result = joint_hsic_test(*variables, null="permutation", n_resamples=20, rng=0)
        found.append(result.distribution.statistics)
    np.testing.assert_allclose(*found, 1e-9)


@pytest.mark.parametrize(
    ("kind", "count", "columns"),
    [("normal", 3, 1), ("lognormal", 2, 1), ("cauchy", 5, 1), ("normal", 3, 50), ("ties", 4, 2)],
)
def test_the_analytic_null_is_the_permutation_null(kind, count, columns):
    variables = [draw(kind, 220, columns, seed) for seed in range(count)]
    analytic = joint_hsic_test(*variables)
    permuted = joint_hsic_test(*variables, null="permutation", n_resamples=4000, rng=0)
    pvalues = analytic.null_tail(permuted.distribution.statistics)
    assert analytic.null == "pearson3"
    assert 0.035 < np.mean(pvalues < 0.05) < 0.065 and np.mean(pvalues < 0.005) < 0.01


def test_lumpy_nulls_are_resampled():
    rng = np.random.default_rng(0)
    for variables in [
        rng.normal(size=(3, 30)),
        rng.random((3, 300)) < 0.03,
        rng.geometric(0.4, (3, 300)).astype(str),
        rng.normal(size=(150, 60)),
    ]:
        result = joint_hsic_test(*variables)
        assert result.null == "permutation" and result.pvalue > 0.01
        assert result == joint_hsic_test(*variables)


@pytest.mark.parametrize(("n", "null"), [(100, "permutation"), (400, "pearson3")])
def test_pairwise_but_not_joint_independence_is_detected(n, null):
    x, y = np.tile([[1, 1, -1, -1], [1, -1, 1, -1]], n // 4)
    assert all(joint_hsic_test(*pair).pvalue > 0.5 for pair in [(x, y), (x, x * y), (y, x * y)])
    result = joint_hsic_test(x, y, x * y)
    assert result.pvalue <= 0.002 and result.null == null


@pytest.mark.parametrize("n", [60, 400])
def test_units_row_order_and_constants_do_not_matter(n):
    x, y, z = draw("normal", n, 3).T
    expected, order = pytest.approx(joint_hsic_test(x, y, z).pvalue, 1e-6), np.argsort(y)
    assert joint_hsic_test(x + 1e6, y * 1e4, z * 1e-4).pvalue == expected
    assert joint_hsic_test(x[order], y[order], z[order]).pvalue == expected
    assert joint_hsic_test(x, np.ones(n), y, z).pvalue == expected


def test_constant_and_equal_variables():
    x = draw("normal", 50)
    constant = joint_hsic_test(x, np.ones(50), ["a"] * 50)
    assert (constant.statistic, constant.pvalue) == (0, 1)
    assert joint_hsic_test(*[draw("normal", 150)] * 3).null == "cantelli"
    equal = joint_hsic_test(x, x, x, null="permutation", n_resamples=99)
    assert equal.pvalue == 0.01 and pickle.loads(pickle.dumps(equal)) == equal


def test_memory_is_linear():
    variables = draw("normal", 6000, 3).T
    tracemalloc.start()
    joint_hsic_test(*variables)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 20


def test_errors_name_the_argument():
    x = draw("normal", 20)
    with pytest.raises(TypeError, match="at least two variables"):
        joint_hsic_test(x)
    with pytest.raises(ValueError, match=r"variables\[2\] has 19"):
        joint_hsic_test(x, x, x[1:])
    with pytest.raises(ValueError, match=r"variables\[1\] has infinity at row 0"):
        joint_hsic_test(x, x + np.inf)
    with pytest.raises(ValueError, match="at least 4 rows"):
        joint_hsic_test(x[:3], x[:3])
    with pytest.raises(ValueError, match="null must be one of"):
        joint_hsic_test(x, x, null="spectral")
