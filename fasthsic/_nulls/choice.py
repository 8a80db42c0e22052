"""The one rule that picks a null, for one test on numbers or for many on arrays."""

import math

import numpy as np

from fasthsic._nulls.distributions import LOG_FAR, Flags, Numbers

# In rising order of precedence. Each code has the bits of those before it, so `|` picks the last.
PEARSON3, SPECTRAL, PERMUTATION, EXACT = 0b0, 0b1, 0b11, 0b111


def names_of(codes: np.ndarray) -> np.ndarray:
    names = np.empty(EXACT + 1, object)
    names[[PEARSON3, SPECTRAL, PERMUTATION, EXACT]] = "pearson3", "spectral", "permutation", "exact"
    return names[codes]


def is_far(log_pearson3: Numbers) -> Flags:
    """Whether a p-value is too small for three moments to give it."""
    return log_pearson3 <= LOG_FAR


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
) -> int | np.ndarray:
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
    return SPECTRAL * far | PERMUTATION * resampled | EXACT * exact
