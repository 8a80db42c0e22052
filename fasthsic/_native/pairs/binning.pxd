cdef enum:
    # Sixteen bins of equal count keep 99.6% of the variance of ranks, and 98% of their squares'.
    BINS = 16
    CODES = BINS + 1  # the last is that of a missing cell
