"""The warnings about a code for missing cells: one that is also in y, and one nobody declared."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fasthsic import hsic_lasso, hsic_screen, hsic_select, mmd_test
from fasthsic._input import sources

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def phenotypes():
    rng = np.random.default_rng(0)
    calls, y = rng.binomial(2, 0.3, (600, 20)), 1 + (rng.random(600) < 0.3)
    return calls, y, np.where(np.arange(600) < 100, -9, y)


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (hsic_screen, {}),
        (hsic_screen, {"task": "classification"}),
        (hsic_screen, {"separately": True}),
        (hsic_select, {}),
        (hsic_lasso, {"n_features": 1}),
    ],
)
def test_the_code_is_also_in_y(call, options):
    calls, y, coded = phenotypes()
    options = options | {"nan_policy": "omit", "missing_value": -9}
    with pytest.warns(UserWarning, match="missing_value=-9 .* 100 cells in .* of y") as caught:
        call(calls, coded, **options)
    assert [warning.filename for warning in caught] == [__file__]
    call(calls, y, **options)


def test_the_code_is_also_in_a_covariate_unless_it_is_zero():
    calls, y, coded = phenotypes()
    given = pd.DataFrame({"age": np.arange(600.0), "sex": pd.Categorical(np.roll(coded, 150))})
    with pytest.warns(UserWarning, match="column 'sex' of covariates"):
        hsic_screen(calls, y, covariates=given, nan_policy="omit", missing_value=-9)
    hsic_screen(calls, y - 1, covariates=given, nan_policy="omit", missing_value=0)


def failed_calls(in_cases, in_controls):
    rng = np.random.default_rng(0)
    cases, calls = rng.random(4000) < 0.5, rng.binomial(2, 0.3, (4000, 40)).astype(np.int8)
    calls[:, 0] = rng.binomial(2, 0.3 + 0.1 * cases)
    failed = rng.random(calls.shape) < np.where(cases, in_cases, in_controls)[:, None]
    failed[:, 1:30] = False
    return np.where(failed, -127, calls), cases


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array, pd.DataFrame])
def test_an_undeclared_code_decides_the_hits(store, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_COLUMNS", 16)
    calls, cases = failed_calls(0.06, 0.01)
    with pytest.warns(UserWarning, match="column 3[0-9] has .* missing_value=-127") as caught:
        hsic_screen(store(calls), cases)
    assert [warning.filename for warning in caught] == [__file__]
    declared = hsic_screen(store(calls), cases, nan_policy="omit", missing_value=-127)
    assert np.flatnonzero(declared.pvalue < 1e-4).tolist() == [0]


def test_a_code_that_decides_nothing_or_is_the_difference_sought():
    assert hsic_screen(*failed_calls(0.03, 0.03)).pvalue[0] < 1e-10
    calls, cases = failed_calls(0.06, 0.01)
    assert mmd_test(calls[cases, 30:], calls[~cases, 30:]).pvalue < 1e-6


ORDINARY = {
    "rare variants": lambda rng, size: rng.binomial(2, 0.002 * size**2),
    "zero-inflated counts": lambda rng, size: rng.poisson(5000, size.shape) * (size > 1.5),
    "bursts": lambda rng, size: rng.poisson(rng.gamma(0.02 * size**2, 20)),
    "heavy tails": lambda rng, size: np.round(size * rng.standard_cauchy(size.shape)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_hits_get_no_warning(name):
    rng = np.random.default_rng(1)
    y = rng.random(2000) < 0.5
    for _ in range(10):
        size = (1 + 2 * y[:, None]) * rng.uniform(0.8, 1.2, (2000, 8)) + rng.random((2000, 8))
        assert hsic_screen(ORDINARY[name](rng, size), y).pvalue.min() < 1e-3
