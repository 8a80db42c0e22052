# Sorting the rows of a column by small keys. Rows keep their order within a key.

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

cdef enum:
    PARTS = 4  # counters for each key: a run of equal keys would wait on a single one

ctypedef fused key_type:
    uint8_t
    int32_t


cdef inline void tally(const key_type* keys, Py_ssize_t count, Py_ssize_t key_count,
                       int32_t* tallies) noexcept nogil:
    """Count keys into (key_count, PARTS): parts of the column run together, so none stalls."""
    cdef Py_ssize_t length = count // PARTS, i, part
    memset(tallies, 0, 4 * PARTS * key_count)
    for i in range(length):
        for part in range(PARTS):
            tallies[keys[part * length + i] * <Py_ssize_t>PARTS + part] += 1
    for i in range(PARTS * length, count):
        tallies[keys[i] * <Py_ssize_t>PARTS + PARTS - 1] += 1


cdef inline Py_ssize_t reserve(int32_t* tallies, Py_ssize_t first) noexcept nogil:
    """Turn one key's tallies into cursors from `first` on, and return its count."""
    cdef Py_ssize_t count = 0, part
    for part in range(PARTS):
        tallies[part], count = first + count, count + tallies[part]
    return count


cdef inline void scatter(const key_type* keys, Py_ssize_t count, int32_t* cursors,
                         int32_t* order) noexcept nogil:
    """Write each index below `count` into `order`, at its key's cursor."""
    cdef Py_ssize_t length = count // PARTS, i, part
    cdef int32_t[PARTS] indices
    cdef int32_t* cursor
    for i in range(length):
        for part in range(PARTS):
            cursor = cursors + keys[part * length + i] * <Py_ssize_t>PARTS + part
            indices[part] = cursor[0]
            cursor[0] += 1
        for part in range(PARTS):
            order[indices[part]] = part * length + i
    for i in range(PARTS * length, count):
        cursor = cursors + keys[i] * <Py_ssize_t>PARTS + PARTS - 1
        order[cursor[0]] = i
        cursor[0] += 1


cdef inline Py_ssize_t count_equal(const uint8_t* keys, Py_ssize_t count,
                                   uint8_t key) noexcept nogil:
    cdef Py_ssize_t total = 0, first, i
    cdef uint8_t part  # a byte, so that the loop vectorises across 8-bit lanes
    for first in range(0, count, 192):  # the most whole 64-byte vectors that a byte can count
        part = 0
        for i in range(first, min(first + 192, count)):
            part += keys[i] == key
        total += part
    return total
