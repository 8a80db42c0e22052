"""The level and power of conditional tests, as the tables of docs/methods/conditional.md.

    python bench/studies/conditional.py level N DRAWS TEST [FAMILY ...]
    python bench/studies/conditional.py noiseless N DRAWS TEST [FAMILY ...]
    python bench/studies/conditional.py power N DRAWS TEST [MODEL ...]
    python bench/studies/conditional.py shuffled DRAWS [TABLE.tsv ...]

TEST is fasthsic, kci or rcit; the last two need causal-learn. Power is read at the threshold
where the test rejects 5% of the same model's draws without the effect.
"""

import sys
from functools import partial

import numpy as np
from conditional_families import FAMILIES, confounded
from conditional_models import WITH_EFFECT

COLUMNS = (1, 3, 5)


def load(test):
    if test == "fasthsic":
        from fasthsic import conditional_hsic_test

        return lambda x, y, Z: conditional_hsic_test(x, y, Z, serial=False).pvalue
    from causallearn.utils.KCI.KCI import KCI_CInd
    from causallearn.utils.RCIT.RCIT import RCIT

    peer = {"kci": KCI_CInd, "rcit": RCIT}[test]
    np.random.seed(0)  # RCIT draws from the global generator
    return lambda x, y, Z: peer().compute_pvalue(x[:, None], y[:, None], Z)[0]


def print_rows(models, names, percentage):
    for model in models:
        if not names or model.__name__ in names:
            cells = " / ".join(f"{100 * percentage(model, d):.0f}" for d in COLUMNS)
            print(f"| {model.__name__} | {cells} |", flush=True)


def level(n, draws, test, *names):
    n, run = int(n), load(test)

    def rejected(family, d):
        generators = (np.random.default_rng([seed, n, d]) for seed in range(int(draws)))
        return np.mean([run(*confounded(family, rng, n, d)) <= 0.05 for rng in generators])

    print_rows(FAMILIES, names, rejected)


def noiseless(n, draws, test, *names):
    """As `level`, where X and Y are two functions of Z with no noise at all."""
    n, run = int(n), load(test)

    def pvalue(family, d, seed):
        Z, effect = family(np.random.default_rng([seed, n, d]), n, d)
        effect = effect / (effect.std() or 1)
        return run(effect, np.tanh(effect) + 0.3 * Z[:, 0] / Z[:, 0].std(), Z)

    def rejected(family, d):
        return np.mean([pvalue(family, d, seed) <= 0.05 for seed in range(int(draws))])

    print_rows(FAMILIES, names, rejected)


def power(n, draws, test, *names):
    n, run = int(n), load(test)

    def pvalues(model):
        return np.array([run(*model(np.random.default_rng(seed))) for seed in range(int(draws))])

    def found(model, d):
        threshold = np.quantile(pvalues(partial(model, n=n, d=d)), 0.05)
        return np.mean(pvalues(partial(model, n=n, d=d, effect=np.sqrt(300 / n))) < threshold)

    print_rows(WITH_EFFECT, names, found)


def shuffled_within(rng, table, columns):
    """Random columns as X, Y and Z, on the rows whose Z repeats, with Y shuffled within each Z."""
    x, y, *Z = table[:, rng.choice(table.shape[1], 2 + columns, replace=False)].T
    _, codes, counts = np.unique(np.transpose(Z), axis=0, return_inverse=True, return_counts=True)
    y[np.argsort(codes, kind="stable")] = y[np.lexsort([rng.random(len(y)), codes])]
    rows = counts[codes] > 1
    return x[rows], y[rows], np.transpose(Z)[rows]


def shuffled(draws, *paths):
    from sklearn import datasets

    tables = {path: np.loadtxt(path, skiprows=1) for path in paths}
    for name in ("diabetes", "wine", "iris", "breast_cancer", "digits"):
        tables[name] = getattr(datasets, f"load_{name}")().data
    run, rng = load("fasthsic"), np.random.default_rng(0)
    for name, table in tables.items():
        samples = (shuffled_within(rng, table, 1 + draw % 2) for draw in range(int(draws)))
        rejected = [run(*sample) <= 0.05 for sample in samples if len(sample[0]) >= 30]
        print(f"| {name} | {100 * np.mean(rejected):.1f} of {len(rejected)} |", flush=True)


if __name__ == "__main__":
    studies = {"level": level, "noiseless": noiseless, "power": power, "shuffled": shuffled}
    studies[sys.argv[1]](*sys.argv[2:])
