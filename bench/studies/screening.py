"""The level of hsic_screen, with and without covariates, and what n_features="auto" selects.

Run `python bench/studies/screening.py [exact] [levels] [covariates] [joint] [cost] [auto]`; by
default all. Rates are divided by the level, so 1 is exact and less is conservative.
"""

import itertools
import sys

import conditional_families
import numpy as np
import pandas as pd
from scipy import sparse, special, stats

import fasthsic


def row(name, *cells):
    print(f"| {name} | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |", flush=True)


def every_table(counts, marked, n):
    """A column for each way to put `counts[v - 1]` rows of value v among the marked rows or not."""
    shares = np.array(list(itertools.product(*(range(min(c, marked) + 1) for c in counts))))
    shares = shares[shares.sum(axis=1) <= marked]
    table = np.column_stack([marked - shares.sum(axis=1), shares])
    chances = stats.multivariate_hypergeom.pmf(table, [n - sum(counts), *counts], marked)
    X = np.zeros((n, len(shares)), np.int8, order="F")
    for column, inside in zip(X.T, shares, strict=True):
        for start, share in ((0, inside), (marked, counts - inside)):
            column[start : start + share.sum()] = np.repeat(1 + np.arange(len(counts)), share)
    return X, np.arange(n) < marked, chances


def exact():
    levels = 0.05, 1e-3, 2.5e-6, 5e-8
    print("| every table, n = 2,000 |", " | ".join(map(str, levels)), "|")
    for name, counts, marked in [
        ("40 carriers, 200 cases", [40], 200),
        ("38 + 2 carriers of one and two copies, 200 cases", [38, 2], 200),
        ("a gene that is 1 in 5% of cells, a 2% cluster", [100], 40),
        ("the same with counts of 1, 2 and 3 (70, 22 and 8 cells)", [70, 22, 8], 40),
        ("the same with log-normal values", [100], 40),
        ("a common variant (640 + 80), 1,000 cases", [640, 80], 1000),
    ]:
        X, y, chances = every_table(np.array(counts), marked, 2000)
        if "log-normal" in name:  # 100 draws of the values for each table
            X, chances = np.tile(X[:, :25], 100), np.tile(chances[:25], 100) / 100
            X = X * np.random.default_rng(0).lognormal(size=X.shape)
        pvalue = fasthsic.hsic_screen(X, y).pvalue
        row(name, *(chances[pvalue <= level].sum() / level for level in levels))


def sparse_gene(rng, n, d, density):
    draw = lambda size: rng.lognormal(size=size)  # noqa: E731
    return sparse.random_array((n, d), density=density, format="csc", rng=rng, data_sampler=draw)


COLUMNS = {
    "normal": lambda rng, n, d: rng.standard_normal((d, n), np.float32).T,
    "Cauchy": lambda rng, n, d: rng.standard_cauchy((d, n)).T,
    "genotypes": lambda rng, n, d: (
        (rng.random((2, d, n), np.float32) < rng.uniform(0.005, 0.5, (d, 1))).sum(0, np.int8).T
    ),
    "5% non-zero": lambda rng, n, d: sparse_gene(rng, n, d, 0.05),
    "1% non-zero": lambda rng, n, d: sparse_gene(rng, n, d, 0.01),
    "20 categories": lambda rng, n, d: rng.integers(0, 20, (d, n), np.int8).T,
}
TARGETS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "2% cluster": lambda rng, n: np.arange(n) < n // 50,
    "10 classes": lambda rng, n: rng.integers(0, 10, n),
}


def levels(n=500, d=20_000, runs=5):
    cuts = np.array([0.05, 0.005, 0.0005])
    print(f"| n = {n}, {d * runs:,} columns; at {cuts.tolist()} |", " | ".join(TARGETS), "|")
    rng = np.random.default_rng(0)
    for name, make in COLUMNS.items():
        rates = np.zeros((len(TARGETS), len(cuts)))
        for _ in range(runs):
            X = make(rng, n, d)
            for rate, target in zip(rates, TARGETS.values(), strict=True):
                screen = fasthsic.hsic_screen(X, target(rng, n), categorical="categ" in name)
                rate += (screen.pvalue[:, None] <= cuts).mean(axis=0) / cuts / runs
        print(f"| {name} |", " | ".join(" / ".join(f"{r:.2f}" for r in t) for t in rates), "|")


def confounded(rng, effect, n=500, d=1000):
    """Column 0 is the one true feature, and covariate 0 drives y and columns 1 to 50."""
    C, X = rng.normal(size=(n, 10)), rng.normal(size=(n, d))
    X[:, 1:51] = C[:, :1] + 0.5 * X[:, 1:51]
    return X, effect(rng, C, 0.5 * X[:, 0], rng.normal(size=n)), C


def stratified(rng, n=2000, d=300):
    """A tenth of the rows have most of the cases, and all carriers of columns 1 to 50."""
    stratum = np.arange(n) < n // 10
    X = (rng.random((n, d)) < 0.2).astype(np.int8)
    X[~stratum, 1:51] = 0
    y = rng.random(n) < special.expit(np.where(stratum, 0, -4) + 1.5 * X[:, 0])
    return X, y, pd.DataFrame({"site": stratum.astype(str), "age": rng.normal(size=n)})


def graded(rng, n=2000, d=300):
    """The risk, and the frequency of carriers in columns 1 to 50, both climb with covariate 0."""
    C, X = rng.normal(size=(n, 3)), (rng.random((n, d)) < 0.2).astype(np.int8)
    X[:, 1:51] = rng.random((n, 50)) < special.expit(C[:, :1] - 4)
    return X, rng.random(n) < special.expit(2 * C[:, 0] + 1.5 * X[:, 0] - 5), C


EFFECTS = {
    "none": lambda rng, C, x, e: x + e,
    "linear": lambda rng, C, x, e: 2 * C[:, 0] + x + e,
    "a sine and a square": lambda rng, C, x, e: 2 * np.sin(2 * C[:, 0]) + C[:, 0] ** 2 + x + e,
    "exponential": lambda rng, C, x, e: np.exp(1.5 * C[:, 0]) + x + e,
    "an interaction": lambda rng, C, x, e: 2 * C[:, 0] * (1 + C[:, 1]) + x + e,
    "on the variance": lambda rng, C, x, e: C[:, 0] + x + e * np.exp(C[:, 0] / 2),
    "two classes": lambda rng, C, x, e: 2 * C[:, 0] + 1.5 * x + e > 1,
    "five classes": lambda rng, C, x, e: np.digitize(2 * C[:, 0] + 1.5 * x + e, [-2, -1, 1, 2]),
}


def covariates(runs=120, selections=40):
    print("| effect of the covariate | true first, without | with | the 50 at 0.05 | at 0.001 "
          "| the rest at 0.05 |")  # fmt: skip
    cases = {name: lambda rng, f=f: confounded(rng, f) for name, f in EFFECTS.items()}
    cases |= {"a stratum at high risk": stratified, "a gradient of risk": graded}
    for name, make in cases.items():
        firsts, rates = [], []
        for seed in range(runs):
            X, y, C = make(np.random.default_rng(seed))
            if seed < selections:
                firsts.append(
                    [fasthsic.hsic_lasso(X, y, 1, covariates=c).selected[0] == 0 for c in (None, C)]
                )
            p = fasthsic.hsic_screen(X[:, 1:151], y, covariates=C).pvalue
            tails = (p[:50], 0.05), (p[:50], 0.001), (p[50:], 0.05)
            rates.append([np.mean(part <= level) / level for part, level in tails])
        row(name, *np.mean(firsts, axis=0), *np.mean(rates, axis=0))


def joint(runs=20, d=30):
    """Rates at 0.05, where one hard function of the covariates is two thirds of y and of X."""
    families = [getattr(conditional_families, k) for k in ("waves", "nets", "quadrics", "trees")]
    print("| rows x covariates |", *(f"{family.__name__} |" for family in families))
    for n, count in (500, 2), (500, 4), (3000, 4), (1500, 12):
        rng, rates = np.random.default_rng([n, count]), np.zeros(len(families))
        for _, k in np.ndindex(runs, len(families)):
            Z, effect = families[k](rng, n, count)
            y, *X = effect / (effect.std() or 1) + 0.7 * rng.normal(size=(1 + d, n))
            pvalues = fasthsic.hsic_screen(np.transpose(X), y, covariates=Z).pvalue
            rates[k] += np.mean(pvalues < 0.05) / runs
        row(f"{n:,} x {count}", *rates)


def cost(runs=30):
    print("| idle covariates: share of a true column's log p that is kept | one | ten |")
    for n in (500, 2000):
        depths = np.zeros(3)
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            (x, noise), C = rng.normal(size=(2, n)), rng.normal(size=(n, 10))
            for k, given in enumerate((None, C[:, 0], C)):
                depths[k] += fasthsic.hsic_screen(x, x / 2 + noise, covariates=given).log_pvalue[0]
        row(f"n = {n:,}", *depths[1:] / depths[0])


def three_features(rng, X):
    return X[:, 0] * np.exp(X[:, 1]) + X[:, 2] + 0.1 * rng.normal(size=len(X))


def auto(runs=50, n=500, d=5000):
    print("| columns | nothing from noise | all three found | others selected |")
    for name in ("normal", "neighbours correlated 0.8", "genotypes", "1% non-zero"):
        outcomes = []
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            X = COLUMNS.get(name, COLUMNS["normal"])(rng, n, d)
            noise = fasthsic.hsic_lasso(X, rng.normal(size=n), "auto").selected
            X = X.toarray() if sparse.issparse(X) else X.astype(np.float32)
            X[:, :3] = rng.normal(size=(n, 3))
            if name not in COLUMNS:  # in three chains that start at the true features
                for k in range(3, d):
                    X[:, k] = 0.8 * X[:, k - 3] + 0.6 * X[:, k]
            selected = fasthsic.hsic_lasso(X, three_features(rng, X), "auto").selected
            outcomes.append([not len(noise), (selected < 3).sum() == 3, (selected >= 3).sum()])
        row(name, *np.mean(outcomes, axis=0))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (exact, levels, covariates, joint, cost, auto)}
    for name in sys.argv[1:] or studies:
        studies[name]()
