"""hsic_test_gamma and patch_lingam against lingam itself."""

import sys

import lingam
import lingam.hsic
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from samples import draw
from sklearn.neighbors import KNeighborsRegressor

from fasthsic.compat import hsic_test_gamma, patch_lingam


@pytest.mark.parametrize("kind", ["normal", "lognormal", "cauchy", "ties", "zeros"])
@pytest.mark.parametrize(
    ("n", "columns", "rule"),
    [
        *[(n, 1, "mdbs") for n in (30, 99, 100, 101, 700)],
        *[(n, 4, "mdbs") for n in (30, 400)],
        *[(n, 1, rule) for n in (50, 400) for rule in ("scott", "silverman")],
    ],
)
def test_same_statistic_and_pvalue(kind, n, columns, rule):
    X = draw(kind, n, columns, seed=2)
    Y = draw("normal", n, seed=1) + 0.3 * np.tanh(X[:, :1])
    expected = lingam.hsic.hsic_test_gamma(X, Y, rule)
    assert_allclose(hsic_test_gamma(X, Y, rule), expected, rtol=1e-9)


def linear_data(n=300):
    """A chain 0 -> 1 -> 2, and a hidden cause of 3 and 4."""
    e = np.random.default_rng(0).normal(0, 0.5, size=(6, n)) ** 3
    x1 = 0.8 * e[0] + e[1]
    return np.column_stack([e[0], x1, 0.7 * x1 + 0.5 * e[0] + e[2], e[5] + e[3], e[5] + e[4]])


def nonlinear_data(n=300):
    e = np.random.default_rng(0).uniform(-1, 1, (4, n))
    x1 = 2 * e[0] ** 2 + e[1] / 4
    return np.column_stack([e[0], x1, np.sin(2 * x1) + e[2] / 4, e[3]])


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (lambda: lingam.RESIT(KNeighborsRegressor(15)), nonlinear_data()),
        (lambda: lingam.CAMUV(num_explanatory_vals=2), nonlinear_data(150)[:, :3]),
        (lingam.RCD, linear_data()),
        (lambda: lingam.RCD(bw_method="scott", max_explanatory_num=1), linear_data()),
        (lambda: lingam.RCD(MLHSICR=True), linear_data(150)),
        (lingam.BottomUpParceLiNGAM, linear_data()[:, :3]),
    ],
    ids=["RESIT", "CAM-UV", "RCD", "RCD with Scott's rule", "RCD with MLHSICR", "ParceLiNGAM"],
)
def test_same_graph_without_lingams_kernels(make, data, monkeypatch):
    expected = make().fit(data).adjacency_matrix_
    assert expected.any()
    monkeypatch.delattr(lingam.hsic, "_rbf_dot")  # so that any use of lingam's own HSIC fails
    with patch_lingam():
        assert_equal(make().fit(data).adjacency_matrix_, expected)
    with pytest.raises(NameError):
        make().fit(data)


def test_rcds_regression_finds_the_same_coefficients():
    arguments = linear_data(), 2, [0, 1]
    expected = lingam.RCD()._get_resid_and_coef_by_MLHSICR(*arguments)[1]
    with patch_lingam():
        found = lingam.RCD()._get_resid_and_coef_by_MLHSICR(*arguments)[1]
    assert_allclose(found, expected, atol=1e-4)


def test_error_independence_pvalues(monkeypatch):
    data = linear_data()
    model = lingam.DirectLiNGAM().fit(data)
    expected = model.get_error_independence_p_values(data)
    monkeypatch.delattr(lingam.hsic, "_rbf_dot")
    with patch_lingam():
        assert_allclose(model.get_error_independence_p_values(data), expected, rtol=1e-9)


def bindings():
    return {
        (path, name): id(value)
        for path, module in sys.modules.items()
        if path.partition(".")[0] == "lingam"
        for name, value in vars(module).items()
    }


def test_lingam_is_left_as_it_was_after_an_error():
    before = bindings()
    with pytest.raises(KeyError), patch_lingam():
        changed = {
            path for (path, name), value in bindings().items() if before[path, name] != value
        }
        assert len(changed) >= 15
        raise KeyError
    assert bindings() == before


def test_patches_may_overlap():
    before, first, second = bindings(), patch_lingam(), patch_lingam()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert lingam.resit.hsic_test_gamma is hsic_test_gamma
    assert bindings() == before
