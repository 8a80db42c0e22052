"""hsic_select and hsic_interactions: python bench/studies/stages.py STUDY [ARGUMENTS]

    recovery METHOD RUNS [MODEL...]  true and false features; METHOD is one of METHODS
    noise RUNS [MICE]                how often anything is selected from pure noise
    forests FILE.mat...              a forest's accuracy on the features selected within each fold
    planted RUNS MICE                a pair of real genotypes with no separate effects
    times                            and memory

MICE is an .npz file whose `genotypes` are those of the R package BGLR's mice (Valdar et al. 2006).
The .mat files are scikit-feature's (Li et al. 2018). "mrmr" needs the package mrmr_selection.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import io, sparse

import fasthsic

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.stages import curves_problem, xor_problem
from harness import best_seconds, flops_per_second
from selection import allocated
from stage_models import BENCHMARKS, HELD_OUT


def is_classes(y):
    return y.dtype.kind in "bi"


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def mrmr(X, y, count):
    import mrmr
    import pandas as pd

    select = mrmr.mrmr_classif if is_classes(y) else mrmr.mrmr_regression
    return select(pd.DataFrame(dense(X)), pd.Series(1 * y), count, show_progress=False, n_jobs=1)


def linear_lasso(X, y, count):
    from sklearn.linear_model import lars_path
    from sklearn.preprocessing import scale

    return lars_path(scale(1.0 * dense(X)), scale(1.0 * y), method="lasso", max_iter=2 * count)[1][
        :count
    ]


def forest(X, y, count):
    from sklearn import ensemble

    if is_classes(y):
        model = ensemble.RandomForestClassifier(500, random_state=0)
    else:
        model = ensemble.RandomForestRegressor(
            100, max_features=1 / 3, min_samples_leaf=5, random_state=0
        )
    return np.argsort(-model.fit(X, y).feature_importances_)[:count]


# All but the first are told how many features matter.
METHODS = {
    "hsic_select": lambda X, y, count: fasthsic.hsic_select(X, y).selected,
    "hsic_lasso": lambda X, y, count: fasthsic.hsic_lasso(X, y, count).selected,
    "mrmr": mrmr,
    "lasso": linear_lasso,
    "forest": forest,
}


def recovery(method, runs, *names):
    print("| model | method | runs | found | false | runs with a false one | CPU time |")
    for model in [m for m in BENCHMARKS + HELD_OUT if m.__name__ in names] or BENCHMARKS:
        rows = []
        for seed in range(int(runs)):
            X, y, true = model(np.random.default_rng(seed))
            start = time.process_time()
            selected = set(METHODS[method](X, y, len(true)))
            false, seconds = len(selected - set(true)), time.process_time() - start
            rows.append([len(selected & set(true)) / len(true), false, false > 0, seconds])
        found, false, share, seconds = np.mean(rows, axis=0)
        cells = f"{found:.1%} | {false:.2f} | {share:.0%} | {seconds:.2g} s"
        print(f"| {model.__name__} | {method} | {runs} | {cells} |", flush=True)


def noise(runs, mice=None, n=500, d=500):
    columns = {
        "normal": lambda rng: rng.standard_normal((n, d)),
        "log-normal": lambda rng: rng.lognormal(size=(n, d)),
        "5% non-zero": lambda rng: rng.exponential(size=(n, d)) * (rng.random((n, d)) < 0.05),
        "rare genotypes": lambda rng: rng.binomial(2, rng.uniform(0.005, 0.05, d), (n, d)),
    }
    if mice:
        genotypes = np.load(mice)["genotypes"]
        columns = {"mice": lambda rng: genotypes}
    targets = {
        "normal": lambda rng, n: rng.standard_normal(n),
        "log-normal": lambda rng, n: rng.lognormal(size=n),
        "5% cases": lambda rng, n: rng.random(n) < 0.05,
    }
    print(f"| columns | {' | '.join(targets)} |")
    for row, (name, draw_columns) in enumerate(columns.items()):
        shares = np.zeros(len(targets))
        for place, seed in np.ndindex(len(targets), int(runs)):
            rng = np.random.default_rng([row, place, seed])
            X = draw_columns(rng)
            y = list(targets.values())[place](rng, len(X))
            shares[place] += bool(len(fasthsic.hsic_select(X, y).selected)) / int(runs)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def forests(*files):
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import RepeatedStratifiedKFold

    print("| data | hsic_select, 5 | 10 | hsic_lasso, 5 | 10 |")
    for file in files:
        data = io.loadmat(file)
        X, y, rows = data["X"], data["Y"].ravel(), []
        for train, test in RepeatedStratifiedKFold(n_repeats=3, random_state=2).split(X, y):
            fold = {"X": X[train], "y": y[train], "task": "classification"}
            order = fasthsic.hsic_select(**fold, n_features=10).selected
            lassos = [fasthsic.hsic_lasso(**fold, n_features=count).selected for count in (5, 10)]
            fit = RandomForestClassifier(random_state=0).fit
            rows.append(
                [
                    fit(X[train][:, kept], y[train]).score(X[test][:, kept], y[test])
                    for kept in (order[:5], order, *lassos)
                ]
            )
        cells = " | ".join(f"{accuracy:.3f}" for accuracy in np.mean(rows, axis=0))
        print(f"| {Path(file).stem} | {cells} |", flush=True)


def planted(runs, mice, share=0.05):
    """The pair explains this share of y. A closely linked marker is as good as the true one."""
    X, counts = np.load(mice)["genotypes"], np.zeros(4, int)
    common = np.flatnonzero(np.abs(X.mean(axis=0) - 1) < 0.7)
    for seed in range(int(runs)):
        rng = np.random.default_rng(seed)
        true = np.sort(rng.choice(common, 2, replace=False))
        separate = np.hstack([X[:, [k]] == np.arange(3) for k in true]).astype(float)
        effect = X[:, true].prod(axis=1).astype(float)
        effect -= separate @ np.linalg.lstsq(separate, effect)[0]
        y = effect / effect.std() * share**0.5 + (1 - share) ** 0.5 * rng.standard_normal(len(X))
        scan, selection = fasthsic.hsic_interactions(X, y), fasthsic.hsic_select(X, y)
        significant = scan.pairs[scan.pvalue < 0.05 / scan.n_tested]
        links = np.corrcoef(X.T[true], X.T[selection.selected])[:2, 2:] ** 2
        counts += [
            (significant == true).all(axis=1).any(),
            (np.corrcoef(X.T[true], X.T[scan.pairs[0]])[[0, 1], [2, 3]] ** 2 > 0.8).all(),
            (links.max(axis=1, initial=0) > 0.8).all(),
            (links.max(axis=0) <= 0.8).sum(),
        ]
    print(f"Of {runs} pairs, {counts[0]} are significant in hsic_interactions.")
    print(f"For {counts[1]}, its first pair is within r^2 > 0.8.")
    print(
        f"hsic_select selects {counts[2]} within r^2 > 0.8, and {counts[3]} other markers in all."
    )


def times():
    print(f"{flops_per_second() / 1e9:.0f} GFLOP/s in float64")
    data = curves_problem(1_000, 10_000)
    calls = {
        "hsic_lasso, 20 of 10,000": partial(fasthsic.hsic_lasso, n_features=20),
        "hsic_select, the same": partial(fasthsic.hsic_select, n_features=20, interactions=False),
        "hsic_select at its defaults": fasthsic.hsic_select,
    }
    for name, call in calls.items():
        print(f"{name}: {best_seconds(call, data):.3f} s")
    seconds = best_seconds(fasthsic.hsic_interactions, xor_problem(1_000, 2_048))
    print(f"hsic_interactions, 2,048 columns: {seconds:.3f} s")
    data, start = xor_problem(1_000, 20_000), time.perf_counter()
    peak = allocated(fasthsic.hsic_interactions, *data)[1]
    print(f"20,000 columns: {time.perf_counter() - start:.1f} s, allocating {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (recovery, noise, forests, planted, times)}
    studies[sys.argv[1]](*sys.argv[2:])
