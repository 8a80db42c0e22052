from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.spectrum cimport Spectrum
from fasthsic._native.simd cimport vec

cdef struct PanelTarget:
    # A centred factor G of the target's kernel, with |G'G|_F = 1. A *panel* is LANES of its
    # columns, so that one row of it is one vector.
    const double* values  # (count, n, LANES)
    Py_ssize_t count

cdef struct PanelBuffers:
    vec* cross  # F'G, for the panels in hand

cdef void carve_panels(Arena* arena, Py_ssize_t n, PanelBuffers* buffers) noexcept nogil
cdef double panel_product(const SortedColumn* column, const Spectrum* spectrum,
                          const PanelTarget* target, Py_ssize_t first, Py_ssize_t stop,
                          const PanelBuffers* buffers) noexcept nogil
