# The grid of a Gaussian column's features: see banded.pyx.

from libc.math cimport M_PI, sqrt

cdef enum:
    GRID_WIDTH = 32  # a feature left out is 15 steps away or more, and under exp(-36) of the peak
    BAND_SPACING = 4  # bands start at multiples of this, so that many rows share a band
    LEFT = (GRID_WIDTH - BAND_SPACING) // 2


cdef inline double grid_step() noexcept nogil:
    """The trapezoidal rule is off by 2 exp(-pi^2 / (2 h^2)), which is 8e-14 at this h."""
    return 0.4


cdef inline double grid_peak() noexcept nogil:
    """The greatest value of a feature, which makes |f| = 1."""
    return sqrt(grid_step() * sqrt(2 / M_PI))
