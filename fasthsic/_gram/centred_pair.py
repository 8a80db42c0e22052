"""Two U-centred Gram matrices A and B, reduced to sum(A * B) and a `KernelSummary` of each.

A[i, j] is K[i, j] less r[i] and r[j], which make each row sum to 0 off the diagonal (Szekely and
Rizzo 2014). Small matrices are formed whole. Otherwise the product and the norms come from tiles or
factors, and the rest, which only shapes the null, comes from a weighted sample of rows.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.kernel import AnyFactor, Kernel
from fasthsic._gram.sampling import by_size
from fasthsic._gram.terms import FIRST, NOISE, SECOND, terms_of, u_offsets
from fasthsic._native.nulls.summary import ZERO_MATRIX
from fasthsic._native.nulls.summary import KernelSummary as KernelSummary
from fasthsic._native.tiles import small_batches
from fasthsic._native.tiles.gamma_sums import gamma_sums
from fasthsic._native.tiles.small_batches import Sample, Uncentred
from fasthsic._native.tiles.small_matrices import SmallMatrix, of_features

# The triangles of a sample cost its size cubed; at the least size they are within a few percent.
LEAST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 128, 512


class Centred(NamedTuple):
    """One U-centred matrix. Permutations read its entries from either of the last two fields."""

    kernel: Kernel
    summary: KernelSummary
    matrix: SmallMatrix | None = None
    centring: np.ndarray | None = None  # the matrix is gram[i, j] - centring[i] - centring[j]


@dataclass(slots=True)
class CentredPair:
    product: float  # sum(A * B)
    x: Centred
    y: Centred
    n_basis: int | None  # None if the kernels are exact


class Totals(NamedTuple):
    """What a pass over all the rows has found of a U-centred matrix."""

    kernel: Kernel
    squares: float
    diagonal: np.ndarray  # of HKH
    factor: AnyFactor | None = None

    def centring(self) -> np.ndarray:
        return (self.kernel.gram.diagonal() - self.diagonal) / 2 + u_offsets(self.diagonal)


def centre_pair(
    x: Kernel, y: Kernel, n_basis: int | None = None, job: routes.Job = routes.TEST
) -> CentredPair:
    plan = routes.choose((x, y), job, n_basis)
    if plan.route is routes.Route.WHOLE:
        kernels = [Uncentred(kernel.gram, kernel.value_count) for kernel in (x, y)]
        A, B = small_batches.u_centred_matrices(kernels, NOISE)
        product = small_batches.products([A.matrix], [B.matrix]).item()
        left, right = Centred(x, A.summary, A.matrix), Centred(y, B.summary, B.matrix)
        return CentredPair(product, left, right, None)
    terms = terms_of(x, y, plan)
    factors = plan.factors or (None, None)
    left, right = summarised_by_samples(
        [
            Totals(kernel, terms.u_centred(side, side), terms.diagonals[side], factors[side])
            for side, kernel in enumerate((x, y))
        ]
    )
    return CentredPair(terms.u_centred(FIRST, SECOND), left, right, plan.n_basis)


def summarised_by_samples(matrices: list[Totals]) -> list[Centred]:
    """Threads share the samples, of which there are at most as many as two ladders have rungs."""
    result = [Centred(totals.kernel, ZERO_MATRIX) for totals in matrices]
    centrings = {k: totals.centring() for k, totals in enumerate(matrices) if totals.squares > 0}
    samples = [_sample_of(matrices[k], centring) for k, centring in centrings.items()]
    for k, sampled in zip(centrings, small_batches.summarise_samples(samples), strict=True):
        summary = _scaled_up(sampled, matrices[k])
        result[k] = Centred(matrices[k].kernel, summary, centring=centrings[k])
    return result


def _sample_of(totals: Totals, centring: np.ndarray) -> Sample:
    kernel = totals.kernel
    rows, weights = _sample_rows(kernel, np.abs(totals.diagonal), totals.squares)
    if isinstance(totals.factor, np.ndarray):  # whose matrix is HKH
        matrix = of_features(np.ascontiguousarray(totals.factor[rows]))
        return Sample(matrix, kernel.value_count, u_offsets(totals.diagonal)[rows], weights)
    return Sample(kernel.gram.take(rows), kernel.value_count, centring[rows], weights)


def _scaled_up(sampled: KernelSummary, totals: Totals) -> KernelSummary:
    """A sample's spectrum is brought to the known norm, and its entries are repeated."""
    squares = totals.squares
    if sampled.squares <= squares / 4:
        # The sample missed the few pairs that matter, so take them to be as large as can be.
        largest = float(np.abs(totals.diagonal).max())
        cubes, fourths = squares * largest, squares * largest**2
        return sampled._replace(squares=squares, cubes=cubes, fourths=fourths)
    ratio = squares / sampled.squares
    cubes, fourths = sampled.cubes * ratio, sampled.fourths * ratio
    return sampled.with_squares(squares)._replace(cubes=cubes, fourths=fourths)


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
        centrings = (x.gram.diagonal() - left) / 2, (y.gram.diagonal() - right) / 2
        sums = gamma_sums(x.gram, y.gram, *centrings)
        product, squared_products = sums.products + left @ right, sums.squared_products
    else:
        product = terms.centred(FIRST, SECOND)
        squared_products = (terms.centred(FIRST, FIRST) - left @ left) * (
            (terms.centred(SECOND, SECOND) - right @ right) / (x.n * (x.n - 1))
        )
    traces = float(left.sum()), float(right.sum())
    return GrettonSums(float(product), traces, float(squared_products), plan.n_basis)
