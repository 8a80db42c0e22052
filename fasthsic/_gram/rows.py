"""What a test asks of a variable's rows: their repeats."""

from typing import NamedTuple

import numpy as np

from fasthsic._gram.kernel import Kernel
from fasthsic._native.reading import inspection


def distinct_rows(kernel: Kernel, most: int) -> list[int] | None:
    """Where each distinct row first appears, or None if there are over `most`."""
    return inspection.distinct_rows(kernel.gram.rows, most)


def minority(kernel: Kernel) -> np.ndarray | None:
    """Where over half the rows are one and the same, a mask of the others."""
    return inspection.minority(kernel.gram.rows)


class TwoValued(NamedTuple):
    first: np.ndarray  # a mask of the rows that equal the first
    contrast: float  # the kernel is this times the mask's outer product, up to centring


def two_valued(kernel: Kernel, distinct: list[int]) -> TwoValued:
    rows, part = kernel.gram.rows, kernel.gram.take(np.array(distinct))
    (first, between), (_, second) = part.against(part).tolist()
    return TwoValued((rows == rows[0]).all(axis=1), first + second - 2 * between)
