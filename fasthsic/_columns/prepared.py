"""The one builder of targets: a kernel in the form in which columns are compared with it.

Each form stands for the centred kernel over its norm. `for_core` is what `cells.products.Targets`
takes, and `diagonal` gives what a column has with it by chance.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasthsic._columns.targets import Target
from fasthsic._gram import routes
from fasthsic._gram.kernel import Kernel, delta_kernel, distance_kernel
from fasthsic._gram.nystrom import cross_product
from fasthsic._gram.terms import FIRST, SECOND, Terms, pair_terms
from fasthsic._input.tables import class_codes
from fasthsic._native.cells.as_target import column_panels
from fasthsic._native.cells.pool import Pool
from fasthsic._native.cells.products import PANEL_WIDTH
from fasthsic._native.reading.chunks import Chunk
from fasthsic._native.tiles.quadratic_forms import quadratic_forms

# Relevances are within 1e-5. A factor loses the first share of its trace, and then eigenvalues with
# the second share of its norm, which bounds the change in any relevance.
FACTOR_TOLERANCE, DROPPED_NORM = 1e-6, 6e-6
MOST_TO_DIAGONALISE = 1200  # beyond, dropping a few columns saves less than finding them costs
MOST_CLASSES_AS_FACTOR = 9  # with more, sums within each class are quicker
# The features of this many columns share a pass over tiles, which then costs a sixth of their time.
COLUMNS_A_PASS = 24


@dataclass(frozen=True, eq=False)
class AsFactor:
    matrix: np.ndarray  # (n, rank), largest columns first
    exact: bool = True

    def for_core(self) -> np.ndarray:
        """(panels, n, PANEL_WIDTH): as many columns side by side as a vector holds."""
        n, rank = self.matrix.shape
        panels = Pool().panels(-(-rank // PANEL_WIDTH), n)
        panels[-1:] = 0
        for panel, start in zip(panels, range(0, rank, PANEL_WIDTH), strict=True):
            part = self.matrix[:, start : start + PANEL_WIDTH]
            panel[:, : part.shape[1]] = part
        return panels

    def diagonal(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.matrix, self.matrix)


@dataclass(frozen=True, eq=False)
class AsClasses:
    codes: np.ndarray

    def for_core(self) -> np.ndarray:
        return self.codes.astype(np.int32)

    def diagonal(self) -> np.ndarray:
        sizes = np.bincount(self.codes)
        return (1 / sizes - 1 / len(self.codes))[self.codes] / math.sqrt(len(sizes) - 1)


@dataclass(frozen=True, eq=False)
class _Gaussian:
    values: np.ndarray  # in bandwidths

    def __getstate__(self) -> dict[str, object]:
        return {"values": self.values, "norm": self.norm}

    @cached_property
    def kernel(self) -> Kernel:
        return distance_kernel("gaussian", self.values, 1.0)

    @cached_property
    def _terms(self) -> Terms:
        return pair_terms(self.kernel, self.kernel)

    @cached_property
    def norm(self) -> float:
        return math.sqrt(self._terms.centred(FIRST, FIRST))

    def diagonal(self) -> np.ndarray:
        return self._terms.diagonals[FIRST] / self.norm


class OnCells(_Gaussian):
    """One long column, which needs one number a row where its factor would need dozens."""

    def for_core(self) -> tuple[np.ndarray, float]:
        """Coordinates, with empty parts of the line closed up, and the norm of their features."""
        cells, inverse = np.unique(np.floor(self.values[:, 0]), return_inverse=True)
        moves = np.cumsum(np.minimum(np.diff(cells, prepend=cells[0]), 8))  # 8 share no feature
        # The features multiply out to sqrt(2 pi) times the kernel.
        norm = math.sqrt(2 * math.pi) * self.norm
        return moves[inverse] + (self.values[:, 0] - cells[inverse]), norm


class OnTiles(_Gaussian):
    """Many columns, whose rank is near n. With a column's factor F, NHSIC is tr(F'LF) / |HLH|."""

    def for_core(self) -> np.ndarray:
        """Nothing: the core only checks the columns."""
        return np.empty((0, len(self.values), PANEL_WIDTH))

    def compare(self, chunk: Chunk, columns: np.ndarray) -> np.ndarray:
        """NHSIC with some valid columns."""
        scores, categorical = np.zeros(len(columns)), chunk.categorical[columns]
        for index in np.flatnonzero(categorical):
            if (codes := category_codes(chunk, columns[index])).max() > 0:
                # As in the core: with the gaps as a class, less whether a row is one.
                product = self._with_classes(codes) - self._with_classes(codes < 0)
                scores[index] = product / math.sqrt(codes.max())
        numeric = np.flatnonzero(~categorical)
        for start in range(0, len(numeric), COLUMNS_A_PASS):
            some = numeric[start : start + COLUMNS_A_PASS]
            scores[some] = self._traces([_features(chunk, column) for column in columns[some]])
        return np.maximum(scores, 0) / self.norm

    def _with_classes(self, labels: np.ndarray) -> float:
        if not (codes := class_codes(labels)).any():
            return 0.0
        return pair_terms(delta_kernel(codes), self.kernel).centred(FIRST, SECOND)

    def _traces(self, factors: list[np.ndarray]) -> np.ndarray:
        owners = np.repeat(np.arange(len(factors)), [factor.shape[1] for factor in factors])
        if not len(owners):
            return np.zeros(len(factors))
        forms = quadratic_forms(self.kernel.gram, np.ascontiguousarray(np.hstack(factors)))
        return np.bincount(owners, forms, len(factors))


def category_codes(chunk: Chunk, column: int) -> np.ndarray:
    """0, 1, ... for a column's categories, and -1 for its gaps."""
    values = chunk.column(column)
    codes, observed = np.full(chunk.n, -1), ~np.isnan(values)
    codes[observed] = class_codes(values[observed])
    return codes


def from_panels(panels: np.ndarray) -> np.ndarray:
    """The factor that `AsFactor.for_core` laid out, with its padding."""
    return panels.transpose(1, 0, 2).reshape(panels.shape[1], len(panels) * PANEL_WIDTH)


def _features(chunk: Chunk, column: int) -> np.ndarray:
    factor = from_panels(column_panels(chunk, column, 0, DROPPED_NORM))
    return factor[:, factor.any(axis=0)]


Prepared = AsFactor | AsClasses | OnCells | OnTiles


def principal(matrix: np.ndarray, dropped: float = DROPPED_NORM) -> np.ndarray:
    """A centred factor, normalised, on its principal axes, and without the negligible ones."""
    inner = cross_product(matrix, matrix)
    if len(inner) > MOST_TO_DIAGONALISE:
        return matrix / math.sqrt(np.linalg.norm(inner))
    eigenvalues, vectors = np.linalg.eigh(inner)
    norm = np.linalg.norm(eigenvalues)
    rank = np.count_nonzero(np.cumsum(eigenvalues**2) > (dropped * norm) ** 2)
    rank += -rank % 4  # the core works on four or more columns at once
    rank = min(rank, np.count_nonzero(eigenvalues > 1e-12 * norm))  # the rest is rounding
    return matrix @ (vectors[:, ::-1][:, :rank] / math.sqrt(norm))


def class_factor(codes: np.ndarray) -> np.ndarray:
    """Of the centred, normalised delta kernel, which is 0 in the rows whose code is -1."""
    observed = codes >= 0
    sizes = np.bincount(codes[observed])
    features = (np.eye(len(sizes)) - sizes / sizes.sum()) / np.sqrt(sizes)  # centred
    return principal(features[codes] * observed[:, None])


def prepare(target: Target, columns: int | None, n_basis: int = 0) -> Prepared:
    """A target that so many columns will meet, or its Nystrom kernel of rank `n_basis`.

    With None for `columns`, the time must be linear in n, and the rank is bounded to that end.
    """
    values = target.values
    if target.kernel == "gaussian":
        kernel = distance_kernel("gaussian", values, 1.0)
        if target.fixed:  # cells suit only a bandwidth near the deviation
            n_basis = n_basis or routes.TARGET_RANK
        plan = routes.choose_for_target(kernel, columns, n_basis or None, FACTOR_TOLERANCE)
        if plan.route is routes.Route.FACTORS:
            return AsFactor(principal(np.asarray(plan.factors[0])), plan.n_basis is None)
        return (OnCells if plan.route is routes.Route.CELLS else OnTiles)(values)
    if target.kernel == "delta":
        if values.max() >= MOST_CLASSES_AS_FACTOR:
            return AsClasses(values)
        return AsFactor(class_factor(values))
    return AsFactor(principal(values - values.mean(axis=0)))
