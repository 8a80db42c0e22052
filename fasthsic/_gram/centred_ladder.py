"""What centred_pair.py gives for one pair of kernels, for every pair of rungs of two ladders.

A long variable is pooled into a few points. The kernel of the pooled rows is a kernel like any
other, with exact sums, so its test is as valid, and it costs little more than a table. In many
columns the points are far from their rows; then the widest rungs are factors.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import ALL_RUNGS, BASE, RUNGS
from fasthsic._gram.centred_pair import (
    MOST_SAMPLE_ROWS,
    Centred,
    CentredPair,
    Powers,
    Summary,
    held_by_samples,
)
from fasthsic._gram.kernel import AnyFactor, Kernel
from fasthsic._gram.pooling import pool_rows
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
FACTORED_RUNGS = 3  # on these, in ten columns, a factor keeps far more of the evidence than points
SAMPLE_ROWS = 128  # whose pairs tell how far down a ladder goes


class Pooled(NamedTuple):
    """A variable's rows, pooled."""

    labels: np.ndarray  # (n,): each row's point
    counts: np.ndarray  # (points,)
    gram: Gram  # of the points, with no bandwidth yet
    merged: bool  # whether some point holds different values
    suffices: bool = True  # for the wide rungs too


@dataclass(slots=True)
class CentredLadder:
    """The rungs of one variable that are worth testing."""

    kernel: Kernel  # at BASE
    rungs: list[int]  # indices into ALL_RUNGS. A variable that does not climb has only BASE.
    means: list[float]  # of each one's kernel between different rows, if the variable climbs
    matrices: list[SmallMatrix]
    powers: np.ndarray  # (rungs, 4)
    points: Pooled | None = None
    sampled: Sequence[Centred] = ()  # the first rungs, whose matrices are of a sample of rows
    leading: np.ndarray | None = None  # (rungs, LEADING), once they are found

    def centred(self, place: int) -> Centred:
        if place < len(self.sampled):
            result = self.sampled[place]
        else:
            kernel = self.kernel.widened(ALL_RUNGS[self.rungs[place]])
            result = Centred(
                kernel, Powers._make(self.powers[place].tolist()), self.matrices[place]
            )
        result.leading = None if self.leading is None else self.leading[place].tolist()
        return result

    def points_of(self, place: int) -> Pooled | None:
        """Those that hold this rung, if any do."""
        return self.points if place >= len(self.sampled) else None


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
                values[: len(sampled)] *= [[centred.matrix_scale] for centred in sampled]
        return found

    def pair(self, a: int, b: int) -> CentredPair:
        """That of one entry of `products`. It cannot be permuted.

        For one column pooling gives only the shape of a matrix: its norm and the product are worked
        out anew. For several, with more points than a factor has features, that would take a pass
        over all pairs. Then the points stand in.
        """
        x, y = self.x.centred(a), self.y.centred(b)
        pools = self.x.points_of(a), self.y.points_of(b)
        merged = [len(points.counts) if points and points.merged else 0 for points in pools]
        product, standing_in = self.products.item(a, b), 0
        leaves = [
            len(points.counts) for points in pools if points and points.gram.rows.shape[1] > 1
        ]
        if max(leaves, default=0) > routes.NYSTROM_RANK:
            standing_in = max(merged)
        elif any(merged):
            plan = routes.choose((x.kernel, y.kernel), routes.SUMS_OF_TEST)
            terms = terms_of(x.kernel, y.kernel, plan)
            product = terms.u_centred(FIRST, SECOND)
            x = x.with_squares(terms.u_centred(FIRST, FIRST)) if merged[0] else x
            y = y.with_squares(terms.u_centred(SECOND, SECOND)) if merged[1] else y
        n_basis = max(x.kernel.n_basis or 0, y.kernel.n_basis or 0, standing_in) or None
        return CentredPair(product, x, y, n_basis)


class Variable(NamedTuple):
    kernel: Kernel
    multiples: tuple[float, ...]  # of its bandwidth: the first of ALL_RUNGS, or 1 alone

    @classmethod
    def of(cls, kernel: Kernel, climbs: bool) -> "Variable":
        return cls(kernel, ALL_RUNGS[: _depth(kernel)] if climbs else (1.0,))

    @property
    def climbs(self) -> bool:
        return len(self.multiples) > 1

    @property
    def needs_leaves(self) -> bool:
        """Whether it has several columns, and rungs too narrow for a factor."""
        return self.kernel.columns > 1 and len(self.multiples) > FACTORED_RUNGS

    def sampled(
        self, places: list[int], means: list[float], centred: list[Centred]
    ) -> CentredLadder:
        matrices, powers = [c.matrix for c in centred], np.array([c.powers for c in centred])
        rungs = places if self.climbs else [BASE]
        return CentredLadder(self.kernel, rungs, means, matrices, powers, None, centred)


def _sample_means(kernel: Kernel) -> Iterator[float]:
    """The mean entry of each of ALL_RUNGS in turn, between the different rows of a sample."""
    sample = kernel.gram.take(kernel.scrambled_order()[:SAMPLE_ROWS])
    count = len(sample.rows)
    for multiple in ALL_RUNGS:
        gram = sample.with_bandwidth(kernel.width * multiple)
        yield ((gram.against(gram).mean() + gram.shift) * count - 1) / (count - 1)


def _depth(kernel: Kernel) -> int:
    """How many rungs to work out. Of several long columns, those that a sample leaves in doubt."""
    if kernel.columns == 1 or kernel.n <= routes.TEST.most_rows_whole:
        return len(RUNGS)
    least = _least_mean(kernel.n) / 3  # five close pairs in the sample, where 16 are needed
    means = list(takewhile(lambda mean: mean >= least, _sample_means(kernel)))
    if len(means) == len(ALL_RUNGS):  # of tied rows, whose narrowest rungs repeat
        return useful_rungs(means, kernel.n)[-1] + 1
    return max(len(means), BASE + 1)


def centre_ladders(x: Variable, y: Variable, n_basis: int | None = None) -> CentredLadders:
    """For variables that are not constant, of which at least one climbs."""
    pools = [None if n_basis else _pool(v) for v in (x, y)]
    unpooled = [v.kernel for v, p in zip((x, y), pools, strict=True) if not (p and p.suffices)]
    if not unpooled:
        left, right = _held_whole([x, y], pools)
        return CentredLadders(_through_table(left, right), left, right)
    job = routes.NARROW_LADDER if x.needs_leaves or y.needs_leaves else routes.TEST
    route = routes.choose(unpooled, job, n_basis).route
    if route is routes.Route.TILES:
        return _from_tiles(x, y)
    if route is routes.Route.WHOLE:
        left, right = _held_whole([x, y], [None, None])
        return CentredLadders(small_batches.products(left.matrices, right.matrices), left, right)
    return _from_factors([x, y], pools, n_basis)


def _least_mean(n: int) -> float:
    return 1 / min(n, MOST_SAMPLE_ROWS)


def useful_rungs(means: list[float], n: int, is_sampled: bool = True) -> list[int]:
    """The places of the kernels worth testing, given their mean entries between different rows.

    A narrow one is left out if it repeats the one before, or if a row has on average no other near
    it among those that the null is shaped by: then a few pairs would decide the test.
    """
    kept, least = list(range(min(len(means), BASE + 1))), _least_mean(n) if is_sampled else 1 / n
    for place in range(BASE + 1, len(means)):
        before, mean = means[kept[-1]], means[place]
        if mean >= least and before - mean > LEAST_CHANGE * min(before, 1 - before):
            kept.append(place)
    return kept


def _pool(variable: Variable) -> Pooled | None:
    kernel = variable.kernel
    if not (routes.can_be_pooled(kernel) and (kernel.columns == 1 or variable.needs_leaves)):
        return None
    rows, most = kernel.gram.rows, routes.most_points(kernel)
    if kernel.name == "delta":
        counts = np.bincount(labels := kernel.codes).astype(np.float64)
        return Pooled(labels, counts, kernel.gram.on(np.arange(0.0, len(counts))[:, None]), False)
    if kernel.ordered is not None:
        labels, counts, values, merged = pool_column(rows[:, 0], kernel.ordered, kernel.width, most)
        return Pooled(labels, counts, kernel.gram.on(values[:, None]), merged)
    # The tree takes a code for a number, in steps of a mismatch; a point's mean one is rounded.
    steps, codes = np.ones(kernel.columns), slice(kernel.columns - kernel.gram.label_count, None)
    steps[codes] = math.sqrt(kernel.gram.mismatch)
    labels, counts, centres = pool_rows(rows * steps, most)
    centres /= steps
    centres[:, codes] = centres[:, codes].round()
    gaps = rows - centres[labels]
    blur = float(np.minimum(np.square(gaps, out=gaps) @ (steps / kernel.width) ** 2, 1).mean())
    return Pooled(labels, counts, kernel.gram.on(centres), blur > 0, routes.points_suffice(blur))


def _held_whole(variables: list[Variable], pools: list[Pooled | None]) -> list[CentredLadder]:
    n = variables[0].kernel.n
    grams: list[Gram] = []
    counts: list[np.ndarray | None] = []
    least_means, least = [], [-math.inf] * (BASE + 1) + [_least_mean(n)] * len(ALL_RUNGS)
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
        own = [means[k] for k in kept], [matrices[k] for k in kept], powers.take(kept, 0)
        ladders.append(CentredLadder(variable.kernel, rungs, *own, points))
        start = stop
    return ladders


def _through_table(x: CentredLadder, y: CentredLadder) -> np.ndarray:
    """The products between the rungs that both hold on points."""
    left, right = x.matrices[len(x.sampled) :], y.matrices[len(y.sampled) :]
    if not (left and right and x.points and y.points):
        return np.empty((len(left), len(right)))
    shape = len(x.points.counts), len(y.points.counts)
    table = np.bincount(x.points.labels * shape[1] + y.points.labels, minlength=shape[0] * shape[1])
    return small_batches.products_through(left, right, table.reshape(shape))


def _from_tiles(x: Variable, y: Variable) -> CentredLadders:
    sides, n = (
        [[v.kernel.widened(multiple) for multiple in v.multiples] for v in (x, y)],
        x.kernel.n,
    )
    products, *sums = ladder_sums(*([rung.gram for rung in side] for side in sides))
    summaries, kept, means = [], [], []
    for side, (squares, rows) in zip(sides, sums, strict=True):
        each = rows.sum(axis=1) / (n * (n - 1)) + [kernel.gram.shift for kernel in side]
        kept.append(useful_rungs(each.tolist(), n))
        means.append(each[kept[-1]].tolist())
        for k in kept[-1]:
            norm = u_centre(squares[k], rows[k], rows[k], NOISE * squares[k])
            summaries.append(Summary(side[k], norm, centred_diagonal(side[k], rows[k])))
    centred, split = held_by_samples(summaries), len(kept[0])
    left = x.sampled(kept[0], means[0], centred[:split])
    right = y.sampled(kept[1], means[1], centred[split:])
    table = u_centre_all(products, sums[0][1], sums[1][1])[kept[0]][:, kept[1]]
    return CentredLadders(np.ascontiguousarray(table), left, right)


class _Factored(NamedTuple):
    factor: AnyFactor
    diagonal: np.ndarray  # of HKH


def _factored(
    variable: Variable, points: Pooled | None, n_basis: int | None
) -> tuple[CentredLadder, list[_Factored]]:
    """Its ladder, and the factors of its first rungs. The others are on its points."""
    kernel = variable.kernel
    pooled = _held_whole([variable], [points])[0] if points else None
    if pooled and points and points.suffices:
        return pooled, []
    places, means, rungs = [BASE], [math.nan], [kernel]
    if pooled:
        places = [place for place in pooled.rungs if place < FACTORED_RUNGS]
    elif variable.climbs:
        means = list(islice(_sample_means(kernel), len(variable.multiples)))
        places = useful_rungs(means, kernel.n)
        means = [means[place] for place in places]
    if variable.climbs:
        rungs = [routes.factor_rung(kernel, ALL_RUNGS[place], n_basis) for place in places]
    factored = [
        _Factored(k.factor, factor_diagonal(k.factor)) for k in rungs if k.factor is not None
    ]
    centred = held_by_samples(
        [
            Summary(rung, _product(f, f), f.diagonal, f.factor)
            for rung, f in zip(rungs, factored, strict=True)
        ]
    )
    ladder = variable.sampled(places, means, centred)
    if pooled is None:
        return ladder, factored
    pooled.sampled, wide = centred, slice(len(centred))
    pooled.matrices[wide], pooled.powers[wide] = ladder.matrices, ladder.powers
    return pooled, factored


def _product(f: _Factored, g: _Factored) -> float:
    return u_centre_product(factor_product(f.factor, g.factor), f.diagonal, g.diagonal, f is g)


def _from_factors(
    variables: list[Variable], pools: list[Pooled | None], n_basis: int | None
) -> CentredLadders:
    (x, rows), (y, columns) = (
        _factored(v, p, n_basis) for v, p in zip(variables, pools, strict=True)
    )
    table, a, b = np.empty((len(x.rungs), len(y.rungs))), len(rows), len(columns)
    table[:a, :b] = np.reshape([_product(f, g) for f in rows for g in columns], (a, b))
    table[a:, b:] = _through_table(x, y)
    for pooled, factored, block in ((x, y, table[a:, :b].T), (y, x, table[:a, b:])):
        if pooled.points and (matrices := pooled.matrices[len(pooled.sampled) :]):
            for out, rung in zip(block, factored.sampled, strict=True):
                sums = _sums_between_points(pooled.points, rung.kernel)
                out[:] = small_batches.products_with_sums(matrices, sums)
    return CentredLadders(table, x, y)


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
