"""Two U-centred Gram matrices, reduced to the few sums that a test's null depends on.

Small matrices are formed whole. Otherwise the product and the norms come from tiles or factors,
and the rest, which only shapes the null, comes from a weighted sample of rows.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.kernel import AnyFactor, Kernel
from fasthsic._gram.sampling import by_size
from fasthsic._gram.terms import FIRST, NOISE, SECOND, TileTerms, terms_of, u_offsets
from fasthsic._native.nulls.tails import LEADING
from fasthsic._native.tiles import small_batches
from fasthsic._native.tiles.centred_sums import tile_powers
from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.small_matrices import SmallMatrix, of_features

# The triangles of a sample cost its size cubed; at the least size they are within a few percent.
LEAST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 128, 512


class Powers(NamedTuple):
    """Of a U-centred matrix A: the sums of its entries' powers, and tr(AAA). Numbers or arrays."""

    squares: float
    cubes: float
    fourths: float
    triangles: float


NO_POWERS = Powers(0.0, 0.0, 0.0, 0.0)


@dataclass(slots=True)
class Centred:
    """One U-centred matrix."""

    kernel: Kernel
    powers: Powers
    matrix: SmallMatrix  # all of it if `centring` is None, or else a weighted sample of its rows
    centring: np.ndarray | None = None  # the matrix is gram[i, j] - centring[i] - centring[j]
    matrix_scale: float = 1.0  # brings the sample's norm to the matrix's
    leading: list[float] | None = None  # kept by `leading_eigenvalues`

    def with_squares(self, squares: float) -> "Centred":
        """A matrix of the same shape with another norm."""
        scale = math.sqrt(squares / self.powers.squares)
        powers = Powers._make(v * scale**k for v, k in zip(self.powers, (2, 3, 4, 3), strict=True))
        leading = self.leading and [value * scale for value in self.leading]
        return Centred(self.kernel, powers, self.matrix, None, self.matrix_scale * scale, leading)


def leading_eigenvalues(sides: list[Centred]) -> list[list[float]]:
    """About the LEADING largest of each matrix, in descending order."""
    if new := [side for side in sides if side.leading is None]:
        found = small_batches.leading_eigenvalues([side.matrix for side in new], LEADING)
        for side, values in zip(new, found.tolist(), strict=True):
            side.leading = [value * side.matrix_scale for value in values]
    return [side.leading or [] for side in sides]


@dataclass(slots=True)
class CentredPair:
    product: float  # sum(A * B)
    x: Centred
    y: Centred
    n_basis: int | None  # None if the kernels are exact


def centre_pair(
    x: Kernel, y: Kernel, n_basis: int | None = None, job: routes.Job = routes.TEST
) -> CentredPair:
    plan = routes.choose((x, y), job, n_basis)
    if plan.route is routes.Route.WHOLE:
        (A, B), powers, _ = small_batches.u_centred_matrices([x.gram, y.gram], NOISE)
        first, second = map(Powers._make, powers.tolist())
        product = small_batches.products([A], [B]).item()
        return CentredPair(product, Centred(x, first, A), Centred(y, second, B), None)
    terms = terms_of(x, y, plan)
    factors = plan.factors or (None, None)
    left, right = held_by_samples(
        [
            Summary(kernel, terms.u_centred(side, side), terms.diagonals[side], factors[side])
            for side, kernel in enumerate((x, y))
        ]
    )
    if isinstance(terms, TileTerms) and left.powers.squares and right.powers.squares:
        sums = tile_powers(x.gram, y.gram, np.array([left.centring, right.centring]))
        left.powers = Powers(sums[2], sums[3], sums[4], left.powers.triangles)
        right.powers = Powers(sums[5], sums[6], sums[7], right.powers.triangles)
    return CentredPair(terms.u_centred(FIRST, SECOND), left, right, plan.n_basis)


class Summary(NamedTuple):
    """What a pass over all the rows has found of a U-centred matrix."""

    kernel: Kernel
    squares: float
    diagonal: np.ndarray  # of HKH
    factor: AnyFactor | None = None


def held_by_sample(
    kernel: Kernel, squares: float, diagonal: np.ndarray, factor: AnyFactor | None
) -> Centred:
    return held_by_samples([Summary(kernel, squares, diagonal, factor)])[0]


def held_by_samples(summaries: list[Summary]) -> list[Centred]:
    """Threads share the samples, of which there are at most as many as two ladders have rungs."""
    samples: list[tuple[Gram | SmallMatrix, np.ndarray, np.ndarray, np.ndarray]] = []
    centrings = []
    for kernel, squares, diagonal, factor in summaries:
        if squares > 0:
            extra = u_offsets(diagonal)
            centrings.append((kernel.gram.diagonal() - diagonal) / 2 + extra)
            rows, weights = _sample_rows(kernel, np.abs(diagonal), squares)
            if isinstance(factor, np.ndarray):
                source = of_features(np.ascontiguousarray(factor[rows]))
                samples.append((source, rows, extra[rows], weights))
            else:
                samples.append((kernel.gram, rows, centrings[-1][rows], weights))
    found = zip(centrings, small_batches.weighted_samples(samples), strict=True)
    return [
        _scaled_up(summary, *next(found))
        if summary.squares > 0
        else Centred(summary.kernel, NO_POWERS, of_features(np.zeros((1, 1))))
        for summary in summaries
    ]


def _scaled_up(
    summary: Summary, centring: np.ndarray, sample: tuple[SmallMatrix, list[float]]
) -> Centred:
    kernel, squares, diagonal, _ = summary
    matrix, (sampled, cubes, fourths, triangles) = sample
    ratio = 1.0
    if sampled > squares / 4:
        ratio = squares / sampled
        powers = Powers(squares, cubes * ratio, fourths * ratio, triangles * ratio**1.5)
    else:  # the sample missed the few pairs that matter, so take them to be as large as can be
        largest = float(np.abs(diagonal).max())
        powers = Powers(squares, squares * largest, squares * largest**2, triangles)
    return Centred(kernel, powers, matrix, centring, math.sqrt(ratio))


def _sample_rows(
    kernel: Kernel, sizes: np.ndarray, squares: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their weights, from the sizes of the diagonal."""
    n, trace = kernel.n, sizes.sum()
    if n <= LEAST_SAMPLE_ROWS:
        return np.arange(n), np.ones(n)
    count = min(max(8 * math.isqrt(n), LEAST_SAMPLE_ROWS), MOST_SAMPLE_ROWS)
    # Along one sorted column the sample is a quadrature rule, far better than a random one, unless
    # the kernel is so narrow that its weight lies between the sampled rows.
    if kernel.columns > 1 or kernel.name == "precomputed" or trace**2 > count / 16 * squares:
        order = kernel.scrambled_order()
    else:
        order, count = kernel.canonical_order(), max(count // 2, LEAST_SAMPLE_ROWS)
    # The floor keeps each row's weight under five times the mean.
    return by_size(order, sizes + trace / (4 * n), count)


class GrettonSums(NamedTuple):
    """Of the doubly centred HKH and HLH."""

    product: float  # tr(KHLH)
    traces: tuple[float, float]
    squared_products: float  # sum((HKH * HLH)^2) off the diagonal
    n_basis: int | None


def gretton_sums(x: Kernel, y: Kernel, n_basis: int | None = None) -> GrettonSums:
    """With Nystrom kernels, or past the exact size, `squared_products` is its null expectation."""
    exact = n_basis is None and not routes.too_large_for_tiles((x, y), routes.SUMS_OF_TEST)
    plan = routes.choose((x, y), routes.SUMS_OF_TEST, n_basis)
    terms = terms_of(x, y, plan)
    left, right = terms.diagonals
    if exact:
        centrings = np.array([x.gram.diagonal() - left, y.gram.diagonal() - right]) / 2
        product, squared_products = tile_powers(x.gram, y.gram, centrings)[:2]
        product += left @ right
    else:
        product = terms.centred(FIRST, SECOND)
        squared_products = (terms.centred(FIRST, FIRST) - left @ left) * (
            (terms.centred(SECOND, SECOND) - right @ right) / (x.n * (x.n - 1))
        )
    traces = float(left.sum()), float(right.sum())
    return GrettonSums(float(product), traces, float(squared_products), plan.n_basis)
