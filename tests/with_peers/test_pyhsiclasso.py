"""compat.HSICLasso against pyHSICLasso itself."""

import numpy as np
import pandas as pd
import pyHSICLasso
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from fasthsic.compat import HSICLasso

pytestmark = pytest.mark.filterwarnings("ignore:B .* (must be|does not):RuntimeWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 40)) + 0.5 * rng.normal(size=(100, 1))
X[:, 20:25] = X[:, :5] + 0.3 * rng.normal(size=(100, 5))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] + 0.1 * rng.normal(size=100)
CLASSES = np.digitize(Y, np.quantile(Y, [0.3, 0.7]))
LEVELS = np.digitize(X, [-0.5, 0.5])
MOSTLY_ZERO = X * (np.abs(X) > 1.6)

CASES = {
    "defaults": ("regression", X, Y, {}),
    "classes": ("classification", X, CLASSES, {}),
    "full kernel": ("regression", X, Y, {"B": 0}),
    "full kernel, classes": ("classification", X, CLASSES, {"B": 0}),
    "B does not divide n": ("regression", X, Y, {"B": 15, "M": 2}),
    "one block and a remainder": ("regression", X[:39], Y[:39], {}),
    "B is n": ("regression", X, Y, {"B": 100}),
    "discrete": ("classification", LEVELS, CLASSES, {"discrete_x": True}),
    "discrete, full kernel": ("classification", LEVELS, CLASSES, {"discrete_x": True, "B": 0}),
    "discrete, a quantity": ("regression", LEVELS, Y, {"discrete_x": True}),
    "constant in some blocks": ("regression", MOSTLY_ZERO, Y, {"B": 10}),
    "a wild target": ("regression", X, np.exp(Y), {}),
    "covariates": ("regression", X, Y, {"covars": X[:, [0, 2]] * [1, 3] + [0, 2]}),
    "covariates, full kernel": ("regression", X, Y, {"covars": X[:, [0, 2]], "B": 0}),
    "covariates, classes": ("classification", X, CLASSES, {"covars": X[:, [2]], "B": 30}),
    "rare covariate": (
        "regression",
        X,
        Y,
        {"covars": 1 * (X[:, [1]] > 1.5), "covars_kernel": "Delta", "B": 10},
    ),
    "a long path": ("regression", X, Y, {"num_feat": 15, "max_neighbors": 14}),
}


def fit_both(task, *data, output_list=("class",), **options):
    models = HSICLasso(), pyHSICLasso.HSICLasso()
    for model in models:
        assert model.input(*data, output_list=list(output_list))
        assert getattr(model, task)(n_jobs=1, **options)
    return models


def assert_same_fit(ours, theirs):
    assert ours.get_index() == theirs.get_index()
    assert ours.get_features() == theirs.get_features()
    assert_allclose(ours.get_index_score(), theirs.get_index_score(), atol=1e-4)
    for name in ("beta", "path", "lam", "Xty", "A_neighbors_score", "X_in", "Y_in"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4, err_msg=name)
    assert (ours.A_neighbors, ours.featname) == (theirs.A_neighbors, theirs.featname)


@pytest.mark.parametrize("case", CASES)
def test_same_selection(case):
    task, features, target, options = CASES[case]
    assert_same_fit(*fit_both(task, features, target, **options))


@pytest.mark.parametrize("B", [0, 20])
@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_several_outputs_in_a_file(suffix, delimiter, B, tmp_path):
    frame, path = pd.DataFrame(X).add_prefix("v"), str(tmp_path / f"data.{suffix}")
    frame.insert(3, "first", Y)
    frame.insert(0, "second", 3 * np.abs(X[:, 7]) + 2)
    frame.to_csv(path, sep=delimiter, index=False)
    assert_same_fit(*fit_both("regression", path, output_list=["first", "second"], B=B))


def test_a_matlab_file(tmp_path):
    savemat(path := str(tmp_path / "data.mat"), {"X_in": X.T, "Y_in": Y[None]})
    assert_same_fit(*fit_both("regression", path))


@pytest.fixture(scope="module")
def models():
    return fit_both("regression", X, Y, [f"gene{k}" for k in range(40)])


@pytest.mark.parametrize("options", [(), (2, 3), (4, 50), (-1, 1)])
def test_neighbors(models, options):
    ours, theirs = models
    assert ours.get_index_neighbors(*options) == theirs.get_index_neighbors(*options)
    assert ours.get_features_neighbors(*options) == theirs.get_features_neighbors(*options)
    assert_allclose(*(model.get_index_neighbors_score(*options) for model in models), atol=1e-5)


@pytest.mark.parametrize("method", ["ward", "average"])
def test_linkage(models, method):
    ours, theirs = models
    assert ours.linkage(method) and theirs.linkage(method)
    assert ours.hclust_featname == theirs.hclust_featname
    assert ours.hclust_featnameindex == theirs.hclust_featnameindex
    assert_allclose(ours.linkage_dist, theirs.linkage_dist, atol=1e-5)


@pytest.mark.parametrize("method", ["save_param", "save_score"])
def test_saved_tables(models, method, tmp_path):
    tables = []
    for model in models:
        getattr(model, method)(tmp_path / "table.csv")
        tables.append(pd.read_csv(tmp_path / "table.csv").dropna(axis=1, how="all"))
    pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_dump_has_the_same_rows(models, capsys):
    rows = []
    for model in models:
        model.dump()
        rows.append(
            [line.replace("|", " ").split() for line in capsys.readouterr().out.split("\n")]
        )
    assert rows[0][2:] == rows[1][2:] and len(rows[0]) == 8


def test_every_public_name_is_there():
    names = {name for name in dir(pyHSICLasso.HSICLasso()) if not name.startswith("_")}
    assert names - set(dir(HSICLasso())) == {"X"}  # the design matrix is never formed
