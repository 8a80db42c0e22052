"""Centred kernel alignment between the layers of networks (Kornblith et al. 2019).

CKA(K, L) = HSIC(K, L) / sqrt(HSIC(K, K) HSIC(L, L)). With batches, each HSIC is their weighted
mean.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram.kernel import Kernel
from fasthsic._gram.layers import centred_products, layer_kernel, products_in_batches
from fasthsic._gram.terms import divisor_of, least_rows_of
from fasthsic._input.activations import Layer, named_layers, read_layers
from fasthsic._input.options import check_choice, check_count, check_flag
from fasthsic._system.threads import serial_blas

Layers: TypeAlias = ArrayLike | Sequence[ArrayLike] | Mapping[Any, ArrayLike]

NO_EXPONENT = -(1 << 20)  # of a constant batch: under any other, and its double fits an int32
# Small linear batches go to the core together, a batch to a thread, with up to this many values.
# Batches of 32 rows are then 13 times as fast, and of 256 rows 2.4 times.
MOST_ROWS_A_THREAD, VALUES_AT_ONCE = 384, 1 << 22


class _Estimate(NamedTuple):
    layers: list[Layer]
    split: int  # the layers of A come before it, and those of B after; 0 if there is no B
    kernel: str
    unbiased: bool

    def kernels(self, rows: slice) -> list[Kernel]:
        count = len(self.layers)
        return [layer_kernel(each, rows, self.kernel, count, self.unbiased) for each in self.layers]

    def sums(self, start: int, size: int, batches: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For adjacent batches: parts of their weighted sum of HSICs, each with its exponents."""
        kernels = self.kernels(slice(start, start + size * batches))
        exponents = np.array([NO_EXPONENT if each.constant else each.exponent for each in kernels])
        products = (
            products_in_batches(kernels, self.split, self.unbiased, batches)
            if batches > 1
            else centred_products(kernels, self.split, self.unbiased)
        )
        del kernels
        if products is not None:
            yield products * (size / divisor_of(size, self.unbiased)), exponents
            return
        for batch in range(batches):
            yield from self.sums(start + batch * size, size, 1)

    def total(self, size: int, least_rows: int) -> np.ndarray:
        """The batches' mean HSIC between each two layers, up to a factor for each layer."""
        n, count = len(self.layers[0].array), len(self.layers)
        last = (n - least_rows) // size * size  # a rest too short for an estimate joins this batch
        together = 1
        if self.kernel == "linear" and size <= MOST_ROWS_A_THREAD:
            row_values = sum(layer.array.size for layer in self.layers) // n + count * count // size
            together = max(VALUES_AT_ONCE // (size * row_values), 1)
        jobs = [
            (start, size, min(together, (last - start) // size))
            for start in range(0, last, together * size)
        ]
        total, exponents = np.zeros((count, count)), np.full(count, NO_EXPONENT)
        for job in [*jobs, (last, n - last, 1)]:
            # A linear kernel of extreme values is held in a unit of its own, which all must share.
            for part, own in self.sums(*job):
                shared = np.maximum(exponents, own)
                total = _shifted(total, exponents - shared) + _shifted(part, own - shared)
                exponents = shared
        return total


def _shifted(products: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    return np.ldexp(products, np.add.outer(exponents, exponents).astype(np.int32))


@serial_blas
def cka(
    A: Layers,
    B: Layers | None = None,
    *,
    kernel: str = "linear",
    unbiased: bool = True,
    batch_size: int | None = None,
) -> Any:
    """Centred kernel alignment: `nhsic` between representations of the same examples.

    Each layer's Gram matrix is made once for all its pairs, a tile at a time, and none is held.
    Layers of float32, or of a dtype that fits it, with over 40 columns are multiplied in float32;
    the result is then within 1e-6 of the definition.

    Parameters
    ----------
    A, B : array or tensor of shape (n, ...), or a list or dict of them
        Activations, one example to a row; further axes are flattened. B is A by default.
    kernel : {"linear", "gaussian"}
        A Gaussian kernel's bandwidth is `median_sigma` of the layer, or of its batch.
    unbiased : bool
        Use the U-statistic of Song et al. (2012). Without it, unrelated layers score near 1 once
        they have more columns than there are rows.
    batch_size : int, optional
        Average each of the three HSICs over batches of this many adjacent rows, weighted by their
        sizes, and then normalise. The time is linear in n. The rows should be in random order.

    Returns
    -------
    float, or ndarray of shape (layers of A, layers of B) if either is a list or a dict
        Up to 1. It is 0 for a constant layer, and can be a little negative if unbiased.

    References
    ----------
    Kornblith, Norouzi, Lee and Hinton (2019), Similarity of neural network representations
    revisited.

    Nguyen, Raghu and Kornblith (2021), Do wide and deep networks learn the same things?

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> rng = np.random.default_rng(0)
    >>> first = rng.normal(size=(500, 64))
    >>> second = np.maximum(first @ rng.normal(size=(64, 128)), 0)
    >>> round(fasthsic.cka(first, 3 * first[:, ::-1]), 6)
    1.0
    >>> fasthsic.cka([first, second, rng.normal(size=(500, 8, 4, 4))]).round(1) + 0
    array([[1. , 0.7, 0. ],
           [0.7, 1. , 0. ],
           [0. , 0. , 1. ]])
    """
    check_choice(kernel, "kernel", ("linear", "gaussian"))
    least_rows = least_rows_of(check_flag(unbiased, "unbiased"))
    if batch_size is not None:
        batch_size = check_count(batch_size, "batch_size", least_rows)
    several = named_layers(A, "A"), None if B is None else named_layers(B, "B")
    left, right = several[0] or {"A": A}, {} if B is None else several[1] or {"B": B}
    layers, split = read_layers(left | right, least_rows), len(left) if right else 0
    job, n = _Estimate(layers, split, kernel, unbiased), len(layers[0].array)
    size = min(batch_size or n, n)
    products = job.total(size, least_rows)
    varies = products.diagonal() > 0
    norms = np.sqrt(np.where(varies, products.diagonal(), np.inf))
    matrix = np.clip(products / np.outer(norms, norms), -1, 1)
    np.fill_diagonal(matrix, varies)
    matrix = matrix[: len(left), split:]
    return matrix.copy() if any(several) else matrix.item()
