"""Power of mmd_test at 0.05: python bench/studies/two_samples.py DRAWS [CHANGE ...]

Beside it is that of the whole rows at the one bandwidth that proves best, of 3 to 1/243 times the
default in steps of 3. Both samples have n rows.
"""

import sys
from functools import partial

import numpy as np
from independence import print_head, print_row

from fasthsic import hsic_test, mmd_test

MULTIPLES = 3.0 ** np.arange(1, -6, -1)


def clusters(rng, n, changed):
    """Four in a plane, 40 deviations apart, of which one becomes 1.3 times as wide."""
    centres = rng.choice([-20, 20], (n, 2))
    wider = changed & (centres < 0).all(axis=1, keepdims=True)
    return centres + rng.normal(size=(n, 2)) * np.where(wider, 1.3, 1)


def ripple(rng, n, changed):
    """On a square, the density 1 becomes 1 + 0.8 sin(12 pi u) sin(12 pi v)."""
    U = rng.random((3 * n, 2))
    density = 1 + 0.8 * changed * np.sin(12 * np.pi * U).prod(axis=1)
    return U[1.8 * rng.random(3 * n) < density][:n]


def normal(columns, moved, shift, scale, rng, n, changed):
    X = rng.normal(size=(n, columns))
    X[:, : moved * changed] = X[:, : moved * changed] * scale + shift
    return X


CHANGES = {
    "clusters": (clusters, [1000, 2000]),
    "ripple": (ripple, [1000, 1500, 2000]),
    "shift-2": (partial(normal, 2, 2, 0.2, 1), [200]),
    "shift-100": (partial(normal, 100, 100, 0.06, 1), [200]),
    "scale-10": (partial(normal, 10, 10, 0, 1.08), [200]),
    "scale-1-of-100": (partial(normal, 100, 1, 0, 1.7), [200]),
}


def pvalues(A, B):
    X, sample = np.vstack([A, B]), np.repeat(["A", "B"], len(A))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    single = partial(hsic_test, X, sample, null="pearson3", serial=False)
    sigma = single().sigma_x
    return [mmd_test(A, B).pvalue, *(single(sigma * multiple).pvalue for multiple in MULTIPLES)]


def power(draws, *names):
    print_head("change", "n", "mmd_test", "best bandwidth")
    for name in names or CHANGES:
        draw, sizes = CHANGES[name]
        for n in sizes:
            rng = np.random.default_rng(n)
            found = [pvalues(draw(rng, n, False), draw(rng, n, True)) for _ in range(int(draws))]
            ours, *singles = np.mean(np.less_equal(found, 0.05), axis=0)
            print_row(name, f"{n:,}", f"{ours:.2f}", f"{max(singles):.2f}")


if __name__ == "__main__":
    power(*sys.argv[1:])
