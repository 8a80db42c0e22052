cdef central_point(array)
