from collections.abc import Sequence
from typing import TypeAlias

from numpy import ndarray

_Numbers: TypeAlias = float | ndarray
LEADING: int

def log_gamma_tail(value: _Numbers, shape: _Numbers) -> _Numbers: ...
def log_chi_square_sum_tail(value: _Numbers, weights: ndarray, degrees: ndarray) -> _Numbers: ...
def log_spectral_tail(
    standardised: _Numbers,
    triangles: _Numbers,
    leading_x: Sequence[_Numbers],
    leading_y: Sequence[_Numbers],
) -> _Numbers: ...
def log_far_tail(
    bulk: _Numbers, spectral: _Numbers, rows: _Numbers, trusted_depth: float, cap: _Numbers
) -> _Numbers: ...
def log_overlap_outside(
    n: int, a: _Numbers, b: _Numbers, lower: _Numbers, upper: _Numbers
) -> _Numbers: ...
def log_cauchy_tail(
    log_pvalues: ndarray, weights: ndarray, log_cap: float, slack: float, half_at: float
) -> ndarray: ...
