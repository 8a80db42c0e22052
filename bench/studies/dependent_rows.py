"""Level and power with serial= and groups=: python bench/studies/dependent_rows.py"""

import warnings

import numpy as np
from independence import MODELS, print_head, print_row
from scipy.signal import lfilter

from fasthsic import conditional_hsic_test, hsic_test

SUBJECTS = np.repeat(np.arange(40), 5)


def series(coefficient, n):
    def draw(rng):
        noise = rng.normal(size=(3, n + 200)) * (1 - coefficient**2) ** 0.5
        return lfilter([1], [1, -coefficient], noise)[:, 200:]

    return draw, {"serial": True}


def repeated(share):
    def draw(rng):
        own = rng.normal(size=(3, 40))[:, SUBJECTS]
        return share**0.5 * own + (1 - share) ** 0.5 * rng.normal(size=(3, 200))

    return draw, {"groups": SUBJECTS}


NULLS = {
    **{f"AR(1) of {c}, n = {n:,}": series(c, n) for n in (200, 1000) for c in (0, 0.5, 0.8, 0.95)},
    **{f"40 subjects 5 times, correlation {share}": repeated(share) for share in (0, 0.5, 0.9)},
}


def outcomes(x, y, z, option):
    with warnings.catch_warnings(record=True, action="always") as warned:
        rejects = hsic_test(x, y).pvalue <= 0.05
    given = np.sin(z) + x, z**2 + y, z
    return [
        rejects,
        bool(warned),
        hsic_test(x, y, **option).pvalue <= 0.05,
        conditional_hsic_test(*given, **option).pvalue <= 0.05,
    ]


def level(draws=1000):
    print_head("X and Y", "default", "it warns", "with the option", "conditional, with it")
    for seed, (name, (draw, option)) in enumerate(NULLS.items(), 100):
        rng = np.random.default_rng(seed)
        rates = np.mean([outcomes(*draw(rng), option) for _ in range(draws)], axis=0)
        print_row(name, *(f"{rate:.1%}" for rate in rates))


def power(draws=300):
    options = {"default": {"serial": False}, "serial": {"serial": True}}
    options["groups of 2"] = {"groups": np.arange(100) // 2}
    print_head("independent rows", *options)
    for name in ("line", "parabola", "spread", "sine", "one of 5 columns"):
        samples = [MODELS[name](np.random.default_rng(seed), 100) for seed in range(draws)]
        found = ([hsic_test(*s, **o).pvalue <= 0.05 for s in samples] for o in options.values())
        print_row(name, *(f"{np.mean(each):.2f}" for each in found))


if __name__ == "__main__":
    power()
    level()
