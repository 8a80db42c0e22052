# A tail probability from one or two numbers. `parameters` are the same for all entries, or NULL.
ctypedef double (*Formula)(double first, double second, const void* parameters) noexcept nogil

cdef object elementwise(Formula formula, first, second, const void* parameters)
