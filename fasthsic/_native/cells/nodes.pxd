from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn

cdef enum:
    LEADING = 3  # eigenvalues in a shape; the null treats all others as one
    MOST_CATEGORIES_AS_NODES = 16  # more have too many tables to list, and a closed form for shape

cdef struct Nodes:
    # A, the U-centred kernel of a column over its norm, on a few weighted values: its *nodes*.
    Py_ssize_t count
    bint exact  # whether these are the column's own values, each weighted by its rows
    double* weights  # (count,)
    double* matrix  # (count, count): the entry of two different rows at these nodes
    # Scratch.
    double* moments  # (bands, MOMENTS)
    double* features  # (count, BAND)
    Py_ssize_t* bands  # (count,)
    double* offsets  # (count,): what U-centring takes from each node's row and column

cdef struct Shape:
    # Of a U-centred matrix A: the sums of its entries' powers, tr(AAA), and its top eigenvalues.
    double squares, cubes, fourths, triangles
    double[LEADING] leading

cdef struct ShapeBuffers:
    double* acting  # (nodes, nodes): A as an operator on functions of the nodes
    double* square  # (nodes, nodes): that times itself
    double* roots  # (nodes,): of the weights
    double* vector  # (nodes,), and its image under the square, for the power method
    double* image

cdef Py_ssize_t most_nodes(Py_ssize_t n) noexcept nogil
cdef void carve_nodes(Arena* arena, Py_ssize_t n, Nodes* nodes) noexcept nogil
cdef void carve_shape(Arena* arena, Py_ssize_t n, ShapeBuffers* buffers) noexcept nogil
cdef void find_nodes(const SortedColumn* column, double norm, Nodes* nodes) noexcept nogil
cdef void u_centre(Nodes* nodes, double n, double scale) noexcept nogil
cdef void node_shape(const Nodes* nodes, const ShapeBuffers* buffers, Shape* shape) noexcept nogil
cdef void find_leading(const Nodes* nodes, const ShapeBuffers* buffers, Shape* shape) noexcept nogil
cdef void column_shape(const SortedColumn* column, const Nodes* nodes, const ShapeBuffers* buffers,
                       Shape* shape) noexcept nogil
cdef void leading_eigenvalues(const ShapeBuffers* buffers, Py_ssize_t count, double least,
                              double* out) noexcept nogil
