# What a comparison learns of a column's kernel on the way. In NumPy it is `chunks.FACTS`.

cdef struct KernelFacts:
    double sigma
    double trace  # of the normalised kernel, for categories; else 0
    double norm  # |HKH|_F, or 0 if it was not needed
    double approximate_norm  # from Fourier features, and so good only for a sketch; or 0
