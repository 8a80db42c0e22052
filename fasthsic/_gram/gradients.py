"""HSIC's gradients in the rows of Gaussian and linear kernels, from tiles, factors or columns.

With A the centred K, the gradient of sum(A * L) in row i of L's variable y is
2 sum_j A[i, j] L[i, j] (y[j] - y[i]) / sigma^2 for a Gaussian L, and 2 (A y)[i] for a linear one.
"""

import math
from typing import NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.factor_gradients import (
    dense_gradient,
    grid_gradient,
    linear_gradient,
    u_centre_image,
)
from fasthsic._gram.kernel import Kernel
from fasthsic._gram.small_inputs import small_gaussians
from fasthsic._gram.terms import (
    NOISE,
    ColumnTerms,
    divisor_of,
    factor_diagonal,
    factor_product,
    in_own_scale,
    needed_pairs,
    u_centre_product,
    u_offsets,
)
from fasthsic._native.factors import banded
from fasthsic._native.factors.banded import Banded
from fasthsic._native.tiles.column_images import image_of
from fasthsic._native.tiles.gradients import Centring, from_tiles
from fasthsic._native.tiles.gradients import Loss as Loss
from fasthsic._native.tiles.gram import Gram

# A dense factor's error is multiplied by the distance between rows, in bandwidths.
WIDEST_DENSE_SPREAD = 1e6

Gradient = np.ndarray | None


class Estimator(NamedTuple):
    normalised: bool = False
    unbiased: bool = False


PLAIN = Estimator()


class LossKernel:
    """A kernel and what is worked out from it alone, kept for as long as it is in use.

    With `n_basis` it stands for its Nystrom kernel of that rank, and cannot move.
    """

    def __init__(self, kernel: Kernel, n_basis: int | None = None) -> None:
        self.kernel = kernel
        self.approximate = n_basis is not None and kernel.name != "delta"
        self._bands: Banded | None = None
        self._centrings: dict[bool, Centring] = {}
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

    def centring(self, unbiased: bool) -> Centring:
        if unbiased not in self._centrings:
            gram = Gram("linear", self._dense_factor()) if self.approximate else self.kernel.gram
            self._centrings[unbiased] = Centring(gram, unbiased)
        return self._centrings[unbiased]


def _product_from_factors(
    fixed: LossKernel, moving: LossKernel, unbiased: bool, move: bool = True
) -> tuple[float, np.ndarray] | None:
    """sum(A * B), and its gradient in the moving rows through B alone."""
    kernel, factor, other = moving.kernel, moving.kernel.factor, fixed.kernel.factor
    assert factor is not None and other is not None
    diagonal = factor_diagonal(other) if unbiased else None
    offsets = None if diagonal is None else u_offsets(diagonal)
    slopes: np.ndarray
    if not move:
        trace, slopes = factor_product(other, factor), np.zeros(0)
    elif isinstance(factor, Banded):
        trace, slopes = grid_gradient(fixed.bands(), factor, offsets)
        slopes = slopes[:, None]
    elif kernel.name == "linear":
        # A factor with fewer columns than the rows have is not the rows themselves.
        is_whole = factor.shape[1] == kernel.columns
        rows = factor if is_whole else kernel.gram.rows - kernel.gram.centre
        trace, slopes = linear_gradient(other, rows, diagonal)
    else:
        scaled = (kernel.gram.rows - kernel.gram.rows.mean(axis=0, dtype=float)) / kernel.width
        if np.abs(scaled).max() > WIDEST_DENSE_SPREAD:
            return None
        trace, slopes = dense_gradient(fixed.bands(), factor, scaled, offsets)
    if diagonal is not None:
        trace = u_centre_product(trace, diagonal, factor_diagonal(factor), fixed is moving)
    slopes /= kernel.width
    return trace, slopes


def _from_factors(
    sides: tuple[LossKernel, LossKernel], moves: tuple[bool, bool], estimator: Estimator
) -> Loss | None:
    """None if it takes tiles to tell."""
    product, slopes, norms = 0.0, {}, []
    for k in (0, 1):
        if moves[k]:
            if not (found := _product_from_factors(sides[1 - k], sides[k], estimator.unbiased)):
                return None
            product, slopes[k] = found
    divisor = float(divisor_of(sides[0].kernel.n, estimator.unbiased))
    if estimator.normalised:
        for k, side in enumerate(sides):
            own = _product_from_factors(side, side, estimator.unbiased, moves[k])
            if not own or own[0] <= 0:
                return None
            norms.append(math.sqrt(own[0]))
            if moves[k]:
                slopes[k] -= product / own[0] * own[1]
        divisor = math.prod(norms)
    for slope in slopes.values():
        slope /= divisor
    return Loss(product / divisor, slopes.get(0), slopes.get(1))


def _from_columns(
    kernels: tuple[Kernel, Kernel],
    pairs: list[tuple[int, int]],
    moves: tuple[bool, bool],
    estimator: Estimator,
) -> Loss | None:
    """Of linear kernels. The gradient in Y is 2 (a A + b B) Y, and HKH Y = X (X'Y).

    On 4,096 x 128 that is five times as fast as factors or tiles.
    """
    terms = ColumnTerms(kernels, pairs, keep=True)
    inner = terms.u_centred if estimator.unbiased else terms.centred
    divisor = float(divisor_of(kernels[0].n, estimator.unbiased))
    if estimator.normalised:
        if min(inner(0, 0), inner(1, 1)) <= 0:
            return None
        divisor = math.sqrt(inner(0, 0)) * math.sqrt(inner(1, 1))
    value = inner(0, 1) / divisor

    def gradient(own: int) -> np.ndarray:
        weights = {1 - own: 2 / divisor}
        if estimator.normalised:
            weights[own] = -2 * value / inner(own, own)
        parts = [
            (kernels[k].gram, np.multiply(terms.matrix(k, own), weight, order="C"))
            for k, weight in weights.items()
        ]
        image = image_of(parts, terms.single[own] and terms.single[1 - own])
        if estimator.unbiased:
            diagonal = np.dot(list(weights.values()), [terms.diagonals[k] for k in weights])
            gram = kernels[own].gram
            u_centre_image(image, (gram.rows - gram.centre).astype(image.dtype), diagonal)
        return image

    return Loss(value, gradient(0) if moves[0] else None, gradient(1) if moves[1] else None)


def _in_kernel_units(
    x: LossKernel, y: LossKernel, move_x: bool, move_y: bool, estimator: Estimator
) -> Loss | None:
    """None if the value is 0, and so are the gradients."""
    kernels, moves = (x.kernel, y.kernel), (move_x, move_y)
    pairs = needed_pairs(*kernels, estimator.unbiased, estimator.normalised)
    if not (x.approximate or x.flat or y.flat) and routes.suits_columns(kernels, pairs):
        return _from_columns(kernels, pairs, moves, estimator)
    columns = max(kernel.columns for kernel, move in zip(kernels, moves, strict=True) if move)
    job = routes.GRADIENT_IN_COLUMNS if columns > 1 else routes.GRADIENT
    factored = not (x.flat or y.flat) and routes.choose(kernels, job).factors
    if x.flat or y.flat:
        return None
    if factored and (found := _from_factors((x, y), moves, estimator)):
        return found
    left, right = x.centring(estimator.unbiased), y.centring(estimator.unbiased)
    return from_tiles(left, right, move_x, move_y, estimator.normalised, NOISE)


def hsic_and_gradients(
    x: LossKernel,
    y: LossKernel,
    move_x: bool = False,
    move_y: bool = True,
    estimator: Estimator = PLAIN,
) -> Loss:
    """The estimate, and its gradient in the rows of each side that moves, else None.

    At least one side moves. One that does is linear, or Gaussian with its bandwidth as a constant.
    A gradient is float32 where its side's products are.
    """
    if (found := _in_kernel_units(x, y, move_x, move_y, estimator)) is None:
        in_x, in_y = (np.zeros_like(side.kernel.gram.rows) for side in (x, y))
        return Loss(0.0, in_x if move_x else None, in_y if move_y else None)
    value, gradients = found.value, [found.gradient_x, found.gradient_y]
    for k, kernel in enumerate((x.kernel, y.kernel)):
        exponent = 0 if estimator.normalised else x.kernel.exponent + y.kernel.exponent
        # A linear kernel's rows are scaled by the root of what the kernel is.
        exponent -= kernel.exponent // 2 + math.frexp(kernel.unit)[1] - 1
        if exponent and (gradient := gradients[k]) is not None:
            gradients[k] = np.ldexp(np.asarray(gradient, np.float64), exponent)
    if not estimator.normalised:
        value = in_own_scale(value, x.kernel, y.kernel)
    return Loss(value, *gradients)


def small_batch_gradients(
    x: np.ndarray,
    y: np.ndarray,
    sigmas: tuple[float | None, float | None],
    moves: tuple[bool, bool],
    estimator: Estimator,
) -> Loss | None:
    """The same from unchecked arrays, or None unless `small_gaussians` has their kernels."""
    grams = small_gaussians(x, y, sigmas, routes.GRADIENT)
    if grams is None:
        return None
    left, right = Centring(grams[0], estimator.unbiased), Centring(grams[1], estimator.unbiased)
    return from_tiles(left, right, *moves, estimator.normalised, NOISE)
