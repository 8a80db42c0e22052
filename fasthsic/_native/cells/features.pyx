"""The polynomials that stand for the features on a cell: see features.pxd."""

import numpy as np

from fasthsic._native.simd cimport LANES, load, splat, store, vec

cdef double[BAND * POWERS] BY_FEATURE
cdef double[POWERS * BAND] BY_POWER
for _feature in range(BAND):
    _fit = np.polynomial.Chebyshev.interpolate(
        lambda u: np.exp(-((u - _feature + (BAND - 1) / 2.0) / 2) ** 2), POWERS - 1)
    for _power, _coefficient in enumerate(np.polynomial.chebyshev.cheb2poly(_fit.coef)):
        BY_FEATURE[_feature * POWERS + _power] = _coefficient
        BY_POWER[_power * BAND + _feature] = _coefficient


cdef const double* polynomials_by_feature() noexcept nogil:
    return BY_FEATURE


cdef const double* polynomials_by_power() noexcept nogil:
    return BY_POWER


cdef void features_at(double position, double* out) noexcept nogil:
    cdef Py_ssize_t j, power
    cdef vec value
    for j from 0 <= j < BAND by LANES:
        value = splat(0)
        for power in range(POWERS - 1, -1, -1):
            value = value * position + load(BY_POWER + power * BAND + j)
        store(out + j, value)
