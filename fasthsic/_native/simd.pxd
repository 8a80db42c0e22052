# Explicit SIMD. Cython takes `vec` for a double, so arithmetic reads as usual, while the C compiler
# sees LANES doubles. Declare every `vec` variable, and make one from a scalar with `splat`. Small
# fixed-size arrays of `vec` stay in registers once their loops are unrolled.
# Loops with a named step use `for ... from ... by`: `range` compiles to C only with a literal one.

cdef extern from "simd.h" nogil:
    ctypedef double vec
    enum: LANES
    vec load(const double* address)
    void store(double* address, vec value)
    vec splat(double value)
    void keep_in_register(vec value)
    double lane(vec value, int index)
    vec vector_max(vec a, vec b)
    vec vector_min(vec a, vec b)
    vec vector_sqrt(vec a)
    vec keep_if_equal(vec a, vec b, vec value)
    vec low_bits_to_exponent(vec value)
    vec set_low_bit(vec bits, vec index)  # in each lane, the bit that the index's low six name
    unsigned long long or_lanes(vec bits)
    int less_bits(vec a, vec b)  # bit i is set where a[i] < b[i]
    int count_bits "__builtin_popcount"(unsigned int bits)
    int count_bits64 "__builtin_popcountll"(unsigned long long bits)
    int leading_zeros "__builtin_clzll"(unsigned long long bits)
    int lowest_bit "__builtin_ctzll"(unsigned long long bits)
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    STEP = 4 * LANES  # four independent vectors hide the latency of a multiply-add


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return (count + unit - 1) // unit * unit


cdef inline double lane_sum(vec value) noexcept nogil:
    cdef double total = lane(value, 0)
    cdef int index
    for index in range(1, LANES):
        total += lane(value, index)
    return total


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t i, whole = count - count % (2 * LANES)
    cdef double rest = 0
    for i from 0 <= i < whole by 2 * LANES:
        even += load(a + i) * load(b + i)
        odd += load(a + i + LANES) * load(b + i + LANES)
    for i in range(whole, count):
        rest += a[i] * b[i]
    return lane_sum(even + odd) + rest


cdef inline void add_scaled(double* target, const double* source, double scale,
                            Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES, j
    for j from 0 <= j < whole by LANES:
        store(target + j, load(target + j) + load(source + j) * scale)
    for j in range(whole, count):
        target[j] += scale * source[j]


cdef inline void horner_step(vec* poly, const vec* r, double odd, double even) noexcept nogil:
    # Two terms a step halve the chain of dependent operations.
    cdef int u
    for u in range(4):
        poly[u] = poly[u] * (r[u] * r[u]) + (r[u] * odd + even)


cdef inline void exp_minus(const double* source, double* target, Py_ssize_t count, double scale,
                           double shift) noexcept nogil:
    """target = exp(scale * source) - shift, over count rounded up to a multiple of STEP."""
    # 2^(k + r) - shift = 2^k (2^r - 1) + (2^k - shift), for whole k and |r| <= 1/2. The polynomial
    # is a Chebyshev fit of (2^r - 1) / r, so nothing cancels when the result is near the shift.
    # Adding `rounder` leaves k + 1023, the exponent field of 2^k, in the low bits.
    cdef double rounder = 6755399441055744.0 + 1023
    cdef vec[4] r, poly, power
    cdef vec exponent, rounded
    cdef int u
    cdef Py_ssize_t i
    scale *= 1.4426950408889634
    for i from 0 <= i < count by STEP:
        for u in range(4):
            exponent = vector_max(load(source + i + u * LANES) * scale, splat(-1023))
            rounded = exponent + rounder
            r[u] = exponent - (rounded - rounder)
            power[u] = low_bits_to_exponent(rounded)
            poly[u] = r[u] * 7.070977866508138e-09 + 1.0205905413765595e-07
        horner_step(poly, r, 1.3215451633221434e-06, 1.5252672924850737e-05)
        horner_step(poly, r, 0.00015403530424776529, 0.0013333558200794592)
        horner_step(poly, r, 0.009618129107618665, 0.05550410866465167)
        horner_step(poly, r, 0.24022650695910075, 0.6931471805599462)
        for u in range(4):
            store(target + i + u * LANES, (power[u] * r[u]) * poly[u] + (power[u] - shift))


cdef inline double* aligned(double* address) noexcept nogil:
    """The next start of a cache line, at most 7 doubles on: no vector read there spans two."""
    return <double*>((<size_t>address + 63) & ~<size_t>63)
