from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.nulls.summary import KernelSummary

class Moments(NamedTuple):
    deviation: float
    skewness: float
    effective_rows: float
    rough: bool

class UnitSpectrum(NamedTuple):
    triangles: float
    leading_x: tuple[float, ...]
    leading_y: tuple[float, ...]

def moments_of(n: float, x: KernelSummary, y: KernelSummary) -> Moments: ...
def spectrum_of(x: KernelSummary, y: KernelSummary) -> UnitSpectrum: ...
def smooth_log_pvalues(
    n: float, products: ndarray, x: list[KernelSummary], y: list[KernelSummary]
) -> ndarray: ...
