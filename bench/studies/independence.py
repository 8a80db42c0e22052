"""Level and power of hsic_test: python bench/studies/independence.py level|beside|power|shapes

level: the default's rejection rate over the level. beside: the same for the gamma test and hyppo,
with the plot in the docs. power: rejection rates at 0.05. shapes: those on hyppo's simulations,
beside other measures. The last three need hyppo.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from fasthsic import hsic_test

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


def ours(**options):
    return lambda X, Y: hsic_test(X, Y, serial=False, **options).pvalue


def hyppo(X, Y):
    from hyppo.independence import Hsic

    with warnings.catch_warnings(action="ignore"):
        try:
            return Hsic().test(X, Y).pvalue
        except ValueError:  # it refuses a constant variable
            return 1.0


def rates(pvalues):
    return (np.asarray(pvalues)[:, None] <= LEVELS).mean(axis=0)


def ratios_of(test, draws, draw, n):
    rng = np.random.default_rng(n)
    return rates([test(draw(rng, n), draw(rng, n)) for _ in range(draws)]) / LEVELS


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def both_levels(ratios):
    return "{:.2f} / {:.1f}".format(*ratios[SHOWN])


def level():
    draws = {30: 20_000, 100: 20_000, 1000: 6000}
    print_head("X and Y", *(f"n = {n:,}" for n in draws))
    for name, draw in DATA.items():
        share = 4 if name == "500 columns" else 1
        cells = (ratios_of(ours(), count // share, draw, n) for n, count in draws.items())
        print_row(name, *map(both_levels, cells))


def beside():
    from matplotlib.figure import Figure

    tests = {
        "default": partial(ratios_of, ours(), 5000),
        "gamma": partial(ratios_of, ours(null="gamma"), 5000),
        "hyppo": partial(ratios_of, hyppo, 2000),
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
    "sine": noisy(lambda x, noise: np.sin(5 * x) + noise),
    "one of 5 columns": noisy(lambda x, noise: 0.5 * x + noise, 5),
    "the same, another column times 10,000": noisy(
        lambda x, noise: 0.5 * x + noise, 5, np.array([1, 1, 1, 1, 1e4])
    ),
    "500 columns": wide,
    **{f"line, {share}% zeros": with_zeros(share / 100) for share in (50, 70, 90)},
}


def power(draws=500):
    tests = {"default": ours(), "one bandwidth": ours(multiscale=False), "hyppo": hyppo}
    print_head("Y depends on X through", *tests)
    for name, model in MODELS.items():
        samples = (model(np.random.default_rng(seed), 100) for seed in range(draws))
        rejected = np.mean([[test(*s) <= 0.05 for test in tests.values()] for s in samples], axis=0)
        print_row(name, *(f"{rate:.2f}" for rate in rejected))


def chatterjee(X, Y):
    ranks = np.argsort(np.argsort(Y[np.argsort(X[:, 0]), 0]))
    return 1 - 3 * np.abs(np.diff(ranks)).sum() / (len(X) ** 2 - 1)


def shapes(draws=200):
    """A measure rejects where it is among the top 5% of its values on the shuffled data sets."""
    from hyppo.independence import MGC, Dcorr
    from hyppo.tools import SIMULATIONS

    tests = {"default": ours(), "one bandwidth": ours(multiscale=False)}
    measures = {"MGC": MGC().statistic, "dCor": Dcorr().statistic, "Chatterjee's xi": chatterjee}
    noiseless = ("multiplicative_noise", "multimodal_independence")  # these have no such option
    print_head("columns", *tests, *measures)
    warnings.simplefilter("ignore")
    for columns in (1, 10):
        powers = []
        for seed, (name, simulate) in enumerate(SIMULATIONS.items()):
            np.random.seed(1000 + seed)
            noise = {} if name in noiseless else {"noise": columns == 1}
            samples = [simulate(100, columns, **noise) for _ in range(draws)]
            rng = np.random.default_rng(seed)
            row = [np.mean([test(*s) <= 0.05 for s in samples]) for test in tests.values()]
            for measure in list(measures.values())[: 3 if columns == 1 else 2]:
                null = [measure(X, rng.permutation(Y)) for X, Y in samples]
                row.append(np.mean([measure(*s) for s in samples] > np.quantile(null, 0.95)))
            powers.append(row)
        print_row(str(columns), *(f"{power:.3f}" for power in np.mean(powers, axis=0)))


if __name__ == "__main__":
    {"level": level, "beside": beside, "power": power, "shapes": shapes}[sys.argv[1]]()
