"""The two gamma tests in common use, under their own names."""

from numpy.typing import ArrayLike

from fasthsic._input.options import check_choice, check_level
from fasthsic.compat._gamma_conventions import (
    RULES_OF_THUMB,
    critical_value,
    published_test,
)

LINGAM_ROWS = 100


def hsic_test_gamma(X: ArrayLike, Y: ArrayLike, bw_method: str = "mdbs") -> tuple[float, float]:
    """lingam's test of independence: the statistic ``tr(KHLH) / n`` and its gamma p-value.

    The gamma approximation rejects too often at small levels, so prefer `fasthsic.hsic_test`
    unless you need lingam's numbers.

    Parameters
    ----------
    X, Y : array_like of shape (n,) or (n, columns)
        At least six paired samples.
    bw_method : {"mdbs", "scott", "silverman"}
        "mdbs" is ``sqrt(m / 2)`` for the median m of the positive squared distances among the
        first 100 rows, or among all rows if those are equal. The rules of thumb give each column
        a bandwidth of its own.

    Returns
    -------
    statistic, pvalue : float
        0 and 1 if either variable is constant.

    References
    ----------
    Gretton et al. (2008), A kernel statistical test of independence.

    Examples
    --------
    >>> import numpy as np
    >>> from fasthsic.compat import hsic_test_gamma
    >>> x = np.linspace(-1, 1, 50)
    >>> statistic, pvalue = hsic_test_gamma(x, x**2)
    >>> pvalue < 0.001
    True
    """
    check_choice(bw_method, "bw_method", ("mdbs", *RULES_OF_THUMB))
    result = published_test(X, Y, bw_method, LINGAM_ROWS)
    return result.statistic, result.pvalue


def hsic_gam(X: ArrayLike, Y: ArrayLike, alph: float = 0.5) -> tuple[float, float]:
    """The test of amber0309/HSIC: the statistic ``tr(KHLH) / n`` and its threshold.

    Each bandwidth is ``sqrt(m / 2)`` for the median m of all positive squared distances.

    Parameters
    ----------
    X, Y : array_like of shape (n,) or (n, columns)
        At least six paired samples.
    alph : float
        The level of the test. The default is the original's, and rejects half of all true nulls.

    Returns
    -------
    statistic, threshold : float
        Independence is rejected if the statistic is the larger. They are 0 and infinity if either
        variable is constant.

    References
    ----------
    Gretton et al. (2008), A kernel statistical test of independence.

    Examples
    --------
    >>> import numpy as np
    >>> from fasthsic.compat import hsic_gam
    >>> x = np.linspace(-1, 1, 50)
    >>> statistic, threshold = hsic_gam(x, x**2, alph=0.05)
    >>> statistic > threshold
    True
    """
    check_level(alph, "alph")
    result = published_test(X, Y, "mdbs")
    return result.statistic, critical_value(result, alph)
