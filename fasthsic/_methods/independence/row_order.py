"""What a test may assume of its rows, and the warnings where that is in doubt."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fasthsic._gram.kernel import Kernel
from fasthsic._input.options import check_flag
from fasthsic._input.tables import Table, read_argument
from fasthsic._methods.independence.result import HSICTestResult, with_log_pvalue
from fasthsic._nulls.dependent_rows import centred_null, deflated, inflation
from fasthsic._nulls.distributions import LOG_FAR
from fasthsic._nulls.moments import name_of
from fasthsic._smoothing.groups import Groups

LEVEL = 0.05  # at which two readings of the rows agree or disagree
# In standard errors. Independent rows reach it under once in a hundred; a series that does not
# inflates the level by little.
LEAST_NEIGHBOUR_SCORE = 2.5
LEAST_GROUPS = 3


class Rows(NamedTuple):
    serial: bool | None = False  # None: independent, but warn if they look otherwise
    groups: Groups | None = None

    @property
    def are_dependent(self) -> bool:
        return bool(self.serial) or self.groups is not None

    @classmethod
    def checked(cls, serial: bool | None, groups: Table | None) -> "Rows":
        if serial is not None:
            serial = check_flag(serial, "serial")
        if groups is None:
            return cls(serial)
        if serial:
            raise ValueError(
                "give serial=True or groups, not both: groups allows for any dependence within a "
                "group, in time too"
            )
        found = Groups(groups.joint_classes())
        if len(found) < LEAST_GROUPS:
            raise ValueError(
                f"groups must have at least {LEAST_GROUPS} different labels; got {len(found)}"
            )
        return cls(False, found)


def result_of_parts(
    sums: np.ndarray, parts: np.ndarray, sigmas: tuple[float | None, float | None], n_basis: int
) -> HSICTestResult:
    """The test of sums of products whose covariance is `parts @ parts.T`."""
    if (found := centred_null(sums, parts)) is None:
        return HSICTestResult.without_evidence("pearson3", sigmas, n_basis)
    statistic, null = found
    return HSICTestResult.under(null, statistic, name_of(null), sigmas, n_basis)


def no_stronger_than(
    independent: HSICTestResult,
    result: HSICTestResult,
    rows: Rows,
    leading: tuple[np.ndarray, np.ndarray],
) -> HSICTestResult:
    """The result for dependent rows, held back by that for independent ones where that knows more.

    Sums are not normal where a few rows decide them, or far in the tail. The test of independent
    rows allows for both, and dependent rows hold no more evidence there. A series holds less,
    by the `inflation` of its `leading` features' product. That counts the near shifts too: where a
    few bursts coincide by chance, the far ones alone make it seem all but impossible.
    """
    is_smooth = independent.null in ("pearson3", "spectral")
    least = min(independent.log_pvalue, LOG_FAR) if is_smooth else independent.log_pvalue
    if rows.groups is not None:  # one pattern of signs, and its negative, among them all
        least = max(least, (1 - len(rows.groups)) * math.log(2))
    else:
        least = max(least, deflated(independent.log_pvalue, inflation(*leading)))
    if least > result.log_pvalue:
        return with_log_pvalue(result, least)
    return result


def warn_if_most_are_omitted(used: int, given: int) -> None:
    if 2 * used < given:
        warnings.warn(
            f'nan_policy="omit" leaves {used:,} of {given:,} rows, since the others have a missing '
            "cell. Leave out the columns with the most gaps, or fill those in",
            stacklevel=4,  # past the public function and its decorator
        )


def rows_of(argument: object) -> int:
    """Of one that was read before."""
    return len(read_argument(argument, "an argument", 1).table)


def is_sorted(table: Table) -> bool:
    """Whether some column never falls or never rises, or keeps each of its labels in one run."""
    steps = np.sign(np.diff(table.numbers / 2, axis=0))
    runs = np.count_nonzero(np.diff(table.codes, axis=0), axis=0)
    by_label = (runs == table.codes.max(axis=0)) & (runs > 0)
    return bool(((steps > 0).any(axis=0) != (steps < 0).any(axis=0)).any() or by_label.any())


def follows_order(kernel: Kernel) -> bool:
    """Whether neighbouring rows are more alike than others, or less."""
    return abs(kernel.neighbour_score()) > LEAST_NEIGHBOUR_SCORE


def warn_if_order_decides(
    pvalue: float, tables: tuple[Table, Table], serial_pvalue: Callable[[], float]
) -> None:
    """For a rejection in which both variables follow the order of the rows.

    Rows that were sorted by a variable look like a series, but are none.
    """
    if not any(map(is_sorted, tables)) and (serial := serial_pvalue()) > LEVEL:
        warnings.warn(
            f"X and Y both follow the order of the rows. If the rows are independent, p is "
            f"{pvalue:.2g}; if they are a time series, it is about {serial:.2g}. Pass serial=True "
            "for rows in time order, groups= for repeated measures, or serial=False for "
            "independent rows that were only sorted",
            stacklevel=5,  # past the test of tables, the public function and its decorator
        )
