from numpy import ndarray

from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.small_matrices import SmallMatrix

def u_centred_matrices(
    grams: list[Gram],
    noise: float,
    counts: list[ndarray | None] | None = None,
    least_means: list[float] | None = None,
) -> tuple[list[SmallMatrix], ndarray, list[float]]: ...
def weighted_samples(
    samples: list[tuple[Gram | SmallMatrix, ndarray, ndarray, ndarray]],
) -> list[tuple[SmallMatrix, list[float]]]: ...
def leading_eigenvalues(matrices: list[SmallMatrix], count: int) -> ndarray: ...
def products(left: list[SmallMatrix], right: list[SmallMatrix]) -> ndarray: ...
def products_through(
    left: list[SmallMatrix], right: list[SmallMatrix], table: ndarray
) -> ndarray: ...
def products_with_sums(left: list[SmallMatrix], sums: ndarray) -> list[float]: ...
