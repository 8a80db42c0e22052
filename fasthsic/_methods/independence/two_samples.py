"""The test that two samples come from one distribution."""

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.stacking import read_stacked
from fasthsic._input.tables import Table
from fasthsic._methods.independence.pairwise import pair_test
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.independence.row_order import Rows
from fasthsic._system.threads import serial_blas


@serial_blas
def mmd_test(A: ArrayLike, B: ArrayLike, *, nan_policy: str = "raise") -> HSICTestResult:
    """Test whether two samples come from the same distribution, as after a drift.

    This is `hsic_test` between the pooled rows and the sample that each came from. Its statistic is
    then the maximum mean discrepancy, squared, up to a factor and a term that fades with n.

    Parameters
    ----------
    A, B : array_like of shape (rows,) or (rows, columns)
        Independent rows, at least two in each and not necessarily as many: numbers, class labels,
        or a data frame of both. Columns are matched by name if both have names, else by position.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows that have a missing cell: NaN, None, NA or a mask.

    Returns
    -------
    HSICTestResult
        `sigma_x` is the bandwidth at which the samples differ most clearly, on the scale of the
        pooled, standardised columns.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schoelkopf and Smola (2012), A kernel two-sample test.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> rng = np.random.default_rng(0)
    >>> before, after = rng.normal(size=(300, 3)), rng.normal(size=(200, 3))
    >>> fasthsic.mmd_test(before, after).pvalue > 0.05
    True
    >>> fasthsic.mmd_test(before, after * [1, 1, 2]).pvalue < 1e-4
    True
    """
    pooled, count = read_stacked(A, B, nan_policy)
    codes = (np.arange(len(pooled)) >= count).astype(np.intp)[:, None]
    return pair_test((pooled, Table("the sample", pooled.numbers[:, :0], codes)), Rows())
