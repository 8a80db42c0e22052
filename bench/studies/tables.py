"""Wild values and missing cells, in selection and screening.

Run `python bench/studies/tables.py [wild] [ordinary] [missing]`; by default all.
"""

import itertools
import sys

import numpy as np
from screening import row

import fasthsic
from fasthsic.sklearn import hsic_scores

SHAPES = [lambda x: x, np.square, lambda x: np.sin(2 * x)]


def wild(d=100, runs=30):
    """The share of runs in which the true feature is first, at the worst of the three codes."""
    print("| n, wild cells | hsic_lasso | hsic_screen | hsic_scores |")
    for n, share in itertools.product((200, 5000), (0, 0.01, 0.1)):
        first, rng = np.zeros((3, 3)), np.random.default_rng(n)
        for run in range(runs):
            X = rng.standard_normal((d, n), np.float32).T
            effect = SHAPES[run % 3](X[:, 0])
            y = effect / effect.std() + rng.normal(size=n) / 2
            rows = rng.permutation(n)[: max(int(share * n), 1)]
            for k, code in enumerate((-9999, -127, 1e36)):
                X[rows, 0] = code
                first[k] += [
                    fasthsic.hsic_lasso(X, y, 2).selected[0] == 0,
                    fasthsic.hsic_screen(X, y).log_pvalue.argmin() == 0,
                    hsic_scores(X, y)[0].argmax() == 0,
                ]
        row(f"{n:,}, {f'{share:.0%}' if share else 'one'}", *first.min(axis=0) / runs)


ORDINARY = {
    "rare variants": lambda rng, shape: rng.binomial(2, rng.uniform(0.002, 0.02, shape[1]), shape),
    "sparse counts": lambda rng, shape: rng.poisson(rng.gamma(0.3, 0.3, shape)),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "a marker in 5% of rows": lambda rng, shape: np.where(
        rng.random(shape) < 0.05, rng.normal(100, 10, shape), rng.normal(1, 0.3, shape)
    ),
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
}


def ordinary(d=2000):
    """The percentage of columns whose bandwidth is not their plain deviation."""
    print("| columns | n = 200 | n = 5,000 |")
    for name, draw in ORDINARY.items():
        rng, changed = np.random.default_rng(0), []
        for n in (200, 5000):
            X = draw(rng, (n, d))
            sigma = fasthsic.hsic_lasso(X, rng.normal(size=n), 1).sigma
            changed.append(100 * np.mean(~np.isclose(sigma, X.std(axis=0))))
        row(name, *changed)


GAPS = {
    "at random": lambda rng, y, d: rng.random((len(y), d)) < 0.2,
    "where y is large": lambda rng, y, d: (
        y[:, None] + 0.3 * rng.standard_normal((len(y), d), np.float32) > 0.88
    ),
    "among the controls of 5% cases": lambda rng, y, d: (
        rng.random((len(y), d), np.float32) < 0.21 * ~y[:, None]
    ),
}
KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "genotypes": lambda rng, shape: (
        rng.random((2, *shape), np.float32) < rng.uniform(0.01, 0.5, shape[1])
    ).sum(axis=0, dtype=np.float32),
}


def missing(n=500, d=20_000, runs=3):
    """With a fifth of the cells missing: rates over their levels, and the share of log p kept."""
    levels = np.array([0.05, 0.005, 0.0005])
    print("| gaps, columns |", " | ".join(map(str, levels)), "| log p kept |")
    for (gaps, where), (kind, draw) in itertools.product(GAPS.items(), KINDS.items()):
        rng, pvalues, logs = np.random.default_rng(0), [], []
        for run in range(30):
            X, noise = draw(rng, (n, d if run < runs else 1)), rng.normal(size=n)
            effect = SHAPES[run % 3](X[:, 0])
            y = (noise + 0.5 * (effect - effect.mean()) / effect.std()) / np.sqrt(1.25)
            y = y > np.quantile(y, 0.95) if "controls" in gaps else y
            X[where(rng, y, X.shape[1])] = np.nan
            screen, seen = fasthsic.hsic_screen(X, y, nan_policy="omit"), ~np.isnan(X[:, 0])
            alone = fasthsic.hsic_screen(X[seen, 0], y[seen])
            pvalues.append(screen.pvalue[1:])
            logs.append([screen.log_pvalue[0], alone.log_pvalue[0]])
        rates = (np.concatenate(pvalues)[:, None] <= levels).mean(axis=0) / levels
        row(f"{gaps}, {kind}", *rates, np.divide(*np.sum(logs, axis=0)))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (wild, ordinary, missing)}
    for name in sys.argv[1:] or studies:
        studies[name]()
