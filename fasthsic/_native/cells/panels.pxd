from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.points cimport BYTE_VALUES
from fasthsic._native.cells.spectrum cimport Spectrum
from fasthsic._native.simd cimport LANES, load, splat, vec

cdef enum:
    KEPT_POINTS = BYTE_VALUES + 1  # as many as a numeric column can have

cdef struct PanelTarget:
    # A centred factor G of the target's kernel, with |G'G|_F = 1. A *panel* is LANES of its
    # columns, so that one row of it is one vector.
    const double* values  # (count, n, LANES)
    Py_ssize_t count

cdef struct PanelBuffers:
    vec* cross  # F'G, for the panels in hand
    # (panels, KEPT_POINTS), out: the sum of G over each listed point of a numeric column; or NULL
    vec* point_sums

cdef void carve_panels(Arena* arena, Py_ssize_t n, PanelBuffers* buffers) noexcept nogil
cdef double panel_product(const SortedColumn* column, const Spectrum* spectrum,
                          const PanelTarget* target, Py_ssize_t first, Py_ssize_t stop,
                          const PanelBuffers* buffers) noexcept nogil


cdef inline vec point_sum(const int32_t* rows, Py_ssize_t count,
                          const double* panel) noexcept nogil:
    """The sum of some rows of a panel, in four chains so that no addition waits for the last."""
    cdef Py_ssize_t i, u, whole = count - count % 4
    cdef vec[4] sums
    for u in range(4):
        sums[u] = splat(0)
    for i in range(0, whole, 4):
        for u in range(4):
            sums[u] += load(panel + <Py_ssize_t>rows[i + u] * LANES)
    for i in range(whole, count):
        sums[0] += load(panel + <Py_ssize_t>rows[i] * LANES)
    return (sums[0] + sums[1]) + (sums[2] + sums[3])
