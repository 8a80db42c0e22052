# A *bundle* is FLOATS columns, one to a lane. Their kernels are held as Fourier features,
# of which the k-th *harmonic* is the pair cos(k a) and sin(k a).
#
# On a circle whose period P passes the column's range by GAP deviations, the Gaussian kernel is a
# constant plus the sum over k of w_k cos(k (a - a')), for the rows' angles a and
#
#     w_k = 2 sqrt(2 pi) / P exp(-f_k^2 / 2),    f_k = 2 pi k / P.
#
# So its features are sqrt(w_k) cos(k a) and sqrt(w_k) sin(k a), and each follows from the two
# before by one multiply-add. No row needs sorting, but the harmonics grow in number with the range.
#
# A lane's results do not depend on the others in its bundle. Where those need more harmonics than
# it does, its own are multiplied by 0.

from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena
from fasthsic._native.lanes cimport FLOATS
from fasthsic._native.reading.chunks cimport Matrix

cdef enum:
    MOST_HARMONICS = 23  # a range of 24 deviations; by then the cells are about as quick
    MOST_MOMENTS = 2 * MOST_HARMONICS + 8  # the covariance of harmonics j and k needs j + k

cdef struct Bundle:
    Py_ssize_t n
    double* values  # (n, FLOATS), with the rows in the target's order
    float* half_angles  # (n + 4, FLOATS): they keep the series of cosines and sines short; then 0
    bint[FLOATS] suits  # for other lanes, the rest means nothing
    double[FLOATS] sigma
    double[FLOATS] frequency  # f_1
    int[FLOATS] harmonics, moments  # how many the kernel has, and how many means its norm needs
    Py_ssize_t most_harmonics, most_moments  # among the lanes that suit; 0 if none does

cdef void carve_bundle(Arena* arena, Py_ssize_t n, Bundle* bundle) noexcept nogil
cdef void read_bundle(const Matrix* matrix, const Py_ssize_t* columns, Py_ssize_t count,
                      const int32_t* places, Bundle* bundle) noexcept nogil
