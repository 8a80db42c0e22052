"""The one choice of how a kernel is held, and the table of costs behind it.

Every route gives the same sums, to rounding, unless a `Plan` reports an `n_basis`. Times are of one
core, and need only be right within a factor of two: near a threshold, either route will do.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fasthsic._gram.kernel import AnyFactor, Kernel
from fasthsic._gram.nystrom import EXACT, exact_factor, factorize
from fasthsic._gram.rows import distinct_rows
from fasthsic._native.factors import banded
from fasthsic._native.tiles.binning import MOST_BINS
from fasthsic._system.memory import memory_limit


class Route(Enum):
    WHOLE = auto()  # the matrices themselves, for a few hundred rows
    TILES = auto()  # a pass over all pairs of rows
    FACTORS = auto()  # K = FF', banded or dense
    COLUMNS = auto()  # the products of the columns of linear kernels
    TABLE = auto()  # the counts of each combination of values, or of their bins
    CELLS = auto()  # a target of one column, sorted into cells like the columns that it meets


class Job(NamedTuple):
    """What a kind of work costs on each route, beyond making the tiles or the factors."""

    pair_ns: float = 0.0  # for a pair of rows, on tiles
    feature_ns: float = 0.0  # for a row, a feature of a dense factor and one of any other factor
    most_rows_whole: int = 0
    least_rows_for_factors: float = 350  # with fewer, the fixed cost of a factor exceeds a pass
    least_rows_for_pivoting: int = 2000  # the same for a dense factor, which may fail besides
    most_rows_on_tiles: float = math.inf  # with more, Nystrom kernels stand in
    rank_share: float = 1.0  # of the rank that the costs allow
    takes_bands: bool = True
    tolerance: float = EXACT  # the share of the trace that a factor may lose


# Making a row of a dense factor of rank r takes LINEAR_NS r + SQUARE_NS r^2.
LINEAR_NS, SQUARE_NS = 8.0, 0.1
# A multiply-add of a product in float64; and an entry of a tile, beyond its product.
PRODUCT_NS, TILE_ENTRY_NS = 0.05, 0.8
# The product of two banded factors, for each of its entries or, if less, each of their features.
ENTRY_NS, BAND_NS = 3.0, 1000.0
# Under a permutation: a pair of rows from stored strips, and a product of two features.
PERMUTED_PAIR_NS, PERMUTED_FEATURE_NS = 0.5, 0.05
LEAST_USUAL_RANK = 8  # taken for a factor that is not made yet
FACTORING_NS = 2e6  # the fixed cost of two dense factors
TABLE_NS, TABLE_ROW_NS = 8e3, 10.0  # for each variable of a table, and each of its rows or cells
# A column against a target: a pair of rows times a dozen features, or a row and one feature.
COLUMN_PAIR_NS, COLUMN_FEATURE_NS = 0.6, 0.2

# Of the trace: a factor that loses no more changes no tie, and counts as exact.
ROUNDING_LOSS = 1e-11

MEASURE = Job()
# Two whole matrices of 256 rows fit the second cache, and a test of 100 rows is twice as fast as on
# tiles. A pass over 50,000 rows takes seconds.
TEST = Job(most_rows_whole=256, most_rows_on_tiles=50_000)
RESAMPLED_TEST = TEST._replace(most_rows_on_tiles=20_000)  # which makes many passes
# Up to here a ladder of several columns costs less on tiles than on bins.
MOST_ROWS_OF_UNBINNED_COLUMNS = 8000
NARROW_LADDER = TEST._replace(least_rows_for_pivoting=MOST_ROWS_OF_UNBINNED_COLUMNS + 1)
# A rung that is not exact anyway may lose a little more, at no cost in power.
LOOSE_RUNG = TEST._replace(tolerance=1e-3)
SUMS_OF_TEST = TEST._replace(most_rows_whole=0)  # where no matrix is wanted
GRADIENT = Job(least_rows_for_factors=400)
# Each column of a gradient takes two more products of the factors.
GRADIENT_IN_COLUMNS = GRADIENT._replace(rank_share=0.5)

# A pair of cells costs as much as 20 rows, so cells suit long columns. A selected feature holds out
# longer than a target, since the leading part of its factor gives LARS a cheap bound.
LEAST_ROWS_FOR_TARGET_CELLS, LEAST_ROWS_FOR_FEATURE_CELLS = 5_000, 30_000
TARGET_RANK = 256  # always affordable, and enough for three normal columns
TARGET_RANK_SHARE = 0.25  # a larger factor must beat tiles by far, since it is what takes memory
NYSTROM_RANK = 100  # of a kernel that stands in: linear time, and most of the power
MOST_ROWS_TIMES_ROOT_COLUMNS = 400_000  # on tiles, where a pass costs n^2 times the columns
# Up to here a ladder's whole matrices cost less than those on bins and then an exact pair.
# On 200 rows, bins are 2.2 times as fast.
MOST_ROWS_UNBINNED = 110
# The bins of one column. With 63, one of a normal column spans an eighteenth of a deviation,
# which widens the narrowest rung by a sixth. More cost little beside the rest on many rows.
FEW_BINS, MOST_ROWS_FOR_FEW_BINS = 63, 2000
# The bins of several columns: two for the rows that the narrowest useful rung takes in.
LEAVES = 1024
# The distortion is the mean of min(|row - its bin's centre| / bandwidth, 1)^2. It is 0.012 in three
# normal columns, and 0.033 in four.
MOST_DISTORTION = 0.02
MOST_ROWS_FOR_EXACT_FIT = 2000  # a fit makes some fifty passes
MOST_WHOLE_ENTRIES = 4 << 20  # that are held at once without a thought: 32 MB
LEAST_ROWS_FOR_COLUMNS = 100  # with fewer, listing the squares of X'Y takes longer than a tile
MOST_TABLE_VALUES = 32  # of one variable, as many as can be counted in a quick look
# Where a kernel varies by less than this, centring its banded features would cancel.
LEAST_BANDED_CONTRAST = 0.01

_forced: ContextVar[Route | None] = ContextVar("route", default=None)


@contextmanager
def forced(route: Route) -> Iterator[None]:
    """Take this route wherever it exists, whatever it costs. For tests."""
    token = _forced.set(route)
    try:
        yield
    finally:
        _forced.reset(token)


def permutations(n: int, drawn: int, count: int, approximate: bool) -> Job:
    """`count` permutations that each place `drawn` of n rows."""
    pair_ns = count * PERMUTED_PAIR_NS * (drawn / n) ** 2
    return Job(
        pair_ns,
        count * PERMUTED_FEATURE_NS * drawn / n,
        least_rows_for_factors=math.sqrt(FACTORING_NS / (1 + pair_ns / 2)),
        least_rows_for_pivoting=0,
        most_rows_on_tiles=0 if approximate else RESAMPLED_TEST.most_rows_on_tiles,
        takes_bands=False,
        tolerance=ROUNDING_LOSS,
    )


def rank_for_fit(kernel: Kernel) -> int | None:
    """The rank of the Nystrom kernel that stands in for the input of a regression, if one does."""
    if kernel.n <= MOST_ROWS_FOR_EXACT_FIT or kernel.columns == 1:
        return None
    return max(NYSTROM_RANK, 2 * kernel.columns)  # room for a line and a curve in each


class Plan(NamedTuple):
    route: Route
    factors: Sequence[AnyFactor] = ()  # on that route, one for each kernel
    n_basis: int | None = None  # the rank of the Nystrom kernels, if any stands in


ON_TILES, HELD_WHOLE = Plan(Route.TILES), Plan(Route.WHOLE)


def suits_cells(n: int, least_rows: int) -> bool:
    """Whether one Gaussian column of n rows is to be held on its cells."""
    route = _forced.get()
    return route is Route.CELLS if route else n >= least_rows


def too_large_for_tiles(kernels: Sequence[Kernel], job: Job) -> bool:
    if job.most_rows_on_tiles == math.inf:
        return False
    n, columns = kernels[0].n, 0
    for kernel in kernels:
        # Reading a precomputed kernel is quadratic anyway, so it stays exact unless told otherwise.
        if kernel.name == "precomputed" and job.most_rows_on_tiles:
            return False
        columns += kernel.columns
    return n > job.most_rows_on_tiles or n * math.sqrt(columns) > MOST_ROWS_TIMES_ROOT_COLUMNS


def choose(kernels: Sequence[Kernel], job: Job, n_basis: int | None = None) -> Plan:
    """The cheapest route for these kernels. With `n_basis`, all but classes are approximated."""
    n, route = kernels[0].n, _forced.get()
    if n_basis is not None:
        return Plan(Route.FACTORS, [approximate(k, n_basis, job) for k in kernels], n_basis)
    if route is None and n <= job.most_rows_whole:
        return HELD_WHOLE
    if any(kernel.needs_tiles for kernel in kernels):
        return ON_TILES
    if route is None:
        if too_large_for_tiles(kernels, job):
            return _in_linear_time(kernels, job)
        if n < job.least_rows_for_factors:
            return ON_TILES
    elif route is Route.TILES or (route is Route.WHOLE and job.most_rows_whole):
        return Plan(route)
    # The one likelier to fail goes first.
    for kernel in sorted(kernels, key=lambda k: (_has_bands(k), -k.columns)):
        if not _find_factor(kernel, n if route else _affordable_rank(kernel, kernels, job), job):
            return ON_TILES
    plan = _on_factors(kernels)
    if route is None and _banded_product_ns(plan.factors) > _pair_ns(kernels, job) * n * n / 2:
        for kernel in kernels:  # such bands are large, and quick to make beside a pass over tiles
            if isinstance(kernel.factor, banded.Banded):
                kernel.factor = None
        return ON_TILES
    return plan


def is_short(n: int, job: Job) -> bool:
    """Whether any kernels of so few rows go on tiles."""
    return n < job.least_rows_for_factors and _forced.get() is None


def suits_columns(kernels: Sequence[Kernel], pairs: Sequence[tuple[int, int]]) -> bool:
    """Whether the kernels are linear, and these pairs cost less by columns than on tiles."""
    if any(kernel.name != "linear" or kernel.needs_tiles for kernel in kernels):
        return False
    if route := _forced.get():
        return route is Route.COLUMNS
    n, widths = kernels[0].n, [kernel.columns for kernel in kernels]
    in_columns = sum(widths[a] * widths[b] / (2 if a == b else 1) for a, b in pairs)
    on_tiles = n / 2 * (sum(widths) + len(pairs) + len(widths) * TILE_ENTRY_NS / PRODUCT_NS)
    return n >= LEAST_ROWS_FOR_COLUMNS and in_columns < on_tiles


def can_be_binned(kernel: Kernel) -> bool:
    """Whether its rows are to be put in bins for a ladder."""
    route, n = _forced.get(), kernel.n
    if kernel.name == "delta":
        is_possible = kernel.gram.table is not None and kernel.gram.table.size <= MOST_BINS
    else:
        is_possible = kernel.is_radial
    if route:
        return is_possible and route in (Route.TABLE, Route.FACTORS)
    if not is_possible or kernel.columns == 1:
        return is_possible and n > MOST_ROWS_UNBINNED
    return n > MOST_ROWS_OF_UNBINNED_COLUMNS or (
        n > TEST.most_rows_whole and distinct_rows(kernel, NYSTROM_RANK) is not None
    )


def most_bins(kernel: Kernel) -> int:
    if kernel.columns > 1:
        return LEAVES
    return FEW_BINS if kernel.n <= MOST_ROWS_FOR_FEW_BINS else MOST_BINS


def bins_suffice(distortion: float) -> bool:
    """Whether the bins of several columns are to hold their wide rungs too."""
    route = _forced.get()
    return route is Route.TABLE if route else distortion < MOST_DISTORTION


def factor_rung(base: Kernel, multiple: float, n_basis: int | None) -> Kernel:
    """Another rung of a kernel that has a dense factor, with one of its own."""
    assert isinstance(base.factor, np.ndarray)
    if multiple == 1:
        return base
    rung = base.widened(multiple)
    if base.n_basis or multiple < 1:
        _stand_in(rung, n_basis or NYSTROM_RANK, LOOSE_RUNG)
    else:  # a wider kernel needs no greater rank, so it can be exact too
        _stand_in(rung, n_basis or max(base.factor.shape[1], NYSTROM_RANK), TEST)
    return rung


def choose_for_target(
    kernel: Kernel, columns: int | None, n_basis: int | None, tolerance: float
) -> Plan:
    """The route for a Gaussian kernel that so many columns will meet, one at a time.

    With None for `columns` tiles are ruled out, and a Nystrom kernel stands in where it must.
    """
    if n_basis is None:
        if kernel.columns == 1 and suits_cells(kernel.n, LEAST_ROWS_FOR_TARGET_CELLS):
            return Plan(Route.CELLS)
        if columns and _forced.get() is Route.TILES:
            return ON_TILES
    rank = n_basis or TARGET_RANK
    factor = factorize(kernel, rank, tolerance)
    if factor.lost <= tolerance or factor.matrix.shape[1] < rank:
        return Plan(Route.FACTORS, [factor.matrix])
    if n_basis or not columns:
        return Plan(Route.FACTORS, [factor.matrix], rank)
    del factor
    kernel.failed_rank = rank
    job = Job(
        columns * COLUMN_PAIR_NS,
        columns * COLUMN_FEATURE_NS,
        least_rows_for_pivoting=0,
        rank_share=min(TARGET_RANK_SHARE + MOST_WHOLE_ENTRIES / kernel.n**2, 1),
        takes_bands=False,
        tolerance=tolerance,
    )
    # A factor of full rank cannot fail, however slowly its first columns gain.
    if _forced.get() is Route.FACTORS or _affordable_rank(kernel, [kernel], job) >= kernel.n:
        return Plan(Route.FACTORS, [factorize(kernel, kernel.n, tolerance).matrix])
    return choose([kernel], job)


def choose_joint(kernels: Sequence[Kernel]) -> tuple[Route, float]:
    """The route for a permutation of the joint test, and about how long one core takes over it.

    Whole matrices are 11 times as fast as tiles on 150 rows, and on 1,000 binary rows a table is 5
    times as fast as they are.
    """
    n, count = kernels[0].n, len(kernels)
    costs = {Route.TILES: _pair_ns(kernels, MEASURE) * n * n / 2}
    if count * n * n <= MOST_WHOLE_ENTRIES:
        costs[Route.WHOLE] = PERMUTED_PAIR_NS * count * n * n / 2
    values = [distinct_rows(kernel, MOST_TABLE_VALUES) for kernel in kernels]
    if all(values) and (cells := math.prod(len(rows or ()) for rows in values)) <= 4 * n:
        costs[Route.TABLE] = count * (TABLE_NS + TABLE_ROW_NS * (n + cells))
    route = _forced.get()
    route = route if route in costs else min(costs, key=costs.__getitem__)
    assert route is not None
    return route, costs[route]


def approximate(kernel: Kernel, n_basis: int, job: Job) -> AnyFactor:
    """Let the kernel's factor be that of its Nystrom kernel. Classes stay exact."""
    if kernel.name == "delta" and job.takes_bands:
        kernel.factor = _class_factor(kernel)
        return kernel.factor
    return _stand_in(kernel, n_basis, job)


def _stand_in(kernel: Kernel, rank: int, job: Job) -> np.ndarray:
    factor = factorize(kernel, rank, job.tolerance)
    kernel.factor = factor.matrix
    kernel.n_basis = rank if factor.lost > min(job.tolerance, ROUNDING_LOSS) else None
    return factor.matrix


def _on_factors(kernels: Sequence[Kernel]) -> Plan:
    factors = [kernel.factor for kernel in kernels if kernel.factor is not None]
    return Plan(Route.FACTORS, factors, max(kernel.n_basis or 0 for kernel in kernels) or None)


def _in_linear_time(kernels: Sequence[Kernel], job: Job) -> Plan:
    """Exact factors where they are known or cheap, and Nystrom kernels elsewhere."""
    for kernel in kernels:
        cheap = job.takes_bands and (_has_bands(kernel) or kernel.name == "linear")
        most = max(NYSTROM_RANK, _affordable_rank(kernel, kernels, job)) if cheap else 0
        if not _find_factor(kernel, most, job):
            _stand_in(kernel, NYSTROM_RANK, job)
    return _on_factors(kernels)


def _pair_ns(kernels: Sequence[Kernel], job: Job) -> float:
    return job.pair_ns + sum(kernel.gram.entry_ns for kernel in kernels)


def _affordable_rank(kernel: Kernel, kernels: Sequence[Kernel], job: Job) -> int:
    """The rank at which a dense factor costs as much as tiles, or takes a quarter of memory."""
    n, others = kernel.n, [other.factor for other in kernels if other is not kernel]
    ranks = [f.shape[1] if isinstance(f, np.ndarray) else LEAST_USUAL_RANK for f in others]
    slope = LINEAR_NS + job.feature_ns * math.prod(ranks)
    if kernel.name != "linear":  # a column of the kernel, in float64
        slope += PRODUCT_NS * kernel.columns
    # The root r of SQUARE_NS r^2 + slope r = the cost of a row of tiles, which has n / 2 pairs.
    rank = (
        (math.sqrt(slope**2 + 2 * SQUARE_NS * _pair_ns(kernels, job) * n) - slope) / SQUARE_NS / 2
    )
    return int(min(job.rank_share * min(rank, n), memory_limit() / 4 / (8 * n)))


def _banded_product_ns(factors: Sequence[AnyFactor]) -> float:
    """It counts where a narrow bandwidth gives most rows features of their own."""
    ranks = [factor.rank for factor in factors if not isinstance(factor, np.ndarray)]
    return min(ENTRY_NS * math.prod(ranks), BAND_NS * sum(ranks)) if len(ranks) > 1 else 0.0


def _has_bands(kernel: Kernel) -> bool:
    return kernel.name == "delta" or kernel.is_one_gaussian_column


def _class_factor(kernel: Kernel) -> banded.Banded:
    assert kernel.gram.table is not None
    return banded.classes(kernel.codes, kernel.gram.table[0])


def _find_factor(kernel: Kernel, most: int, job: Job) -> bool:
    """Give the kernel an exact factor that suits the job, of rank up to `most` if it is dense."""
    if isinstance(kernel.factor, np.ndarray) or (kernel.factor is not None and job.takes_bands):
        return True
    has_bands = job.takes_bands and _has_bands(kernel)
    if kernel.name == "precomputed":  # it may be indefinite
        pivot = False
    elif has_bands:
        pivot = kernel.name != "delta" and kernel.gram.shift > 1 - LEAST_BANDED_CONTRAST
        most = min(most, NYSTROM_RANK)  # so flat a kernel needs far fewer, but for outliers
    else:
        worth_trying = kernel.n >= job.least_rows_for_pivoting or _forced.get() is not None
        pivot = worth_trying or kernel.name == "linear"
    if pivot and most > kernel.failed_rank:
        if factor := exact_factor(kernel, most, job.tolerance):
            kernel.factor = factor.matrix
            return True
        kernel.failed_rank = most
    if has_bands and kernel.name == "delta":
        kernel.factor = _class_factor(kernel)
    elif has_bands:
        assert kernel.ordered is not None
        column = kernel.gram.rows[:, 0]
        kernel.factor = banded.gaussian_column(column, kernel.ordered, kernel.width)
    return has_bands
