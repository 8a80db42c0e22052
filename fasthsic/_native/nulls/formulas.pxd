cdef enum:
    MOST_ARGUMENTS = 13

# One test's number from its arguments. `shared` is what all the tests have in common, or NULL.
ctypedef double (*Formula)(const double* arguments, const void* shared) except? 1

cdef object elementwise(Formula formula, tuple arguments, const void* shared=*)
