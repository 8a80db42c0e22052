from libc.math cimport sqrt

from fasthsic._native.nulls.summary cimport Summary

cdef struct Tails:
    double deviation, skewness  # of the null
    double effective_rows
    bint rough  # whether no smooth curve fits it
    double score  # the statistic, in deviations
    double log_pearson3, log_pvalue

cdef Tails pearson3_tails(double n, const Summary* x, const Summary* y,
                          double product) noexcept nogil
cdef void take_far_tail(Tails* tails, const Summary* x, const Summary* y) noexcept nogil


cdef inline double null_deviation(double n, double x_squares, double y_squares) noexcept nogil:
    return sqrt(2 * x_squares / (n * (n - 3))) * sqrt(y_squares)
