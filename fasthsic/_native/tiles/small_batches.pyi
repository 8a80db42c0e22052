from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.nulls.summary import KernelSummary
from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.small_matrices import SmallMatrix

class Uncentred(NamedTuple):
    gram: Gram
    values: int
    counts: ndarray | None = None

class UCentred(NamedTuple):
    matrix: SmallMatrix
    summary: KernelSummary
    mean: float

class Sample(NamedTuple):
    source: Gram | SmallMatrix
    values: int
    centring: ndarray
    weights: ndarray

def u_centred_matrices(kernels: list[Uncentred], noise: float) -> list[UCentred]: ...
def summarise_samples(samples: list[Sample]) -> list[KernelSummary]: ...
def products(left: list[SmallMatrix], right: list[SmallMatrix]) -> ndarray: ...
def products_through(
    left: list[SmallMatrix], right: list[SmallMatrix], table: ndarray
) -> ndarray: ...
def products_with_sums(left: list[SmallMatrix], sums: ndarray) -> list[float]: ...
