"""Feature selection at scale: python bench/studies/selection.py [recovery] [scaling] [genotypes]

"genotypes" writes a file of 10 GB to the temporary folder, and needs the memory to cache it.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import fasthsic

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.compat import selection_problem
from benchmarks.selection import genotypes
from harness import best_seconds


def allocated(call, *data):
    """The peak of what a call allocates, the core's scratch space included."""
    tracemalloc.start()
    result = call(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def recovery():
    print(
        "| n | d | runs | estimator | true features found | time a run |\n|---|---|---|---|---|---|"
    )
    for n, d, runs, options in [
        (1_000, 2_500, 20, {}),
        (1_000, 2_500, 20, {"block_size": 20}),
        (10_000, 10_000, 3, {}),
    ]:
        found = seconds = 0
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            X = rng.standard_normal((n, d))
            links = rng.choice([np.square, np.sin, np.cos], 20)
            y = sum(link(X[:, k]) for k, link in enumerate(links))
            start = time.perf_counter()
            found += np.sum(fasthsic.hsic_lasso(X, y, 20, **options).selected < 20)
            seconds += time.perf_counter() - start
        name = "blocks of 20" if options else "full kernel"
        share, seconds = found / 20 / runs, seconds / runs
        print(f"| {n:,} | {d:,} | {runs} | {name} | {share:.0%} | {seconds:.2g} s |")


def scaling():
    print("| n | d | time | memory allocated |\n|---|---|---|---|")
    for n, d in [
        (1_000, 1_000),
        (10_000, 1_000),
        (100_000, 1_000),
        (1_000, 10_000),
        (1_000, 100_000),
    ]:
        data = selection_problem(n, d)
        seconds, peak = (
            best_seconds(fasthsic.hsic_lasso, data),
            allocated(fasthsic.hsic_lasso, *data)[1],
        )
        print(f"| {n:,} | {d:,} | {1e3 * seconds:,.0f} ms | {peak / 1e6:,.0f} MB |")


def million_genotypes(n=10_000, d=1_000_000):
    rng = np.random.default_rng(0)
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(n // 10):
            file.write(genotypes(rng, (10, d)))
        file.flush()
        X = np.memmap(file.name, np.int8, "r", shape=(n, d))
        planted = rng.choice(d, 20, replace=False)
        effects = X[:, planted] / X[:, planted].std(axis=0)
        y = effects.sum(axis=1) + 2 * rng.normal(size=n)
        start = time.perf_counter()
        result, peak = allocated(fasthsic.hsic_lasso, X, y, 20)
        seconds = time.perf_counter() - start
    products = 100 * best_seconds(np.matmul, tuple(rng.normal(size=(2, 2_500, 2_500))))
    print(f"{len(set(result.selected) & set(planted))} of 20 planted features found")
    print(f"{seconds:.1f} s, allocating {peak / 1e6:,.0f} MB")
    print(f"100 products of 2,500 x 2,500 matrices: {products:.1f} s")


if __name__ == "__main__":
    studies = {"recovery": recovery, "scaling": scaling, "genotypes": million_genotypes}
    for study in sys.argv[1:] or studies:
        studies[study]()
