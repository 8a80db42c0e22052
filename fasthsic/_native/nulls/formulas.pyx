"""Applies a formula to two numbers, or to each entry of two arrays that broadcast.

A single test then costs a small part of the formula's steps in NumPy.
"""

import numpy as np


cdef object elementwise(Formula formula, first, second, const void* parameters):
    if isinstance(first, (float, int)) and isinstance(second, (float, int)):
        return formula(first, second, parameters)
    shape = np.broadcast(first, second).shape
    result, other = np.empty(shape), np.empty(shape)
    result[...], other[...] = first, second
    cdef double[::1] out = result.reshape(-1), seconds = other.reshape(-1)
    cdef Py_ssize_t i
    for i in range(out.shape[0]):
        out[i] = formula(out[i], seconds[i], parameters)
    return result[()]
