"""What a test asks of a variable's rows: their repeats, an order, and a bandwidth at any n."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fasthsic._gram.bandwidths import fitting_bandwidth, scale_for_distances
from fasthsic._gram.kernel import Kernel, distance_kernel, make_kernel
from fasthsic._input.tables import Table
from fasthsic._native.reading import inspection

MOST_ROWS_FOR_BANDWIDTH = 2000


def distinct_rows(kernel: Kernel, most: int) -> list[int] | None:
    """Where each distinct row first appears, or None if there are over `most`."""
    return inspection.distinct_rows(kernel.gram.rows, most)


def minority(kernel: Kernel) -> np.ndarray | None:
    """Where over half the rows are one and the same, a mask of the others."""
    return inspection.minority(kernel.gram.rows)


def evenly(order: np.ndarray, count: int) -> np.ndarray:
    """At most `count` entries, evenly spaced from the first to the last."""
    if count >= len(order):
        return order
    return order[np.arange(count) * (len(order) - 1) // (count - 1)]


class TwoValued(NamedTuple):
    first: np.ndarray  # a mask of the rows that equal the first
    contrast: float  # the kernel is this times the mask's outer product, up to centring


def two_valued(kernel: Kernel, distinct: list[int]) -> TwoValued:
    rows, part = kernel.gram.rows, kernel.gram.take(np.array(distinct))
    (first, between), (_, second) = part.against(part).tolist()
    return TwoValued((rows == rows[0]).all(axis=1), first + second - 2 * between)


def kernel_for_test(
    table: Table, sigma: Any = None, name: Any = "auto", suffix: str = ""
) -> Kernel:
    """The kernel of a test, in time linear in n.

    Quantiles of the distances in several columns are quadratic, so for many rows the default
    bandwidth is that of a fixed subsample.
    """
    n, columns = table.numbers.shape
    quadratic = columns > 1 and n > MOST_ROWS_FOR_BANDWIDTH and sigma is None
    if quadratic and isinstance(name, str) and name in ("auto", "gaussian", "laplacian"):
        rows = scale_for_distances(table.numbers)
        # Spread along the rows' norms, which neither their order nor a column's units change.
        order = np.argsort(np.einsum("ij,ij->i", rows, rows))
        sample = order[np.linspace(0, n - 1, MOST_ROWS_FOR_BANDWIDTH).astype(np.intp)]
        part = rows[sample]
        rule = partial(fitting_bandwidth, variance=np.vdot(part, part) / len(part))
        sigma = distance_kernel("gaussian", part, rule).sigma
        table = Table(table.name, rows, table.codes)
    kernel = make_kernel(table, sigma, name, fitting=True, suffix=suffix)
    if kernel.name in ("linear", "precomputed") and not kernel.constant:
        entries = kernel.gram.rows if kernel.gram.table is None else kernel.gram.table
        largest = max(entries.max(), -entries.min()) ** (1 if kernel.name == "linear" else 0.5)
        if not 1e-18 < largest < 1e18:  # products of fourth powers must stay in range
            raise ValueError(
                f"the {kernel.name} kernel of {table.name} is too large or small for float64; "
                f"scale {table.name}, which leaves the p-value as it is"
            )
    return kernel
