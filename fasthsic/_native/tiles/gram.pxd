from fasthsic._native.tiles.points cimport Points


cdef class Gram:
    cdef Points points
    cdef readonly object rows, table, centre, norms
    cdef public double room
    cdef list storage  # owns what `points` points to

    cdef Gram view(self)
    cpdef set_bandwidth(self, double sigma)
    cpdef keep_distances(self)
    cpdef prepare_tiles(self)
