"""What centred_pair.py gives for one pair of kernels, for every pair of rungs of two ladders.

A long single column is pooled into a few points. The kernel of the pooled column is a kernel like
any other, with exact sums, so its test is as valid, and it costs little more than a table.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import BASE, RUNGS
from fasthsic._gram.centred_pair import (
    MOST_SAMPLE_ROWS,
    Centred,
    CentredPair,
    Powers,
    Summary,
    held_by_samples,
)
from fasthsic._gram.kernel import KINDS, AnyFactor, Kernel
from fasthsic._gram.terms import (
    FIRST,
    NOISE,
    SECOND,
    centred_diagonal,
    factor_diagonal,
    factor_product,
    terms_of,
    u_centre,
    u_centre_all,
    u_centre_product,
)
from fasthsic._native.nulls.tails import LEADING
from fasthsic._native.tiles import small_batches
from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.ladder_sums import ladder_sums
from fasthsic._native.tiles.pooling import pool_column, totals_by_point
from fasthsic._native.tiles.small_matrices import SmallMatrix

# A rung repeats the one before if the mean entry of its kernel has moved by under this share of
# its distance from 0 or 1, as on data with a few values. On continuous data it falls to a third.
LEAST_CHANGE = 0.05


class Pooled(NamedTuple):
    """A variable's rows, pooled."""

    labels: np.ndarray  # (n,): each row's point
    counts: np.ndarray  # (points,)
    gram: Gram  # of the points, with no bandwidth yet
    merged: bool  # whether some point holds different values


@dataclass(slots=True)
class CentredLadder:
    """The rungs of one variable that are worth testing."""

    kernel: Kernel  # at BASE
    rungs: list[int]  # indices into RUNGS. A variable that does not climb has only BASE.
    matrices: list[SmallMatrix]
    powers: np.ndarray  # (rungs, 4)
    points: Pooled | None = None
    sampled: list[Centred] | None = None  # each rung, where the matrices are of a sample of rows
    leading: np.ndarray | None = None  # (rungs, LEADING), once they are found

    def centred(self, place: int) -> Centred:
        if self.sampled:
            result = self.sampled[place]
        else:
            kernel = self.kernel.widened(RUNGS[self.rungs[place]])
            result = Centred(
                kernel, Powers._make(self.powers[place].tolist()), self.matrices[place]
            )
        result.leading = None if self.leading is None else self.leading[place].tolist()
        return result


class CentredLadders(NamedTuple):
    products: np.ndarray  # sum(A * B) for each of x's rungs and each of y's
    x: CentredLadder
    y: CentredLadder

    def leading_eigenvalues(self) -> np.ndarray:
        """Those of x's rungs and then of y's, one to a row."""
        x, y = self.x, self.y
        found = small_batches.leading_eigenvalues(x.matrices + y.matrices, LEADING)
        x.leading, y.leading = found[: len(x.rungs)], found[len(x.rungs) :]
        for sampled, values in ((x.sampled, x.leading), (y.sampled, y.leading)):
            if sampled:
                values *= [[centred.matrix_scale] for centred in sampled]
        return found

    def pair(self, a: int, b: int) -> CentredPair:
        """That of one entry of `products`. It cannot be permuted.

        Pooling gives only the shape of a matrix: its norm and the product are worked out anew.
        """
        x, y = self.x.centred(a), self.y.centred(b)
        merged = [bool(side.points and side.points.merged) for side in (self.x, self.y)]
        product = self.products.item(a, b)
        if any(merged):
            plan = routes.choose((x.kernel, y.kernel), routes.SUMS_OF_TEST)
            terms = terms_of(x.kernel, y.kernel, plan)
            product = terms.u_centred(FIRST, SECOND)
            x = x.with_squares(terms.u_centred(FIRST, FIRST)) if merged[0] else x
            y = y.with_squares(terms.u_centred(SECOND, SECOND)) if merged[1] else y
        n_basis = max(x.kernel.n_basis or 0, y.kernel.n_basis or 0) or None
        return CentredPair(product, x, y, n_basis)


class Variable(NamedTuple):
    kernel: Kernel
    climbs: bool  # whether it has a ladder, or only its own kernel

    @property
    def multiples(self) -> tuple[float, ...]:
        return RUNGS if self.climbs else (1.0,)

    def sampled(self, places: list[int], centred: list[Centred]) -> CentredLadder:
        matrices, powers = [c.matrix for c in centred], np.array([c.powers for c in centred])
        return CentredLadder(
            self.kernel, places if self.climbs else [BASE], matrices, powers, None, centred
        )


def centre_ladders(x: Variable, y: Variable, n_basis: int | None = None) -> CentredLadders:
    """For variables that are not constant, of which at least one climbs."""
    route = routes.choose_for_ladder((x.kernel, y.kernel), n_basis)
    if route is routes.Route.TILES:
        return _from_tiles(x, y)
    if route is routes.Route.FACTORS:
        return _from_factors(x, y, n_basis)
    if route is routes.Route.WHOLE:
        left, right = _held_whole([x, y], [None, None])
        return CentredLadders(small_batches.products(left.matrices, right.matrices), left, right)
    rows, columns = _pool(x.kernel), _pool(y.kernel)
    left, right = _held_whole([x, y], [rows, columns])
    shape = len(rows.counts), len(columns.counts)
    table = np.bincount(rows.labels * shape[1] + columns.labels, minlength=shape[0] * shape[1])
    products = small_batches.products_through(left.matrices, right.matrices, table.reshape(shape))
    return CentredLadders(products, left, right)


def _least_mean(n: int) -> float:
    return 1 / min(n, MOST_SAMPLE_ROWS)


def useful_rungs(means: list[float], n: int) -> list[int]:
    """The places of the kernels worth testing, given their mean entries between different rows.

    A narrow one is left out if it repeats the one before, or if a row has on average no other near
    it among those that the null is shaped by: then a few pairs would decide the test.
    """
    kept, least = list(range(min(len(means), BASE + 1))), _least_mean(n)
    for place in range(BASE + 1, len(means)):
        before, mean = means[kept[-1]], means[place]
        if mean >= least and before - mean > LEAST_CHANGE * min(before, 1 - before):
            kept.append(place)
    return kept


def _pool(kernel: Kernel) -> Pooled:
    if kernel.ordered is None:
        labels, merged = kernel.codes, False
        counts = np.bincount(labels).astype(np.float64)
        values = np.arange(len(counts), dtype=np.float64)
    else:
        column, most = kernel.gram.rows[:, 0], routes.most_points(kernel.n)
        labels, counts, values, merged = pool_column(column, kernel.ordered, kernel.width, most)
    gram = Gram(KINDS[kernel.name], values[:, None], kernel.gram.table)
    return Pooled(labels, counts, gram, merged)


def _held_whole(variables: list[Variable], pools: list[Pooled | None]) -> list[CentredLadder]:
    n = variables[0].kernel.n
    grams: list[Gram] = []
    counts: list[np.ndarray | None] = []
    least_means, least = [], [-math.inf] * (BASE + 1) + [_least_mean(n)] * len(RUNGS)
    for variable, points in zip(variables, pools, strict=True):
        gram, multiples = (points or variable.kernel).gram, variable.multiples
        grams += [gram.with_bandwidth(variable.kernel.width * multiple) for multiple in multiples]
        counts += [points.counts if points else None] * len(multiples)
        least_means += least[: len(multiples)]
    matrices, powers, means = small_batches.u_centred_matrices(grams, NOISE, counts, least_means)
    ladders, start = [], 0
    for variable, points in zip(variables, pools, strict=True):
        stop = start + len(variable.multiples)
        places = useful_rungs(means[start:stop], n)
        kept, rungs = [start + k for k in places], places if variable.climbs else [BASE]
        own = [matrices[k] for k in kept]
        ladders.append(CentredLadder(variable.kernel, rungs, own, powers.take(kept, 0), points))
        start = stop
    return ladders


def _from_tiles(x: Variable, y: Variable) -> CentredLadders:
    sides, n = (
        [[v.kernel.widened(multiple) for multiple in v.multiples] for v in (x, y)],
        x.kernel.n,
    )
    products, *sums = ladder_sums(*([rung.gram for rung in side] for side in sides))
    summaries, kept = [], []
    for side, (squares, rows) in zip(sides, sums, strict=True):
        means = rows.sum(axis=1) / (n * (n - 1)) + [kernel.gram.shift for kernel in side]
        kept.append(useful_rungs(means.tolist(), n))
        for k in kept[-1]:
            norm = u_centre(squares[k], rows[k], rows[k], NOISE * squares[k])
            summaries.append(Summary(side[k], norm, centred_diagonal(side[k], rows[k])))
    centred, split = held_by_samples(summaries), len(kept[0])
    left, right = x.sampled(kept[0], centred[:split]), y.sampled(kept[1], centred[split:])
    table = u_centre_all(products, sums[0][1], sums[1][1])[kept[0]][:, kept[1]]
    return CentredLadders(np.ascontiguousarray(table), left, right)


class _Factored(NamedTuple):
    factor: AnyFactor
    diagonal: np.ndarray  # of HKH


def _factored(variable: Variable, n_basis: int | None) -> tuple[CentredLadder, list[_Factored]]:
    kernel = variable.kernel
    rungs = routes.factor_rungs(kernel, n_basis) if variable.climbs else [kernel]
    factored = [
        _Factored(k.factor, factor_diagonal(k.factor)) for k in rungs if k.factor is not None
    ]
    # A kernel with ones on its diagonal has a centred one of 1 less its mean entry, on average.
    means = [1 - f.diagonal.mean() / (1 - k.lost) for k, f in zip(rungs, factored, strict=True)]
    places = useful_rungs(means, kernel.n)
    factored = [factored[k] for k in places]
    centred = held_by_samples(
        [
            Summary(rungs[k], _product(f, f), f.diagonal, f.factor)
            for k, f in zip(places, factored, strict=True)
        ]
    )
    return variable.sampled(places, centred), factored


def _product(f: _Factored, g: _Factored) -> float:
    return u_centre_product(factor_product(f.factor, g.factor), f.diagonal, g.diagonal, f is g)


def _from_factors(x: Variable, y: Variable, n_basis: int | None) -> CentredLadders:
    pools = [n_basis is None and v.kernel.is_one_gaussian_column for v in (x, y)]
    if pools == [False, True]:
        swapped = _from_factors(y, x, n_basis)
        return CentredLadders(swapped.products.T, swapped.y, swapped.x)
    right, columns = _factored(y, n_basis)
    if pools[0]:
        points = _pool(x.kernel)
        (left,) = _held_whole([x], [points])
        sums = (_sums_between_points(points, k.kernel) for k in right.sampled or ())
        table = np.array([small_batches.products_with_sums(left.matrices, s) for s in sums]).T
    else:
        left, rows = _factored(x, n_basis)
        table = np.array([[_product(f, g) for g in columns] for f in rows])
    return CentredLadders(table, left, right)


def _sums_between_points(points: Pooled, kernel: Kernel) -> np.ndarray:
    """The sums of a factored kernel's entries between the different rows of each two points."""
    labels, count = points.labels, len(points.counts)
    if isinstance(kernel.factor, np.ndarray):
        totals = totals_by_point(kernel.factor.T, labels, count)
        sums, own = totals.T @ totals, factor_diagonal(kernel.factor)
    else:  # many classes
        from scipy.sparse import csr_array

        own = kernel.gram.diagonal() + kernel.gram.shift
        cells = csr_array((np.sqrt(own), (labels, kernel.codes)))
        sums = (cells @ cells.T).toarray()
    return sums - np.diag(np.bincount(labels, own, count))
