"""The null of T = sum(A * B) under permutations, from a few sums of each U-centred matrix.

The functions of `Powers` take numbers, or arrays with one entry per test.
"""

import math
from typing import Any

from fasthsic._gram.centred_pair import Powers
from fasthsic._nulls.distributions import ChiSquareSum

LEADING = 2


def null_deviation(n: int, x: Powers, y: Powers) -> Any:
    """The standard deviation of T, whose mean is 0."""
    return (2 * x.squares / (n * (n - 3))) ** 0.5 * y.squares**0.5


def null_skewness(n: int, x: Powers, y: Powers) -> Any:
    """E[T^3] / E[T^2]^1.5. Each term counts the ways for three pairs to cover 2 to 6 rows."""
    x_unit, y_unit = x.squares**-1.5, y.squares**-1.5
    c, t, C, T = x.cubes * x_unit, x.triangles * x_unit, y.cubes * y_unit, y.triangles * y_unit
    # The sum over k of a term over n (n - 1) ... (n - k + 1), by Horner's rule.
    widest = 0 if n < 5 else (48 + (0 if n < 6 else 64 / (n - 5))) / (n - 4)
    third = (t - 2 * c) * (T - 2 * C) * widest
    third = (56 * c * C + 24 * (c - t) * (C - T) + third) / (n - 3)
    third = (24 * c * C + 8 * t * T + third) / (n - 2)
    return (4 * c * C + third) / (n * (n - 1)) * (n * (n - 3) / 2) ** 1.5


def spectral_null(
    x: Powers, y: Powers, leading_x: list[float], leading_y: list[float], deviation: float
) -> ChiSquareSum:
    """The large-sample null, with mean 0 and this deviation.

    It is a sum of chi-squares, weighted by the products of A's and B's eigenvalues. The leading
    products are kept, and one more term has the second and third cumulants of all the rest.
    """
    unit = deviation / math.sqrt(2)
    scale = unit / math.sqrt(x.squares) / math.sqrt(y.squares)
    left = [scale * a for a in leading_x[:LEADING] if a > 0]
    weights = [a * b for b in leading_y[:LEADING] if b > 0 for a in left]
    degrees = [1.0] * len(weights)
    squares, cubes = unit * unit, scale**3 * x.triangles * y.triangles
    for weight in weights:
        squares -= weight * weight
        cubes -= weight * weight * weight
    mean = sum(weights)
    if squares > 1e-9 * unit * unit:
        weight = max(min(cubes / squares, math.sqrt(squares)), 1e-4 * unit)
        weights.append(weight)
        degrees.append(squares / weight**2)
        mean += squares / weight
    return ChiSquareSum(tuple(weights), tuple(degrees), -mean)
