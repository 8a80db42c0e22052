"""Many conditional tests for the price of a few: k regressions on one Z serve k (k - 1) / 2."""

from functools import cache
from itertools import combinations

import numpy as np

from fasthsic._input.tables import read_table
from fasthsic._methods.independence.residual_products import checked_test
from fasthsic._methods.independence.residuals import Regression, read_given
from fasthsic._system.threads import serial_blas

VARIABLES = 10


@serial_blas
def pair_pvalues(*arguments):
    """Those of `conditional_hsic_test` for each two arguments, given the last one."""
    given = read_given(read_table(arguments[-1], "Z"))
    fits = [
        cache(Regression(read_table(v, "X"), given.conditions).residuals) for v in arguments[:-1]
    ]

    def pvalue(x, y):
        return checked_test(lambda stage: [x(stage), y(stage)], given).result.pvalue

    return [pvalue(*pair) for pair in combinations(fits, 2)]


def assert_level(sample):
    """For `sample(rng, count)`, which draws so many independent variables given Z, and then Z.

    Of 180 independent tests, a level of 5% passes with a chance of 0.998, and one of 15% of 0.03.
    """
    samples = (sample(np.random.default_rng(seed), VARIABLES) for seed in range(4))
    pvalues = np.ravel([pair_pvalues(*arguments) for arguments in samples])
    assert np.count_nonzero(pvalues < 0.05) <= 18
    assert 0.4 < pvalues.mean() < 0.7
