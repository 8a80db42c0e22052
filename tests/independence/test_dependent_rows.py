"""Rows in time order and repeated measures."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from fasthsic import conditional_hsic_test, hsic_test
from fasthsic._nulls import dependent_rows
from fasthsic._nulls.distributions import ChiSquareSum

SUBJECTS = np.repeat(np.arange(40), 5)


def series(rng, coefficient, n, count=2):
    noise = rng.normal(size=(count, n + 100)) * (1 - coefficient**2) ** 0.5
    return lfilter([1], [1, -coefficient], noise)[:, 100:]


def repeated(rng, count=2):
    return 2 * rng.normal(size=(count, 40))[:, SUBJECTS] + rng.normal(size=(count, 200))


def rejections(test, draws):
    rng = np.random.default_rng(0)
    return np.mean([np.less(test(rng), 0.05) for _ in range(draws)], axis=0)


@pytest.mark.parametrize(("n", "limit"), [(53, 53), (54, 27)])
def test_shifted_parts_are_the_sums_under_far_circular_shifts(n, limit, monkeypatch):
    monkeypatch.setattr(dependent_rows, "MOST_SEGMENT_ROWS", limit)
    F, G = np.random.default_rng(0).normal(size=(2, 3, n))
    i, j, near = np.array([0, 2]), np.array([1, 1]), round(0.1 * limit)
    shifts = range(near, limit - near + 1)
    rolled = (np.roll(G.reshape(3, -1, limit), s, axis=2).reshape(3, n) for s in shifts)
    expected = np.array([(F[i] * H[j]).sum(axis=1) for H in rolled]).T / len(shifts) ** 0.5
    found = dependent_rows.shifted_parts(dependent_rows.Spectra(F), dependent_rows.Spectra(G), i, j)
    np.testing.assert_allclose(found.parts, expected, atol=1e-12)
    np.testing.assert_allclose(found.sums, (F[i] * G[j]).sum(axis=1), atol=1e-12)


def test_the_null_has_the_moments_of_all_patterns_of_signs():
    parts = np.random.default_rng(0).normal(size=(3, 10))
    signs = np.array(list(itertools.product([-1, 1], repeat=10)))
    values = np.square(signs @ parts.T).sum(axis=1)
    statistic, null = dependent_rows.centred_null(parts @ signs[77], parts)
    assert statistic == pytest.approx(values[77] - values.mean())
    assert null.scale * null.shape**0.5 == pytest.approx(values.std())
    assert 2 / null.shape**0.5 == pytest.approx(stats.skew(values))


def test_the_far_tail_of_many_parts_is_that_of_normal_sums():
    deviations = np.array([1, 0.7, 0.5, 0.2, 0.2, 0.2])
    parts = deviations[:, None] * np.random.default_rng(0).normal(size=(6, 20_000)) / 20_000**0.5
    statistic, null = dependent_rows.centred_null(np.array([7.0, 0, 0, 0, 0, 0]), parts)
    weights = np.linalg.eigvalsh(parts @ parts.T)
    expected = ChiSquareSum(weights, 1.0, -weights.sum()).log_tail(statistic)
    assert expected < -20 and null.log_tail(statistic) == pytest.approx(expected, rel=0.01)


def test_serial_holds_the_level_where_shuffling_does_not():
    def test(rng):
        x, y = series(rng, 0.8, 200)
        return [hsic_test(x, y, serial=s, multiscale=False).pvalue for s in (False, True)]

    shuffled, serial = rejections(test, 300)
    assert shuffled > 0.25 and 0.02 <= serial <= 0.08


def test_inflation_is_the_sum_of_the_products_of_autocorrelations():
    x, y = series(np.random.default_rng(0), 0.8, 60)
    x, y = x - x.mean(), y - y.mean()
    a, b = (np.array([v @ np.roll(v, lag) for lag in range(60)]) / (v @ v) for v in (x, y))
    assert dependent_rows.inflation(x, y) == pytest.approx(a @ b)
    assert dependent_rows.deflated(stats.norm.logsf(6), 4) == pytest.approx(stats.norm.logsf(3))


def test_series_of_bursts_hold_small_levels():
    rng = np.random.default_rng(0)
    p = [hsic_test(*series(rng, 0.95, 500) > 1.25, serial=True).pvalue for _ in range(1000)]
    assert np.mean(np.less(p, 0.001)) <= 0.003 and 0.03 < np.mean(np.less(p, 0.05)) < 0.065


def test_one_large_group_hides_nothing_and_makes_nothing_up():
    groups = np.maximum(np.arange(500) - 350, 0)
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    assert hsic_test(x, x + 0.1 * noise, groups=groups).pvalue < 1e-6

    def test(rng):
        x, y = 2 * rng.normal(size=(2, 150))[:, groups] + rng.normal(size=(2, 500))
        return hsic_test(x, y, groups=groups, multiscale=False).pvalue

    assert 0.015 <= rejections(test, 200) <= 0.08


@pytest.mark.parametrize(
    ("large", "small", "cap"), [(11, 50, 2), (12, 50, 8), (3, 3, 2), (3, 2, 8)]
)
def test_a_group_weighs_no_more_than_a_dozen_others_or_the_median(large, small, cap):
    counts = np.repeat([8, 2], [large, small])
    assert (dependent_rows.capped_weights(counts) * counts == np.minimum(counts, cap)).all()


def test_groups_hold_the_level_where_shuffling_does_not():
    def test(rng):
        x, y = repeated(rng)
        options = {"serial": False, "multiscale": False}
        return [hsic_test(x, y, groups=g, **options).pvalue for g in (None, SUBJECTS)]

    shuffled, grouped = rejections(test, 300)
    assert shuffled > 0.25 and 0.02 <= grouped <= 0.08


@pytest.mark.parametrize("option", ["serial", "groups"])
def test_the_conditional_test_holds_its_level_and_finds_a_link(option):
    options = {"serial": True} if option == "serial" else {"groups": SUBJECTS}

    def test(rng, link=0):
        a, b = series(rng, 0.8, 200) if option == "serial" else repeated(rng) / 2
        z = rng.normal(size=200)
        x = np.sin(z) + a
        return conditional_hsic_test(x, z**2 + b + link * x, z, **options).pvalue

    assert rejections(test, 100) <= 0.1 and rejections(lambda rng: test(rng, 1.5), 10) >= 0.9


@pytest.mark.parametrize("options", [{"serial": True}, {"groups": SUBJECTS}])
def test_the_ladder_still_finds_fine_structure(options):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    y = np.sin(6 * x) + 0.5 * noise
    result = hsic_test(x, y, **options)
    assert result == hsic_test(x, y, **options) == conditional_hsic_test(x, y, None, **options)
    assert result.pvalue < 1e-3 < hsic_test(x, y, multiscale=False, **options).pvalue
    assert (
        hsic_test(x, x > 0, **options).pvalue < 1e-4 and hsic_test(x, 0 * x, **options).pvalue == 1
    )


def test_groups_may_be_any_labels_in_any_order():
    rng = np.random.default_rng(0)
    (x, y), order = repeated(rng), rng.permutation(200)
    expected = hsic_test(x, y, groups=SUBJECTS).pvalue
    named = np.array([f"mouse {k}" for k in SUBJECTS])
    assert hsic_test(x[order], y[order], groups=named[order]).pvalue == pytest.approx(expected)
    gapped = [np.append(v, last) for v, last in ((x, np.nan), (y, 0), (SUBJECTS, 99))]
    assert hsic_test(*gapped[:2], groups=gapped[2], nan_policy="omit").pvalue == expected


def test_few_groups_and_rare_events_give_no_small_pvalue():
    x = np.random.default_rng(0).normal(size=200)
    assert hsic_test(x, x, groups=SUBJECTS % 4).pvalue >= 1 / 8
    rare = np.isin(np.arange(200), [5, 90]), np.isin(np.arange(200), [5, 150])
    assert hsic_test(*rare, serial=True).pvalue >= hsic_test(*rare).pvalue > 0.01


@pytest.mark.parametrize("test", [lambda x, y, z, **o: hsic_test(x, y, **o), conditional_hsic_test])
def test_the_default_warns_where_the_order_decides(test):
    x, y, z = series(np.random.default_rng(1), 0.9, 300, 3)
    with pytest.warns(UserWarning, match="serial=True") as caught:
        assert test(x, y, z).pvalue < 0.05
    assert caught[0].filename == __file__
    order = np.random.default_rng(0).permutation(300)
    with warnings.catch_warnings(action="error"):
        assert test(x, y, z, serial=False).pvalue < 0.05 < test(x, y, z, serial=True).pvalue
        test(x[order], y[order], z[order])
        test(x, x + 0.3 * y, z)  # both readings reject
        test(np.sort(x), y, z)
        test(x, np.repeat(["b", "c", "a"], 100), z)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"serial": "yes"}, TypeError, "serial must be True or False"),
        ({"multiscale": "no"}, TypeError, "multiscale must be True or False"),
        ({"serial": True, "groups": SUBJECTS}, ValueError, "not both"),
        ({"groups": SUBJECTS % 2}, ValueError, "at least 3 different labels"),
        ({"groups": SUBJECTS[1:]}, ValueError, "groups has 199"),
        ({"serial": True, "null": "permutation"}, ValueError, "cannot go with serial"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        hsic_test(np.arange(200), np.arange(200) % 7, **options)


@pytest.mark.parametrize("n", [40, 3000])
def test_grouped_parts_are_the_weighted_sums_within_groups(n):
    rng = np.random.default_rng(0)
    (f, g), i, j = rng.normal(size=(2, 3, n)), np.array([2, 0, 1]), np.array([0, 1, 1])
    counts = np.bincount(codes := rng.permutation(np.minimum(np.arange(n) // 3, 10)))
    left, right = (dependent_rows.InGroups(h, codes, counts) for h in (f, g))
    sums, parts = dependent_rows.grouped_parts(left, right, i, j)
    weights = np.minimum(3 / counts, 1)[codes]  # so that each of the 11 groups has an equal share
    f, g = (h - np.average(h, 1, weights, keepdims=True) for h in (f, g))
    by_group = (f[i] * g[j] * weights) @ np.eye(11)[codes]
    np.testing.assert_allclose(sums, by_group.sum(axis=1), rtol=1e-10)
    np.testing.assert_allclose(parts, by_group / (1 - 1 / 11) ** 0.5, rtol=1e-10)
