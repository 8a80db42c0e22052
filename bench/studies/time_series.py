"""tigramite's PCMCI on nonlinear series: python bench/studies/time_series.py SEEDS TEST...

SEEDS is a range such as 0:10. TEST is fasthsic, parcorr or cmiknn. Times are CPU seconds.
"""

import sys
import time

import numpy as np
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.cmiknn import CMIknn
from tigramite.independence_tests.parcorr import ParCorr
from tigramite.pcmci import PCMCI

from fasthsic.compat import TigramiteTest

SERIES, POINTS, LAGS, LINKS = 9, 280, 2, 12
WARM_UP = 100
LEVEL = 0.01
SHUFFLES = 20  # with a normal curve fitted to them; CMIknn's default is to count among 500
TESTS = {
    "fasthsic": TigramiteTest,
    "parcorr": ParCorr,
    "cmiknn": lambda: CMIknn(sig_samples=SHUFFLES, null_fit="normal", workers=1),
}
EFFECTS = [np.tanh, np.sin, np.cos, lambda x: np.minimum(np.abs(x), 3) - 1]  # bounded, so stable


def simulate(rng):
    """The series, each with a memory of its own, and a mask [cause, effect, lag] of the links."""
    truth = np.zeros((SERIES, SERIES, LAGS + 1), bool)
    links = []
    for k, pair in enumerate(rng.permutation(np.argwhere(~np.eye(SERIES, dtype=bool)))[:LINKS]):
        lag = rng.integers(1, LAGS + 1)
        truth[(*pair, lag)] = True
        weight = rng.choice([-1, 1]) * rng.uniform(0.6, 1.2)
        links.append((*pair, lag, weight, EFFECTS[k % len(EFFECTS)]))
    memory = rng.uniform(0.2, 0.6, SERIES)
    values = rng.normal(size=(WARM_UP + POINTS, SERIES))
    for t in range(LAGS, len(values)):
        values[t] += memory * values[t - 1]
        for cause, effect, lag, weight, function in links:
            values[t, effect] += weight * function(values[t - lag, cause])
    return values[WARM_UP:], truth


def main(seeds, tests):
    between = ~np.eye(SERIES, dtype=bool)[:, :, None] & (np.arange(LAGS + 1) > 0)
    for name in tests:
        rows = []
        for seed in seeds:
            values, truth = simulate(np.random.default_rng(seed))
            start = time.process_time()
            search = PCMCI(DataFrame(values), TESTS[name]())
            found = search.run_pcmci(tau_min=1, tau_max=LAGS, pc_alpha=0.05)["p_matrix"] <= LEVEL
            seconds = time.process_time() - start
            rows.append([(truth & ~found).sum(), (between & found & ~truth).sum(), seconds])
            print(f"{name} seed {seed}:", describe(*rows[-1]), flush=True)
        print(f"{name}, on average:", describe(*np.mean(rows, axis=0)))


def describe(missed, false, seconds):
    absent = SERIES * (SERIES - 1) * LAGS - LINKS
    return f"{missed:.1f} of {LINKS} missed, {false:.1f} of {absent} false, {seconds:.2f} s"


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1].split(":"))), sys.argv[2:])
