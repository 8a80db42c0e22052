"""Applies a formula to numbers, or to arrays with one entry for each test, as NumPy would.

A single test, or the few of a ladder, then costs a small part of the formula's steps in NumPy.
"""

import numpy as np


cdef object elementwise(Formula formula, tuple arguments, const void* shared=NULL):
    cdef double[MOST_ARGUMENTS] numbers
    cdef Py_ssize_t count = len(arguments), k, i
    assert count <= MOST_ARGUMENTS
    for k in range(count):
        if not isinstance(arguments[k], (float, int)):
            break
        numbers[k] = arguments[k]
    else:
        return formula(numbers, shared)
    # The formula's results take the place of its first argument.
    stacked = np.empty((count, *np.broadcast(*arguments).shape))
    for k in range(count):
        stacked[k] = arguments[k]
    cdef double[:, ::1] tests = stacked.reshape(count, stacked.size // count)
    for i in range(tests.shape[1]):
        for k in range(count):
            numbers[k] = tests[k, i]
        tests[0, i] = formula(numbers, shared)
    return stacked[0].copy()
