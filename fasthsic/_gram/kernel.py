"""A variable together with its kernel and bandwidth.

A radial kernel has its formula in `_native/tiles/kinds.pxd`. The linear one is (x - mean)'(y -
mean), and the delta kernel is 1 / (rows in the class) within a class and 0 between classes.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np

from fasthsic._gram.bandwidths import fitting_bandwidth, measure_bandwidth, scale_for_distances
from fasthsic._gram.quantiles import Ranked, distances_between
from fasthsic._gram.sampling import evenly, row_keys
from fasthsic._input.options import check_choice, check_positive
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import Table
from fasthsic._native.factors.banded import Banded
from fasthsic._native.nulls.permuted_sums import draw_orders
from fasthsic._native.nulls.summary import MOST_COUNTED_VALUES
from fasthsic._native.reading.inspection import (
    distinct_rows,
    largest_magnitude,
    range_and_asymmetry,
)
from fasthsic._native.reading.scaling import centred
from fasthsic._native.tiles.centre import column_means
from fasthsic._native.tiles.differences import Differences
from fasthsic._native.tiles.gram import KERNELS, MOST_DIRECT_COLUMNS, RADIAL_KERNELS, Gram
from fasthsic._native.tiles.neighbours import neighbour_score

KERNEL_NAMES = ("auto", *KERNELS)
# Classes this many bandwidths apart have a Gaussian or Laplacian kernel of exactly 0.
CLASS_GAP = 1000
MOST_CLASS_GAP = 1e150  # in the data's units, so that its square is finite

# Quantiles of the distances in several columns take quadratic time, so a test or a fit takes its
# bandwidth from this many rows, which fix it to about 1%.
MOST_ROWS_FOR_BANDWIDTH = 2000
# Data is rescaled outside these magnitudes. Distances are squared; a test takes products of the
# fourth powers of two kernels' entries.
SAFE_GAP, SAFE_ENTRY = 1e100, 1e30
# The square of a mean, in variances, up to which its rounding leaves the columns centred to 1e-11.
MOST_SQUARED_OFFSET = 1e10
# Products in float32 are off by 1e-7 of the rows' squared norms. That would show in a distance
# kernel if their mean were over this many squared bandwidths; it is half of one at the default.
MOST_SINGLE_SPREAD = 16
# And in a linear kernel if one were this many times the median: U-centring takes out a far row.
FAR_RATIO = 1e4
MOST_COPIED = 4096  # values of a linear kernel: with a centred copy, `hsic` is 1.6 times as fast

AnyFactor = Banded | np.ndarray
BandwidthRule = Callable[[Ranked, int], float]


class Kernel:
    """The Gram matrix of one variable, never formed.

    Attributes
    ----------
    name : one of KERNELS.
    gram : the native source of tiles.
    constant : whether the centred matrix is 0.
    sigma : the bandwidth, or None for a kernel that has none. A constant variable's default is 1.
    unit : `gram.rows` is the data divided by this power of two, which is 1 unless squares would
        leave the range of float64.
    width : the bandwidth of `gram.rows`, which stays in range where `sigma` would not.
    exponent : the kernel is `gram` times 2 to this power, which is 0 unless a linear or precomputed
        kernel would leave that range.
    factor, failed_rank : what `routes` has found so far: a factor of the centred kernel, and a rank
        that is too small for one.
    n_basis : where that factor is a Nystrom kernel's, its rank.
    numbers : the data of a linear kernel, as it came.
    needs_tiles : whether any other route would lose its digits; see `far_rows`.
    """

    sigma: float | None = None
    unit, width, exponent = 1.0, 1.0, 0
    factor: AnyFactor | None = None
    failed_rank = 0
    n_basis: int | None = None
    ordered: np.ndarray | None = None  # a single column, sorted
    numbers: np.ndarray | None = None
    needs_tiles = False

    def __init__(
        self,
        name: str,
        rows: np.ndarray,
        table: np.ndarray | None = None,
        *,
        centre: np.ndarray | None = None,
        label_count: int = 0,
        mismatch: float = 0,
    ) -> None:
        self.name, (self.n, self.columns) = name, rows.shape
        self._orders: list[np.ndarray] = []  # which its rungs share
        self.gram = Gram(name, rows, table, centre, label_count, mismatch)
        if rows.itemsize == 4:
            self.constant = not self.gram.norms.any()
        elif self.is_radial and self.columns == 1:
            self.ordered = rows.flatten()
            self.ordered.sort()
            self.constant = self.ordered.item(0) == self.ordered.item(-1)
        else:
            self.constant = distinct_rows(rows, 1) is not None

    @property
    def codes(self) -> np.ndarray:
        """Each row's class, for the delta kernel."""
        return self.gram.rows[:, 0].astype(np.intp)

    @property
    def is_one_gaussian_column(self) -> bool:
        return self.name == "gaussian" and self.ordered is not None

    @property
    def is_radial(self) -> bool:
        """Whether it is a function of the distance between rows, with a bandwidth."""
        return self.name in RADIAL_KERNELS

    @cached_property
    def value_count(self) -> int:
        """How many distinct rows it has; any number over MOST_COUNTED_VALUES stands for more."""
        rows = distinct_rows(self.gram.rows, MOST_COUNTED_VALUES)
        return len(rows) if rows else MOST_COUNTED_VALUES + 1

    def canonical_order(self) -> np.ndarray:
        """An order of the rows that does not depend on the order in which they came."""
        if not self._orders:
            self._orders.append(np.argsort(row_keys(self.gram.rows)))
        return self._orders[0]

    def scrambled_order(self) -> np.ndarray:
        """Another, which does not follow their values either."""
        if len(self._orders) < 2:
            self._orders.append(self.canonical_order()[draw_orders(self.n, self.n, 0, 1, 1)[0]])
        return self._orders[1]

    def widened(self, multiple: float) -> "Kernel":
        """The same rows under a multiple of the bandwidth."""
        if multiple == 1 or self.sigma is None:
            return self
        other = Kernel.__new__(Kernel)
        vars(other).update(vars(self), factor=None, failed_rank=0, n_basis=None)
        other.sigma, other.width = self.sigma * multiple, self.width * multiple
        other.gram = self.gram.with_bandwidth(other.width)
        return other

    def neighbour_score(self) -> float:
        """How much more alike neighbouring rows are than far ones, in about standard errors."""
        return neighbour_score(self.gram)

    def distances(self) -> Ranked:
        """The distances between rows, in multiples of `unit`."""
        return distances_between(self.gram) if self.ordered is None else Differences(self.ordered)


def delta_kernel(codes: np.ndarray) -> Kernel:
    """1 / (rows in the class) within a class, else 0."""
    return _without_bandwidth("delta", codes, 1 / np.bincount(codes)[None])


def _without_bandwidth(name: str, rows: np.ndarray, table: np.ndarray | None = None) -> Kernel:
    kernel = Kernel(name, np.asarray(rows, np.float64).reshape(len(rows), -1), table)
    kernel.gram.set_bandwidth(1.0)
    return kernel


def _precomputed_kernel(table: Table) -> Kernel:
    matrix, n = np.asarray(table.numbers, np.float64), len(table)
    if matrix.shape != (n, n):
        raise ValueError(f"a precomputed {table.name} must be square; its shape is {matrix.shape}")
    least, greatest, gap = range_and_asymmetry(matrix)
    if gap > 1e-6 * max(greatest, -least):
        raise ValueError(f"a precomputed {table.name} must be symmetric")
    exponent = _exponent_beyond(max(greatest, -least), SAFE_ENTRY)
    matrix = np.ldexp(matrix, -exponent) if exponent else matrix
    kernel = _without_bandwidth("precomputed", np.arange(n), matrix)
    kernel.constant, kernel.exponent = least == greatest, exponent
    return kernel


def _exponent_beyond(magnitude: float, safe: float) -> int:
    """The binary exponent of a magnitude that is over `safe` or under its inverse; else 0."""
    return 0 if 1 / safe < magnitude < safe or not magnitude else math.frexp(magnitude)[1] - 1


def has_far_rows(norms: np.ndarray) -> bool:
    """From the rows' squared distances to their mean, which the far ones drag towards them."""
    near = norms.max() / min(FAR_RATIO, len(norms))
    return bool(2 * np.count_nonzero(norms < near) > len(norms))


def _linear_in_place(numbers: np.ndarray, means: np.ndarray) -> Kernel | None:
    """None if the rows are too extreme to be centred as they are multiplied."""
    kernel = Kernel("linear", numbers, centre=means)
    norms = kernel.gram.norms
    greatest = float(norms.max())
    if not 1 / SAFE_ENTRY < greatest < SAFE_ENTRY:
        return None
    if numbers.itemsize == 8:
        most_offset = math.sqrt(MOST_SQUARED_OFFSET * norms.mean() / kernel.columns)
        return kernel if np.abs(means).max() < most_offset else None
    if has_far_rows(norms):
        kernel.gram = kernel.gram.in_double()
    return kernel


def copied_linear_kernel(
    numbers: np.ndarray, centring: Callable[[np.ndarray], np.ndarray] = centred
) -> Kernel:
    numbers = np.asarray(numbers, np.float64)
    # Once so that the centre keeps its digits, and again in case the data was mostly an offset.
    exponent = _exponent_beyond(largest_magnitude(numbers), SAFE_GAP)
    rows = centring(np.ldexp(numbers, -exponent) if exponent else numbers)
    more = _exponent_beyond(largest_magnitude(rows), math.sqrt(SAFE_ENTRY))
    kernel = _without_bandwidth("linear", np.ldexp(rows, -more) if more else rows)
    kernel.exponent = 2 * (exponent + more)
    return kernel


def linear_kernel(numbers: np.ndarray, means: np.ndarray | None = None) -> Kernel:
    """On checked rows, less their `column_means`. Only a few or extreme ones are copied."""
    kernel = None
    if numbers.size > MOST_COPIED:
        kernel = _linear_in_place(numbers, column_means(numbers) if means is None else means)
    kernel = kernel or copied_linear_kernel(numbers)
    kernel.numbers = numbers
    return kernel


def rescaled(value: float, x: Kernel, y: Kernel) -> float:
    """A sum over products of the two `gram`s, as one over the kernels. It may overflow to inf."""
    if not (exponent := x.exponent + y.exponent):
        return value
    with np.errstate(over="ignore"):
        return float(np.ldexp(value, exponent))


def _safe_unit(rows: np.ndarray) -> float:
    """A power of two near a typical gap, if squares of those would overflow or vanish; else 1."""
    if 1 / SAFE_GAP < (largest := largest_magnitude(rows)) < SAFE_GAP or not largest:
        return 1.0
    gaps = np.abs(rows[1:] / 2 - rows[:-1] / 2).max(axis=1)
    typical = np.median(gaps[gaps > 0]) if gaps.any() else 1.0
    return 2.0 ** _exponent_beyond(float(typical), SAFE_GAP)


def distance_kernel(
    name: str, rows: np.ndarray, sigma: float | BandwidthRule, room: float | None = None
) -> Kernel:
    """A radial kernel on checked rows, which may keep `room` bytes for its tiles."""
    unit = 1.0
    if rows.itemsize == 8 or rows.shape[1] <= MOST_DIRECT_COLUMNS:
        rows = np.asarray(rows, np.float64)
        unit = _safe_unit(rows)
    kernel = Kernel(name, rows if unit == 1 else rows / unit)
    if room is not None:
        kernel.gram.room = room
    if callable(sigma):
        width = 1 / unit if kernel.constant else sigma(kernel.distances(), kernel.n)
    else:
        width = sigma / unit
    if kernel.gram.single and kernel.gram.norms.mean() > MOST_SINGLE_SPREAD * width * width:
        kernel.gram = kernel.gram.in_double()
    kernel.sigma, kernel.unit, kernel.width = float(width) * unit, unit, width
    kernel.gram.set_bandwidth(width)
    kernel.gram.prepare_tiles()
    return kernel


def _with_labels(numeric: Kernel, codes: np.ndarray, peers: int = 0) -> Kernel:
    """A distance kernel in which each column of `codes` that differs adds to the squared distance.

    Among c columns that vary, a mismatch multiplies a Gaussian by (1 - 1 / c)^2. So one column
    parts its classes, as the delta kernel does, and rows that differ in all of many keep e^-2.
    With the square, a test has about the same power on a column of labels as on one of numbers.
    `peers` columns of standardised numbers count among the c, and then share the bandwidth.
    """
    labels = codes[:, codes.any(axis=0)]
    if not (count := labels.shape[1]):
        return numeric
    widening = math.sqrt(1 + count / peers) if peers else 1.0
    width = numeric.width * widening
    gap = CLASS_GAP if count + peers == 1 else math.sqrt(-4 * math.log1p(-1 / (count + peers)))
    rows = np.ascontiguousarray(np.column_stack([numeric.gram.rows, labels]))
    mismatch = min(gap * width, MOST_CLASS_GAP) ** 2
    kernel = Kernel(numeric.name, rows, label_count=count, mismatch=mismatch)
    kernel.sigma, kernel.unit, kernel.width = width * numeric.unit, numeric.unit, width
    kernel.gram.set_bandwidth(width)
    kernel.gram.prepare_tiles()
    return kernel


def _label_kernel(table: Table) -> Kernel:
    """Of labels alone. A product of deltas would be the identity once no two rows match."""
    if np.count_nonzero(table.codes.any(axis=0)) < 2:
        return delta_kernel(table.joint_classes())
    kernel = _with_labels(distance_kernel("gaussian", np.zeros((len(table), 1)), 1.0), table.codes)
    kernel.sigma = None
    return kernel


def _fitting_sigma(rows: np.ndarray, far: np.ndarray | None) -> float | BandwidthRule:
    """The rule for scaled rows; or its value on those that are not `far`, or on a subset if all
    would take quadratic time."""
    n, columns = rows.shape
    if far is not None:
        return distance_kernel("gaussian", rows[~far], fitting_bandwidth).width
    if columns == 1:
        return partial(fitting_bandwidth, variance=1)
    if n <= MOST_ROWS_FOR_BANDWIDTH:
        return partial(fitting_bandwidth, variance=np.vdot(rows, rows) / n)
    # Spread along the rows' norms, which neither their order nor a column's units change.
    part = rows[evenly(np.argsort(np.einsum("ij,ij->i", rows, rows)), MOST_ROWS_FOR_BANDWIDTH)]
    rule = partial(fitting_bandwidth, variance=np.vdot(part, part) / len(part))
    return distance_kernel("gaussian", part, rule).sigma or 1.0


def make_kernel(
    table: Table,
    sigma: float | None = None,
    name: str = "auto",
    *,
    fitting: bool = False,
    suffix: str = "",
) -> Kernel:
    """Check the options `sigma{suffix}` and `kernel{suffix}` and build the kernel.

    The default bandwidth is that of a measure or, with `fitting`, that of a test or a fit, which
    standardises the columns first.
    """
    has_classes = table.codes.shape[1] > 0
    if check_choice(name, "kernel" + suffix, KERNEL_NAMES) == "auto":
        if sigma is None and not table.numbers.shape[1]:
            return _label_kernel(table)
        name = "gaussian" if table.numbers.shape[1] else "delta"
    if sigma is not None:
        sigma = check_positive(sigma, f"sigma{suffix}")
    if name in RADIAL_KERNELS and table.numbers.shape[1]:
        rows, is_scaled = table.numbers, fitting and sigma is None
        rule: float | BandwidthRule = sigma or measure_bandwidth
        if is_scaled:
            rows, far = scale_for_distances(rows)
            rule = _fitting_sigma(rows, far)
        kernel = distance_kernel(name, rows, rule)
        if not has_classes:
            return kernel
        return _with_labels(kernel, table.codes, int(rows.any(axis=0).sum()) if is_scaled else 0)
    if has_classes and name != "delta":
        raise TypeError(f"the {name} kernel needs numbers, but {table.name} holds class labels")
    if sigma is not None:
        raise ValueError(f"sigma{suffix} is given, but the {name} kernel has no bandwidth")
    if name == "delta":
        return delta_kernel(table.joint_classes())
    if name == "precomputed":
        return _precomputed_kernel(table)
    return linear_kernel(table.numbers)


def read_for_kernels(
    arguments: Mapping[str, object],
    names: Mapping[str, str],
    least_rows: int = 2,
    nan_policy: str | None = None,
    keep_float32: bool = False,
) -> tuple[list[Table], np.ndarray | None]:
    """`read_tables`, given the `names` of the kernels that some of the arguments are to have."""
    labels: list[str] = []
    kernels: list[str] = []
    for argument, name in names.items():
        # What is not text is left for `make_kernel` to refuse.
        if isinstance(name, str) and name in ("delta", "precomputed"):
            (labels if name == "delta" else kernels).append(argument)
    return read_tables(
        arguments, least_rows, nan_policy, labels=labels, kernels=kernels, keep_float32=keep_float32
    )


def make_kernel_pair(
    X: object,
    Y: object,
    sigmas: tuple[float | None, float | None],
    names: tuple[str, str],
    *,
    least_rows: int = 2,
    nan_policy: str | None = None,
) -> tuple[Kernel, Kernel]:
    """The kernels of the arguments X and Y, with their options `sigma_x`, `kernel_x` and so on."""
    arguments, kernels = {"X": X, "Y": Y}, {"X": names[0], "Y": names[1]}
    (x, y), _ = read_for_kernels(arguments, kernels, least_rows, nan_policy, keep_float32=True)
    return (
        make_kernel(x, sigmas[0], names[0], suffix="_x"),
        make_kernel(y, sigmas[1], names[1], suffix="_y"),
    )
