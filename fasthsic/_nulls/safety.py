"""When an analytic null can be trusted, and how far out. Takes numbers, or arrays of them.

The constants come from permutation nulls and exact tables of continuous, sparse and few-valued
variables; bench/studies/independence.py measures the outcome.
"""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from fasthsic._gram.centred_pair import Powers

LEAST_EFFECTIVE_ROWS = 4
LEAST_EFFECTIVE_ROWS_TWO_BY_TWO = 400
MOST_COUNTED_VALUES = 10  # with more, the first limit is the stricter one
TRUSTED_DEPTH = 3

# NumPy's functions take ten times as long on one number.
_Floats = SimpleNamespace(minimum=min, maximum=max, log1p=math.log1p)


def effective_rows(n: int, x: Powers, y: Powers) -> Any:
    """n over the geometric mean of the kurtoses of A's and of B's entries.

    It is about n for two balanced binary variables, and for two sparse binary ones it is the
    expected number of rows in which both are 1.
    """
    return x.squares / x.fourths**0.5 * y.squares / y.fourths**0.5 / (n - 1)


def nearly_two_valued(n: int, powers: Powers) -> Any:
    """Whether a kernel sees just two clusters, however many values they hold.

    Then A is about ff' for one feature f, whose kurtosis is the least that its skewness allows.
    """
    scale = (n * (n - 1) / powers.squares) ** 0.5 / powers.squares
    room = scale * ((powers.fourths * powers.squares) ** 0.5 - powers.cubes) - 1
    return (room < -1 / n) & (powers.triangles > 0.75 * powers.squares**1.5)


def analytic_is_safe(effective: Any, values_x: Any, values_y: Any) -> Any:
    """Whether a smooth curve fits the null, given each variable's number of distinct values.

    It does not where a few rows decide the statistic, or where a small table puts it on a lattice.
    """
    freedom = (values_x - 1) * (values_y - 1)
    smooth = effective * freedom**2 >= LEAST_EFFECTIVE_ROWS_TWO_BY_TWO
    return smooth & (effective >= LEAST_EFFECTIVE_ROWS)


def log_far_tail(log_pearson3: Any, log_spectral: Any, effective: Any) -> Any:
    """A log p-value that holds at any depth, from those of the two analytic nulls.

    The spectral null takes sums over rows to be normal, which is sound down to a log p of about
    -3 effective^(1/3). Further out it is continued with the tail of a Poisson count, as in
    Bennett's inequality: rare rows that coincide are the worst case.
    """
    xp: Any = _Floats if isinstance(log_spectral, float) and isinstance(effective, float) else np

    def poisson(normal_depth: Any) -> Any:
        excess = abs(2 * normal_depth / effective) ** 0.5
        return effective * ((1 + excess) * xp.log1p(excess) - excess)

    trusted = xp.minimum(-log_spectral, TRUSTED_DEPTH * effective ** (1 / 3))
    return xp.maximum(log_pearson3, poisson(trusted) - poisson(-log_spectral) - trusted)
