# Hoare's selection.

from libc.stdint cimport uint64_t


cdef inline void select(double* keys, Py_ssize_t* order, Py_ssize_t low, Py_ssize_t high,
                        Py_ssize_t middle) noexcept nogil:
    """Put the key of rank `middle` in its place among keys low to high, with the lesser before it.

    `order` moves with the keys, unless it is NULL.
    """
    cdef uint64_t state = low + high  # pivots are drawn by Knuth's linear congruence
    cdef Py_ssize_t i, j
    cdef double pivot
    while low < high:
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        i, j, pivot = low, high, keys[low + <Py_ssize_t>((state >> 33) % (high - low + 1))]
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j] = keys[j], keys[i]
                if order:
                    order[i], order[j] = order[j], order[i]
                i, j = i + 1, j - 1
        if middle > j:
            low = i
        if middle < i:
            high = j
