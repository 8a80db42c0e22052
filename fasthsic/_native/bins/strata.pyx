"""A null within strata, for a target whose distribution changes with the covariates.

In stratum k the target's features have a covariance S_k, and the bins' indicators have the sums of
products C_k about their means, as in Mantel and Haenszel's test. The statistic then has

    mean = sum over k of tr(K C_k) tr(S_k),
    variance = 2 sum over k and l of tr(K C_k K C_l) tr(S_k S_l).

The C_k are scaled alike to what the whole model leaves of K, so these correct the pooled null.
"""

from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.kernels cimport ColumnKernel
from fasthsic._native.bins.matrices cimport Strided, padded, set_product
from fasthsic._native.bins.null_model cimport MOST_STRATA, TargetKernel
from fasthsic._native.simd cimport dot

cdef enum:
    K = MOST_STRATA


cdef void carve_strata(Arena* arena, Py_ssize_t bins, ByStratum* by) noexcept nogil:
    by.counts, by.shares = take_doubles(arena, bins * K), take_doubles(arena, bins * K)
    by.means, by.mean_squares = take_doubles(arena, bins * K), take_doubles(arena, bins * K)
    by.squared = take_doubles(arena, bins * padded(bins))


cdef void count_strata(const Bins* bins, const double* sums, Py_ssize_t step, Py_ssize_t strata,
                       ByStratum* by) noexcept nogil:
    """From the `sums` by bin of the strata's indicators, whose rows are `step` apart."""
    cdef Py_ssize_t b, k
    memset(by.sizes, 0, sizeof(by.sizes))
    for b in range(bins.count):
        for k in range(K):
            by.counts[b * K + k] = sums[b * step + k] if k < strata else 0
            by.sizes[k] += by.counts[b * K + k]
    for b in range(bins.count):
        for k in range(K):
            by.shares[b * K + k] = by.counts[b * K + k] / max(by.sizes[k], 1.0)


cdef void find_traces(const Bins* bins, double freedom, const ByStratum* by,
                      const ColumnKernel* kernel, StratumTraces* out) noexcept nogil:
    """With P_k for a stratum's shares, C_k is its size times diag(P_k) - P_k P_k'."""
    cdef Py_ssize_t count = bins.count, width = padded(count), b, k, j
    cdef Strided shares = Strided(by.shares, 1, K)
    # P_k' times K P_j, times K^2 P_j and times (K P_j)^2, with squares taken entry by entry.
    cdef double[K * K] between, mean_squares, squared_means
    cdef double[K] traces, own, following, weights, sums
    cdef double total = 0, entry
    for b in range(count * width):
        by.squared[b] = kernel.matrix[b] * kernel.matrix[b]
    set_product(by.means, count, count, K, Strided(kernel.matrix, width, 1), by.shares)
    set_product(by.mean_squares, count, count, K, Strided(by.squared, width, 1), by.shares)
    set_product(between, K, count, K, shares, by.means)
    set_product(mean_squares, K, count, K, shares, by.mean_squares)
    for b in range(count * K):
        by.mean_squares[b] = by.means[b] * by.means[b]
    set_product(squared_means, K, count, K, shares, by.mean_squares)
    for k in range(K):
        traces[k] = own[k] = following[k] = sums[k] = 0
        weights[k] = by.sizes[k] ** 2 / (by.sizes[k] - 1) if by.sizes[k] > 1 else 0  # Bessel's
    for b in range(count):
        for k in range(K):
            entry = kernel.matrix[b * width + b] - 2 * by.means[b * K + k] + between[k * K + k]
            traces[k] += by.shares[b * K + k] * entry * weights[k]
            own[k] += by.counts[b * K + k] * entry * entry
            following[k] += by.counts[b * K + k] * kernel.diagonal[b]
    for k in range(K):
        total += traces[k]
    entry = kernel.trace * bins.observed / freedom / total if total > 0 else 0
    total = 0
    for k in range(K):
        out.diagonals[k] = traces[k] * entry - kernel.share * following[k]
        mean_squares[k * K + k] -= own[k] / max(by.sizes[k], 1.0) ** 2
        for j in range(K):
            out.squares[k * K + j] = weights[k] * weights[j] * max(
                mean_squares[k * K + j] - squared_means[k * K + j] - squared_means[j * K + k]
                + between[k * K + j] ** 2, 0.0)
    for k in range(K * K):
        sums[k % K] += out.squares[k]
    for k in range(K):
        total += sums[k]
    entry = 1 / total if total > 0 else 0
    for k in range(K * K):
        out.squares[k] *= entry


cdef Correction correction(const StratumTraces* traces, const TargetKernel* kernel) noexcept nogil:
    """It never narrows the null: rare events and a misfit weigh most where the variance is low."""
    return Correction(dot(traces.diagonals, kernel.diagonal_excess, K),
                      max(dot(traces.squares, kernel.pair_squares, K * K), 1.0))
