"""Small dense steps of ridge regression, whose time in Python would be all overhead."""

import numpy as np

from libc.math cimport INFINITY, log
from scipy.linalg.cython_lapack cimport dpotrf, dpotrs

from fasthsic._native.simd cimport dot

# The normal equations' diagonal is raised by this share, which outweighs their rounding errors.
cdef double JITTER = 1e-12


cdef int factor(const double[:, ::1] gram, const double[:, ::1] penalty, double ridge,
                double[:, ::1] out) except -1:
    cdef int size = gram.shape[0], info = 0, i, j
    with nogil:
        for i in range(size):
            for j in range(i, size):
                out[i, j] = gram[i, j] + ridge * penalty[i, j]
            out[i, i] *= 1 + JITTER
        dpotrf(b"L", &size, &out[0, 0], &size, &info)
    if info:
        raise np.linalg.LinAlgError("the normal equations are not positive definite")
    return 0


def cholesky(gram, penalty, double ridge):
    """The lower Cholesky factor of gram + ridge * penalty, read from their upper triangles."""
    result = np.zeros(gram.shape)
    factor(gram, penalty, ridge, result)
    return result.T


def tune(const double[:, ::1] gram, const double[:, ::1] penalty, const double[:, ::1] cross,
         const double[:, ::1] targets, const double[::1] ridges):
    """For each target t, with `cross` = t @ B.T, the ridge of the greatest marginal likelihood.

    The cost is -2 log likelihood = n log(loss) + log det(gram + ridge * penalty) - size log(ridge),
    short of the penalty's own determinant. Ridges are tried in order while any target gains.
    Returns the coefficients, and a (3, targets) array of ridges, costs and noise variances.
    """
    cdef int size = gram.shape[0], count = cross.shape[0], info = 0
    cdef Py_ssize_t n = targets.shape[1], t, i, step
    cdef double log_determinant, loss, cost, total
    cdef bint gained
    coefficients, summary = np.empty((count, size)), np.full((3, count), INFINITY)
    cdef double[:, ::1] best = coefficients, facts = summary
    cdef double[:, ::1] lower = np.empty((size, size)), solved = np.empty((count, size))
    for step in range(len(ridges)):
        factor(gram, penalty, ridges[step], lower)
        solved[:] = cross
        dpotrs(b"L", &size, &count, &lower[0, 0], &size, &solved[0, 0], &size, &info)
        log_determinant, gained = -size * log(ridges[step]), False
        for i in range(size):
            log_determinant += 2 * log(lower[i, i])
        for t in range(count):
            total = dot(&targets[t, 0], &targets[t, 0], n)
            loss = max(total - dot(&solved[t, 0], &cross[t, 0], size), 1e-10 * total + 1e-100)
            cost = n * log(loss) + log_determinant
            if cost < facts[1, t]:
                facts[0, t], facts[1, t], facts[2, t], gained = ridges[step], cost, loss / n, True
                best[t] = solved[t]
        if not gained:
            break
    return coefficients, summary
