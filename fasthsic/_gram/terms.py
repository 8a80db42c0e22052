"""The terms of HSIC between two kernels, from tiles or from factors, whichever is cheaper."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasthsic._gram.kernel import Kernel
from fasthsic._gram.nystrom import EXACT, cross_product, exact_factor, factorize
from fasthsic._native.factors import banded
from fasthsic._native.factors.banded import Banded
from fasthsic._native.tiles.pair_sums import centred_product, off_diagonal_sums
from fasthsic._system.memory import memory_limit

LEAST_ROWS_FOR_BANDS = 350
LEAST_ROWS_FOR_DENSE_FACTORS = 2000
# Where the kernel varies by less than this, centring a grid's features would cancel.
LEAST_GRID_CONTRAST = 0.01
# A U-centred norm below this share of the sum that it came from is rounding noise.
NOISE = 1e-11

FIRST, SECOND = 0, 1
AnyFactor = Banded | np.ndarray


@dataclass
class TileTerms:
    """Sums over i != j of two matrices that equal the kernels up to centring."""

    kernels: tuple[Kernel, Kernel]

    def __post_init__(self) -> None:
        x, y = self.kernels
        xy, xx, yy, self.row_sums = off_diagonal_sums(x.gram, y.gram)
        self.products = ((xx, xy), (xy, yy))

    @cached_property
    def diagonals(self) -> list[np.ndarray]:
        """Those of HKH and HLH."""
        own = np.array([kernel.gram.diagonal() for kernel in self.kernels])
        means = (self.row_sums + own) / own.shape[1]
        return list(own - 2 * means + means.mean(axis=1, keepdims=True))

    def centred(self, a: int, b: int) -> float:
        left, right, sums = self.kernels[a].gram, self.kernels[b].gram, self.row_sums
        return centred_product(self.products[a][b], sums[a], sums[b], left, right)

    def u_centred(self, a: int, b: int) -> float:
        product = self.products[a][b]
        return _u_centre(product, self.row_sums[a], self.row_sums[b], NOISE * product * (a == b))


@dataclass
class FactorTerms:
    """The same from factors. A centred matrix's off-diagonal row sums are minus its diagonal."""

    factors: tuple[AnyFactor, AnyFactor]

    @cached_property
    def diagonals(self) -> list[np.ndarray]:
        """Those of HKH and HLH."""
        return [_centred_diagonal(factor) for factor in self.factors]

    def centred(self, a: int, b: int) -> float:
        pair = self.factors[a], self.factors[b]
        if isinstance(pair[0], np.ndarray) and isinstance(pair[1], np.ndarray):
            return float(np.square(cross_product(pair[0], pair[1])).sum())
        if any(isinstance(factor, np.ndarray) and not factor.size for factor in pair):
            return 0.0
        left, right = (banded.dense(f) if isinstance(f, np.ndarray) else f for f in pair)
        return banded.centred_cross_norm(left, right)

    def u_centred(self, a: int, b: int) -> float:
        whole, left, right = self.centred(a, b), self.diagonals[a], self.diagonals[b]
        return _u_centre(whole - left @ right, left, right, NOISE * whole * (a == b))


Terms = TileTerms | FactorTerms


def _centred_diagonal(factor: AnyFactor) -> np.ndarray:
    if isinstance(factor, np.ndarray):
        return np.einsum("ij,ij->i", factor, factor)
    return factor.centred_diagonal()


def _u_centre(product: float, left_rows: np.ndarray, right_rows: np.ndarray, noise: float) -> float:
    """sum(A * B) for the U-centred matrices, from off-diagonal sums (Song et al. 2012)."""
    n = len(left_rows)
    value = (
        product
        - 2 * (left_rows @ right_rows) / (n - 2)
        + left_rows.sum() * right_rows.sum() / ((n - 1) * (n - 2))
    )
    return float(value) if abs(value) > noise else 0.0


def affordable_rank(x: Kernel, y: Kernel) -> int:
    """The rank at which a dense factor costs about as much as a tile pass, or fills memory."""
    tile_ns = x.gram.entry_ns + y.gram.entry_ns
    # A row of a factor costs about 8 r + 0.1 r^2 ns, and a row of tiles n / 2 entries.
    rank = (math.sqrt(64 + 0.2 * tile_ns * x.n) - 8) / 0.2
    return int(min(rank, memory_limit() / 4 / (8 * x.n)))


def _class_factor(kernel: Kernel) -> Banded:
    assert kernel.gram.table is not None
    return banded.classes(kernel.codes, kernel.gram.table[0])


def always_factors(kernel: Kernel) -> bool:
    return kernel.name == "delta" or (kernel.name == "gaussian" and kernel.ordered is not None)


def factor_to_rounding(kernel: Kernel, max_rank: int) -> AnyFactor | None:
    if kernel.name == "delta":
        return _class_factor(kernel)
    if kernel.name == "precomputed":  # it may be indefinite, and reading it is quadratic anyway
        return None
    on_grid = always_factors(kernel)
    if kernel.name == "linear":
        wanted = True
    elif on_grid:
        wanted, max_rank = kernel.gram.shift > 1 - LEAST_GRID_CONTRAST, min(max_rank, 100)
    else:
        wanted = kernel.n >= LEAST_ROWS_FOR_DENSE_FACTORS
    if wanted and (factor := exact_factor(kernel, max_rank)):
        return factor.matrix
    if not on_grid:
        return None
    assert kernel.ordered is not None and kernel.sigma is not None
    column = kernel.gram.rows[:, 0]
    return banded.gaussian_column(column, kernel.ordered, kernel.sigma / kernel.unit)


def pair_terms(x: Kernel, y: Kernel, n_basis: int | None = None) -> Terms:
    """Exact terms, or those of Nystrom kernels of rank `n_basis`; classes are always exact."""
    if n_basis is not None:
        left, right = (
            _class_factor(kernel) if kernel.name == "delta" else factorize(kernel, n_basis).matrix
            for kernel in (x, y)
        )
        return FactorTerms((left, right))
    if x.n < LEAST_ROWS_FOR_BANDS:
        return TileTerms((x, y))
    factors = {}
    for kernel in sorted((x, y), key=lambda k: (always_factors(k), -k.gram.rows.shape[1])):
        factor = factor_to_rounding(kernel, affordable_rank(x, y))
        if factor is None:  # tried first, being the likelier to fail
            return TileTerms((x, y))
        factors[kernel] = factor
    return FactorTerms((factors[x], factors[y]))


def linear_time_terms(x: Kernel, y: Kernel, n_basis: int) -> tuple[FactorTerms, bool]:
    """Terms with a Nystrom kernel for a variable that has no cheap exact factor; and if any has."""
    factors, approximate = [], False
    for kernel in (x, y):
        cheap = always_factors(kernel) or kernel.name == "linear"
        factor = factor_to_rounding(kernel, max(n_basis, affordable_rank(x, y))) if cheap else None
        if factor is None:
            nystrom = factorize(kernel, n_basis)
            factor, approximate = nystrom.matrix, approximate or nystrom.lost > EXACT
        factors.append(factor)
    return FactorTerms((factors[0], factors[1])), approximate
