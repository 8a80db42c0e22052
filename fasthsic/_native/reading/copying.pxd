# Copying the user's numbers: into doubles, and out of the rows of a row-major array.

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy

from fasthsic._native.arena cimport CACHE_LINE
from fasthsic._native.reading.chunks cimport Matrix
from fasthsic._native.simd cimport prefetch

cdef enum:  # indices into DTYPES; from INT8 on, a value is one byte
    FLOAT64, FLOAT32, INT64, UINT64, INT32, UINT32, INT16, UINT16, INT8, UINT8

cdef enum:
    MOST_TOGETHER = 128  # columns, each of which is a stream of writes with a line in the cache
    LOOK_AHEAD = 16  # rows: two steps of the gather, about the latency of memory

ctypedef fused number:
    double
    float
    int64_t
    uint64_t
    int32_t
    uint32_t
    int16_t
    uint16_t
    int8_t
    uint8_t

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void widen(const number* source, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = <double>source[i]


cdef inline void to_double(const char* source, int dtype, Py_ssize_t count,
                           double* out) noexcept nogil:
    if dtype == FLOAT64:
        if source != <char*>out:
            memcpy(out, source, 8 * count)
    elif dtype == FLOAT32:
        widen(<float*>source, count, out)
    elif dtype == INT64:
        widen(<int64_t*>source, count, out)
    elif dtype == UINT64:
        widen(<uint64_t*>source, count, out)
    elif dtype == INT32:
        widen(<int32_t*>source, count, out)
    elif dtype == UINT32:
        widen(<uint32_t*>source, count, out)
    elif dtype == INT16:
        widen(<int16_t*>source, count, out)
    elif dtype == UINT16:
        widen(<uint16_t*>source, count, out)
    elif dtype == INT8:
        widen(<int8_t*>source, count, out)
    else:
        widen(<uint8_t*>source, count, out)


cdef inline void gather(const Matrix* matrix, const Py_ssize_t* columns, Py_ssize_t count,
                        word* out, Py_ssize_t stride) noexcept nogil:
    """out[k * stride + i] = matrix[i, columns[k]], eight rows at a time."""
    cdef Py_ssize_t[MOST_TOGETHER] offsets
    cdef Py_ssize_t n = matrix.n, step = matrix.row_stride, first, i, k
    cdef bint adjacent = 0 <= columns[count - 1] - columns[0] < 2 * count
    cdef Py_ssize_t per_line = CACHE_LINE // sizeof(word) if adjacent else 1
    cdef const char* source
    cdef word[8] run
    for k in range(count):
        offsets[k] = columns[k] * matrix.column_stride
    for first in range(0, n - n % 8, 8):
        source = matrix.data + first * step
        for i in range(LOOK_AHEAD, min(<Py_ssize_t>LOOK_AHEAD + 8, n - first)):
            for k from 0 <= k < count by per_line:
                prefetch(source + i * step + offsets[k])
            prefetch(source + i * step + offsets[count - 1])
        for k in range(count):
            for i in range(8):
                run[i] = (<word*>(source + i * step + offsets[k]))[0]
            memcpy(out + k * stride + first, run, sizeof(run))
    for i in range(n - n % 8, n):
        for k in range(count):
            out[k * stride + i] = (<word*>(matrix.data + i * step + offsets[k]))[0]


cdef inline void gather_any(const Matrix* matrix, const Py_ssize_t* columns, Py_ssize_t count,
                            char* out, Py_ssize_t stride_bytes) noexcept nogil:
    if matrix.itemsize == 8:
        gather(matrix, columns, count, <uint64_t*>out, stride_bytes // 8)
    elif matrix.itemsize == 4:
        gather(matrix, columns, count, <uint32_t*>out, stride_bytes // 4)
    elif matrix.itemsize == 2:
        gather(matrix, columns, count, <uint16_t*>out, stride_bytes // 2)
    else:
        gather(matrix, columns, count, <uint8_t*>out, stride_bytes)
