from fasthsic._native.tiles.points cimport Points

cdef central_point(const Points* points)
cdef centred_norms(const Points* points)
