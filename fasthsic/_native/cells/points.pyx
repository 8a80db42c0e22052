"""Sorting a column of few values, or of categories, into one point for each value."""

from libc.math cimport isfinite
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fasthsic._native.cells.column cimport Group, SortedColumn
from fasthsic._native.cells.counting_sort cimport (
    PARTS, count_equal, list_equal, reserve, scatter, tally,
)
from fasthsic._native.reading.chunks cimport Entries

cdef enum:
    FEW_BYTES = 4  # within a range of this many, a pass for each value beats a counting sort
    TOO_MANY = -1

cdef int32_t[BYTE_VALUES * 8] SET_BITS  # for `list_equal`
for _byte in range(BYTE_VALUES):
    for _index, _bit in enumerate([bit for bit in range(8) if _byte >> bit & 1]):
        SET_BITS[8 * _byte + _index] = _bit


cdef inline int hash_bits(Py_ssize_t most) noexcept nogil:
    """The table is at most a quarter full, and far emptier for a few values, so few collide."""
    cdef int bits = 8
    while (<Py_ssize_t>1 << bits) < 4 * most:
        bits += 1
    return bits


cdef Py_ssize_t hash_table_size(Py_ssize_t most) noexcept nogil:
    return <Py_ssize_t>1 << hash_bits(most)


cdef Py_ssize_t count_bytes(const Entries* entries, Group* groups, int32_t* cursors) noexcept nogil:
    """Fill a group for each distinct byte, in rising order, and return how many there are.

    Unless they are few, `cursors` is left ready for `scatter`.
    """
    cdef Py_ssize_t found = 0, first = 0, count, i
    cdef uint8_t least = 255, greatest = 0, flip = entries.flip
    cdef int byte
    for i in range(entries.count):
        least = min(least, <uint8_t>(entries.bytes[i] ^ flip))
        greatest = max(greatest, <uint8_t>(entries.bytes[i] ^ flip))
    cdef bint few = greatest - least < FEW_BYTES
    if not few:
        tally(entries.bytes, entries.count, BYTE_VALUES, cursors)
    for byte in range(least, greatest + 1):
        count = (count_equal(entries.bytes, entries.count, byte ^ flip) if few
                 else reserve(cursors + (byte ^ flip) * PARTS, first))
        if count:
            groups[found] = Group(first, count, 0, byte - <double>flip, 0)
            found, first = found + 1, first + count
    return found


cdef Py_ssize_t find_values(const Entries* entries, Py_ssize_t most, Group* groups, int32_t* keys,
                            int32_t* table) noexcept nogil:
    """Give groups the distinct values, and entries their groups as `keys`. Return how many.

    TOO_MANY as soon as there are over `most`, or one is not finite.
    """
    cdef Py_ssize_t i, found = 0
    cdef int bits = hash_bits(most), group
    cdef uint64_t pattern, bucket
    cdef double value
    memset(table, 0xFF, sizeof(int32_t) << bits)  # -1: empty
    for i in range(entries.count):
        value = entries.values[i]
        memcpy(&pattern, &value, 8)
        # -0 becomes 0 by its bits, since adding 0.0 would flush a denormal. The multiplier is
        # 2^64 over the golden ratio.
        pattern = pattern if pattern << 1 else 0
        bucket = ((pattern ^ pattern >> 32) * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
        group = table[bucket]
        while group >= 0 and groups[group].value != value:
            bucket = (bucket + 1) & ((<uint64_t>1 << bits) - 1)
            group = table[bucket]
        if group < 0:
            if found == most or not isfinite(value):
                return TOO_MANY
            group = table[bucket] = found
            groups[group].value = value
            found += 1
        keys[i] = group
    return found


cdef Py_ssize_t count_values(const Entries* entries, Py_ssize_t most, Group* groups, int32_t* keys,
                             int32_t* cursors, int32_t* table) noexcept nogil:
    """As `find_values`, with the groups' counts, and `cursors` left ready for `scatter`."""
    cdef Py_ssize_t found = find_values(entries, most, groups, keys, table), first = 0, g
    if found != TOO_MANY:
        tally(keys, entries.count, found, cursors)
        for g in range(found):
            groups[g].first, groups[g].count = first, reserve(cursors + g * PARTS, first)
            first += groups[g].count
    return found


cdef void choose_unlisted(SortedColumn* column, Py_ssize_t zeros) noexcept nogil:
    """The point at 0 if there are `zeros` that were not stored, else the largest."""
    cdef Group* groups = column.groups
    cdef Py_ssize_t g, chosen = 0
    if zeros:
        while chosen < column.group_count and groups[chosen].value != 0:
            chosen += 1
        if chosen == column.group_count:
            groups[chosen] = Group(0, 0, 0, 0, 0)
            column.group_count += 1
        groups[chosen].count += zeros
    else:
        for g in range(column.group_count):
            if groups[g].count > groups[chosen].count:
                chosen = g
    column.unlisted = chosen


cdef bint sort_into_points(const Entries* entries, Py_ssize_t most, int32_t* keys, int32_t* cursors,
                           int32_t* hash_table, SortedColumn* column) noexcept nogil:
    """Whether the stored entries are finite, with at most `most` values.

    If so, the column's `groups` (but for bands and positions), `unlisted` and `order` are filled.

    keys : (entries.count,), scratch
    cursors : (max(most, BYTE_VALUES), PARTS), scratch
    hash_table : (hash_table_size(most),), scratch
    column : out, with room for max(most, BYTE_VALUES) + 1 groups
    """
    cdef Group* groups = column.groups
    cdef Py_ssize_t count = entries.count, found, g, i
    if entries.bytes:
        found = count_bytes(entries, groups, cursors)
    else:
        found = count_values(entries, most, groups, keys, cursors, hash_table)
    if found == TOO_MANY or found > most:
        return False
    column.group_count = found
    choose_unlisted(column, entries.n - count)

    if entries.bytes == NULL:
        scatter(keys, count, cursors, column.order)
    elif found and groups[found - 1].value - groups[0].value >= FEW_BYTES:
        scatter(entries.bytes, count, cursors, column.order)
    else:
        for g in range(found):
            if g != column.unlisted:
                list_equal(entries.bytes, count, <uint8_t><int>groups[g].value, SET_BITS,
                           column.order + groups[g].first)
    if entries.rows:  # so far, `order` numbers the entries
        for g in range(found):
            if g != column.unlisted:
                for i in range(groups[g].first, groups[g].first + groups[g].count):
                    column.order[i] = entries.rows[column.order[i]]
    return True
