"""The test that two samples come from one distribution.

HSIC between the pooled rows and their sample's label is MMD^2, up to a factor (Gretton et al.
2012). Simes' rule joins that test with one for each column.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram.centred_ladder import CentredLadders
from fasthsic._gram.kernel import delta_kernel, make_kernel
from fasthsic._input.paired import WITH_KEEP
from fasthsic._input.stacking import Stacked, read_stacked, read_stacked_groups
from fasthsic._input.tables import Table, class_codes
from fasthsic._methods.independence.multiscale import ladder_test, usual_weights
from fasthsic._methods.independence.pairwise import AUTOMATIC, pair_test
from fasthsic._methods.independence.result import HSICTestResult, with_log_pvalue
from fasthsic._methods.independence.row_order import LEAST_GROUPS, Rows, warn_if_most_are_omitted
from fasthsic._methods.selection.arguments import Options
from fasthsic._methods.selection.screen import screen_of
from fasthsic._smoothing.groups import Groups
from fasthsic._system.threads import serial_blas

LEAST_ROWS = 2  # in each sample
# Of the level. A column that moves alone stands out by orders of magnitude, so this is enough.
COLUMNS_SHARE = 0.1
COLUMNS_SHARE_WITH_GROUPS = 0.5  # in a few groups, only the columns can show anything
WIDEST_WEIGHT = 0.3  # about that of the base rung on continuous data


def _weights_by_scale(ladders: CentredLadders) -> np.ndarray:
    """(1 - m / m')^2 for each rung, whose kernel has the mean entry m, and the one before m'.

    The screen sees most smooth changes, so the rows' share of the level goes to the scales at which
    they come apart, however narrow.
    """
    means = np.array(ladders.x.means)
    return np.append(WIDEST_WEIGHT, np.square(1 - means[1:] / means[:-1]))[:, None]


def _log_simes(log_pvalues: np.ndarray, weights: np.ndarray) -> float:
    """Simes' rule with weights (Benjamini and Hochberg 1997): the least p over the share of weight
    on the p-values up to it. Unlike the Cauchy rule, it loses nothing to many p-values of 1."""
    order = np.argsort(log_pvalues, kind="stable")
    cumulated = weights[order].cumsum()
    return float(np.min(log_pvalues[order] - np.log(cumulated / cumulated[-1])))


def _whole_rows(samples: Stacked, gaps: np.ndarray, keep: bool) -> tuple[Table, np.ndarray] | None:
    """The rows to compare, and a mask of them; None if a sample has too few."""
    values, is_classes, is_second, _ = samples
    marks, complete = gaps[:, :0], np.ones(len(gaps), bool)
    if keep:  # a gap among numbers is a label beside them, and the median in their place
        is_marked = gaps.any(axis=0) & ~gaps.all(axis=0) & ~is_classes
        fills = np.full(len(is_classes), -1.0)
        fills[is_marked] = np.nanmedian(values[:, is_marked], axis=0)
        values, marks = np.where(gaps, fills, values), gaps[:, is_marked]
    elif gaps.any():  # a column that one sample lacks would leave no row complete
        shared = ~(gaps[is_second].all(axis=0) | gaps[~is_second].all(axis=0))
        complete = ~gaps[:, shared].any(axis=1) & shared.any()
        values, is_classes = values[np.ix_(complete, shared)], is_classes[shared]
        is_second, marks = is_second[complete], marks[complete]
    if np.bincount(is_second, minlength=2).min() < LEAST_ROWS:
        return None
    numbers = values.compress(~is_classes, axis=1)
    return Table.of("A and B", numbers, [*values.T[is_classes], *marks.T]), complete


def _test_of_rows(
    table: Table, is_second: np.ndarray, labels: np.ndarray | None, is_one_column: bool
) -> HSICTestResult | None:
    """None if the rows come from too few groups."""
    kernels = make_kernel(table, fitting=True), delta_kernel(is_second.astype(np.intp))
    if labels is None:
        weigh = usual_weights if is_one_column else _weights_by_scale
        return ladder_test(*kernels, AUTOMATIC, weigh=weigh)
    if len(groups := Groups(class_codes(labels))) < LEAST_GROUPS:
        return None
    samples = Table.of("the samples", table.numbers[:, :0], [is_second])
    return pair_test((table, samples), Rows(False, groups), kernels)


@serial_blas
def mmd_test(
    A: ArrayLike,
    B: ArrayLike,
    *,
    groups: tuple[ArrayLike, ArrayLike] | None = None,
    nan_policy: str = "raise",
) -> HSICTestResult:
    """Test whether two samples come from the same distribution, and say which columns differ.

    It joins two tests against the sample that each row came from. One is of the whole rows, at the
    bandwidths of `hsic_test`: its statistic is the maximum mean discrepancy, squared, up to a
    factor and a term that fades with n. The other is `hsic_screen`, of each column alone.

    Parameters
    ----------
    A, B : array_like of shape (rows,) or (rows, columns)
        Independent rows, at least two in each and not necessarily as many: numbers, class labels,
        or a data frame of both. Columns are matched by name if both have names, else by position.
        Each is compared at the coarser of its two float dtypes.
    groups : pair of array_like of shape (rows,), optional
        The donor or subject of each row of A, and of B, where only different ones are independent.
        A label in both is one group, as in a paired design. See `hsic_screen`.
    nan_policy : {"raise", "omit", "keep"}
        For missing cells: NaN, None, NA or a mask. With "omit" a gap costs only its own column that
        row, and the test of whole rows takes the complete ones. With "keep" a gap is a value of its
        own, so that a change in gaps is a difference.

    Returns
    -------
    HSICTestResult
        `pvalue` is that of both tests together, and `columns` is the screen, in which a positive
        `sign` says that B's values are larger. `n` counts the rows of both samples. The rest
        describes the whole rows: `sigma_x` is the bandwidth at which they differ most clearly, on
        the scale of the pooled, standardised columns.

    Raises
    ------
    ValueError
        If a column holds numbers in one sample and text in the other.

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
    >>> result = fasthsic.mmd_test(before, after * [1, 1, 2])
    >>> result.pvalue < 1e-4, int(result.columns.pvalue.argmin())
    (True, 2)
    """
    samples, labels = read_stacked(A, B, nan_policy), None
    given = len(samples.values)
    if groups is not None:
        labels = read_stacked_groups(groups, samples.is_second, nan_policy)
        if not (known := ~np.isnan(labels)).all():
            samples = samples._replace(
                values=samples.values[known], is_second=samples.is_second[known]
            )
            labels = labels[known]
    values, is_classes, is_second, names = samples
    gaps, keep = np.isnan(values), nan_policy == "keep"
    used = keep | ~gaps.all(axis=1)
    for name, count in zip("AB", np.bincount(is_second[used], minlength=2), strict=True):
        if count < LEAST_ROWS:
            raise ValueError(f"{name} needs at least {LEAST_ROWS} rows with a value; got {count}")
    warn_if_most_are_omitted(n := int(used.sum()), given)
    options = Options("classification", is_classes, nan_policy, None, policies=WITH_KEEP)
    columns = screen_of(values, is_second, None, labels, options)
    varies = np.fmin.reduce(values) < np.fmax.reduce(values)
    varies |= keep & gaps.any(axis=0) & ~gaps.all(axis=0)
    count = int(varies.sum())
    result, share = None, COLUMNS_SHARE if labels is None else COLUMNS_SHARE_WITH_GROUPS
    if rows := _whole_rows(samples, gaps, keep):
        table, complete = rows
        own = None if labels is None else labels[complete]
        result = _test_of_rows(table, is_second[complete], own, count <= 1)
    is_one_test = count == 1 and labels is None and result is not None and complete.sum() == n
    if result is None:
        result, share = HSICTestResult.without_evidence("auto", (None, None)), 1.0
    if count and not is_one_test:
        log_pvalues = np.append(columns.log_pvalue[varies], result.log_pvalue)
        weights = np.append(np.full(count, share / count), 1 - share)
        result = with_log_pvalue(result, _log_simes(log_pvalues, weights))
    return replace(result, n=n, columns=replace(columns, names=names))
