# Sorting the rows of a column by small keys. Rows keep their order within a key.

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fasthsic._native.simd cimport count_bits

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


cdef inline void list_equal(const uint8_t* keys, Py_ssize_t count, uint8_t key,
                            const int32_t* set_bits, int32_t* order) noexcept nogil:
    """Write the rows that have this key, and up to 8 more numbers, without a branch.

    `set_bits` is (256, 8): the indices of each byte's set bits. Assumes a little-endian CPU.
    """
    cdef uint64_t ones = 0x0101010101010101ULL, low = 0x7F * ones, word
    cdef Py_ssize_t whole = count - count % 8, i, j
    cdef int32_t[8] rows
    for i in range(0, whole, 8):
        memcpy(&word, keys + i, 8)
        word ^= key * ones
        word = ~(((word & low) + low) | word | low)  # the top bit of each byte that was 0
        word = word * 0x0002040810204081ULL >> 56  # those eight bits, side by side
        for j in range(8):
            rows[j] = set_bits[8 * word + j] + <int32_t>i
        memcpy(order, rows, sizeof(rows))
        order += count_bits(word)
    for i in range(whole, count):
        order[0] = i
        order += keys[i] == key
