"""Groups of rows in which a target is about alike, for the null of a column with gaps.

That null depends on the target's kernel on the column's own rows. On the strata it follows from
their counts, and the small part that they leave out is scaled to the rows that are left.
"""

import math
from typing import NamedTuple

import numpy as np

from fasthsic._columns.prepared import AsFactor, OnCells, Prepared
from fasthsic._columns.targets import Target
from fasthsic._gram.kernel import delta_kernel
from fasthsic._gram.nystrom import factorize
from fasthsic._input.tables import class_codes
from fasthsic._native.cells.observed import STRATA

CELL_FEATURES = 8  # hold 99.9% of the kernel of one normal column
MOST_FEATURES = 2 * STRATA  # the later ones hardly differ between strata
SPLIT_FEATURES = 4  # one for each halving of the rows
ROUNDING = 1e-9  # of a diagonal entry or a feature, as a share of its usual size


class Strata(NamedTuple):
    """The fields are described in `_native/cells/observed.pxd`."""

    codes: np.ndarray
    sizes: np.ndarray
    kernel: np.ndarray
    scatter: np.ndarray


def _leading_features(target: Target, prepared: Prepared) -> np.ndarray:
    """(features, n): a factor of most of the normalised kernel."""
    if isinstance(prepared, AsFactor):
        return np.ascontiguousarray(prepared.matrix[:, :MOST_FEATURES].T)
    if isinstance(prepared, OnCells):
        return factorize(prepared.kernel, CELL_FEATURES).matrix.T / math.sqrt(prepared.norm)
    return factorize(delta_kernel(target.values), STRATA).matrix.T / target.values.max() ** 0.25


def _sums(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(codes, row) for row in rows])


def _halve(features: np.ndarray) -> np.ndarray:
    """Cut each stratum at its mean, along the feature that varies most in it, until enough."""
    n = features.shape[1]
    codes, least = np.zeros(n, np.intp), ROUNDING * np.abs(features).max()
    for _ in range(int(math.log2(STRATA))):
        means = _sums(features, codes) / np.maximum(np.bincount(codes), 1)
        gaps = features - means.take(codes, axis=1)
        widest = _sums(gaps * gaps, codes).argmax(axis=0)
        codes = 2 * codes + (gaps[widest[codes], np.arange(n)] > least)
    return class_codes(codes)


def find_strata(target: Target, prepared: Prepared, diagonal: np.ndarray) -> Strata:
    """Classes are their own strata, unless they are too many."""
    features = _leading_features(target, prepared)
    is_few = target.kernel == "delta" and target.values.max() < STRATA
    codes = target.values if is_few else _halve(features[:SPLIT_FEATURES])
    return describe_strata(codes, features, diagonal)


def describe_strata(codes: np.ndarray, features: np.ndarray, diagonal: np.ndarray) -> Strata:
    """For a kernel with this diagonal, most of which is that of the `features` (count, n)."""
    sizes, sums = np.bincount(codes).astype(np.float64), _sums(features, codes)
    own = np.diag(np.bincount(codes, np.einsum("ij,ij->j", features, features)) * (sizes > 1))
    pairs = np.outer(sizes, sizes) - np.diag(sizes * (sizes > 1))
    kernel = (sums.T @ sums - own) / pairs
    scatter = np.bincount(codes, diagonal) / sizes - kernel.diagonal()
    scatter *= scatter > ROUNDING * diagonal.mean()
    return Strata(
        codes.astype(np.int32, copy=False), sizes, kernel, scatter / (scatter @ sizes or 1)
    )
