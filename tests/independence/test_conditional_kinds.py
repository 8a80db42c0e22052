"""Kinds of Z that no smooth kernel fits, and kinds of X and Y whose evidence is easily lost."""

import numpy as np
import pandas as pd
import pytest
from all_pairs import assert_level

from fasthsic import conditional_hsic_test
from fasthsic._methods.independence.conditional import ColumnTests
from fasthsic._methods.independence.residuals import Stage


def site_codes(rng):
    site = rng.integers(50, size=1000)
    return rng.normal(size=50)[site], site


def season(rng):
    day = np.arange(1095.0)
    return np.sin(2 * np.pi * day / 90), day


def thresholds(rng):
    a, b, c = Z = rng.normal(size=(3, 600))
    return 3.0 * (a > 0.3) * (b > -0.2) - 3.0 * (b > 0.6) * (c > 0), Z.T


def stretched_rings(rng):
    Z = rng.normal(size=(400, 4))
    axes = np.linalg.qr(rng.normal(size=(4, 4)))[0] * [0.7, 0.9, 1.1, 1.3]
    return 3 * np.cos(2 * np.linalg.norm(Z @ axes, axis=1)), Z * [1, 10, 100, 1] + 5


def patches(rng):
    position = rng.random((500, 2))
    return 2 * np.sin(20 * position).prod(axis=1), position


def peaks(rng):
    Z = rng.normal(size=(400, 3))
    distances = np.linalg.norm(Z[:, None] - rng.normal(size=(4, 3)), axis=2)
    return 14 * np.exp(-2 * distances.min(axis=1)), Z


def threshold_on_two_scores(rng):
    Z = rng.normal(size=(1200, 2))
    return (Z @ [[1, 0.5], [0.7, -1]] > 0.3) @ [3.0, 2.0], Z


def mosaic(rng):
    Z = rng.normal(size=(400, 3))
    nearest = np.linalg.norm(Z[:, None] - rng.normal(size=(5, 3)), axis=2).argmin(axis=1)
    return 3.0 * np.array([-1, 1, -0.5, 0.5, 0])[nearest], Z


def spiral_in_a_hidden_plane(rng):
    Z = rng.normal(size=(400, 5))
    place = Z @ np.linalg.qr(rng.normal(size=(5, 2)))[0] @ [1, 1j]
    return 3 * np.tanh(np.abs(place)) * np.cos(2 * np.angle(place) + np.abs(place)), Z


def interacting_labels(rng):
    codes = rng.integers(5, size=(6, 400))
    return 2 * rng.normal(size=(5, 5))[codes[1], codes[4]], codes.T.astype(str)


def slopes_within_labels(rng):
    label, z = rng.integers(30, size=500), rng.normal(size=500)
    return 2 * rng.normal(size=30)[label] * z, pd.DataFrame({"z": z, "label": label.astype(str)})


def a_wave_under_strong_codes(rng):
    code, Z = rng.integers(40, size=500), rng.normal(size=(500, 2))
    return 6 * rng.normal(size=40)[code] + 2 * np.sin(2 * Z.sum(axis=1)), np.c_[code, Z]


@pytest.mark.parametrize(
    "confounder",
    [
        site_codes,
        season,
        thresholds,
        stretched_rings,
        patches,
        peaks,
        threshold_on_two_scores,
        mosaic,
        spiral_in_a_hidden_plane,
        interacting_labels,
        slopes_within_labels,
        a_wave_under_strong_codes,
    ],
)
def test_level(confounder):
    def sample(rng, count):
        effect, Z = confounder(rng)
        return *effect + rng.normal(size=(count, len(Z))), Z

    assert_level(sample)


def last_stage(tests, x, y, given):
    """Of the regressions that a test asks for, and its p-value."""
    tests.residuals.cache_clear()
    pvalue = tests.test(x, y, given).pvalue
    return list(Stage)[tests.residuals.cache_info().misses // 2 - 1], pvalue


@pytest.mark.parametrize("confounder", [thresholds, stretched_rings])
def test_trees_and_the_index_spare_the_nets(confounder):
    stages = []
    for seed in range(10):
        effect, Z = confounder(rng := np.random.default_rng(seed))
        tests = ColumnTests(np.c_[effect[:, None] + rng.normal(size=(len(Z), 2)), Z])
        stages.append(last_stage(tests, 0, 1, tuple(range(2, 2 + Z.shape[1])))[0])
    assert stages.count(Stage.WITH_NETS) <= 2


def test_nets_enter_only_for_what_both_regressions_miss():
    effect, Z = mosaic(rng := np.random.default_rng(0))
    a, b = rng.normal(size=(2, 400))
    tests = ColumnTests(np.c_[effect + a, effect + b, b, a + 0.3 * b, effect + a + 0.3 * b, Z])
    for pair, stage in [((2, 3), Stage.MISSED), ((0, 4), Stage.MISSED), ((0, 1), Stage.WITH_NETS)]:
        assert last_stage(tests, *pair, (5, 6, 7))[0] is stage


def test_only_a_small_pvalue_is_checked_by_nets():
    tests = ColumnTests(np.random.default_rng(0).normal(size=(200, 62)))
    found = [last_stage(tests, 2, k, (0, 1)) for k in range(3, 62)]
    checked = [pvalue for stage, pvalue in found if stage is Stage.MISSED]
    unchecked = [pvalue for stage, pvalue in found if stage is Stage.PLAIN]
    assert 0.1 < max(checked) <= 0.2 < min(unchecked) < 0.3


def test_a_net_that_finds_nothing_brings_in_no_others():
    rng, pruned = np.random.default_rng(0), 0
    for _ in range(12):
        x, noise, *Z = rng.normal(size=(7, 300))
        tests, given = ColumnTests(np.c_[x, 0.5 * x * Z[0] + noise, *Z]), (2, 3, 4, 5, 6)
        assert last_stage(tests, 0, 1, given)[0] is not Stage.WITH_NETS
        pruned += not all(
            tests.residuals(k, given, (), Stage.MISSED).features.any() for k in (0, 1)
        )
    assert pruned


def test_a_fit_with_nets_keeps_evidence_in_any_units_and_order():
    effect, Z = mosaic(rng := np.random.default_rng(1))
    a, b = rng.normal(size=(2, 400))
    x, y, rows = effect + a, effect + b + 0.3 * a, rng.permutation(400)
    tests = ColumnTests(np.c_[x, y, Z])
    stage, pvalue = last_stage(tests, 0, 1, (2, 3, 4))
    assert stage is Stage.WITH_NETS and (log_pvalue := np.log(pvalue)) < -4
    moved = conditional_hsic_test(1e3 * y[rows], x[rows] + 5, Z[rows] * [0.1, 7, 1e4])
    assert moved.log_pvalue == pytest.approx(log_pvalue, rel=1e-5)


def test_an_effect_whose_sign_follows_one_of_five_columns_is_found():
    rng, found = np.random.default_rng(0), 0
    for _ in range(20):
        x, noise, *Z = rng.normal(size=(7, 300))
        found += conditional_hsic_test(x, 0.5 * x * Z[0] + noise, np.transpose(Z)).pvalue < 0.05
    assert found >= 15


def test_many_label_columns_leave_evidence():
    rng = np.random.default_rng(0)
    labels = pd.DataFrame({k: rng.choice(list("abcde"), 400) for k in range(8)})
    x, noise = rng.normal(size=(2, 400))
    assert conditional_hsic_test(x, x + 0.1 * noise, labels).pvalue < 1e-10


@pytest.mark.parametrize(("classes", "most"), [(17, 1e-20), (32, 1e-6), (33, 1e-6)])
def test_the_rarest_class_counts(classes, most):
    rng = np.random.default_rng(0)
    labels, (noise, z) = rng.integers(classes, size=2000), rng.normal(size=(2, 2000))
    y = noise + 4 * (labels == np.bincount(labels).argmin())
    assert conditional_hsic_test(labels.astype(str), y, z).pvalue < most


def test_rare_events_that_coincide_are_found():
    rng, found = np.random.default_rng(0), 0
    for _ in range(50):
        x = rng.random(300) < 0.05
        y = np.where(rng.random(300) < 0.5, x, rng.random(300) < 0.05)
        found += conditional_hsic_test(x, y, rng.normal(size=300)).pvalue < 0.01
    assert found >= 40


@pytest.mark.parametrize("cells", [1, 40])
@pytest.mark.parametrize("value", [-127, 1e36])
def test_wild_values_in_any_argument(value, cells):
    rng = np.random.default_rng(0)
    (a, b, z), calls = rng.normal(size=(3, 400)), 1.0 * rng.binomial(2, 0.4, 400)
    x, Z, shared = 1.0 * rng.binomial(2, 0.4, 400), np.c_[z, calls], np.sin(2 * z) + calls
    clean = conditional_hsic_test(x, shared + x + b, Z).log_pvalue
    y, other, unrelated = shared + x + b, shared + a, shared + b
    for k, column in enumerate([x, y, *Z.T]):
        column[k * cells : (k + 1) * cells] = value
    assert conditional_hsic_test(x, y, Z).log_pvalue < 0.4 * clean < -10
    hidden = np.abs(Z).max(axis=1) > 100  # where Z no longer explains what the two share
    assert conditional_hsic_test(other - shared * hidden, unrelated, Z).pvalue > 0.01
