"""The one rule that picks a null, for one test on numbers or for many on arrays.

In order of precedence: all outcomes are listed, where they can be and a curve would not be trusted;
permutations are counted, where the null is rough and they can reach the p-value; and otherwise the
tail is analytic.
"""

import math

import numpy as np

from fasthsic._nulls.distributions import LOG_FAR, Flags, Numbers

NAMES = ("pearson3", "spectral", "permutation", "exact")
PEARSON3, SPECTRAL, PERMUTATION, EXACT = range(len(NAMES))


def names_of(codes: np.ndarray) -> np.ndarray:
    return np.array(NAMES, object)[codes]


def is_far(log_pearson3: Numbers) -> Flags:
    """Whether a p-value is too small for three moments to give it."""
    return log_pearson3 <= LOG_FAR


def analytic_code(log_pearson3: Numbers) -> np.ndarray:
    return np.where(is_far(log_pearson3), SPECTRAL, PEARSON3)


def within_reach(log_pvalue: Numbers, n_resamples: int) -> Flags:
    """Whether so many permutations could give a p-value as small."""
    return log_pvalue > -math.log1p(n_resamples)


def choose_null(
    log_pearson3: Numbers,
    log_analytic: Numbers,
    rough: Flags,
    listable: Flags,
    n_resamples: int,
    rough_level: float = 1.0,
) -> np.ndarray:
    """The code of the null to report.

    Parameters
    ----------
    log_pearson3 : the log p-value from three moments.
    log_analytic : the far tail's where that `is_far`, and elsewhere the same.
    rough : whether no smooth curve fits the null.
    listable : whether all its outcomes can be listed.
    rough_level : above this p-value Pearson III stands even if rough, to save time on many tests.
    """
    far = is_far(log_pearson3)
    unsafe = rough & (log_pearson3 <= math.log(rough_level))
    exact = listable & (far | unsafe)
    resampled = unsafe & ((log_pearson3 > LOG_FAR) | within_reach(log_analytic, n_resamples))
    return np.where(exact, EXACT, np.where(resampled, PERMUTATION, analytic_code(log_pearson3)))
