"""The sums of a bundle's harmonics, alone and times a target: the hot loop of a pass over X.

Cosines and sines both follow Chebyshev's recurrence, h_(k+1) = 2 cos(a) h_k - h_(k-1).
"""

from libc.string cimport memset

from fasthsic._native.arena cimport CACHE_LINE, Arena, take_doubles
from fasthsic._native.lanes cimport (
    FLOATS, float_vec, keep_if_under, keep_in_register, load_floats, load_widened, zero_floats,
)
from fasthsic._native.simd cimport LANES, load, prefetch, store
from fasthsic._native.fourier.bundle cimport MOST_MOMENTS, MOST_HARMONICS, Bundle
from fasthsic._native.fourier.segments cimport MOST_SEGMENT_ROWS, Segments

cdef extern from *:  # `take_step` keeps its sums in registers only if inlined, despite its length
    """
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """

cdef enum:
    MOST_DIRECTIONS = 5  # besides the constant one: two harmonics' sums then fit in 16 registers
    MOST_AT_ONCE = 5  # harmonics
    RECENT = 16  # segments that are added in float32, before their sum goes on in float64
    TOGETHER = 4  # rows whose series are interleaved, so that no step waits for the last

cdef struct Segment:
    Py_ssize_t rows, length, width, directions
    const float* profiles
    const float* coefficients
    const float* cutoffs
    const float_vec* twice_cosines  # (rows,): of the angles

cdef struct Step:
    # From some harmonic of the cosines, or of the sines, to the next few.
    Py_ssize_t harmonic  # the last that is made already
    const float_vec* source  # (rows, 2): the harmonic before that, and that one
    float_vec* result  # (rows, 2), out: likewise
    const float* frequencies  # (FLOATS,): of harmonic 1
    float_vec* totals  # (harmonics, 2), from the next harmonic on
    float_vec* cross  # (harmonics, width, 2), likewise; NULL if the kernels have no more harmonics


cdef void carve_sums(Arena* arena, Py_ssize_t width, FourierSums* sums) noexcept nogil:
    cdef Py_ssize_t harmonics = MOST_HARMONICS + MOST_AT_ONCE
    sums.totals = take_doubles(arena, 2 * MOST_MOMENTS * FLOATS)
    sums.cross = take_doubles(arena, 2 * MOST_HARMONICS * width * FLOATS)
    sums.recent_totals = <float_vec*>take_doubles(arena, 2 * MOST_MOMENTS * LANES)
    sums.recent_cross = <float_vec*>take_doubles(arena, 2 * harmonics * width * LANES)
    sums.twice_cosines = <float_vec*>take_doubles(arena, MOST_SEGMENT_ROWS * LANES)
    sums.states = <float_vec*>take_doubles(arena, 3 * 2 * MOST_SEGMENT_ROWS * LANES)


cdef inline void sum_series(const float_vec* squares, int first, float_vec* out) noexcept nogil:
    """Taylor's, for cos(h) if `first` is 1 and sin(h) / h if it is 2. To 1e-7 up to h = 1.35."""
    cdef float[6] terms
    cdef int k, u
    terms[0] = 1
    for k in range(5):
        terms[k + 1] = -terms[k] / ((2 * k + first) * (2 * k + first + 1))
    for u in range(TOGETHER):
        out[u] = squares[u] * terms[5] + terms[4]
    for k in range(3, -1, -1):
        for u in range(TOGETHER):
            out[u] = out[u] * squares[u] + terms[k]


cdef void start_harmonics(const float* half_angles, Py_ssize_t rows,
                          const FourierSums* sums) noexcept nogil:
    """Fill `twice_cosines`, and two `states` with harmonics -1 and 0, to whole TOGETHERs."""
    cdef float_vec[TOGETHER] squares, sines, cosines
    cdef float_vec* of_cosines = sums.states
    cdef float_vec* of_sines = sums.states + 2 * MOST_SEGMENT_ROWS
    cdef float_vec* twice_cosines = sums.twice_cosines
    cdef float_vec sine, cosine
    cdef float one = 1
    cdef Py_ssize_t i, u
    for i from 0 <= i < rows by TOGETHER:
        for u in range(TOGETHER):
            squares[u] = load_floats(half_angles + (i + u) * FLOATS)
            squares[u] *= squares[u]
        sum_series(squares, 1, cosines)
        sum_series(squares, 2, sines)
        for u in range(TOGETHER):
            sine = sines[u] * load_floats(half_angles + (i + u) * FLOATS)
            cosine = one - (sine + sine) * sine
            twice_cosines[i + u] = cosine + cosine
            of_cosines[2 * (i + u)], of_cosines[2 * (i + u) + 1] = cosine, zero_floats() + one
            of_sines[2 * (i + u)] = -(sine + sine) * cosines[u]
            of_sines[2 * (i + u) + 1] = zero_floats()


cdef inline Py_ssize_t take_step(const Segment* segment, const Step* step, Py_ssize_t first,
                                 Py_ssize_t count, Py_ssize_t harmonics) noexcept nogil:
    """Make so many `harmonics`, and add their products with `count` directions from `first` on.

    With direction 1 go the constant direction and the totals. Returns `harmonics`.
    """
    cdef float_vec[MOST_AT_ONCE * (MOST_DIRECTIONS + 1)] sums  # (count + 1, harmonics)
    cdef float_vec[MOST_AT_ONCE + 2] values
    cdef float_vec twice_cosine, frequency
    cdef const float_vec* source = step.source
    cdef const float_vec* twice_cosines = segment.twice_cosines
    cdef float_vec* result = step.result
    cdef float_vec* cross = step.cross
    cdef const float* profiles = segment.profiles + first * segment.length
    cdef const float* coefficients = segment.coefficients + (first - 1) * segment.width
    cdef Py_ssize_t length = segment.length, width = segment.width, i, j, k
    for j in range(count + 1):
        for k in range(harmonics):
            sums[j * harmonics + k] = zero_floats()
    for i in range(segment.rows):
        twice_cosine, values[0], values[1] = twice_cosines[i], source[2 * i], source[2 * i + 1]
        keep_in_register(twice_cosine)
        for k in range(harmonics):
            values[k + 2] = twice_cosine * values[k + 1] - values[k]
            sums[k] += values[k + 2]
        result[2 * i], result[2 * i + 1] = values[harmonics], values[harmonics + 1]
        for j in range(count):
            for k in range(harmonics):
                sums[(j + 1) * harmonics + k] += values[k + 2] * profiles[j * length + i]
    for k in range(harmonics):
        if first == 1:
            step.totals[2 * k] += sums[k]
        else:
            sums[k] = zero_floats()
        frequency = load_floats(step.frequencies) * <float>(step.harmonic + 1 + k)
        for j in range(count):
            sums[(j + 1) * harmonics + k] = keep_if_under(frequency, segment.cutoffs[first + j],
                                                          sums[(j + 1) * harmonics + k])
    if not cross:
        return harmonics
    for i in range(width):
        for k in range(harmonics):
            values[k] = cross[2 * (k * width + i)]
        for j in range(count + 1):
            for k in range(harmonics):
                values[k] += sums[j * harmonics + k] * coefficients[j * width + i]
        for k in range(harmonics):
            cross[2 * (k * width + i)] = values[k]
    return harmonics


cdef Py_ssize_t take_longest_step(const Segment* segment, const Step* step,
                                  Py_ssize_t directions) noexcept nogil:
    """With so many directions, make as many harmonics as registers allow; return how many."""
    cdef Py_ssize_t first
    if directions == 1:  # each call is compiled apart, for its constants
        return take_step(segment, step, 1, 0, MOST_AT_ONCE)
    if directions == 2:
        return take_step(segment, step, 1, 1, 4)
    if directions == 3:
        return take_step(segment, step, 1, 2, 3)
    for first from 1 <= first < directions by MOST_DIRECTIONS:
        if directions - first == 1:
            take_step(segment, step, first, 1, 2)
        elif directions - first == 2:
            take_step(segment, step, first, 2, 2)
        elif directions - first == 3:
            take_step(segment, step, first, 3, 2)
        elif directions - first == 4:
            take_step(segment, step, first, 4, 2)
        else:
            take_step(segment, step, first, MOST_DIRECTIONS, 2)
    return 2


cdef void move_on(float_vec* recent, Py_ssize_t count, double* out) noexcept nogil:
    """Add so many vectors of floats to doubles, and clear them."""
    cdef Py_ssize_t i
    for i from 0 <= i < count * FLOATS by LANES:
        store(out + i, load(out + i) + load_widened(<const float*>recent + i))
    memset(recent, 0, count * sizeof(float_vec))


cdef inline void fetch(Upcoming* upcoming, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t _
    for _ in range(rows):
        prefetch(upcoming.first)
        if upcoming.two_lines:
            prefetch(upcoming.first - CACHE_LINE)
        upcoming.first += upcoming.step


cdef void add_segment(const Bundle* bundle, const Segment* segment, const float* frequencies,
                      float slowest, Upcoming* upcoming, const FourierSums* sums) noexcept nogil:
    """Add to the recent sums, first for the cosines and then for the sines."""
    cdef Py_ssize_t unfetched = segment.rows, harmonic, directions, side, count
    cdef float_vec* spare = sums.states + 4 * MOST_SEGMENT_ROWS
    cdef float_vec* state
    cdef Step step
    for side in range(2):
        state = sums.states + 2 * MOST_SEGMENT_ROWS * side
        harmonic, directions = 0, segment.directions
        while harmonic < bundle.most_moments:
            count = min(unfetched, segment.rows // 8 + 1)  # a few at a time, so that none stalls
            fetch(upcoming, count)
            unfetched -= count
            step = Step(harmonic, state, spare, frequencies,
                        sums.recent_totals + 2 * harmonic + side, NULL)
            if harmonic < bundle.most_harmonics:
                step.cross = sums.recent_cross + 2 * harmonic * segment.width + side
                while not slowest * <float>(harmonic + 1) < segment.cutoffs[directions - 1]:
                    directions -= 1
            harmonic += take_longest_step(segment, &step, directions if step.cross else 1)
            state, spare = spare, state
    fetch(upcoming, unfetched)


cdef void sum_harmonics(const Bundle* bundle, const Segments* target, Upcoming upcoming,
                        const FourierSums* sums) noexcept nogil:
    """Fill `totals` and `cross`, as far as any lane needs them."""
    cdef Py_ssize_t totals = 2 * bundle.most_moments, width = target.width
    cdef Py_ssize_t crosses = 2 * bundle.most_harmonics * width, number = 0, first, start, k
    cdef float[FLOATS] frequencies
    cdef float slowest = 1
    cdef Segment segment
    for k in range(FLOATS):
        frequencies[k] = <float>bundle.frequency[k]
        if bundle.suits[k]:
            slowest = min(slowest, frequencies[k])
    memset(sums.totals, 0, totals * FLOATS * sizeof(double))
    memset(sums.cross, 0, crosses * FLOATS * sizeof(double))
    # A step may make more harmonics than are needed.
    memset(sums.recent_totals, 0, (totals + 2 * MOST_AT_ONCE) * sizeof(float_vec))
    memset(sums.recent_cross, 0, (crosses + 2 * MOST_AT_ONCE * width) * sizeof(float_vec))
    for first from 0 <= first < target.n by target.length:
        start, number = target.starts[number], number + 1
        segment = Segment(min(target.length, target.n - first), target.length, width,
                          target.starts[number] - start, target.profiles + start * target.length,
                          target.coefficients + start * width, target.cutoffs + start,
                          sums.twice_cosines)
        start_harmonics(bundle.half_angles + first * FLOATS, segment.rows, sums)
        add_segment(bundle, &segment, frequencies, slowest, &upcoming, sums)
        if number % RECENT == 0 or first + target.length >= target.n:
            move_on(sums.recent_totals, totals, sums.totals)
            move_on(sums.recent_cross, crosses, sums.cross)
