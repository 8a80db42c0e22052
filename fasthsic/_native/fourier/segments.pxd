# A target's factor G, a *segment* of its rows at a time.
#
# With the rows in the order of a quantity, G changes little within a segment. There it is the sum
# of a few *directions*: each a profile over the rows, times a row of coefficients. So a harmonic
# costs one multiply-add a row for each direction, however many columns G has.
# The first profile is all
# ones, and the last directions are so small that only the slower harmonics need them.

cdef enum:
    MOST_SEGMENT_ROWS = 96  # a bundle's harmonics on them then stay in the first-level cache

cdef struct Segments:
    Py_ssize_t n, length  # rows in all, and in each segment but the last
    Py_ssize_t width  # of G
    const Py_ssize_t* starts  # (segments + 1,): each one's first direction
    const float* profiles  # (directions, length)
    const float* coefficients  # (directions, width)
    const float* cutoffs  # (directions,): the frequencies that need it are under this; they fall
