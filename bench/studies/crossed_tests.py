"""The tests on random designs that cross their features, and on more and more rows.

    python bench/studies/crossed_tests.py level TEST DRAWS [SEED]
    python bench/studies/crossed_tests.py growth TEST DRAWS [EFFECT ...]

TEST is a key of TESTS. level: true nulls rejected, over the level, in all and by each factor.
growth: for each n from 100 to 51,200, an effect of middling power there, on n rows and on twice as
many. A cell has both powers and the ratio of the times. A fall in power of over 0.1 and two
standard errors is marked *, and a ratio over 5 is marked !. Past 3,200 rows the draws thin out.
"""

import sys
import time
from collections import defaultdict

import numpy as np
from independence import print_head, print_row
from scipy.signal import lfilter
from scipy.special import ndtr

from fasthsic import conditional_hsic_test, hsic_test, mmd_test

LEVELS = np.array([0.05, 0.001])
TESTS = ["pair", "pair-serial", "pair-groups", "mmd"]
TESTS += ["conditional", "conditional-serial", "conditional-groups"]
# Each takes standard normal columns, which carry any dependence between rows, to another kind.
KINDS = {
    "normal": lambda V: V,
    "log-normal": lambda V: np.exp(1.5 * V),
    "binary": lambda V: 1.0 * (V > 0),
    "rare": lambda V: 1.0 * (V > 1.5),
    "counts": lambda V: np.floor(np.exp(V)),
    "zeros": lambda V: np.maximum(V - 1, 0),
    "clusters": lambda V: V + 40 * np.sign(np.sin(3 * V)),
    "wild": lambda V: np.where(V > 2, -9999, V),
    "labels": lambda V: np.digitize(V, [-1, 0, 0.5]).astype(str),
}
CURVES = {
    "line": lambda Z: Z.sum(axis=1) / Z.shape[1] ** 0.5,
    "wave": lambda Z: np.sin(2 * Z[:, 0]),
    "step": lambda Z: 1.0 * (Z[:, 0] * Z[:, -1] > 0.5),
}
SIZES = {
    "even": lambda rng, n: np.arange(n) // 4,
    "uneven": lambda rng, n: np.sort(rng.geometric(8 / n, n)),
    "one large": lambda rng, n: np.maximum(np.arange(n) - 2 * n // 3, 0),
}


def pick(rng, choices, chances=None):
    return list(choices)[rng.choice(len(choices), p=chances)]


def rows_of(rng, test, n, memory, sizes):
    """A function that draws so many normal columns, and the options that describe their rows."""
    if test.endswith("serial"):

        def series(d):
            noise = rng.normal(size=(n + 100, d)) * (1 - memory**2) ** 0.5
            return lfilter([1], [1, -memory], noise, axis=0)[100:]

        return series, {"serial": True}
    if test.endswith("groups"):
        groups = SIZES[sizes](rng, n)

        def repeated(d):
            shared, own = rng.normal(size=(groups[-1] + 1, d)), rng.normal(size=(n, d))
            return memory**0.5 * shared[groups] + (1 - memory) ** 0.5 * own

        return repeated, {"groups": groups}
    return lambda d: rng.normal(size=(n, d)), {"serial": False}


def null_design(rng, test):
    """The p-value of a true null, and the factors that it was drawn with."""
    n = pick(rng, [60, 200, 600, 2500, 10_000], [0.35, 0.35, 0.25, 0.04, 0.01])
    columns, kinds = pick(rng, [1, 2, 5, 30], [0.4, 0.3, 0.2, 0.1]), pick(rng, KINDS)
    factors = {"n": n, "columns": columns, "X": kinds}
    memory, sizes = pick(rng, [0, 0.5, 0.9]), pick(rng, SIZES)
    if "-" in test:
        factors |= {"memory": memory} | ({"groups": sizes} if "groups" in test else {})
    normal, options = rows_of(rng, test, n, memory, sizes)
    if test == "mmd":
        X, split = KINDS[kinds](normal(columns) + normal(1)), pick(rng, [0.5, 0.2])
        policy = pick(rng, ["raise", "omit", "keep"])
        if policy != "raise":
            X = np.ma.array(X, mask=rng.random(X.shape) < 0.05)
        result = mmd_test(*np.split(X, [int(split * n)]), nan_policy=policy)
        return result.pvalue, factors | {"share of A": split, "nan_policy": policy}
    factors["Y"] = pick(rng, KINDS)
    if test.startswith("pair"):
        X, Y = KINDS[kinds](normal(columns)), KINDS[factors["Y"]](normal(pick(rng, [1, 2])))
        return hsic_test(X, Y, **options).pvalue, factors
    Z, factors["curve"] = normal(columns), pick(rng, CURVES)
    V = CURVES[factors["curve"]](Z)[:, None] + normal(2)
    X, Y = KINDS[kinds](V[:, 0]), KINDS[factors["Y"]](V[:, 1])
    return conditional_hsic_test(X, Y, Z, **options).pvalue, factors


def level(test, draws, seed=0):
    pvalues = defaultdict(list)
    for draw in range(int(draws)):
        pvalue, factors = null_design(np.random.default_rng([int(seed), draw]), test)
        for key in [("all", ""), *factors.items()]:
            pvalues[key].append(pvalue)
    print_head(test, "draws", *map(str, LEVELS))
    for factor, value in sorted(pvalues):
        ratios = (np.array(found := pvalues[factor, value])[:, None] <= LEVELS).mean(
            axis=0
        ) / LEVELS
        print_row(f"{factor} {value}", f"{len(found):,}", *(f"{ratio:.2f}" for ratio in ratios))


def ripple(V):
    return (U := ndtr(V)), 2 * np.sin(20 * U).prod(axis=1)


def clusters(V):
    inner = V[:, :2]
    return inner + 20 * np.sign(V[:, 2:]), 3 * (np.exp(-np.square(inner).sum(axis=1) / 2) - 0.5)


# The normal columns that each needs, its strength, and from them X and a signal of variance near 1.
EFFECTS = {
    "line": (1, 2.8, lambda V: (V, V[:, 0])),
    "wave": (1, 5, lambda V: (V, 1.4 * np.sin(6 * V[:, 0]))),
    "ripple": (2, 8, ripple),
    "clusters": (4, 7, clusters),
    "ripple-in-3": (3, 8, lambda V: (V, 2 * np.sin(2 * V[:, :2]).prod(axis=1))),
    "wave-in-5": (5, 12, lambda V: (V, 1.4 * np.sin(3 * V[:, 0]))),
    "bowl-in-10": (10, 9, lambda V: (V, 0.7 * (V[:, 0] ** 2 - 1))),
    "bowl-in-30": (30, 20, lambda V: (V, 0.7 * (V[:, 0] ** 2 - 1))),
    "line-in-50": (50, 5, lambda V: (V, V[:, 0])),
}


def timed_rejection(rng, test, effect, n, size):
    columns, strength, shape = EFFECTS[effect]
    normal, options = rows_of(rng, test, n, 0.3, "even")
    X, signal = shape(normal(columns))
    y, z = strength / size**0.5 * signal + normal(1)[:, 0], normal(1)
    start = time.process_time()
    if test == "mmd":
        result = mmd_test(X[y > 0], X[y <= 0])
    elif test.startswith("pair"):
        result = hsic_test(X, y, **options)
    else:
        result = conditional_hsic_test(X, y + np.sin(z[:, 0]), z, **options)
    return result.pvalue <= LEVELS[0], time.process_time() - start


def growth(test, draws, *effects):
    sizes = [100 * 2**k for k in range(10)]
    print_head(test, *(f"{n:,}" for n in sizes))
    for effect in effects or EFFECTS:
        cells = []
        for n in sizes:
            rng, count = np.random.default_rng(n), max(int(draws) * min(3200, n) // n, 6)
            runs = [
                [timed_rejection(rng, test, effect, m, n) for m in (n, 2 * n)] for _ in range(count)
            ]
            powers, times = np.mean(runs, axis=0)[:, 0], np.median(runs, axis=0)[:, 1]
            error, ratio = np.sqrt(powers @ (1 - powers) / count), times[1] / times[0]
            marks = "*" * int(powers[0] - powers[1] > 0.1 + 2 * error) + "!" * int(ratio > 5)
            cells.append(f"{powers[0]:.2f} {powers[1]:.2f} x{ratio:.1f}{marks}")
        print_row(effect, *cells)


if __name__ == "__main__":
    {"level": level, "growth": growth}[sys.argv[1]](*sys.argv[2:])
