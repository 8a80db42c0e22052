"""What centred_pair.py gives for one pair of kernels, for every pair of rungs of two ladders.

A long variable is put in a few bins. The kernel of the binned rows is a kernel like any other, with
exact sums, so its test is as valid, and it costs little more than a table. In many columns the
bins' centres are far from their rows; then the widest rungs are factors.
"""

import math
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import ALL_RUNGS, BASE, RUNGS
from fasthsic._gram.centred_pair import (
    MOST_SAMPLE_ROWS,
    Centred,
    CentredPair,
    KernelSummary,
    Totals,
    summarised_by_samples,
)
from fasthsic._gram.kernel import AnyFactor, Kernel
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
from fasthsic._native.tiles import small_batches
from fasthsic._native.tiles.binning import bin_column, bin_rows, totals_by_bin
from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.ladder_sums import ladder_sums
from fasthsic._native.tiles.small_batches import Uncentred
from fasthsic._native.tiles.small_matrices import SmallMatrix

# A rung repeats the one before if the mean entry of its kernel has moved by under this share of
# its distance from 0 or 1, as on data with a few values. On continuous data it falls to a third.
LEAST_CHANGE = 0.05
FACTORED_RUNGS = 3  # on these, in ten columns, a factor keeps far more of the evidence than bins
SAMPLE_ROWS = 128  # whose pairs tell how far down a ladder goes


class Binned(NamedTuple):
    """A variable's rows, in bins."""

    labels: np.ndarray  # (n,): each row's bin
    counts: np.ndarray  # (bins,)
    gram: Gram  # of the bins' centres, with no bandwidth yet
    merged: bool  # whether some bin holds different values
    suffices: bool = True  # for the wide rungs too


class CentredLadder(NamedTuple):
    """The rungs of one variable that are worth testing: the `unbinned`, then the `matrices`."""

    kernel: Kernel  # at BASE
    rungs: list[int]  # indices into ALL_RUNGS. A variable with no ladder has only BASE.
    means: list[float]  # of each one's kernel between different rows, if there is a ladder
    summaries: list[KernelSummary]
    unbinned: list[Kernel]  # those on tiles or factors
    matrices: list[SmallMatrix]  # those held whole: between the bins, if any, or the rows
    bins: Binned | None = None

    def kernel_at(self, place: int) -> Kernel:
        if place < len(self.unbinned):
            return self.unbinned[place]
        return self.kernel.widened(ALL_RUNGS[self.rungs[place]])

    def merged_bins(self, place: int) -> Binned | None:
        """Those that hold this rung, unless they hold it exactly."""
        is_merged = place >= len(self.unbinned) and self.bins is not None and self.bins.merged
        return self.bins if is_merged else None


class CentredLadders(NamedTuple):
    products: np.ndarray  # sum(A * B) for each of x's rungs and each of y's
    x: CentredLadder
    y: CentredLadder

    def pair(self, a: int, b: int) -> CentredPair:
        """That of one entry of `products`. It cannot be permuted.

        For one column the bins give only the shape of a matrix: its norm and the product are worked
        out anew. For several, with more bins than a factor has features, that would take a pass
        over all pairs. Then the bins stand in.
        """
        kernels = self.x.kernel_at(a), self.y.kernel_at(b)
        summaries = [self.x.summaries[a], self.y.summaries[b]]
        sides = {FIRST: self.x.merged_bins(a), SECOND: self.y.merged_bins(b)}
        merged = {side: len(bins.counts) for side, bins in sides.items() if bins}
        product, standing_in = self.products.item(a, b), 0
        if any(
            place >= len(ladder.unbinned) and _has_many_leaves(ladder.bins)
            for ladder, place in ((self.x, a), (self.y, b))
        ):
            standing_in = max(merged.values(), default=0)
        elif merged:
            terms = terms_of(*kernels, routes.choose(kernels, routes.SUMS_OF_TEST))
            product = terms.u_centred(FIRST, SECOND)
            for side in merged:
                summaries[side] = summaries[side].with_squares(terms.u_centred(side, side))
        n_basis = max(kernels[0].n_basis or 0, kernels[1].n_basis or 0, standing_in) or None
        x, y = map(Centred, kernels, summaries)
        return CentredPair(product, x, y, n_basis)


def _has_many_leaves(bins: Binned | None) -> bool:
    if bins is None or bins.gram.rows.shape[1] == 1:
        return False
    return len(bins.counts) > routes.NYSTROM_RANK


class Variable(NamedTuple):
    kernel: Kernel
    multiples: tuple[float, ...]  # of its bandwidth: the first of ALL_RUNGS, or 1 alone

    @classmethod
    def of(cls, kernel: Kernel, has_ladder: bool) -> "Variable":
        return cls(kernel, ALL_RUNGS[: _depth(kernel)] if has_ladder else (1.0,))

    @property
    def has_ladder(self) -> bool:
        return len(self.multiples) > 1

    @property
    def needs_leaves(self) -> bool:
        """Whether it has several columns, and rungs too narrow for a factor."""
        return self.kernel.columns > 1 and len(self.multiples) > FACTORED_RUNGS

    def unbinned(
        self, places: list[int], means: list[float], centred: list[Centred]
    ) -> CentredLadder:
        """The ladder of these places among its multiples."""
        summaries, kernels = [c.summary for c in centred], [c.kernel for c in centred]
        rungs = places if self.has_ladder else [BASE]
        return CentredLadder(self.kernel, rungs, means, summaries, kernels, [])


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
    """For variables that are not constant, of which at least one has a ladder."""
    bins = [None if n_basis else _binned(v) for v in (x, y)]
    unbinned = [v.kernel for v, b in zip((x, y), bins, strict=True) if not (b and b.suffices)]
    if not unbinned:
        left, right = _held_whole([x, y], bins)
        return CentredLadders(_through_table(left, right), left, right)
    job = routes.NARROW_LADDER if x.needs_leaves or y.needs_leaves else routes.TEST
    route = routes.choose(unbinned, job, n_basis).route
    if route is routes.Route.TILES:
        return _from_tiles(x, y)
    if route is routes.Route.WHOLE:
        left, right = _held_whole([x, y], [None, None])
        products = small_batches.products(left.matrices, right.matrices)
        return CentredLadders(products, left, right)
    return _from_factors([x, y], bins, n_basis)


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


def _binned(variable: Variable) -> Binned | None:
    kernel = variable.kernel
    if not (routes.can_be_binned(kernel) and (kernel.columns == 1 or variable.needs_leaves)):
        return None
    rows, most = kernel.gram.rows, routes.most_bins(kernel)
    if kernel.name == "delta":
        counts = np.bincount(labels := kernel.codes).astype(np.float64)
        return Binned(labels, counts, kernel.gram.on(np.arange(0.0, len(counts))[:, None]), False)
    if kernel.ordered is not None:
        bins = bin_column(rows[:, 0], kernel.ordered, kernel.width, most)
        return Binned(bins.labels, bins.counts, kernel.gram.on(bins.centres[:, None]), bins.merged)
    # The tree takes a code for a number, in steps of a mismatch; a bin's mean one is rounded.
    steps, codes = np.ones(kernel.columns), slice(kernel.columns - kernel.gram.label_count, None)
    steps[codes] = math.sqrt(kernel.gram.mismatch)
    bins = bin_rows(rows * steps, most)
    centres = bins.centres / steps
    centres[:, codes] = centres[:, codes].round()
    gaps = rows - centres[bins.labels]
    distortion = np.minimum(np.square(gaps, out=gaps) @ (steps / kernel.width) ** 2, 1).mean()
    suffices = routes.bins_suffice(float(distortion))
    return Binned(bins.labels, bins.counts, kernel.gram.on(centres), bins.merged, suffices)


def _held_whole(variables: list[Variable], binned: list[Binned | None]) -> list[CentredLadder]:
    """All their matrices are made in one call, so that threads share them."""
    n, kernels = variables[0].kernel.n, []
    for (kernel, multiples), bins in zip(variables, binned, strict=True):
        gram, counts = (bins.gram, bins.counts) if bins else (kernel.gram, None)
        for multiple in multiples:
            rung = gram.with_bandwidth(kernel.width * multiple)
            kernels.append(Uncentred(rung, kernel.value_count, counts))
    found, ladders = iter(small_batches.u_centred_matrices(kernels, NOISE)), []
    for variable, bins in zip(variables, binned, strict=True):
        centred = list(islice(found, len(variable.multiples)))
        places = useful_rungs([each.mean for each in centred], n)
        kept = [centred[place] for place in places]
        ladders.append(
            CentredLadder(
                variable.kernel,
                rungs=places if variable.has_ladder else [BASE],
                means=[each.mean for each in kept],
                summaries=[each.summary for each in kept],
                unbinned=[],
                matrices=[each.matrix for each in kept],
                bins=bins,
            )
        )
    return ladders


def _through_table(x: CentredLadder, y: CentredLadder) -> np.ndarray:
    """The products between the rungs that both hold on bins."""
    if not (x.matrices and y.matrices and x.bins and y.bins):
        return np.empty((len(x.matrices), len(y.matrices)))
    shape = len(x.bins.counts), len(y.bins.counts)
    table = np.bincount(x.bins.labels * shape[1] + y.bins.labels, minlength=shape[0] * shape[1])
    return small_batches.products_through(x.matrices, y.matrices, table.reshape(shape))


def _from_tiles(x: Variable, y: Variable) -> CentredLadders:
    n = x.kernel.n
    sides = [[v.kernel.widened(multiple) for multiple in v.multiples] for v in (x, y)]
    sums = ladder_sums(*([rung.gram for rung in side] for side in sides))
    totals, kept, means = [], [], []
    for side, (squares, rows) in zip(sides, (sums.x, sums.y), strict=True):
        each = rows.sum(axis=1) / (n * (n - 1)) + [kernel.gram.shift for kernel in side]
        kept.append(useful_rungs(each.tolist(), n))
        means.append(each[kept[-1]].tolist())
        for k in kept[-1]:
            norm = u_centre(squares[k], rows[k], rows[k], NOISE * squares[k])
            totals.append(Totals(side[k], norm, centred_diagonal(side[k].gram, rows[k])))
    centred, split = summarised_by_samples(totals), len(kept[0])
    left = x.unbinned(kept[0], means[0], centred[:split])
    right = y.unbinned(kept[1], means[1], centred[split:])
    table = u_centre_all(sums.products, sums.x.row_sums, sums.y.row_sums)[kept[0]][:, kept[1]]
    return CentredLadders(table, left, right)


class _Factored(NamedTuple):
    factor: AnyFactor
    diagonal: np.ndarray  # of HKH


def _factored(
    variable: Variable, bins: Binned | None, n_basis: int | None
) -> tuple[CentredLadder, list[_Factored]]:
    """Its ladder, and the factors of its first rungs. The others are on its bins."""
    kernel = variable.kernel
    binned = _held_whole([variable], [bins])[0] if bins else None
    if binned and bins and bins.suffices:
        return binned, []
    places, means, rungs = [BASE], [math.nan], [kernel]
    if binned:
        places = [place for place in binned.rungs if place < FACTORED_RUNGS]
    elif variable.has_ladder:
        means = list(islice(_sample_means(kernel), len(variable.multiples)))
        places = useful_rungs(means, kernel.n)
        means = [means[place] for place in places]
    if variable.has_ladder:
        rungs = [routes.factor_rung(kernel, ALL_RUNGS[place], n_basis) for place in places]
    factored = [
        _Factored(k.factor, factor_diagonal(k.factor)) for k in rungs if k.factor is not None
    ]
    totals = [
        Totals(rung, _product(f, f), f.diagonal, f.factor)
        for rung, f in zip(rungs, factored, strict=True)
    ]
    ladder = variable.unbinned(places, means, summarised_by_samples(totals))
    if binned is None:
        return ladder, factored
    narrow = slice(len(rungs), None)
    summaries, matrices = ladder.summaries + binned.summaries[narrow], binned.matrices[narrow]
    return binned._replace(summaries=summaries, unbinned=rungs, matrices=matrices), factored


def _product(f: _Factored, g: _Factored) -> float:
    return u_centre_product(factor_product(f.factor, g.factor), f.diagonal, g.diagonal, f is g)


def _from_factors(
    variables: list[Variable], binned: list[Binned | None], n_basis: int | None
) -> CentredLadders:
    (x, rows), (y, columns) = (
        _factored(v, bins, n_basis) for v, bins in zip(variables, binned, strict=True)
    )
    table, a, b = np.empty((len(x.rungs), len(y.rungs))), len(rows), len(columns)
    table[:a, :b] = np.reshape([_product(f, g) for f in rows for g in columns], (a, b))
    table[a:, b:] = _through_table(x, y)
    for narrow, wide, block in ((x, y, table[a:, :b].T), (y, x, table[:a, b:])):
        if narrow.bins and narrow.matrices:
            for out, rung in zip(block, wide.unbinned, strict=True):
                sums = _sums_between_bins(narrow.bins, rung)
                out[:] = small_batches.products_with_sums(narrow.matrices, sums)
    return CentredLadders(table, x, y)


def _sums_between_bins(bins: Binned, kernel: Kernel) -> np.ndarray:
    """The sums of a factored kernel's entries between the different rows of each two bins."""
    labels, count = bins.labels, len(bins.counts)
    if isinstance(kernel.factor, np.ndarray):
        totals = totals_by_bin(kernel.factor.T, labels, count)
        sums, own = totals.T @ totals, factor_diagonal(kernel.factor)
    else:  # many classes
        from scipy.sparse import csr_array

        own = kernel.gram.diagonal() + kernel.gram.shift
        cells = csr_array((np.sqrt(own), (labels, kernel.codes)))
        sums = (cells @ cells.T).toarray()
    return sums - np.diag(np.bincount(labels, own, count))
