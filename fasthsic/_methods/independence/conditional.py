"""The test of conditional independence: its arguments, and its caches for a causal search.

`residuals.py` regresses each variable on Z, and `residual_products.py` has the statistic.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram.kernel import linear_kernel
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import Table, check_shape, read_argument
from fasthsic._methods.independence import pairwise
from fasthsic._methods.independence.residual_products import checked_test, compare
from fasthsic._methods.independence.residuals import (
    LEAST_ROWS,
    Given,
    NoEvidenceError,
    Regression,
    Residuals,
    Stage,
    read_given,
)
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.independence.row_order import (
    LEVEL,
    Rows,
    follows_order,
    rows_of,
    warn_if_most_are_omitted,
    warn_if_order_decides,
)
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

CACHE_BYTES = 256 << 20  # all that a search of a few dozen variables reuses, up to n = 10,000
# The numbers that a row takes in a variable's residuals, and at most in a Given or a Regression of
# a few columns. A Regression also keeps the factor of its normal equations.
RESIDUAL_NUMBERS, GIVEN_NUMBERS, FACTOR_NUMBERS = 6, 48, 600**2

Columns = tuple[int, ...]


def _is_empty(Z: object) -> bool:
    if isinstance(Z, list | tuple):
        return not Z
    shape: tuple[int, ...] = getattr(Z, "shape", ())
    return len(shape) in (1, 2) and shape[-1] == 0


@serial_blas
def conditional_hsic_test(
    X: ArrayLike,
    Y: ArrayLike,
    Z: ArrayLike | None,
    *,
    serial: bool | None = None,
    groups: ArrayLike | None = None,
    nan_policy: str = "raise",
) -> HSICTestResult:
    """Test whether X and Y are independent given Z.

    Kernel features of X and of Y are each regressed on Z: on lines, Gaussians, nodes of trees,
    small neural nets, and the groups that labels and repeated values form, as far as the data ask
    for them. With Rx and Ry the Gram matrices of the residuals and Kz a centred kernel on Z, one
    statistic is ``sum(Rx * Ry) / (n - 1)^2``. The other, ``sum(Rx * Ry * Kz) / (n - 1)^2``, sees
    effects whose sign depends on Z. Each has a weighted sum of chi-squares as its null, and their
    p-values are joined. Time and memory are linear in n, and every run gives the same result.

    Parameters
    ----------
    X, Y : array_like of shape (n,) or (n, columns)
        At least ten paired samples, one to a row: numbers in any units, class labels, or a data
        frame of both.
    Z : array_like of shape (n,) or (n, columns), or None
        Likewise. If it is None, has no columns or is constant, the result is ``hsic_test(X, Y)``.
    serial : bool, optional
        True for rows in time order, and False for independent ones. By default they are taken to be
        independent, with a warning where their order says otherwise and that would matter.
    groups : array_like of shape (n,), optional
        For repeated measures, the subject of each row. Only different subjects must be independent.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which X, Y or Z has a missing cell: NaN, None, NA or a mask.
        It warns if those are over half.

    Returns
    -------
    HSICTestResult
        `statistic` and `null_tail` describe the stronger of the two statistics. `sigma_x` and
        `sigma_y` are on the scale of standardised residuals, and `n_basis` is the larger of the two
        residuals' ranks. If Z determines X or Y, the statistic is 0 and the p-value 1.

    Raises
    ------
    ValueError
        If a column of labels in Z sets nearly every row apart, which leaves nothing to compare.

    Notes
    -----
    No test of conditional independence holds its level on all data. This one needs Z's effect on
    at least one of X and Y to be learnable from n rows.

    References
    ----------
    Zhang, Peters, Janzing and Schoelkopf (2011), Kernel-based conditional independence test and
    application in causal discovery.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> x, y = z**2 + a, abs(z) + b
    >>> fasthsic.hsic_test(x, y).pvalue < 1e-6
    True
    >>> fasthsic.conditional_hsic_test(x, y, z).pvalue > 0.05
    True
    """
    arguments = {"X": X, "Y": Y, "Z": None if _is_empty(Z) else Z, "groups": groups}
    arguments = {name: v for name, v in arguments.items() if v is not None or name in "XY"}
    read, kept = read_tables(
        arguments, pairwise.LEAST_ROWS, nan_policy, labels=() if groups is None else ["groups"]
    )
    if kept is not None:
        warn_if_most_are_omitted(len(kept), rows_of(Y))
    tables = dict(zip(arguments, read, strict=True))
    pair, rows = (tables["X"], tables["Y"]), Rows.checked(serial, tables.get("groups"))
    if "Z" not in tables or (given := read_given(tables["Z"])) is None:
        return pairwise.pair_test(pair, rows)
    return replace(_test_given(pair, given, rows), n=len(pair[0]))


def _test_given(tables: tuple[Table, Table], given: Given, rows: Rows) -> HSICTestResult:
    regressions = [Regression(table, given.conditions) for table in tables]
    x, y, result = checked_test(lambda stage: [r.residuals(stage) for r in regressions], given)
    if rows.are_dependent:
        return compare(x, y, given, rows)
    if rows.serial is None and result.pvalue <= LEVEL:
        kernels = (linear_kernel(np.ascontiguousarray(side.features.T)) for side in (x, y))
        if all(map(follows_order, kernels)):
            serial = Rows(serial=True)
            warn_if_order_decides(
                result.pvalue, tables, lambda: compare(x, y, given, serial).pvalue
            )
    return result


@stored
class ColumnTests:
    """`conditional_hsic_test` among the columns of one array, reusing recent regressions.

    The `categorical` columns are labels. A test leaves out the rows in which one of its own columns
    is NaN, and raises `NoEvidenceError` where the rows that remain cannot be compared.
    """

    def __init__(
        self, data: np.ndarray, cache_bytes: int = CACHE_BYTES, categorical: Collection[int] = ()
    ) -> None:
        self._arguments = data, cache_bytes, categorical
        numbers = read_argument(np.asarray(data, np.float64), "data", 2).table.numbers
        missing, labels, n = np.isnan(numbers), set(categorical), len(numbers)
        self._incomplete = set(np.flatnonzero(missing.any(axis=0)).tolist())

        def table(columns: Columns, gaps: Columns) -> Table:
            """These columns, at the rows where all of `gaps` are present."""
            rows = numbers[~missing[:, gaps].any(axis=1)] if gaps else numbers
            if gaps and len(rows) < LEAST_ROWS:
                raise NoEvidenceError(f"only {len(rows)} rows have all of the columns {gaps}")
            plain = rows.take([k for k in columns if k not in labels], axis=1)
            return Table.of("data", plain, (rows[:, k] for k in columns if k in labels))

        budget = cache_bytes // (3 * 8)  # numbers, for each of the three caches

        @lru_cache(max(budget // (GIVEN_NUMBERS * n), 1))
        def given(columns: Columns, gaps: Columns) -> Given | None:
            return read_given(table(columns, gaps)) if columns else None

        @lru_cache(max(budget // (2 * GIVEN_NUMBERS * n + FACTOR_NUMBERS), 2))
        def regression(column: int, columns: Columns, gaps: Columns) -> Regression:
            z = given(columns, gaps)
            assert z is not None
            return Regression(table((column,), gaps), z.conditions)

        @lru_cache(budget // (RESIDUAL_NUMBERS * n))
        def residuals(column: int, columns: Columns, gaps: Columns, stage: Stage) -> Residuals:
            return regression(column, columns, gaps).residuals(stage)

        self._table, self.given, self.residuals = table, given, residuals

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, int, Collection[int]]]:
        return ColumnTests, self._arguments

    @serial_blas
    def test(self, x: int, y: int, columns: Columns) -> HSICTestResult:
        gaps = tuple(sorted(self._incomplete.intersection([x, y, *columns])))
        if (given := self.given(columns, gaps)) is None:
            tables = self._table((x,), gaps), self._table((y,), gaps)
            check_shape((len(tables[0]),), "data", pairwise.LEAST_ROWS)
            return pairwise.pair_test(tables, Rows())
        outcome = checked_test(
            lambda stage: [self.residuals(k, columns, gaps, stage) for k in (x, y)], given
        )
        return replace(outcome.result, n=given.conditions.n)
