"""The terms of HSIC between two kernels, from tiles or from factors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.kernel import AnyFactor, Kernel
from fasthsic._gram.nystrom import cross_product
from fasthsic._native.factors import banded
from fasthsic._native.factors.banded_products import centred_cross_norm
from fasthsic._native.tiles.pair_sums import centred_product, off_diagonal_sums

# A U-centred norm below this share of the sum that it came from is rounding noise.
NOISE = 1e-11

FIRST, SECOND = 0, 1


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
        return list(map(centred_diagonal, self.kernels, self.row_sums))

    def centred(self, a: int, b: int) -> float:
        left, right, sums = self.kernels[a].gram, self.kernels[b].gram, self.row_sums
        return centred_product(self.products[a][b], sums[a], sums[b], left, right)

    def u_centred(self, a: int, b: int) -> float:
        product = self.products[a][b]
        return u_centre(product, self.row_sums[a], self.row_sums[b], NOISE * product * (a == b))


@dataclass
class FactorTerms:
    """The same from factors."""

    factors: tuple[AnyFactor, AnyFactor]

    @cached_property
    def diagonals(self) -> list[np.ndarray]:
        """Those of HKH and HLH."""
        return [factor_diagonal(factor) for factor in self.factors]

    def centred(self, a: int, b: int) -> float:
        return factor_product(self.factors[a], self.factors[b])

    def u_centred(self, a: int, b: int) -> float:
        return u_centre_product(self.centred(a, b), self.diagonals[a], self.diagonals[b], a == b)


Terms = TileTerms | FactorTerms


def centred_diagonal(kernel: Kernel, row_sums: np.ndarray) -> np.ndarray:
    """That of HKH, from the off-diagonal row sums of the kernel's tiles."""
    own = kernel.gram.diagonal()
    means = (row_sums + own) / kernel.n
    return own - 2 * means + means.mean()


def factor_diagonal(factor: AnyFactor) -> np.ndarray:
    """That of HKH."""
    if isinstance(factor, np.ndarray):
        return np.einsum("ij,ij->i", factor, factor)
    return factor.centred_diagonal()


def factor_product(left: AnyFactor, right: AnyFactor) -> float:
    """tr(KHLH)."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return float(np.square(cross_product(left, right)).sum())
    if any(isinstance(factor, np.ndarray) and not factor.size for factor in (left, right)):
        return 0.0
    f, g = (banded.dense(f) if isinstance(f, np.ndarray) else f for f in (left, right))
    return centred_cross_norm(f, g)


def u_centre_product(whole: float, left: np.ndarray, right: np.ndarray, same: bool) -> float:
    """As `u_centre`, from tr(KHLH) and the centred diagonals of two kernels, or of the `same`.

    A centred matrix's off-diagonal row sums are minus its diagonal.
    """
    return u_centre(whole - left @ right, left, right, NOISE * whole * same)


def u_centre(
    product: float, left_rows: np.ndarray, right_rows: np.ndarray, noise: float = 0.0
) -> float:
    """sum(A * B) for the U-centred matrices, from off-diagonal sums (Song et al. 2012)."""
    n = len(left_rows)
    value = (
        product
        - 2 * (left_rows @ right_rows) / (n - 2)
        + left_rows.sum() * right_rows.sum() / ((n - 1) * (n - 2))
    )
    return float(value) if abs(value) > noise else 0.0


def terms_of(x: Kernel, y: Kernel, plan: routes.Plan) -> Terms:
    if plan.factors:
        return FactorTerms((plan.factors[0], plan.factors[1]))
    return TileTerms((x, y))


def pair_terms(x: Kernel, y: Kernel, n_basis: int | None = None) -> Terms:
    """Exact terms, or those of Nystrom kernels of rank `n_basis`; classes are always exact."""
    return terms_of(x, y, routes.choose((x, y), routes.MEASURE, n_basis))
