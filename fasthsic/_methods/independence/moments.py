"""The null of T = sum(A * B) under permutations, from a few sums of each U-centred matrix.

The functions of `Powers` take numbers, or arrays with one entry per test.
"""

import math
from typing import Any

import numpy as np

from fasthsic._kernels.centred_pair import Powers
from fasthsic._methods.independence.result import ChiSquareSum

LEADING = 3


def null_deviation(n: int, x: Powers, y: Powers) -> Any:
    """The standard deviation of T, whose mean is 0."""
    return (2 * x.squares / (n * (n - 3))) ** 0.5 * y.squares**0.5


def null_skewness(n: int, x: Powers, y: Powers) -> Any:
    """E[T^3] / E[T^2]^1.5. Each term counts the ways for three pairs to cover 2 to 6 rows."""
    (c, t), (C, T) = ((p.cubes / p.squares**1.5, p.triangles / p.squares**1.5) for p in (x, y))
    ways = [1 / (math.perm(n, k) or math.inf) for k in range(7)]
    third = (
        4 * c * C * ways[2]
        + (24 * c * C + 8 * t * T) * ways[3]
        + (56 * c * C + 24 * (c - t) * (C - T)) * ways[4]
        + (t - 2 * c) * (T - 2 * C) * (48 * ways[5] + 64 * ways[6])
    )
    return third * (n * (n - 3) / 2) ** 1.5


def spectral_null(
    x: Powers, y: Powers, leading_x: list[float], leading_y: list[float], deviation: float
) -> ChiSquareSum:
    """The large-sample null, with mean 0 and this deviation.

    It is a sum of chi-squares, weighted by the products of A's and B's eigenvalues. The leading
    products are kept, and one more term has the second and third cumulants of all the rest.
    """
    norm = math.sqrt(x.squares) * math.sqrt(y.squares)
    left, right = ([v for v in values[:LEADING] if v > 0] for values in (leading_x, leading_y))
    weights = [a * b / norm for a in left for b in right]
    squares = 1 - sum(w * w for w in weights)
    cubes = x.triangles / x.squares**1.5 * y.triangles / y.squares**1.5 - sum(w**3 for w in weights)
    degrees = [1.0] * len(weights)
    if squares > 1e-9:
        weights.append(max(min(cubes / squares, max(weights, default=1.0)), 1e-4))
        degrees.append(squares / weights[-1] ** 2)
    scaled = np.array([weights, degrees])
    scaled[0] *= deviation / math.sqrt(2)
    return ChiSquareSum(scaled[0], scaled[1], -float(scaled[0].dot(scaled[1])))
