"""The rule for wild values against its definition, and both sides of each of its limits."""

import dense
import numpy as np
import pytest

from fasthsic._gram.scales import robust_scale


def scale_of(x):
    return robust_scale(np.asarray(x, float)[:, None])


def wild_values(x):
    wild = scale_of(x).wild
    return [] if wild is None else np.unique(np.asarray(x)[wild[:, 0]]).tolist()


def awkward_column(rng, n):
    """A rest of some kind, with a few values at about the distances where the rule decides."""
    x = [
        rng.normal(size=n),
        rng.lognormal(size=n),
        rng.standard_cauchy(n),
        rng.poisson(rng.choice([0.1, 1, 30]), n) * 1.0,
    ][rng.integers(4)]
    for _ in range(rng.integers(7)):
        rows = rng.random(n) < rng.choice([1 / n, 0.05, 0.3], p=[0.5, 0.4, 0.1])
        x[rows] = rng.choice([-1, 1]) * rng.lognormal(4, 1.2)
    return x


@pytest.mark.parametrize("n", [7, 40, 300])
def test_the_rule_matches_its_definition(n):
    rng = np.random.default_rng(n)
    X = np.column_stack([awkward_column(rng, n) for _ in range(300)])
    X[rng.random(X.shape) < 0.05 * (np.arange(300) % 2)] = np.nan
    found = robust_scale(X)
    assert 10 < found.wild.any(axis=0).sum() < 250
    for k, column in enumerate(X.T):
        seen = ~np.isnan(column)
        x, scores = column[seen], found.scores[seen, k]
        tame = dense.tame(x)
        np.testing.assert_array_equal(found.wild[seen, k], ~tame)
        np.testing.assert_allclose(found.mean[k], x[tame].mean(), atol=1e-9)
        np.testing.assert_allclose(found.deviation[k], x[tame].std(), atol=1e-9)
        assert np.isnan(found.scores[~seen, k]).all() and abs(scores[tame].mean()) < 1e-9
        gaps = np.diff(np.sort(x)) / (x[tame].std() or 1)
        most = np.where(tame[x.argsort()][1:] & tame[x.argsort()][:-1], np.inf, 20)
        np.testing.assert_allclose(np.diff(scores[x.argsort()]), np.minimum(gaps, most), atol=1e-9)


BINARY = [0, 1] * 100
LONG_TAILED = [0, 1] * 9000 + [25, 26, 27, 28, 29, 30]  # whose range is over 15 spreads


@pytest.mark.parametrize(
    ("rest", "others", "is_wild"),
    [
        (BINARY, [9, 9], True),
        (BINARY, [8, 8], False),
        ([0] * 200, [9, 9], False),
        ([0] * 9000 + [1] * 9, [2, 2], False),  # a rare variant
        (LONG_TAILED, [61, 61], True),
        (LONG_TAILED, [60, 60], False),
        (LONG_TAILED, [181], True),
        (LONG_TAILED, [180], False),
        (BINARY, [95, 96, 97, 98, 99] * 2, True),
        (BINARY, [94, 95, 96, 97, 98, 99] * 2, False),
        (BINARY, [96, 97, 98, 99], True),
        (BINARY, [95, 96, 97, 98, 99], False),
        (BINARY[:20], [98, 99], True),
        (BINARY[:20], [97, 98, 99], False),
        (BINARY, [99] * 199, True),
        (BINARY, [99] * 200, False),
        (BINARY[:5], [99], True),
        (BINARY[:4], [99], False),
        (BINARY, [-1e300, -9999, 99, 1e36], True),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_both_sides_of_each_limit(rest, others, is_wild, sign):
    x = sign * np.array(rest + others, float)
    assert wild_values(x) == (sorted({sign * value for value in others}) if is_wild else [])


ERRORS = [0] * 190 + [0.001, 0.002] * 5


@pytest.mark.parametrize(
    ("rest", "others", "is_wild"),
    [
        (ERRORS, [1, 1], False),
        ([2 - error for error in ERRORS], [0.98, 1], False),
        ([1e-14 * error for error in ERRORS], [1, 1], False),
        (ERRORS, [0.4, 0.4], True),
        (ERRORS, [0.6, 0.6], False),
        (ERRORS, [8, 8], False),
        (ERRORS, [9, 9], True),
        (ERRORS, [-1, -1], True),
        ([0.0015 + error for error in ERRORS], [1, 1], False),
        ([0.0025 + error for error in ERRORS], [1, 1], True),
        ([0] * 200 + [0.49], [8, 8], False),
        ([0] * 200 + [0.51], [8, 8], True),
        ([0.3, 0.1 + 0.2] * 100, [99, 99], False),
        ([0.3, 0.3 + 1e-15] * 100, [99, 99], True),
        (BINARY, [99 + k * 2e-14 for k in range(4)] * 2 + [95, 96, 97] * 2, True),
        (BINARY, [99 + k * 2e-13 for k in range(4)] * 2 + [95, 96, 97] * 2, False),
    ],
)
def test_errors_are_no_scale(rest, others, is_wild):
    x = np.array(rest + others, float)
    assert wild_values(x) == wild_values(x[::-1]) == (sorted(set(others)) if is_wild else [])
    assert dense.tame(x).all() != is_wild


def test_a_code_beside_dosages_is_wild_and_the_carriers_are_not():
    assert wild_values([*ERRORS, 1, 1, -127, -127]) == [-127]


@pytest.mark.parametrize("exponent", [-1070, -600, 0, 600, 1000])
def test_any_magnitude_of_the_rest_beside_any_wild_value(exponent):
    x = np.ldexp(np.arange(100.0) % 7, exponent)
    x[:4] = [-1.7e308, -1.7e308, 1.6e308, 1.7e308]
    scores = scale_of(x).scores[:, 0]
    rest = (np.arange(4, 100) % 7 - np.mean(np.arange(4, 100) % 7)) / np.std(np.arange(4, 100) % 7)
    np.testing.assert_allclose(scores[4:], rest, atol=1e-12)
    np.testing.assert_allclose(scores[1:4], [rest.min() - 20, rest.max() + 20, rest.max() + 40])


def test_constant_and_empty_columns():
    found = robust_scale(np.array([[3, np.nan, 3], [3, np.nan, np.nan]]))
    np.testing.assert_array_equal(found.scores, [[0, np.nan, 0], [0, np.nan, np.nan]])
    assert not found.deviation.any() and found.wild is None
    assert robust_scale(np.empty((5, 0))).scores.shape == (5, 0)
