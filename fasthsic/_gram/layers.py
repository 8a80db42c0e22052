"""The products of many centred kernels with each other, each kernel's work done once.

They are tr(KHLH), or sum(A * B) of the U-centred matrices, as in terms.py.
"""

from collections.abc import Sequence

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import measure_bandwidth
from fasthsic._gram.far_rows import for_u_statistic
from fasthsic._gram.kernel import Kernel, distance_kernel, linear_kernel
from fasthsic._gram.terms import NOISE, ColumnTerms, factor_diagonal, factor_product, u_centre_all
from fasthsic._input.activations import Layer
from fasthsic._native.tiles.centre import column_means
from fasthsic._native.tiles.gram import MOST_DIRECT_COLUMNS
from fasthsic._native.tiles.layer_sums import layer_sums

# What a layer may keep for its tiles: enough for its rows packed as float32, with their padding,
# and always for the tiles of a few rows; but no more than its share of a fixed total.
ROOM_AN_ENTRY, LEAST_ROOM, MOST_ROOM = 5.2, 1 << 20, 512 << 20
# Of a sum of squares, after centring: errors then grow tenfold at most, and are still averaged.
LEAST_KEPT = 0.01

Pairs = list[tuple[int, int]]


def layer_kernel(layer: Layer, batch: slice, name: str, layers: int, unbiased: bool) -> Kernel:
    """That of a batch of one of so many layers. With any copy, it takes less than float64 rows."""
    rows = layer.rows(batch)
    means = column_means(rows)
    if not np.isfinite(means).all():
        layer.check_finite()
    is_copy = layer.is_copy or not np.may_share_memory(rows, layer.array)
    room = max(0 if is_copy else min(ROOM_AN_ENTRY * rows.size, MOST_ROOM / layers), LEAST_ROOM)
    if name == "gaussian":
        return distance_kernel(name, rows, measure_bandwidth, room)
    kernel = linear_kernel(rows, means)
    kernel = for_u_statistic(kernel) if unbiased else kernel
    kernel.gram.room = room
    return kernel


def _exact_factors(kernels: Sequence[Kernel]) -> bool:
    """Whether each has one, at less cost than its tiles. One of many columns would be too large.

    `cka` of 8,000 rows is then 50 times as fast on one column a layer, and twice on two.
    """
    return all(kernel.columns <= MOST_DIRECT_COLUMNS for kernel in kernels) and all(
        routes.choose((kernel, kernel), routes.MEASURE).factors for kernel in kernels
    )


def _from_features(kernels: Sequence[Kernel], pairs: Pairs) -> tuple[np.ndarray, np.ndarray] | None:
    """Each tr(KHLH) and the diagonals of HKH, or None if tiles are cheaper."""
    if routes.suits_columns(kernels, pairs):
        terms = ColumnTerms(kernels, pairs)
        values, diagonals = [terms.centred(a, b) for a, b in pairs], terms.diagonals
    elif kernels[0].name != "linear" and _exact_factors(kernels):
        factors = [kernel.factor for kernel in kernels if kernel.factor is not None]
        values = [factor_product(factors[a], factors[b]) for a, b in pairs]
        diagonals = list(map(factor_diagonal, factors))
    else:
        return None
    products, (left, right) = np.zeros((len(kernels), len(kernels))), np.transpose(pairs)
    products[left, right] = products[right, left] = values
    return products, np.array(diagonals)


def _from_tiles(
    kernels: Sequence[Kernel], split: int, unbiased: bool, batches: int
) -> tuple[np.ndarray, np.ndarray]:
    """The centred products, and the plain ones that they came from; each summed over batches."""
    sums, rows = layer_sums([kernel.gram for kernel in kernels], split, batches)
    if unbiased:
        return u_centre_all(sums, rows, rows).sum(axis=0), sums.sum(axis=0)
    # With r the row sums and m their mean, tr(KHLH) = sum(K * L) - 2 (r - m)'(r - m) / n - m m.
    own = np.stack([kernel.gram.diagonal().reshape(batches, -1) for kernel in kernels], axis=1)
    rows += own
    means = rows.mean(axis=2, keepdims=True)
    rows -= means
    whole = (sums + own @ own.swapaxes(1, 2)).sum(axis=0)
    removed = 2 / rows.shape[2] * (rows @ rows.swapaxes(1, 2)) + means * means.swapaxes(1, 2)
    return whole - removed.sum(axis=0), whole


def centred_products(kernels: Sequence[Kernel], split: int, unbiased: bool) -> np.ndarray:
    """sum(A * B) for each two centred or U-centred matrices.

    Unless `split` is 0, entries between different kernels on one side of it mean nothing.
    """
    pairs = [
        (a, b)
        for b in range(len(kernels))
        for a in range(b + 1)
        if a == b or a < split <= b or not split
    ]
    if found := _from_features(kernels, pairs):
        sums, diagonals = found
        products = sums
        if unbiased:  # a centred matrix's off-diagonal row sums are minus its diagonal
            products = u_centre_all(sums - diagonals @ diagonals.T, diagonals, diagonals)
    else:
        for kernel in kernels:
            kernel.gram.prepare_tiles()
        products, sums = _from_tiles(kernels, split, unbiased, 1)
    varies = products.diagonal() > NOISE * sums.diagonal()
    return np.where(np.outer(varies, varies), products, 0)


def products_in_batches(
    kernels: Sequence[Kernel], split: int, unbiased: bool, batches: int
) -> np.ndarray | None:
    """The sum of `centred_products` over equal batches of linear kernels, which threads share.

    None if the batches lie so far apart that each needs a centre of its own.
    """
    products, sums = _from_tiles(kernels, split, unbiased, batches)
    return products if (products.diagonal() >= LEAST_KEPT * sums.diagonal()).all() else None
