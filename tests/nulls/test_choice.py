"""The rule that picks a null, and the driver that resamples."""

import math

import numpy as np
import pytest

from fasthsic import hsic_test, joint_hsic_test
from fasthsic._nulls import resampling
from fasthsic._nulls.choice import choose_null, names_of
from fasthsic._nulls.resampling import Resampling, least_extreme, resample

# Pearson III's p, the far tail's, rough, listable, the level for rough tests, and the null.
RULE = [
    (0.011, 0.011, False, False, 1, "pearson3"),
    (0.011, 0.011, False, True, 1, "pearson3"),
    (0.009, 0.02, False, False, 1, "spectral"),
    (0.009, 0.02, False, True, 1, "exact"),
    (0.9, 0.9, True, False, 1, "permutation"),
    (0.11, 0.11, True, True, 0.1, "pearson3"),
    (0.09, 0.09, True, False, 0.1, "permutation"),
    (0.09, 0.09, True, True, 0.1, "exact"),
    (1e-4, 0.0011, True, False, 1, "permutation"),
    (1e-4, 0.0009, True, False, 1, "spectral"),
    (1e-9, 1e-7, True, True, 1, "exact"),
]


@pytest.mark.parametrize(("bulk", "far", "rough", "listable", "level", "null"), RULE)
def test_the_rule_is_the_same_for_one_test_and_for_many(bulk, far, rough, listable, level, null):
    facts = math.log(bulk), math.log(far), rough, listable
    assert names_of(choose_null(*facts, 999, level)) == null
    many = choose_null(*(np.full(3, fact) for fact in facts), 999, level)
    assert names_of(many).tolist() == [null] * 3


def test_few_resamples_do_not_let_a_rough_curve_stand():
    assert names_of(choose_null(math.log(0.03), math.log(0.03), True, False, 19)) == "permutation"


def drive(statistics, options, cost_ns=1.0, batch=10**9):
    """The p-value of a statistic of 1, and how many draws were made."""
    asked = []

    def draw(draws):
        asked.extend(draws)
        return statistics[draws.start : draws.stop].copy()

    null = resample(draw, cost_ns, batch, 1.0, least_extreme(1.0, 1.0, 1e-9), options)
    assert asked == list(range(len(asked)))
    return math.exp(null.log_tail(1.0)), len(asked)


@pytest.mark.parametrize("batch", [7, 10**9])
@pytest.mark.parametrize("every", [1, 3, 19, 20, 21, 2000])
def test_an_early_stop_changes_no_pvalue_under_its_level(every, batch):
    statistics = 2.0 * (np.arange(1, 1000) % every == 0)
    whole = (1 + 999 // every) / 1000
    assert drive(statistics, Resampling(stop_level=None), batch=batch) == (
        pytest.approx(whole),
        999,
    )
    pvalue, drawn = drive(statistics, Resampling(), batch=batch)
    assert pvalue == pytest.approx(whole if whole <= 0.05 else 1 / every)
    assert drawn <= min(999, 70 * every + 100)


def test_ties_that_rounding_set_apart_count():
    statistics = 1 + np.array([-3e-9, -1e-9, 0, 1e-9])
    assert drive(statistics, Resampling(4))[0] == pytest.approx(4 / 5)


@pytest.mark.parametrize(("share", "draws"), [(1 / 1000, 999), (1 / 500, 500), (1 / 10, 199)])
def test_only_resampling_that_nobody_asked_for_keeps_to_the_budget(share, draws):
    cost_ns = share * resampling.BUDGET_NS
    assert drive(np.zeros(999), Resampling(), cost_ns)[1] == draws
    assert drive(np.zeros(999), Resampling(stop_level=None), cost_ns)[1] == 999


def test_the_joint_test_keeps_to_the_budget(monkeypatch):
    monkeypatch.setattr(resampling, "BUDGET_NS", 1)
    rare = np.random.default_rng(0).random((3, 2000)) < 0.003
    result = joint_hsic_test(*rare)
    assert result.null == "permutation" and len(result.distribution.statistics) < 30
    assert result.pvalue > 0.3


@pytest.mark.parametrize("test", [hsic_test, joint_hsic_test])
@pytest.mark.parametrize("null", ["auto", "permutation"])
def test_an_absurd_number_of_resamples_is_refused_at_once(test, null):
    with pytest.raises(MemoryError, match=r"n_resamples=.* the limit is"):
        test(np.arange(50), np.arange(50) % 7, null=null, n_resamples=10**13)


@pytest.mark.parametrize(("n", "null"), [(7, "exact"), (8, "permutation")])
def test_both_sides_of_the_size_at_which_all_permutations_are_listed(n, null):
    assert hsic_test(*np.random.default_rng(0).normal(size=(2, n))).null == null
