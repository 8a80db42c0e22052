"""The exact null of a few-valued column against two classes, by listing every table.

The *marked* rows are those of one class, and a *table* k has k[g] of them at node g. It is
multivariate hypergeometric, and the sum of A over pairs of marked rows is k'Ak - k'diag(A).
"""

from libc.math cimport INFINITY, exp, log

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.cells.nodes cimport Nodes, most_nodes

# Tables this far below the likeliest extreme one, in logs, are skipped: a million add under 1e-7.
cdef double NEGLIGIBLE = 30

cdef struct Listing:
    const Nodes* nodes
    const double* log_factorials
    Py_ssize_t last  # the heaviest node, which takes the marked rows that are left
    double least
    double top, total  # the tail so far is total * exp(top)


cdef inline Py_ssize_t heaviest(const Nodes* nodes) noexcept nogil:
    cdef Py_ssize_t g, best = 0
    for g in range(nodes.count):
        if nodes.weights[g] > nodes.weights[best]:
            best = g
    return best


cdef double table_count(const Nodes* nodes, Py_ssize_t marked) noexcept nogil:
    """A bound on the number of tables."""
    cdef Py_ssize_t g, last = heaviest(nodes)
    cdef double box = 1, simplex = 1
    for g in range(nodes.count):
        if g != last:
            box *= min(nodes.weights[g], <double>marked) + 1
        if g:
            simplex *= (marked + g) / <double>g
    return min(box, simplex)


cdef inline double log_choose(const Listing* listing, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    return listing.log_factorials[n] - listing.log_factorials[k] - listing.log_factorials[n - k]


cdef void descend(Listing* listing, Py_ssize_t g, Py_ssize_t rows, Py_ssize_t marked, double value,
                  double log_ways, double* increments) noexcept nogil:
    """Share `marked` among the `rows` of node g and later ones.

    The earlier nodes add `value` to the sum, and `increments[h]` for each marked row at node h.
    """
    g += g == listing.last
    cdef Py_ssize_t count = listing.nodes.count, last = listing.last, k, h, left
    cdef Py_ssize_t own = <Py_ssize_t>listing.nodes.weights[g], others = rows - own
    cdef const double* entries = listing.nodes.matrix + g * count
    cdef double corner = listing.nodes.matrix[last * count + last], ways, whole, partial
    cdef bint final = g + 1 + (g < last) == count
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


cdef double* carve_increments(Arena* arena, Py_ssize_t n) noexcept nogil:
    """One for each node, at each depth of `descend`, which goes a node at a time."""
    return take_doubles(arena, most_nodes(n) * most_nodes(n))


cdef double log_table_tail(const Nodes* nodes, Py_ssize_t n, Py_ssize_t marked, double least,
                           const double* log_factorials, double* increments) noexcept nogil:
    """log P(the sum of A over pairs of marked rows >= least), for exact nodes."""
    cdef Listing listing = Listing(nodes, log_factorials, heaviest(nodes), least, -INFINITY, 0)
    cdef Py_ssize_t g
    for g in range(nodes.count):
        increments[g] = 0
    descend(&listing, 0, n, marked, 0, 0, increments)
    return listing.top + log(listing.total) - log_choose(&listing, n, marked)
