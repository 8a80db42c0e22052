"""The conditional test: its level and power, its invariances, and its inputs."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from all_pairs import assert_level, pair_pvalues
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw

from fasthsic import conditional_hsic_test, hsic_test
from fasthsic._input.tables import read_table
from fasthsic._methods.independence.conditional import ColumnTests
from fasthsic._methods.independence.residuals import NoEvidenceError
from fasthsic._smoothing.conditions import Conditions
from fasthsic.compat import dowhy_test


def noisy(rng, signal, noise=0.4):
    return signal + noise * rng.normal(size=np.shape(signal))


def shared(signal, given=lambda Z: Z, columns=3):
    """X and Y are the same function of Z, with noises of their own: the hardest kind of null."""

    def sample(rng, n, count=2):
        Z = rng.normal(size=(n, columns))
        return *(noisy(rng, signal(Z)) for _ in range(count)), given(Z)

    return sample


def with_labels(Z):
    return pd.DataFrame({"z": Z[:, 0], "sign": np.where(Z[:, 1] > 0, "up", "down")})


def spread(signal):
    def sample(rng, n, count):
        z = rng.normal(size=n)
        return *np.exp(signal(z)) * rng.normal(size=(count, n)), z

    return sample


NULLS = {
    "wave": shared(lambda Z: np.sin(Z.sum(axis=1)), columns=5),
    "squares": shared(lambda Z: (Z**2).sum(axis=1)),
    "step": shared(lambda Z: np.sign(Z[:, 0])),
    "fast wave": shared(lambda Z: np.sin(7 * Z[:, 1])),
    "log-normal": shared(lambda Z: np.sin(Z.sum(axis=1)), lambda Z: np.exp(1.5 * Z)),
    "heavy line": shared(lambda Z: Z[:, 0] / Z[:, 1], lambda Z: Z[:, :1] / Z[:, 1:]),
    "many columns": shared(lambda Z: np.tanh(Z.sum(axis=1) / 6) + Z[:, 7] ** 2, columns=30),
    "parity": shared(lambda Z: np.sign(Z).prod(axis=1), np.sign, columns=5),
    "labels": shared(lambda Z: np.sign(Z).prod(axis=1), lambda Z: (Z > 0).astype(str)),
    "mixed": shared(lambda Z: np.sin(2 * Z[:, 0]) * np.sign(Z[:, 1]), with_labels),
    "several columns": shared(np.tanh),
    "spread": spread(lambda z: z),
    "fast spread": spread(lambda z: np.sin(10 * z)),
    "rare events": lambda rng, n, count: (*(rng.random((count, n)) < 0.05), rng.normal(size=n)),
}


def pvalues(sample, n, draws):
    samples = (sample(np.random.default_rng(seed), n) for seed in range(draws))
    return np.array([conditional_hsic_test(*arguments).pvalue for arguments in samples])


@pytest.mark.parametrize("name", NULLS)
def test_level(name):
    assert_level(lambda rng, count: NULLS[name](rng, 300, count))


def test_the_pairs_of_those_studies_are_the_public_test():
    x, y, w, Z = NULLS["wave"](np.random.default_rng(0), 300, 3)
    expected = [conditional_hsic_test(*pair, Z).pvalue for pair in [(x, y), (x, w), (y, w)]]
    assert pair_pvalues(x, y, w, Z) == expected


@pytest.mark.parametrize("n", [10, 30, 60])
def test_level_with_few_rows(n):
    assert (pvalues(shared(lambda Z: np.tanh(Z[:, 0]), columns=2), n, 150) < 0.05).mean() <= 0.08


EFFECTS = {
    "additive": lambda rng, x, z: (x, noisy(rng, np.cos(z) + x), z),
    "even": lambda rng, x, z: (x, noisy(rng, np.abs(x)), z),
    "product": lambda rng, x, z: (x, noisy(rng, 0.5 * x * z, 1), z),
    "xor": lambda rng, x, z: (x > 0, noisy(rng, np.sign(x * z), 1), z > 0),
    "labels": lambda rng, x, z: (x, np.where(noisy(rng, x * z) > 0, "a", "b"), z),
    "under a steep line": lambda rng, x, z: (1e3 * z + x, noisy(rng, 1e3 * z + x), z),
    "mostly zeros": lambda rng, x, z: (x * (x > 1.3), noisy(rng, x * (x > 1.3)), z),
    "last of many": lambda rng, x, z: (np.c_[rng.normal(size=(len(x), 3)), x], noisy(rng, x), z),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_power(name):
    found = pvalues(lambda rng, n: EFFECTS[name](rng, *rng.normal(size=(2, n))), 400, 5)
    assert found.max() < 0.01


def weakly_dependent(n=300, kind="normal", columns=2):
    Z, rng = draw(kind, n, columns), np.random.default_rng(1)
    x = noisy(rng, np.tanh(Z[:, 0] - np.median(Z[:, 0])))
    return x, noisy(rng, 0.1 * x), Z


@pytest.mark.parametrize("n", [20, 300, 1500])
@pytest.mark.parametrize("kind", ["normal", "lognormal", "cauchy", "ties", "zeros"])
def test_units_row_order_and_sides_do_not_matter(kind, n):
    x, y, Z = weakly_dependent(n, kind)
    expected = pytest.approx(conditional_hsic_test(x, y, Z).log_pvalue, rel=1e-4, abs=1e-4)
    order = np.argsort(x)
    assert conditional_hsic_test(x[order], y[order], Z[order]).log_pvalue == expected
    assert conditional_hsic_test(x + 1e6, y * 1e-200, Z * [1e200, 1e-4]).log_pvalue == expected
    assert conditional_hsic_test(y, x, Z).log_pvalue == expected


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool, np.float32])
def test_dtypes(dtype):
    arguments = [(40 * np.abs(a)).clip(0, 127).astype(dtype) for a in weakly_dependent()]
    as_floats = [a.astype(float) for a in arguments]
    assert conditional_hsic_test(*arguments) == conditional_hsic_test(*as_floats)


@pytest.mark.parametrize(
    "Z",
    [None, [], np.empty((300, 0)), pd.DataFrame(index=range(300)), np.ones((300, 2)), ["a"] * 300],
    ids=["None", "list", "array", "frame", "constant", "one label"],
)
def test_nothing_given_is_the_unconditional_test(Z):
    x, y, _ = weakly_dependent()
    assert conditional_hsic_test(x, y, Z) == hsic_test(x, y)
    assert dowhy_test(x, y, Z) == hsic_test(x, y).pvalue


def test_constant_columns_are_ignored_and_arguments_are_left_alone():
    arguments = weakly_dependent()
    padded = [np.c_[a, np.full(300, 5.0)] for a in arguments]
    for array in (*arguments, *padded):
        array.flags.writeable = False
    assert conditional_hsic_test(*padded) == conditional_hsic_test(*arguments)


def test_a_variable_that_z_determines_gives_no_evidence():
    x, _, Z = weakly_dependent()
    labels, heavy = np.arange(300) % 7, draw("cauchy", 300, 2)
    for arguments in [
        (np.ones(300), x, Z),
        (Z[:, 0], Z.sum(axis=1), Z),
        (heavy[:, 0], heavy.sum(axis=1), heavy),
        (labels**2, np.sqrt(labels), labels.astype(str)),
        (np.log(z := np.exp(Z[:, 0])), np.sqrt(z), z),
        (np.sin(Z[:, 0]), Z[:, 0] ** 2, Z[:, 0]),
        (np.abs(Z[:60, 0]), np.abs(Z[:60, 0]) ** 3, Z[:60, 0]),
        (Z[:, 0] > 0, np.digitize(Z[:, 0], [-1, 0, 1]).astype(str), Z),
        ((Z > 0).all(axis=1), Z[:, 0].round(), Z),
    ]:
        result = conditional_hsic_test(*arguments)
        assert (result.statistic, result.pvalue) == (0, 1)


def test_a_column_that_z_determines_leaves_the_others_their_evidence():
    x, noise, *Z = np.random.default_rng(0).normal(size=(5, 200))
    X = np.column_stack([Z[0], x])
    assert conditional_hsic_test(X, x + noise, np.transpose(Z)).pvalue < 1e-6
    assert conditional_hsic_test(X, noise, np.transpose(Z)).pvalue > 0.05


def test_a_variable_that_z_nearly_determines_keeps_its_evidence():
    z, noise = np.random.default_rng(0).normal(size=(2, 500))
    assert conditional_hsic_test(np.sin(z) + 0.01 * noise, noise, z).pvalue < 1e-20
    assert conditional_hsic_test((z > 0) ^ (noise > 1.7), noise, z).pvalue < 0.01


def test_the_result_of_equal_variables():
    x, _, Z = weakly_dependent(20_000)
    result = conditional_hsic_test(x, x, Z)
    assert result.pvalue == 0 and -np.inf < result.log_pvalue < -1000
    assert pickle.loads(pickle.dumps(result)) == result


def test_errors_name_the_argument():
    x, y, Z = weakly_dependent()
    with pytest.raises(ValueError, match="Z has 299"):
        conditional_hsic_test(x, y, Z[1:])
    with pytest.raises(ValueError, match="at least 10 rows; it has 5"):
        conditional_hsic_test(x[:5], y[:5], Z[:5])
    Z[4, 1] = np.nan
    with pytest.raises(ValueError, match=r"Z has NaN .* row 4, column 1"):
        conditional_hsic_test(x, y, Z)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    n=st.sampled_from([10, 11, 33, 50, 129, 260]),
    variables=st.tuples(
        *[st.tuples(st.sampled_from([*DRAWS, "labels"]), st.sampled_from([1, 2, 6, 40]))] * 3
    ),
)
def test_any_shape_gives_a_pvalue(n, variables):
    arguments = (
        draw("ties", n, d, seed).astype(str) if kind == "labels" else draw(kind, n, d, seed)
        for seed, (kind, d) in enumerate(variables)
    )
    assert 1e-5 < conditional_hsic_test(*arguments).pvalue <= 1


def test_memory_is_linear():
    arguments = NULLS["squares"](np.random.default_rng(0), 100_000)
    tracemalloc.start()
    result = conditional_hsic_test(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    partial_sums = 32 << 20  # of the normal equations, whatever n is
    assert peak < 800 * 100_000 + partial_sums and result.pvalue > 0.001


def test_column_tests_reuse_regressions_within_their_budget():
    data = np.column_stack(weakly_dependent(columns=3))
    tests = ColumnTests(data, cache_bytes=5 * 3 * 8 * 6 * len(data))
    for y, columns in [(1, (2, 3)), (4, (2, 3)), (1, ()), (1, (4,)), (1, (2, 3))]:
        expected = conditional_hsic_test(data[:, 0], data[:, y], data[:, columns])
        assert tests.test(0, y, columns) == expected
    info = tests.residuals.cache_info()
    assert (info.hits, info.currsize) == (1, 5)
    assert copy.deepcopy(tests).test(0, 1, (2, 3)) == expected


def test_column_tests_take_labels_and_leave_out_rows_test_by_test():
    data = np.column_stack([*weakly_dependent(), np.arange(300) % 7, np.arange(300)])
    data[:20, 0], data[10:40, 2], data[5:, 3] = np.nan, np.nan, np.nan
    tests, frame = ColumnTests(data, categorical=[4, 5]), pd.DataFrame(data)
    frame[4] = frame[4].astype("category")
    for x, y, columns in [(0, 1, (2, 4)), (1, 4, (2,)), (0, 1, (4,)), (0, 4, ())]:
        arguments = frame[x], frame[y], frame[list(columns)]
        assert tests.test(x, y, columns) == conditional_hsic_test(*arguments, nan_policy="omit")
    for columns, message in [((3,), "only 0 rows"), ((5,), "280 different labels")]:
        with pytest.raises(NoEvidenceError, match=message):
            tests.test(0, 1, columns)


@pytest.mark.parametrize("constant", [False, True])
def test_rows_with_a_missing_cell_are_omitted_on_request(constant):
    x, y, Z = weakly_dependent()
    Z = np.ones_like(Z) if constant else Z
    x[3], y[0], Z[1:3, 1] = np.nan, np.nan, np.nan
    expected = conditional_hsic_test(x[4:], y[4:], Z[4:])
    assert conditional_hsic_test(x, y, Z, nan_policy="omit") == expected
    with pytest.raises(ValueError, match='nan_policy="omit"'):
        conditional_hsic_test(x, y, Z)


def test_labels_that_leave_no_evidence_are_refused():
    x, y, _ = weakly_dependent()
    with pytest.raises(NoEvidenceError, match="297 different labels in 300 rows"):
        conditional_hsic_test(x, y, pd.Categorical(np.arange(300) % 297))
    assert conditional_hsic_test(x, x + y, pd.Categorical(np.arange(300) % 296)).pvalue > 0.01


def test_forty_conditions_of_a_hundred_rows():
    rng = np.random.default_rng(0)

    def share(link, draws):
        pvalues = []
        for _ in range(draws):
            Z, (a, b) = rng.normal(size=(100, 40)), rng.normal(size=(2, 100))
            x, y = Z.sum(axis=1) + a, Z.sum(axis=1) + b + link * a
            pvalues.append(conditional_hsic_test(x, y, Z, serial=False).pvalue)
        return np.mean(np.less(pvalues, 0.05))

    assert share(0, 40) <= 0.1 and share(1, 20) >= 0.25


@pytest.mark.parametrize(("columns", "lines"), [(35, 35), (36, 13)])
def test_every_line_is_kept_while_five_rows_are_left(columns, lines):
    rng = np.random.default_rng(0)
    conditions = Conditions(read_table(rng.normal(size=(40, columns)), "Z"))
    assert len(conditions.screen(rng.normal(size=40))[0]) == lines
