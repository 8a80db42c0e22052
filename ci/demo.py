"""Measure dependence and select features on simulated data, where the truth is known."""

import time

import numpy as np

import fasthsic


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure_dependence(rng, n=100_000):
    x, noise = rng.uniform(-1, 1, n), 0.1 * rng.normal(size=n)
    relations = {
        "independent": noise,
        "line": x + noise,
        "parabola": x**2 + noise,
        "circle": rng.choice([-1, 1], n) * np.sqrt(1 - x**2) + noise,
        "fan": x * noise,
    }
    print(f"\nDependence between two variables, exactly, on {n:,} rows\n")
    print(f"{'relation':<12} {'correlation':>11} {'NHSIC':>8} {'time':>9}")
    for name, y in relations.items():
        value, seconds = timed(fasthsic.nhsic, x, y)
        print(f"{name:<12} {np.corrcoef(x, y)[0, 1]:>11.3f} {value:>8.4f} {1e3 * seconds:>6.0f} ms")


def select_features(rng, n=1_000, columns=5_000):
    X = rng.normal(size=(n, columns))
    truth = [12, 345, 678, 2024, 3000, 4321]
    a, b, c, d, e, f = X[:, truth].T
    y = 2 * np.sin(2 * a) + b**2 + np.abs(c) + d / 2 + np.sign(e * f) + 0.3 * rng.normal(size=n)
    print(f"\nSelecting among {columns:,} features on {n:,} rows, without being told how many")
    print(f"y depends on columns {truth}; the last two matter only together\n")
    result, seconds = timed(fasthsic.hsic_select, X, y)
    found = len(set(truth) & set(result.selected))
    others = len(result.selected) - found
    print(
        f"{result}\n\nFound {found} of the {len(truth)}, and {others} others, in {seconds:.1f} s."
    )
    return found == len(truth)


fasthsic.show_config()
generator = np.random.default_rng(0)
measure_dependence(generator)
raise SystemExit(not select_features(generator))
