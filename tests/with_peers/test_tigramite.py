"""`TigramiteTest` inside the real tigramite."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.independence_tests_base import CondIndTest
from tigramite.lpcmci import LPCMCI
from tigramite.pcmci import PCMCI

from fasthsic import conditional_hsic_test
from fasthsic.compat import TigramiteTest


@pytest.fixture(scope="module")
def series():
    """0 drives 1 at lag 1, and 1 drives 2 at lag 2, both without correlation."""
    values = np.random.default_rng(0).normal(size=(700, 3))
    for t in range(2, len(values)):
        values[t] += 0.4 * values[t - 1]
        values[t, 1] += 1.5 * abs(values[t - 1, 0]) - 1.3
        values[t, 2] += 2.5 * np.cos(values[t - 2, 1])
    return values


LINKS = [[0, 0, 1], [0, 1, 1], [1, 1, 1], [1, 2, 2], [2, 2, 1]]


def links(found):
    return np.argwhere(found["graph"] != "").tolist()


def test_each_search_finds_the_links(series):
    frame = DataFrame(series)
    assert links(PCMCI(frame, TigramiteTest()).run_pcmci(tau_max=2, alpha_level=0.002)) == LINKS
    assert links(PCMCI(frame, TigramiteTest()).run_pcmciplus(tau_max=2, pc_alpha=0.002)) == LINKS
    assert links(LPCMCI(frame, TigramiteTest()).run_lpcmci(tau_max=2, pc_alpha=0.002)) == LINKS


@pytest.mark.parametrize("effect", [0, 0.2, 1])
def test_the_pvalue_is_the_public_tests(effect):
    x, noise, z = np.random.default_rng(1).normal(size=(3, 200, 2))
    y = effect * x**2 + z + noise
    value, pvalue = TigramiteTest().run_test_raw(x, y, z)
    assert pvalue == pytest.approx(conditional_hsic_test(x, y, z).pvalue, rel=1e-9, abs=0)
    assert 0 <= value < 1


def test_the_measure_rises_with_the_dependence_past_any_underflow():
    x, noise = np.random.default_rng(2).normal(size=(2, 5000, 1))
    values = [TigramiteTest().run_test_raw(x, b * x + noise)[0] for b in (0, 0.1, 1, 3, 9)]
    assert values == sorted(set(values)) and values[0] < 0.05 and values[2] > 0.5


def test_discrete_series_are_labels_and_masks_drop_rows(series):
    coded = np.column_stack([series[:, :2], np.floor(series[:, 2] * 2) % 7])
    mask = np.arange(700)[:, None] % 5 == [9, 9, 0]
    frame = DataFrame(coded, mask=mask, data_type=np.tile([0, 0, 1], (700, 1)))
    test = TigramiteTest(mask_type="y")
    test.set_dataframe(frame)
    rows = coded[~mask[:, 2]]
    expected = conditional_hsic_test(rows[:, 0], pd.Categorical(rows[:, 2]), rows[:, 1]).pvalue
    assert test.run_test([(0, 0)], [(2, 0)], [(1, 0)])[1] == pytest.approx(expected, rel=1e-9)


def test_missing_values(series):
    gappy = np.where(np.random.default_rng(3).random(series.shape) < 0.02, 999, series)
    search = PCMCI(DataFrame(gappy, missing_flag=999), TigramiteTest())
    assert links(search.run_pcmci(tau_max=2, alpha_level=0.002)) == LINKS


def test_without_evidence_the_link_is_kept(series):
    x, y, z = series[:, :1], series[:, 2:], np.arange(700.0)[:, None]
    with pytest.warns(UserWarning, match="kept without a test"):
        found = TigramiteTest().run_test_raw(x, y, z, z_type=np.ones_like(z), alpha_or_thres=0.01)
    assert found == (1, 0, True)


def test_it_is_a_test_of_tigramite_that_can_be_copied():
    test = TigramiteTest(mask_type="y")
    for other in (copy.deepcopy(test), pickle.loads(pickle.dumps(test))):
        assert isinstance(other, TigramiteTest) and isinstance(other, CondIndTest)
        assert other.mask_type == "y"
    with pytest.raises(TypeError, match="knn"):
        TigramiteTest(knn=5)


@pytest.mark.parametrize("run", [PCMCI.run_pcmci, PCMCI.run_pcmciplus])
def test_a_search_for_pc_alpha_says_what_to_pass(series, run):
    with pytest.raises(NotImplementedError, match="pc_alpha must be one number"):
        run(PCMCI(DataFrame(series[:100]), TigramiteTest()), tau_max=1, pc_alpha=None)
