from fasthsic._native.simd cimport LANES
from fasthsic._native.tiles.points cimport Points

cdef enum:
    DEPTH = 128  # terms of a sum that are packed together; three such panels fit the first cache
    PANEL_PADDING = 2  # vectors after each panel, which keep the panels from sharing cache sets

cdef struct Operand:  # some lines of a row-major matrix, less a centre
    const void* values
    bint are_floats
    Py_ssize_t stride
    const double* centre  # one for each of the matrix's columns
    bint by_column  # whether the lines are columns, so that sums run over rows; or the reverse
    Py_ssize_t first, count  # of the lines
    const void* panels  # the lines as `pack_tile` leaves them, or NULL

cdef struct Lines:  # the left side of `multiply`: term k of line i is at i line_step + k term_step
    const void* values
    Py_ssize_t line_step, term_step  # both 0 for panels

cdef struct Packing:  # scratch for products of up to `lines` lines with as many
    void* left  # (lines, DEPTH + PANEL_PADDING) doubles
    void* right
    void* sums  # (lines, lines) floats or, if doubles are added to a total, doubles

cdef void pack(const Operand* lines, Py_ssize_t start, Py_ssize_t depth, bint single,
               void* out) noexcept nogil
cdef void multiply(bint single, Lines left, Py_ssize_t rows, const void* right,
                   Py_ssize_t columns, Py_ssize_t depth, bint upper_only, bint add, void* sums,
                   Py_ssize_t stride) noexcept nogil
cdef void sum_products(const Operand* left, const Operand* right, Py_ssize_t start, Py_ssize_t stop,
                       bint single, bint upper_only, bint add, double* total, Py_ssize_t stride,
                       Packing packing) noexcept nogil
cdef size_t tile_panel_bytes(const Points* points) noexcept nogil
cdef void pack_tile(const Points* points, Py_ssize_t index, void* out) noexcept nogil
cdef void product_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                       Py_ssize_t start, Py_ssize_t stop, bint upper_only,
                       double* out) noexcept nogil


cdef inline Py_ssize_t panel_lines(bint single) noexcept nogil:
    """How many numbers fill a vector."""
    return 2 * LANES if single else LANES


cdef inline Lines in_panels(const void* panels) noexcept nogil:
    return Lines(panels, 0, 0)


cdef inline Operand lines_of(const Points* points, bint by_column, Py_ssize_t first,
                             Py_ssize_t count) noexcept nogil:
    cdef const void* values = <const void*>points.rows if points.rows else points.float_rows
    return Operand(values, points.rows == NULL, points.d, points.centre, by_column, first, count,
                   NULL)
