"""Level and power of conditional tests: python bench/studies/conditional.py N DRAWS TEST...

TEST is fasthsic, kci or rcit; the last two need causal-learn. Power is read at the threshold
where the test rejects 5% of the same model's draws without the effect.
"""

import sys
from functools import cache

import numpy as np
from conditional_models import CONFOUNDED, WITH_EFFECT

COLUMNS = (1, 3, 5)


def load(test):
    if test == "fasthsic":
        from fasthsic import conditional_hsic_test

        return lambda x, y, Z: conditional_hsic_test(x, y, Z).pvalue
    from causallearn.utils.KCI.KCI import KCI_CInd
    from causallearn.utils.RCIT.RCIT import RCIT

    peer = {"kci": KCI_CInd, "rcit": RCIT}[test]
    return lambda x, y, Z: peer().compute_pvalue(x[:, None], y[:, None], Z)[0]


@cache
def pvalues(test, draws, model, *settings):
    np.random.seed(0)  # RCIT draws from the global generator
    run = load(test)
    samples = (model(np.random.default_rng(seed), *settings) for seed in range(draws))
    return np.array([run(*sample) for sample in samples])


def level(test, draws, model, n, d):
    return np.mean(pvalues(test, draws, model, n, d) <= 0.05)


def power(test, draws, model, n, d):
    threshold = np.quantile(pvalues(test, draws, model, n, d), 0.05)
    return np.mean(pvalues(test, draws, model, n, d, np.sqrt(300 / n)) < threshold)


def main(n, draws, tests):
    print(f"n = {n}, {draws} draws, with {COLUMNS} conditioning columns")
    for test in tests:
        for measure, models in ((level, CONFOUNDED), (power, WITH_EFFECT)):
            for model in models:
                rates = " ".join(f"{measure(test, draws, model, n, d):.3f}" for d in COLUMNS)
                print(f"{test:9}{measure.__name__} {model.__name__:15}{rates}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
