"""One of each thing that users pickle, and all that can be asked of it.

To add a release's pickles, run ``python objects.py`` with that release installed.
"""

import functools
import pickle
from pathlib import Path

import numpy as np

import fasthsic as fh
from fasthsic import compat

rng = np.random.RandomState(0)  # whose stream never changes
X = rng.normal(size=(240, 6))
y = X[:, 0] ** 2 + X[:, 1] + 0.3 * rng.normal(size=240)


def lasso(B):
    model = compat.HSICLasso()
    model.input(X[:60], y[:60])
    model.regression(2, B=B, max_neighbors=2)
    return model


def objects():
    from sklearn.feature_selection import SelectKBest

    from fasthsic.sklearn import HSICLassoSelector, HSICRegressor, HSICSelector, hsic_scores

    named_nulls = ("pearson3", "spectral", "gamma", "permutation")
    return {
        **{
            null: fh.hsic_test(X[:, 2], y, null=null, n_resamples=39, rng=0) for null in named_nulls
        },
        "far tail": fh.hsic_test(X[:, 0], y),
        "two by two": fh.hsic_test(X[:, 1] > 0, y > 1),
        "constant": fh.hsic_test(0 * y, y),
        "conditional": fh.conditional_hsic_test(X[:, 0], y, X[:, 1]),
        "joint": fh.joint_hsic_test(*X.T[2:5]),
        "joint bound": fh.joint_hsic_test(y[:199] > 1, y[:199] > 1, y[:199]),
        "direction": fh.causal_direction(X[:, 0], y),
        "screen": fh.hsic_screen(X, y),
        "selection": fh.hsic_lasso(X, y, 2),
        "selector": HSICLassoSelector(2).fit(X, y),
        "scores": SelectKBest(hsic_scores, k=2).fit(X, y),
        "line": HSICRegressor().fit(
            X, np.c_[X @ np.arange(6) + np.sin(9 * y), X[:, 0] + X[::-1, 1]]
        ),
        "expansion": HSICRegressor("gaussian", n_components=20).fit(X[:, :2], y),
        "compat in blocks": lasso(20),
        "compat": lasso(0),
        "one scale": fh.hsic_test(X[:, 0], y, multiscale=False),
        "serial": fh.hsic_test(X[:, 0], y, serial=True),
        "groups": fh.hsic_test(X[:, 2], y, groups=np.arange(240) // 6),
        "two samples": fh.mmd_test(X[:100], X[100:] + 0.3),
        "separately": fh.hsic_screen(X, np.c_[y, X[:, 3]], covariates=X[:, 5], separately=True),
        "adjusted selection": fh.hsic_lasso(X, y, 2, covariates=X[:, 5]),
        "stages": fh.hsic_select(X, y + 2 * np.sign(X[:, 3] * X[:, 4])),
        "interactions": fh.hsic_interactions(X, X[:, 3] * X[:, 4] + y, 3),
        "stagewise selector": HSICSelector().fit(X, y),
        "functions": [functools.partial(f, X[:, :1], y) for f in (fh.hsic, fh.nhsic_matrix)],
    }


TEST = "statistic pvalue log_pvalue null sigma_x sigma_y n_basis"
ATTRIBUTES = {
    "HSICTestResult": TEST,
    "JointTestResult": f"{TEST} sigmas",
    "CausalDirectionResult": "cause score x_to_y y_to_x",
    "HSICScreenResult": "statistic pvalue log_pvalue task names",
    "HSICLassoResult": "selected names coef relevance penalty path task neighbors neighbor_scores",
    "LassoPath": "penalties features coef",
    "HSICLassoSelector": "selected_ coef_ relevance_ penalty_ path_ task_ n_features",
    "SelectKBest": "scores_ pvalues_",
    "HSICRegressor": "alpha_ n_iter_ kernel",
    "HSICLasso": "A beta Xty path featname A_neighbors A_neighbors_score X_in",
}
# What each release added. A pickle is asked only for what its own release had.
ADDED = {
    "0.2.0": {
        "HSICTestResult": "rung",
        "HSICScreenResult": "null sigma sign targets",
        "HSICLassoResult": "sigma",
        "HSICSelectResult": "selected names pvalue log_pvalue partners pairs n_significant "
        "n_columns n_pairs_tested all_pairs_tested task",
        "HSICInteractionsResult": "pairs names statistic pvalue log_pvalue n_tested task",
        "HSICSelector": "selected_ result_ alpha interactions",
    },
}


def answers(thing, release=None):
    """Its attributes and the outputs of its methods, as a flat list of plain values."""
    kind = type(thing).__name__
    if isinstance(thing, list) and callable(thing[0]):
        return [call() for call in thing]
    tables = [ATTRIBUTES, *(new for since, new in ADDED.items() if since <= (release or since))]
    if not (names := " ".join(table.get(kind, "") for table in tables).split()):
        return [thing]
    found = [a for name in names for a in answers(getattr(thing, name), release)]
    if kind.endswith("TestResult"):
        found.append(thing.null_tail(thing.statistic * np.array([-1, 0, 0.5, 1, 2])))
    if hasattr(thing, "transform"):
        found.append(thing.transform(X[:3]))
    if kind == "HSICRegressor":
        found.append(thing.predict(X[:9, : thing.n_features_in_]))
        found += [thing.coef_, thing.intercept_] if thing.kernel == "linear" else []
    if kind == "HSICLasso":
        found.append(thing.linkage() and thing.linkage_dist)
    return found


if __name__ == "__main__":
    entries = {name: (pickle.dumps(thing), answers(thing)) for name, thing in objects().items()}
    Path(__file__).with_name(f"{fh.__version__}.pickle").write_bytes(pickle.dumps(entries))
