"""The exact null of a few-valued column against two classes, by listing every table.

The *marked* rows are those of one class, and a *table* k has k[g] of them in bin g. It is
multivariate hypergeometric, and the sum of A over pairs of marked rows is k'Ak - k'diag(A).
"""

from libc.math cimport INFINITY, exp, fabs, log

from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.matrices cimport padded

# Tables this far below the likeliest extreme one, in logs, are skipped: a million add under 1e-7.
cdef double NEGLIGIBLE = 30
cdef double TIE = 1e-9  # of the terms of a sum: a smaller difference is rounding

cdef struct Listing:
    const Bins* bins
    const double* matrix  # A
    const double* log_factorials
    Py_ssize_t last  # the heaviest bin, which takes the marked rows that are left
    double least
    double top, total  # the tail so far is total * exp(top)


cdef inline Py_ssize_t heaviest(const Bins* bins) noexcept nogil:
    cdef Py_ssize_t g, best = 0
    for g in range(bins.count):
        if bins.sizes[g] > bins.sizes[best]:
            best = g
    return best


cdef double table_count(const Bins* bins, Py_ssize_t marked) noexcept nogil:
    """A bound on the number of tables."""
    cdef Py_ssize_t g, last = heaviest(bins)
    cdef double box = 1, simplex = 1
    for g in range(bins.count):
        if g != last:
            box *= min(bins.sizes[g], <double>marked) + 1
        if g:
            simplex *= (marked + g) / <double>g
    return min(box, simplex)


cdef inline double log_choose(const Listing* listing, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    return listing.log_factorials[n] - listing.log_factorials[k] - listing.log_factorials[n - k]


cdef void descend(Listing* listing, Py_ssize_t g, Py_ssize_t rows, Py_ssize_t marked, double value,
                  double log_ways, double* increments) noexcept nogil:
    """Share `marked` among the `rows` of bin g and later ones.

    The earlier bins add `value` to the sum, and `increments[h]` for each marked row in bin h.
    """
    if g == listing.last:
        g += 1
    cdef Py_ssize_t count = listing.bins.count, last = listing.last, k, h, left
    cdef Py_ssize_t own = <Py_ssize_t>listing.bins.sizes[g], others = rows - own
    cdef const double* entries = listing.matrix + g * padded(count)
    cdef double corner = listing.matrix[last * padded(count) + last], ways, whole, partial
    cdef bint final = g == (count - 2 if last == count - 1 else count - 1)
    for k in range(max(0, marked - others), min(own, marked) + 1):
        left, partial = marked - k, value + k * (increments[g] + (k - 1) * entries[g])
        if final and partial + left * (
                increments[last] + 2 * k * entries[last] + (left - 1) * corner) < listing.least:
            continue
        ways = log_ways + log_choose(listing, own, k)
        whole = ways + log_choose(listing, others, left)
        if whole < listing.top - NEGLIGIBLE:
            continue
        if not final:
            for h in range(count):
                increments[count + h] = increments[h] + 2 * k * entries[h]
            descend(listing, g + 1, others, left, partial, ways, increments + count)
        elif whole > listing.top:
            listing.total, listing.top = 1 + listing.total * exp(listing.top - whole), whole
        else:
            listing.total += exp(whole - listing.top)


cdef double log_table_tail(const Bins* bins, const double* matrix, const double* table,
                           const double* log_factorials, double* increments) noexcept nogil:
    """log P(the sum is as large as that of `table`). `increments` (bins + 1, bins) is scratch."""
    cdef double marked = 0, value = 0, size = 0, pairs, term
    cdef Py_ssize_t g, h
    for g in range(bins.count):
        marked, increments[g] = marked + table[g], 0
        for h in range(bins.count):
            pairs = table[g] * (table[h] - 1 if g == h else table[h])
            term = pairs * matrix[g * padded(bins.count) + h]
            value, size = value + term, size + fabs(term)
    cdef Listing listing = Listing(bins, matrix, log_factorials, heaviest(bins), value - TIE * size,
                                   -INFINITY, 0)
    descend(&listing, 0, bins.observed, <Py_ssize_t>marked, 0, 0, increments)
    return (listing.top + log(listing.total)
            - log_choose(&listing, bins.observed, <Py_ssize_t>marked))
