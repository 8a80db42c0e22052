"""A variable together with its kernel and bandwidth."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fasthsic._gram.bandwidths import fitting_bandwidth, measure_bandwidth, scale_for_distances
from fasthsic._gram.quantiles import MOST_LISTED_ROWS, ListedDistances, Ranked, RowDistances
from fasthsic._input.options import check_choice, check_positive
from fasthsic._input.tables import Table, check_same_length, read_table
from fasthsic._native.reading.inspection import (
    distinct_rows,
    largest_magnitude,
    range_and_asymmetry,
)
from fasthsic._native.reading.scaling import centred
from fasthsic._native.tiles.differences import Differences
from fasthsic._native.tiles.gram import Gram, Kind

KINDS = {
    "gaussian": Kind.GAUSSIAN,
    "laplacian": Kind.LAPLACIAN,
    "linear": Kind.LINEAR,
    "delta": Kind.DELTA,
    "precomputed": Kind.PRECOMPUTED,
}
KERNEL_NAMES = ("auto", *KINDS)
# Classes this many bandwidths apart have a Gaussian or Laplacian kernel of exactly 0.
CLASS_GAP = 1000

BandwidthRule = Callable[[Ranked, int], float]


def row_keys(rows: np.ndarray) -> np.ndarray:
    """A number for each row, the same for equal rows and all but surely not for others."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    return np.einsum("ij,j", rows, np.cos(np.arange(rows.shape[1])))


class Kernel:
    """The Gram matrix of one variable, never formed.

    Attributes
    ----------
    name : a key of KINDS.
    gram : the native source of tiles.
    constant : whether the centred matrix is 0.
    sigma : the bandwidth, or None for a kernel that has none. A constant variable's default is 1.
    unit : `gram.rows` is the data divided by this power of two, which is 1 unless squares would
        leave the range of float64.
    """

    def __init__(self, name: str, rows: np.ndarray, table: np.ndarray | None = None) -> None:
        self.name, self.n = name, len(rows)
        self.sigma: float | None = None
        self.unit = 1.0
        self.ordered: np.ndarray | None = None  # a single column, sorted
        if name in ("gaussian", "laplacian") and rows.shape[1] == 1:
            self.ordered = rows.flatten()
            self.ordered.sort()
            self.constant = self.ordered.item(0) == self.ordered.item(-1)
        else:
            self.constant = distinct_rows(rows, 1) is not None
        self.gram = Gram(KINDS[name], rows, table)

    @property
    def codes(self) -> np.ndarray:
        """Each row's class, for the delta kernel."""
        return self.gram.rows[:, 0].astype(np.intp)

    def canonical_order(self) -> np.ndarray:
        """An order of the rows that does not depend on the order in which they came."""
        return np.argsort(row_keys(self.gram.rows))

    def distances(self) -> Ranked:
        """The distances between rows, in multiples of `unit`."""
        if self.ordered is not None:
            return Differences(self.ordered)
        return (ListedDistances if self.n <= MOST_LISTED_ROWS else RowDistances)(self.gram)


def delta_kernel(codes: np.ndarray) -> Kernel:
    """1 / (rows in the class) within a class, else 0."""
    return _without_bandwidth("delta", codes, 1 / np.bincount(codes)[None])


def _without_bandwidth(name: str, rows: np.ndarray, table: np.ndarray | None = None) -> Kernel:
    kernel = Kernel(name, np.asarray(rows, np.float64).reshape(len(rows), -1), table)
    kernel.gram.set_bandwidth(1.0)
    return kernel


def _precomputed_kernel(table: Table) -> Kernel:
    matrix, n = table.numbers, len(table)
    if matrix.shape != (n, n):
        raise ValueError(f"a precomputed {table.name} must be square; its shape is {matrix.shape}")
    least, greatest, gap = range_and_asymmetry(matrix)
    if gap > 1e-6 * max(greatest, -least):
        raise ValueError(f"a precomputed {table.name} must be symmetric")
    kernel = _without_bandwidth("precomputed", np.arange(n), matrix)
    kernel.constant = least == greatest
    return kernel


def _safe_unit(rows: np.ndarray) -> float:
    """A power of two near a typical gap, if squares of those would overflow or vanish; else 1."""
    if 1e-100 < largest_magnitude(rows) < 1e100:
        return 1.0
    gaps = np.abs(rows[1:] / 2 - rows[:-1] / 2).max(axis=1)
    typical = np.median(gaps[gaps > 0]) if gaps.any() else 1.0
    return 1.0 if 1e-100 < typical < 1e100 else 2.0 ** (math.frexp(typical)[1] - 1)


def distance_kernel(
    name: str,
    rows: np.ndarray,
    sigma: float | BandwidthRule,
    codes: np.ndarray | None = None,
) -> Kernel:
    """A Gaussian or Laplacian kernel on checked rows, times 0 between rows of different `codes`."""
    unit = _safe_unit(rows)
    kernel = Kernel(name, rows if unit == 1 else rows / unit)
    if callable(sigma):
        sigma = 1.0 if kernel.constant else unit * sigma(kernel.distances(), kernel.n)
    if codes is not None:
        kernel = Kernel(
            name, np.column_stack([kernel.gram.rows, codes * (CLASS_GAP * sigma / unit)])
        )
    kernel.sigma, kernel.unit = float(sigma), unit
    kernel.gram.set_bandwidth(sigma / unit)
    return kernel


def make_kernel(
    table: Table, sigma: Any = None, name: Any = "auto", *, fitting: bool = False, suffix: str = ""
) -> Kernel:
    """Check the options `sigma{suffix}` and `kernel{suffix}` and build the kernel.

    The default bandwidth is that of a measure or, with `fitting`, that of a test or a fit, which
    standardises the columns first.
    """
    has_classes = table.codes.shape[1] > 0
    if check_choice(name, "kernel" + suffix, KERNEL_NAMES) == "auto":
        name = "gaussian" if table.numbers.shape[1] else "delta"
    if sigma is not None:
        sigma = check_positive(sigma, f"sigma{suffix}")
    if name in ("gaussian", "laplacian") and table.numbers.shape[1]:
        scaled = fitting and sigma is None
        rows = scale_for_distances(table.numbers) if scaled else table.numbers
        rule = partial(fitting_bandwidth, variance=rows.shape[1]) if fitting else measure_bandwidth
        codes = Table(table.name, rows[:, :0], table.codes).joint_classes() if has_classes else None
        return distance_kernel(name, rows, rule if sigma is None else sigma, codes)
    if has_classes and name != "delta":
        raise TypeError(f"the {name} kernel needs numbers, but {table.name} holds class labels")
    if sigma is not None:
        raise ValueError(f"sigma{suffix} is given, but the {name} kernel has no bandwidth")
    if name == "delta":
        return delta_kernel(table.joint_classes())
    if name == "precomputed":
        return _precomputed_kernel(table)
    return _without_bandwidth("linear", centred(table.numbers))


def make_kernel_pair(
    X: Any,
    Y: Any,
    sigmas: tuple[Any, Any],
    names: tuple[Any, Any],
    *,
    fitting: bool = False,
    least_rows: int = 2,
) -> tuple[Kernel, Kernel]:
    """The kernels of the arguments X and Y, with their options `sigma_x`, `kernel_x` and so on."""
    x, y = read_table(X, "X", least_rows), read_table(Y, "Y", least_rows)
    check_same_length(X=len(x), Y=len(y))
    return (
        make_kernel(x, sigmas[0], names[0], fitting=fitting, suffix="_x"),
        make_kernel(y, sigmas[1], names[1], fitting=fitting, suffix="_y"),
    )
