from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.cell_pairs cimport CellPairBuffers, CellTarget
from fasthsic._native.cells.classes cimport ClassBuffers, ClassTarget
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.panels cimport PanelBuffers, PanelTarget
from fasthsic._native.cells.pool cimport Pool
from fasthsic._native.cells.spectrum cimport Spectrum

cdef enum:
    ALL_PANELS = 1 << 30

cdef enum TargetKind:
    PANELS
    CLASSES
    CELLS

cdef struct AnyTarget:
    TargetKind kind  # which of the others is filled
    PanelTarget panels
    const float* leading  # for `sketch_bound`; NULL for classes, and for long targets
    ClassTarget classes
    ClassTarget gaps  # if the classes have any: whether each row is missing. They are a class too
    CellTarget cells

cdef struct TargetList:
    const AnyTarget* items
    Py_ssize_t count
    Py_ssize_t most_classes, most_cells  # 0 if there is no target of that kind

cdef struct ProductBuffers:
    PanelBuffers panels
    ClassBuffers classes
    CellPairBuffers cell_pairs

cdef class FrozenTargets:
    cdef TargetList view  # valid for as long as this object is held
    cdef Py_ssize_t n
    cdef bytes items
    cdef tuple owners
    cdef FrozenTargets extended(self, AnyTarget target, Py_ssize_t n, owner)
    cdef int check_rows(self, Py_ssize_t n) except -1

cdef class Targets:
    cdef readonly list arrays
    cdef readonly Pool pool
    cdef FrozenTargets frozen

cdef void carve_products(Arena* arena, Py_ssize_t n, const TargetList* targets,
                         ProductBuffers* buffers) noexcept nogil
cdef double target_product(const SortedColumn* column, const Spectrum* spectrum,
                           const AnyTarget* target, Py_ssize_t first_panel, Py_ssize_t last_panel,
                           const ProductBuffers* buffers) noexcept nogil
