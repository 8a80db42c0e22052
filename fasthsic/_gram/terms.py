"""The terms of HSIC between two kernels, from tiles, from factors or from columns.

The biased estimate is tr(KHLH) / (n - 1)^2, for H = I - 11'/n (Gretton et al. 2005). The unbiased
one is sum(A * B) / (n (n - 3)), for the U-centred matrices A and B (Song et al. 2012; Szekely and
Rizzo 2014). Each kind of terms gives the first product as `centred`, and the second as `u_centred`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.kernel import AnyFactor, Kernel, rescaled
from fasthsic._gram.nystrom import cross_product
from fasthsic._native.factors import banded
from fasthsic._native.factors.banded_products import centred_cross_norm
from fasthsic._native.tiles.column_products import cross_products
from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.pair_sums import centred_product, off_diagonal_sums

# A U-centred norm below this share of the sum that it came from is rounding noise.
NOISE = 1e-11

# U-centring takes out the diagonal. Past this share of a norm, float32 would leave too few digits.
MOST_SINGLE_DIAGONAL = 0.75

FIRST, SECOND = 0, 1
LEAST_UNBIASED_ROWS = 4  # the U-statistic is a mean over four different rows


class TileTerms:
    """Sums over i != j of two matrices that equal the kernels up to centring."""

    def __init__(self, x: Gram, y: Gram) -> None:
        x.prepare_tiles()
        y.prepare_tiles()
        sums = off_diagonal_sums(x, y)
        self._grams, self._row_sums = (x, y), sums.row_sums
        self._products = ((sums.xx, sums.xy), (sums.xy, sums.yy))

    @cached_property
    def diagonals(self) -> list[np.ndarray]:
        """Those of HKH and HLH."""
        return list(map(centred_diagonal, self._grams, self._row_sums))

    def centred(self, a: int, b: int) -> float:
        grams, sums = self._grams, self._row_sums
        return centred_product(self._products[a][b], sums[a], sums[b], grams[a], grams[b])

    def u_centred(self, a: int, b: int) -> float:
        product, sums = self._products[a][b], self._row_sums
        return u_centre(product, sums[a], sums[b], NOISE * product if a == b else 0)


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


class ColumnTerms:
    """The same from the columns of linear kernels, for these pairs. It may `keep` each X'Y."""

    def __init__(
        self, kernels: Sequence[Kernel], pairs: Sequence[tuple[int, int]], keep: bool = False
    ) -> None:
        grams = [kernel.gram for kernel in kernels]
        self.diagonals = [gram.norms for gram in grams]
        found = cross_products([(grams[a], grams[b]) for a, b in pairs], keep)
        self._found = dict(zip(pairs, found, strict=True))
        lopsided = {
            a
            for a, b in pairs
            if a == b and grams[a].single
            if grams[a].norms @ grams[a].norms > MOST_SINGLE_DIAGONAL * self.centred(a, a)
        }
        self.single = [gram.single and not lopsided for gram in grams]
        if again := [pair for pair in pairs if lopsided.intersection(pair)]:
            grams = [gram.in_double() for gram in grams]
            found = cross_products([(grams[a], grams[b]) for a, b in again], keep)
            self._found.update(zip(again, found, strict=True))

    def matrix(self, a: int, b: int) -> np.ndarray:
        return self._found[a, b].matrix if a <= b else self._found[b, a].matrix.T

    def centred(self, a: int, b: int) -> float:
        return self._found[a, b].squared_norm

    def u_centred(self, a: int, b: int) -> float:
        return u_centre_product(self.centred(a, b), self.diagonals[a], self.diagonals[b], a == b)


Terms = TileTerms | FactorTerms | ColumnTerms


def centred_diagonal(gram: Gram, row_sums: np.ndarray) -> np.ndarray:
    """That of HKH, from the off-diagonal row sums of the kernel's tiles."""
    own = gram.diagonal()
    means = (row_sums + own) / len(own)
    return own - 2 * means + means.sum() / len(own)


def factor_diagonal(factor: AnyFactor) -> np.ndarray:
    """That of HKH."""
    if isinstance(factor, np.ndarray):
        return np.einsum("ij,ij->i", factor, factor)
    return factor.centred_diagonal()


def u_offsets(diagonal: np.ndarray) -> np.ndarray:
    """U-centring takes e[i] + e[j] from HKH, whose off-diagonal row sums are minus its diagonal."""
    n = len(diagonal)
    return (diagonal.sum() / (2 * (n - 1)) - diagonal) / (n - 2)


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
    return u_centre(whole - left @ right, left, right, NOISE * whole if same else 0)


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


def u_centre_all(products: np.ndarray, left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
    """`u_centre` between each of some kernels and each of some others, on the last two axes."""
    n, right = left_rows.shape[-1], right_rows.swapaxes(-1, -2)
    totals = left_rows.sum(axis=-1, keepdims=True) * right.sum(axis=-2, keepdims=True)
    return products - (2 * (left_rows @ right) - totals / (n - 1)) / (n - 2)


def terms_of(x: Kernel, y: Kernel, plan: routes.Plan) -> Terms:
    if plan.factors:
        return FactorTerms((plan.factors[0], plan.factors[1]))
    return TileTerms(x.gram, y.gram)


def pair_terms(x: Kernel, y: Kernel, n_basis: int | None = None) -> Terms:
    """Exact terms, or those of Nystrom kernels of rank `n_basis`; classes are always exact."""
    return terms_of(x, y, routes.choose((x, y), routes.MEASURE, n_basis))


def least_rows_of(unbiased: bool) -> int:
    return LEAST_UNBIASED_ROWS if unbiased else 2


def divisor_of(n: int, unbiased: bool) -> int:
    """HSIC is the product of the two centred matrices over this."""
    return n * (n - 3) if unbiased else (n - 1) ** 2


def in_own_scale(value: float, x: Kernel, y: Kernel) -> float:
    """HSIC of the kernels, from that of their `gram`s."""
    if not math.isfinite(value := rescaled(value, x, y)):
        raise ValueError("HSIC overflows float64; scale X and Y down, or use nhsic")
    return value


def needed_pairs(x: Kernel, y: Kernel, unbiased: bool, normalised: bool) -> list[tuple[int, int]]:
    """Of `ColumnTerms`, which judges by a kernel's own product whether float32 will do."""
    if normalised or (unbiased and (x.gram.single or y.gram.single)):
        return [(FIRST, SECOND), (FIRST, FIRST), (SECOND, SECOND)]
    return [(FIRST, SECOND)]


def estimate_from(terms: Terms, n: int, unbiased: bool, normalised: bool) -> float:
    """HSIC or NHSIC of the two `gram`s."""
    inner = terms.u_centred if unbiased else terms.centred
    product = inner(FIRST, SECOND)
    if not normalised:
        return product / divisor_of(n, unbiased)
    norms = math.sqrt(max(inner(FIRST, FIRST), 0)) * math.sqrt(max(inner(SECOND, SECOND), 0))
    return min(max(product / norms, -1.0), 1.0) if norms else 0.0


def estimate(
    x: Kernel, y: Kernel, unbiased: bool, normalised: bool, n_basis: int | None = None
) -> float:
    """HSIC or NHSIC."""
    if x.constant or y.constant:
        return 0.0
    pairs = needed_pairs(x, y, unbiased, normalised)
    by_columns = n_basis is None and routes.suits_columns((x, y), pairs)
    terms = ColumnTerms((x, y), pairs) if by_columns else pair_terms(x, y, n_basis)
    value = estimate_from(terms, x.n, unbiased, normalised)
    return value if normalised else in_own_scale(value, x, y)
