from fasthsic._native.cells.sorting cimport Design

cdef enum:
    LEADING = 3
    MOST_CATEGORIES_AS_NODES = 16

cdef struct Nodes:
    # The U-centred kernel of a column, over its norm, on a few weighted values.
    Py_ssize_t count
    bint exact  # whether these are the column's own values, each weighted by its rows
    double* weights
    double* matrix  # (count, count): the entry of two different rows at these nodes
    double* spare

cdef struct Shape:
    # Of a U-centred matrix A: the sums of its entries' powers, tr(AAA), and its top eigenvalues.
    double squares, cubes, fourths, triangles
    double[LEADING] leading

cdef Py_ssize_t nodes_size(Py_ssize_t n) noexcept nogil
cdef void find_nodes(const Design* design, double* scratch, Nodes* nodes) noexcept nogil
cdef void column_shape(const Design* design, const Nodes* nodes, Shape* shape) noexcept nogil
