"""Level and power of hsic_test: python bench/studies/independence.py level|beside|power

level: the default's rejection rate over the level. beside: the same for the gamma test and hyppo,
with the plot in the docs. power: rejection rates at 0.05. The last two need hyppo.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from fasthsic import hsic_test
from fasthsic._gram.centred_pair import centre_pair
from fasthsic._gram.kernel import make_kernel
from fasthsic._input.tables import read_table
from fasthsic._methods.independence.pairwise import PairTest
from fasthsic._nulls.resampling import Resampling

LEVELS = np.array([0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001])
SHOWN = [1, -1]
DATA = {
    "normal": lambda rng, n: rng.normal(size=(n, 1)),
    "log-normal": lambda rng, n: rng.lognormal(size=(n, 1)),
    "Cauchy": lambda rng, n: rng.standard_cauchy((n, 1)),
    "5 columns": lambda rng, n: rng.normal(size=(n, 5)),
    "500 columns": lambda rng, n: rng.normal(size=(n, 500)),
    "binary": lambda rng, n: rng.integers(0, 2, (n, 1)).astype(float),
    "90% zeros": lambda rng, n: rng.lognormal(size=(n, 1)) * (rng.random((n, 1)) < 0.1),
}


def ours(null):
    return lambda X, Y: hsic_test(X, Y, null=null, rng=None if null == "auto" else 1).pvalue


def hyppo(X, Y):
    from hyppo.independence import Hsic

    with warnings.catch_warnings(action="ignore"):
        try:
            return Hsic().test(X, Y).pvalue
        except ValueError:  # it refuses a constant variable
            return 1.0


def rates(pvalues):
    return (np.asarray(pvalues)[:, None] <= LEVELS).mean(axis=0)


def shuffled_pvalues(X, Y, rng):
    """The default's p-values on shuffles of Y.

    Shuffling leaves an analytic null as it is, so there one curve serves many permuted statistics.
    """
    if hsic_test(X, Y).null in ("pearson3", "spectral"):
        test = PairTest(
            centre_pair(*(make_kernel(read_table(V, "V"), fitting=True) for V in (X, Y)))
        )
        if not test.is_rough():
            permuted = test.permuted(Resampling(1000, int(rng.integers(2**62)), stop_level=None))
            curve = test.moments.far_tail(test.spectral(), rough=False)
            return np.exp(curve.log_tail(permuted.distribution.statistics))
    return [hsic_test(X, rng.permutation(Y)).pvalue for _ in range(300)]


def default_ratios(draw, n):
    rng, samples = np.random.default_rng(n), 100 if n < 1000 else 30
    each = [rates(shuffled_pvalues(draw(rng, n), draw(rng, n), rng)) for _ in range(samples)]
    return np.mean(each, axis=0) / LEVELS


def plain_ratios(test, draws, draw, n):
    rng = np.random.default_rng(0)
    return rates([test(draw(rng, n), draw(rng, n)) for _ in range(draws)]) / LEVELS


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def both_levels(ratios):
    return "{:.2f} / {:.1f}".format(*ratios[SHOWN])


def level():
    sizes = (30, 100, 1000)
    print_head("X and Y", *(f"n = {n:,}" for n in sizes))
    for name, draw in DATA.items():
        print_row(name, *(both_levels(default_ratios(draw, n)) for n in sizes))


def beside():
    from matplotlib.figure import Figure

    tests = {
        "default": default_ratios,
        "gamma": partial(plain_ratios, ours("gamma"), 5000),
        "hyppo": partial(plain_ratios, hyppo, 2000),
    }
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    names = ["normal", "log-normal", "500 columns", "90% zeros"]
    panels = dict(zip(names, figure.subplots(1, len(names), sharey=True), strict=True))
    print_head("X and Y", *tests)
    for name, panel in panels.items():
        ratios = {test: measure(DATA[name], 100) for test, measure in tests.items()}
        print_row(name, *map(both_levels, ratios.values()))
        panel.axhline(1, color="0.6", linewidth=1)
        for (test, values), marker in zip(ratios.items(), "os^", strict=True):
            panel.semilogx(LEVELS, values, marker=marker, markersize=4, label=test)
        panel.set(title=name, xlabel="level", xlim=(0.14, 0.0007), ylim=(-0.3, 7))
    panels["normal"].set_ylabel("rejection rate / level")
    panels["normal"].legend(frameon=False)
    figure.savefig(Path(__file__).parents[2] / "docs/images/independence-level.png", dpi=110)


def noisy(signal, columns=1, units=1.0):
    def model(rng, n):
        X = rng.normal(size=(n, columns))
        return X * units, signal(X[:, :1], rng.normal(size=(n, 1)))

    return model


def with_zeros(share):
    def model(rng, n):
        x = np.abs(rng.normal(size=(n, 1))) * (rng.random((n, 1)) > share)
        variance = 1 - share - 2 / np.pi * (1 - share) ** 2
        return x, 0.35 * x / np.sqrt(variance) + rng.normal(size=(n, 1))

    return model


def wide(rng, n):
    X = rng.normal(size=(n, 500))
    return X, 0.18 * X + rng.normal(size=X.shape)


MODELS = {
    "line": noisy(lambda x, noise: 0.3 * x + noise),
    "parabola": noisy(lambda x, noise: 0.3 * x**2 + noise),
    "spread": noisy(lambda x, noise: np.exp(0.4 * x) * noise),
    "one of 5 columns": noisy(lambda x, noise: 0.5 * x + noise, 5),
    "the same, another column times 10,000": noisy(
        lambda x, noise: 0.5 * x + noise, 5, np.array([1, 1, 1, 1, 1e4])
    ),
    "500 columns": wide,
    **{f"line, {share}% zeros": with_zeros(share / 100) for share in range(50, 100, 10)},
}


def power(draws=1000):
    tests = {"default": ours("auto"), **{n: ours(n) for n in ("permutation", "gamma")}}
    tests["hyppo"] = hyppo
    print_head("Y depends on X through", *tests)
    for name, model in MODELS.items():
        samples = (model(np.random.default_rng(seed), 100) for seed in range(draws))
        rejected = np.mean([[test(*s) <= 0.05 for test in tests.values()] for s in samples], axis=0)
        print_row(name, *(f"{rate:.3f}" for rate in rejected))


if __name__ == "__main__":
    {"level": level, "beside": beside, "power": power}[sys.argv[1]]()
