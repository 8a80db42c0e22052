"""HSIC's gradients in the rows of Gaussian kernels, from tiles or factors."""

from contextlib import nullcontext

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import measure_bandwidth
from fasthsic._gram.factor_gradients import dense_gradient, grid_gradient
from fasthsic._gram.kernel import Kernel
from fasthsic._gram.quantiles import RowDistances
from fasthsic._native.factors import banded
from fasthsic._native.factors.banded import Banded
from fasthsic._native.tiles.differences import Differences
from fasthsic._native.tiles.gradients import Centring, calls_blas, from_tiles
from fasthsic._native.tiles.gram import Gram, Kind
from fasthsic._native.tiles.small_inputs import plain_gaussian
from fasthsic._system.threads import serial_blas

# A dense factor's error is multiplied by the distance between rows, in bandwidths.
WIDEST_DENSE_SPREAD = 1e6

Gradient = np.ndarray | None
Sigmas = tuple[float | None, float | None]


class Prepared:
    """A kernel and what is worked out from it alone, kept for as long as it is in use.

    With `n_basis` it stands for its Nystrom kernel of that rank, and cannot move.
    """

    def __init__(self, kernel: Kernel, n_basis: int | None = None) -> None:
        self.kernel = kernel
        self.approximate = n_basis is not None and kernel.name != "delta"
        self._bands: Banded | None = None
        self._centring: Centring | None = None
        if n_basis is not None and self.approximate:
            routes.approximate(kernel, n_basis, routes.GRADIENT)

    @property
    def flat(self) -> bool:
        """Whether the centred kernel is 0, to rounding."""
        factor = self.kernel.factor
        return self.kernel.constant or (isinstance(factor, np.ndarray) and not factor.size)

    def _dense_factor(self) -> np.ndarray:
        self.kernel.factor = np.ascontiguousarray(self.kernel.factor)
        return self.kernel.factor

    def bands(self) -> Banded:
        if isinstance(self.kernel.factor, Banded):
            return self.kernel.factor
        if self._bands is None:
            self._bands = banded.dense(self._dense_factor())
        return self._bands

    def centring(self) -> Centring:
        if self._centring is None:
            gram = self.kernel.gram
            if self.approximate:
                gram = Gram(Kind.LINEAR, self._dense_factor())
            self._centring = Centring(gram)
        return self._centring


def _from_factors(fixed: Prepared, moving: Prepared) -> tuple[float, np.ndarray] | None:
    kernel, factor = moving.kernel, moving.kernel.factor
    assert factor is not None
    rows, sigma = kernel.gram.rows, kernel.width
    divisor = (kernel.n - 1) ** 2
    if isinstance(factor, Banded):
        trace, slopes = grid_gradient(fixed.bands(), factor)
        return trace / divisor, slopes[:, None] / (divisor * sigma)
    scaled = (rows - rows.mean(axis=0)) / sigma
    if np.abs(scaled).max() > WIDEST_DENSE_SPREAD:
        return None
    trace, slopes = dense_gradient(fixed.bands(), factor, scaled)
    return trace / divisor, slopes / (divisor * sigma)


def _in_kernel_units(
    x: Prepared, y: Prepared, move_x: bool, move_y: bool
) -> tuple[float, Gradient, Gradient]:
    columns = max(move_x * x.kernel.columns, move_y * y.kernel.columns)
    job = routes.GRADIENT_IN_COLUMNS if columns > 1 else routes.GRADIENT
    factored = not (x.flat or y.flat) and routes.choose((x.kernel, y.kernel), job).factors
    if x.flat or y.flat:
        in_x, in_y = (np.zeros(side.kernel.gram.rows.shape) for side in (x, y))
        return 0.0, in_x if move_x else None, in_y if move_y else None
    if factored:
        found = [_from_factors(*pair) for pair in [(y, x)] * move_x + [(x, y)] * move_y]
        if found[0] and found[-1]:
            return found[0][0], found[0][1] if move_x else None, found[-1][1] if move_y else None
    return from_tiles(x.centring(), y.centring(), move_x, move_y)


def hsic_and_gradients(
    x: Prepared, y: Prepared, move_x: bool = False, move_y: bool = True
) -> tuple[float, Gradient, Gradient]:
    """tr(KHLH) / (n - 1)^2, and its gradient in the rows of each side that moves, else None.

    At least one side moves. One that does is Gaussian, and its bandwidth counts as a constant.
    """
    value, in_x, in_y = _in_kernel_units(x, y, move_x, move_y)
    for gradient, side in ((in_x, x), (in_y, y)):
        if gradient is not None:
            gradient /= side.kernel.unit
    return value, in_x, in_y


def small_batch_gradients(
    x: np.ndarray, y: np.ndarray, sigmas: Sigmas, move_x: bool, move_y: bool
) -> tuple[float, Gradient, Gradient] | None:
    """The same from unchecked arrays, or None unless they are a small batch of ordinary numbers.

    At that size, reading tables, building kernels and limiting BLAS would take longer than the
    arithmetic, so the last is done here, and only where it matters.
    """
    if not (x.ndim and y.ndim and x.size and y.size and len(x) == len(y)):
        return None
    if len(x) >= routes.GRADIENT.least_rows_for_factors:
        return None
    if x.dtype.kind == "c" or y.dtype.kind == "c":
        return None
    left = plain_gaussian(np.ascontiguousarray(x, np.float64).reshape(len(x), -1))
    right = plain_gaussian(np.ascontiguousarray(y, np.float64).reshape(len(y), -1))
    if left is None or right is None:
        return None
    with serial_blas if calls_blas(left, move_x) or calls_blas(right, move_y) else nullcontext():
        sigma_x, sigma_y = sigmas[0] or _median_sigma(left), sigmas[1] or _median_sigma(right)
        if not (1e-100 < sigma_x < 1e100 and 1e-100 < sigma_y < 1e100):
            return None
        left.set_bandwidth(sigma_x)
        right.set_bandwidth(sigma_y)
        return from_tiles(Centring(left), Centring(right), move_x, move_y)


def _median_sigma(gram: Gram) -> float:
    n, columns = gram.rows.shape
    ranked = RowDistances(gram) if columns > 1 else Differences(np.sort(gram.rows[:, 0]))
    return measure_bandwidth(ranked, n)
