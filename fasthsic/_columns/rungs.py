"""The kernels of a quantity on the ladder of bandwidths, as features with one to a row.

A test is valid with any kernel, and its power lies in the leading features. So only the base, whose
statistic is reported, needs to be accurate.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from fasthsic._columns.null_model import ClassKernel
from fasthsic._columns.prepared import principal
from fasthsic._gram.bandwidths import ALL_RUNGS, RUNGS
from fasthsic._gram.centred_ladder import FACTORED_RUNGS, useful_rungs
from fasthsic._gram.kernel import distance_kernel
from fasthsic._gram.nystrom import factorize
from fasthsic._gram.routes import LEAVES, TARGET_RANK
from fasthsic._gram.sampling import evenly, row_keys
from fasthsic._gram.terms import NOISE
from fasthsic._native.reading.inspection import distinct_rows
from fasthsic._native.tiles.binning import bin_column, bin_rows
from fasthsic._native.tiles.small_batches import Uncentred, u_centred_matrices

TARGET_RUNGS = np.array(RUNGS[:4])  # the next would have twice the features of these together
LEAF_RUNGS = ALL_RUNGS[FACTORED_RUNGS:6]  # on a plane, the last is a leaf's own width
REACH = 3.0  # in bandwidths: the entries past it, of 0.01 and less, are left out
POINTS = 47  # of one column: under the narrowest bandwidth apart, where most rows lie
MOST_FEATURES = 128  # of one rung: a pattern of ten by ten patches on a plane
# A factor may lose this share of its trace, and then the features with this share of its norm,
# which add 0.25% to the variance of a null. One normal column has about 45 on all its rungs.
LOST_TRACE, DROPPED_NORM = 0.01, 0.05
BASE_ERROR = 0.002
SAMPLE_ROWS = 128  # whose pairs tell a mean kernel entry of 1 / n, as far as that matters


def base_features(values: np.ndarray, n_basis: int = 0) -> np.ndarray:
    """Of a quantity (n, q) in units of its bandwidth. No NHSIC is off by more than BASE_ERROR."""
    kernel = distance_kernel("gaussian", np.ascontiguousarray(values), 1.0)
    return principal(factorize(kernel, n_basis or TARGET_RANK, BASE_ERROR / 4).matrix, BASE_ERROR).T


def _useful(squares: np.ndarray, counts: np.ndarray, n: int) -> tuple[list[int], np.ndarray]:
    """From squared distances between points of so many rows: the places, and each rung's kernel."""
    kernels, rows = np.exp(squares / (-2 * TARGET_RUNGS[:, None, None] ** 2)), counts.sum()
    means = (kernels @ counts @ counts - rows) / (rows * (rows - 1))
    return useful_rungs(means.tolist(), n), kernels


def _of_one_column(
    column: np.ndarray, wanted: Collection[int], most: int
) -> Iterator[tuple[int, np.ndarray]]:
    points, counts, values, _ = bin_column(column, np.sort(column), 1.0, POINTS)
    places, kernels = _useful(np.square(values[:, None] - values), counts, len(column))
    places = [place for place in places if place in wanted]
    roots, centring = np.sqrt(counts), np.eye(len(counts)) - counts / len(column)
    weighted = roots[:, None] * centring
    spectra, vectors = np.linalg.eigh(weighted @ kernels[places] @ weighted.T)
    for place, spectrum, axes in zip(places, spectra[:, ::-1], vectors[..., ::-1], strict=True):
        dropped = np.cumsum(spectrum[::-1] ** 2) <= DROPPED_NORM**2 * (spectrum @ spectrum)
        rank = min(np.count_nonzero(~dropped), most)
        yield place, (axes[:, :rank] * np.sqrt(spectrum[:rank]) / roots[:, None]).T.take(points, 1)


def _useful_for_rows(rows: np.ndarray) -> list[int]:
    sample = distance_kernel("gaussian", rows[evenly(row_keys(rows).argsort(), SAMPLE_ROWS)], 1.0)
    with np.errstate(divide="ignore"):
        squares = -2 * np.log((sample.gram.against(sample.gram) + sample.gram.shift).clip(0))
    return _useful(squares, np.ones(sample.n), len(rows))[0]


def _of_several(
    rows: np.ndarray, wanted: Collection[int], most: int
) -> Iterator[tuple[int, np.ndarray]]:
    for place in _useful_for_rows(rows):
        if place in wanted and place < FACTORED_RUNGS:
            factor = factorize(distance_kernel("gaussian", rows, RUNGS[place]), most, LOST_TRACE)
            yield place, principal(factor.matrix, DROPPED_NORM).T


def rung_features(
    values: np.ndarray, wanted: Collection[int], n_basis: int = 0
) -> dict[int, np.ndarray]:
    """Of those `wanted` places on the ladder that are worth testing, for `values` as above.

    Two values have none, since their kernels are multiples of each other once centred.
    """
    most, values = min(n_basis or MOST_FEATURES, MOST_FEATURES), np.ascontiguousarray(values)
    if distinct_rows(values, 2):
        return {}
    if values.shape[1] == 1:
        return dict(_of_one_column(values[:, 0], wanted, most))
    return dict(_of_several(values, wanted, most))


class OnLeaves(NamedTuple):
    leaves: np.ndarray  # each row's
    kernels: dict[int, ClassKernel]  # at each place


def leaf_kernels(values: np.ndarray, n_basis: int = 0) -> OnLeaves | None:
    """The useful rungs of several columns that are too narrow for features, if there are any.

    They are kernels between the centres of a k-d tree's leaves, where each has few neighbours.
    """
    rows = np.ascontiguousarray(values)
    if rows.shape[1] == 1 or FACTORED_RUNGS not in _useful_for_rows(rows):
        return None
    from scipy.sparse import csr_array
    from scipy.spatial.distance import cdist

    leaves, counts, centres, _ = bin_rows(rows, n_basis or LEAVES)
    grams = [distance_kernel("gaussian", centres, width).gram for width in LEAF_RUNGS]
    centred = u_centred_matrices([Uncentred(gram, len(counts), counts) for gram in grams], NOISE)
    means = [each.mean for each in centred]
    places = useful_rungs([1.0] * FACTORED_RUNGS + means, len(rows), is_sampled=False)
    kept = [place - FACTORED_RUNGS for place in places if place >= FACTORED_RUNGS]
    squares, kernels = cdist(centres, centres, "sqeuclidean"), {}
    for k in kept:
        near = np.nonzero(squares <= (REACH * LEAF_RUNGS[k]) ** 2)
        between = csr_array((np.exp(squares[near] / (-2 * LEAF_RUNGS[k] ** 2)), near))
        kernels[FACTORED_RUNGS + k] = ClassKernel(between, centred[k].summary)
    return OnLeaves(leaves, kernels)
