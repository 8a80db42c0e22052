# Vectors of floats, and of bytes. As with `vec`, Cython takes a `float_vec` for one number.

from libc.stdint cimport int32_t, uint8_t

from fasthsic._native.arena cimport Arena, take_bytes
from fasthsic._native.simd cimport LANES, vec

cdef extern from "lanes.h" nogil:
    ctypedef float float_vec
    float_vec load_floats(const float* address)
    void store_floats(float* address, float_vec value)
    float_vec zero_floats()
    void keep_in_register(float_vec value)
    vec load_widened(const float* address)  # LANES floats
    void store_narrowed(float* address, vec value)
    float_vec keep_if_under(float_vec a, float limit, float_vec value)  # else 0
    vec keep_if_less(vec a, vec b, vec value)  # the same for doubles
    void store_eight_sums(int32_t* address, const int32_t* source, int32_t term)
    float squared_lane_sums(const float_vec* four)  # the sum of the squares of their lanes' sums
    unsigned int equal_bits(const uint8_t* sixteen, uint8_t key)  # bit i: whether byte i is the key

    # For `vec` and `float_vec` alike.
    Py_ssize_t lane_count(const void* vectors)
    float scalar_at(const void* vectors, Py_ssize_t index)  # a float or a double, as they hold
    void clear_vector(double vector)

cdef enum:
    FLOATS = 2 * LANES  # in a float_vec


cdef inline float* take_floats(Arena* arena, Py_ssize_t count) noexcept nogil:
    return <float*>take_bytes(arena, count * sizeof(float))
