"""Sorting a column of few values, or of categories, into one point for each value."""

from libc.math cimport isinf, isnan
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from fasthsic._native.cells.column cimport Group, SortedColumn, gaps_of
from fasthsic._native.cells.counting_sort cimport PARTS, count_equal, reserve, scatter, tally
from fasthsic._native.lanes cimport equal_bits, store_eight_sums
from fasthsic._native.reading.chunks cimport Entries
from fasthsic._native.simd cimport count_bits

cdef enum:
    TOO_MANY = -1

cdef int32_t[BYTE_VALUES * 8] SET_BITS  # the indices of each byte's set bits
for _byte in range(BYTE_VALUES):
    for _index, _bit in enumerate([bit for bit in range(8) if _byte >> bit & 1]):
        SET_BITS[8 * _byte + _index] = _bit


cdef Py_ssize_t list_equal(const uint8_t* keys, Py_ssize_t count, uint8_t key,
                           int32_t* order) noexcept nogil:
    """Write the rows that have this key, and up to 8 more numbers, without a branch.

    Returns how many rows there are.
    """
    cdef Py_ssize_t whole = count - count % 16, found = 0, i
    cdef size_t bits
    for i in range(0, whole, 16):
        bits = equal_bits(keys + i, key)
        store_eight_sums(order + found, SET_BITS + 8 * (bits & 255), i)
        store_eight_sums(order + found + count_bits(bits & 255), SET_BITS + 8 * (bits >> 8), i + 8)
        found += count_bits(bits)
    for i in range(whole, count):
        order[found] = i
        found += keys[i] == key
    return found


cdef inline int hash_bits(Py_ssize_t most) noexcept nogil:
    """The table is at most a quarter full, and far emptier for a few values, so few collide."""
    cdef int bits = 8
    while (<Py_ssize_t>1 << bits) < 4 * most:
        bits += 1
    return bits


cdef Py_ssize_t hash_table_size(Py_ssize_t most) noexcept nogil:
    return <Py_ssize_t>1 << hash_bits(most)


cdef inline void byte_range(const Entries* entries, bint has_code, uint8_t* ends) noexcept nogil:
    """The least and the greatest of the flipped bytes that are not missing."""
    cdef uint8_t least = 255, greatest = 0, flip = entries.flip, byte, missing
    cdef uint8_t code = entries.conventions.missing_byte
    cdef Py_ssize_t i
    for i in range(entries.count):
        byte, missing = entries.bytes[i] ^ flip, 255 * (has_code & (entries.bytes[i] == code))
        least = min(least, <uint8_t>(byte | missing))
        greatest = max(greatest, <uint8_t>(byte & ~missing))
    ends[0], ends[1] = least, greatest


cdef Py_ssize_t count_bytes(const Entries* entries, Group* groups, int32_t* cursors,
                            Group* gaps) noexcept nogil:
    """Fill a group for each distinct byte, in rising order, and return how many there are.

    Unless they are few, `cursors` is left ready for `scatter`.
    """
    cdef Py_ssize_t found = 0, first = 0, count
    cdef uint8_t flip = entries.flip
    cdef uint8_t[2] ends
    cdef int byte, code = entries.conventions.missing_byte
    if code < 0:  # compiled apart
        byte_range(entries, False, ends)
    else:
        byte_range(entries, True, ends)
    cdef bint few = ends[1] - ends[0] < FEW_KEYS
    if not few:
        tally(entries.bytes, entries.count, BYTE_VALUES, cursors)
    for byte in range(ends[0], ends[1] + 1):
        if byte ^ flip == code:
            continue
        count = (count_equal(entries.bytes, entries.count, byte ^ flip) if few
                 else reserve(cursors + (byte ^ flip) * PARTS, first))
        if count:
            groups[found] = Group(first, count, 0, byte - <double>flip, 0)
            found, first = found + 1, first + count
    gaps.first, gaps.count = first, entries.count - first
    if gaps.count and not few:
        reserve(cursors + code * PARTS, first)
    return found


cdef Py_ssize_t find_values(const Entries* entries, Py_ssize_t most, Group* groups, int32_t* keys,
                            int32_t* table) noexcept nogil:
    """Give groups the distinct values, and entries their groups as `keys`. Return how many.

    NaN is one value. TOO_MANY as soon as there are over `most`, or one is infinite.
    """
    cdef Py_ssize_t i, found = 0
    cdef int bits = hash_bits(most), group
    cdef uint64_t pattern, bucket
    memset(table, 0xFF, sizeof(int32_t) << bits)  # -1: empty
    for i in range(entries.count):
        memcpy(&pattern, entries.values + i, 8)
        # -0 becomes 0 by its bits, since adding 0.0 would flush a denormal. The multiplier is
        # 2^64 over the golden ratio.
        pattern = pattern if pattern << 1 else 0
        pattern = 0x7FF8000000000000ULL if isnan(entries.values[i]) else pattern
        bucket = ((pattern ^ pattern >> 32) * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
        group = table[bucket]
        while group >= 0 and memcmp(&groups[group].value, &pattern, 8):
            bucket = (bucket + 1) & ((<uint64_t>1 << bits) - 1)
            group = table[bucket]
        if group < 0:
            if found == most or isinf(entries.values[i]):
                return TOO_MANY
            group = table[bucket] = found
            memcpy(&groups[group].value, &pattern, 8)
            found += 1
        keys[i] = group
    return found


cdef Py_ssize_t count_values(const Entries* entries, Py_ssize_t most, Group* groups, int32_t* keys,
                             int32_t* cursors, int32_t* table, Group* gaps) noexcept nogil:
    """As `count_bytes`, or TOO_MANY. `keys` and `cursors` are left ready for `scatter`."""
    cdef Py_ssize_t found = find_values(entries, most + 1, groups, keys, table)  # 1: NaN
    cdef Py_ssize_t kept = 0, first = 0, g
    cdef Group group
    if found == TOO_MANY:
        return TOO_MANY
    tally(keys, entries.count, found, cursors)
    for g in range(found):
        group = Group(first, reserve(cursors + g * PARTS, first), 0, groups[g].value, 0)
        first += group.count
        if isnan(group.value):
            gaps[0] = group
        else:
            groups[kept] = group
            kept += 1
    return kept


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
    """Whether the stored entries have at most `most` values besides NaN, and none infinite.

    If so, the column's `groups` (but for bands and positions), `observed`, `unlisted` and `order`
    are filled.

    keys : (entries.count,), scratch
    cursors : (max(most + 1, BYTE_VALUES), PARTS), scratch
    hash_table : (hash_table_size(most + 1),), scratch
    column : out, with room for max(most, BYTE_VALUES) + 2 groups
    """
    cdef Group* groups = column.groups
    cdef Group gaps = Group(0, 0, 0, 0, 0)
    cdef Py_ssize_t count = entries.count, found, g, i
    if entries.bytes:
        found = count_bytes(entries, groups, cursors, &gaps)
    else:
        found = count_values(entries, most, groups, keys, cursors, hash_table, &gaps)
    if found == TOO_MANY or found > most:
        return False
    column.group_count, column.observed = found, column.n - gaps.count
    choose_unlisted(column, entries.n - count)
    gaps_of(column)[0] = gaps

    if entries.bytes == NULL:
        scatter(keys, count, cursors, column.order)
    elif found and groups[found - 1].value - groups[0].value >= FEW_KEYS:
        scatter(entries.bytes, count, cursors, column.order)
    else:  # in rising order of `first`, since each writes past its end
        for g in range(found):
            if g != column.unlisted:
                list_equal(entries.bytes, count, <uint8_t><int>groups[g].value,
                           column.order + groups[g].first)
        if gaps.count:
            list_equal(entries.bytes, count, entries.conventions.missing_byte,
                       column.order + gaps.first)
    if entries.rows:  # so far, `order` numbers the entries
        for g in range(column.group_count + 1):
            if g != column.unlisted:
                for i in range(groups[g].first, groups[g].first + groups[g].count):
                    column.order[i] = entries.rows[column.order[i]]
    return True
