from collections.abc import Sequence
from typing import TypeAlias

from numpy import ndarray

_Numbers: TypeAlias = float | ndarray
LOG_FAR: float
LEAST_SKEWNESS: float

def log_gamma_tail(value: _Numbers, shape: _Numbers) -> _Numbers: ...
def log_chi_square_sum_tail(value: _Numbers, weights: ndarray, degrees: ndarray) -> _Numbers: ...
def log_spectral_tail(
    score: _Numbers, triangles: float, leading_x: Sequence[float], leading_y: Sequence[float]
) -> _Numbers: ...
def log_far_tail(
    bulk: _Numbers, spectral: _Numbers, rows: float, bulk_is_safe: bool
) -> _Numbers: ...
def log_overlap_outside(n: int, a: int, b: int, lower: _Numbers, upper: _Numbers) -> _Numbers: ...
def log_cauchy_tail(
    log_pvalues: ndarray, weights: ndarray, log_cap: float, slack: float, half_at: float
) -> ndarray: ...
