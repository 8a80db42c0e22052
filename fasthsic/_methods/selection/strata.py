"""Rows in which a target has about one distribution, given the covariates.

The means of a kernel's features fix a distribution, so rows whose fitted features are near each
other form a stratum. `_native/bins/strata.pyx` has the null within strata. With covariates,
that takes the mean level from 8.3% to 5.5%.
"""

from typing import TYPE_CHECKING

import numpy as np

from fasthsic._input.tables import class_codes
from fasthsic._smoothing.covariates import HARMFUL_SHARE, predicted
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.projection import Projection

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HALVINGS = 3  # which give the eight strata that the core has room for
ROWS_PER_STRATUM = 4  # on average, so that each has a covariance of its own
ROUNDING = 1e-9  # of the largest fit


def find_strata(model: Projection, features: np.ndarray) -> Groups | None:
    return strata_along(predicted(model, features, HARMFUL_SHARE), model.spare_rows)


def strata_along(fits: np.ndarray, spare_rows: int) -> Groups | None:
    """Cut each stratum at its mean, along the fit that varies most in it. None if no fit varies."""
    strata, rows = Groups.single(n := fits.shape[1]), np.arange(n)
    for _ in range(HALVINGS if len(fits) else 0):
        if 2 * len(strata) * ROWS_PER_STRATUM <= spare_rows:
            gaps = strata.centre(fits)
            widest = strata.sums(gaps * gaps).argmax(axis=0)[strata.codes]
            is_above = gaps[widest, rows] > ROUNDING * np.abs(fits).max()
            strata = Groups(class_codes(2 * strata.codes + is_above))
    return strata if len(strata) > 1 else None


def indicators_of(strata: Groups | None) -> list[np.ndarray]:
    """One array of them, or none."""
    return [strata.codes == np.arange(len(strata))[:, None]] if strata else []


def squares_of_features(strata: Groups, features: np.ndarray) -> np.ndarray:
    """(strata, strata): the sums of L_ij^2 between each two, over i != j, for L = RR'."""
    parts = (features.compress(strata.codes == k, axis=1) for k in range(len(strata)))
    products = np.array([(part @ part.T).ravel() for part in parts])
    own = np.einsum("ij,ij->j", features, features)
    return products @ products.T - np.diag(strata.sums([own * own])[0])


def squares_of_classes(strata: Groups, classes: Groups, between: "csr_array") -> np.ndarray:
    """The same for L = YMY'."""
    counts, squares = strata.table(classes), between.power(2)
    return counts @ (squares @ counts.T) - np.diag(counts @ squares.diagonal())


def in_strata(
    strata: Groups, diagonal: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel's `diagonal_excess` and `pair_squares`."""
    sizes, squares = strata.counts, np.maximum(squares, 0)
    pairs = np.outer(sizes, sizes) - np.diag(sizes)
    excess = strata.sums([diagonal])[0] / sizes - diagonal.mean()
    squares *= pairs.sum() / np.maximum(pairs, 1) / (squares.sum() or 1)
    padding = np.eye(len(strata), 2**HALVINGS)
    return excess @ padding, padding.T @ squares @ padding
