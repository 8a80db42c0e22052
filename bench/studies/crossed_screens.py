"""Level, power and time of hsic_screen over random designs: see designs.py.

Run `python bench/studies/crossed_screens.py [--designs 300] [--seed 0] [--most-rows 100000]`.
`--censored` gives every design censored times, and `--grouped` groups of rows.
`--save FILE` keeps the outcomes, and `--beside FILE` compares with those of another version.
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from designs import PLANTED, Design, draw, random_design

import fasthsic

LEVELS = 0.05, 0.001
POWER_LEVEL = 0.001
CELLS_A_DESIGN = 1_500_000  # of X, in all its draws, unless the least draws and columns need more


class Outcome(NamedTuple):
    tests: int
    rate: float  # of rejection at 0.05
    error: float  # its standard error, from the draws, since the columns of one share their y
    far_rate: float  # at 0.001
    power: float
    cell_ns: float


def measure(design, rng, cells=CELLS_A_DESIGN):
    draws = int(np.clip(cells / design.n / 150, 3, 12))
    nulls = int(np.clip(cells / design.n / draws, 30, 300))
    pvalues, seconds = [], 0.0
    while len(pvalues) < draws:
        X, y, options = draw(rng, design, nulls)
        start = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                pvalues.append(fasthsic.hsic_screen(X, y, **options).pvalue)
        except ValueError as error:  # in few rows, they may
            if "the covariates determine y" not in str(error):
                raise
        seconds += time.perf_counter() - start
    planted, others = np.hsplit(np.array(pvalues), [PLANTED])
    rates, far_rates = ((others < level).mean(axis=1) for level in LEVELS)
    error = max(rates.std(ddof=1) / draws**0.5, (rates.mean() / others.size) ** 0.5)
    cell_ns = 1e9 * seconds / (design.n * np.size(pvalues))
    power = (planted < POWER_LEVEL).mean()
    return Outcome(others.size, rates.mean(), error, far_rates.mean(), power, cell_ns)


def run(count, seed, most_rows, cells=CELLS_A_DESIGN, **kinds):
    """Each design with its outcome."""
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        design = random_design(rng, most_rows, **kinds)
        yield design, measure(design, rng, cells)


def summarise(name, outcomes):
    if outcomes:
        _, rates, _, far_rates, powers, times = np.transpose(outcomes)
        cells = rates.mean() / LEVELS[0], far_rates.mean() / LEVELS[1], powers.mean()
        figures = " | ".join(f"{cell:.2f}" for cell in cells)
        print(f"| {name} | {len(outcomes)} | {figures} | {np.median(times):.0f} |")


def report(found):
    print("| designs | count | rate / 0.05 | rate / 0.001 | power | ns a cell |")
    summarise("with covariates", [o for d, o in found if d.covariates != "none"])
    for field in Design._fields[1:]:
        for kind in sorted({getattr(d, field) for d, _ in found}):
            summarise(f"{field}: {kind}", [o for d, o in found if getattr(d, field) == kind])
    for least, most in (20, 99), (100, 999), (1000, 9999), (10_000, 100_000):
        summarise(f"n: {least:,} to {most:,}", [o for d, o in found if least <= d.n <= most])
    surely = sum(outcome.rate - 2 * outcome.error > 0.15 for _, outcome in found)
    print(f"\nSurely above 15% at 0.05: {surely}. The worst designs:\n")
    print("| n | columns | target | covariates | gaps | store | at 0.05 | at 0.001 | ns a cell |")
    for key, count in ("rate", 6), ("far_rate", 6), ("cell_ns", 2):
        for design, o in sorted(found, key=lambda pair: -getattr(pair[1], key))[:count]:
            rates = f"{o.rate:.3f} +- {o.error:.3f} | {o.far_rate:.4f}"
            print(f"| {design} | {rates} | {o.cell_ns:.0f} |")


def compare(found, others):
    """Power, on the designs in which the other version holds its level."""
    pairs = [
        (d, o, other) for (d, o), other in zip(found, others, strict=False) if other.rate < 0.07
    ]
    print("\n| designs | count | power | the other's |")
    for name, chosen in [
        ("without covariates", lambda d: d.covariates == "none"),
        ("with covariates", lambda d: d.covariates != "none"),
        ("skewed columns", lambda d: d.column == "skewed"),
    ]:
        powers = [(o.power, other.power) for d, o, other in pairs if chosen(d)]
        print(f"| {name} | {len(powers)} |", *(f"{p:.3f} |" for p in np.mean(powers, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--most-rows", type=int, default=100_000)
    parser.add_argument("--censored", action="store_true")
    parser.add_argument("--grouped", action="store_true")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--beside", type=Path)
    asked = parser.parse_args()
    kinds = {"censored": asked.censored, "grouped": asked.grouped}
    found = list(run(asked.designs, asked.seed, asked.most_rows, **kinds))
    report(found)
    if asked.save:
        asked.save.write_text(json.dumps([outcome for _, outcome in found]))
    if asked.beside:
        compare(found, [Outcome(*fields) for fields in json.loads(asked.beside.read_text())])
