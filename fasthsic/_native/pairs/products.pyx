"""Every pair of columns against a target g, of mean 0 and variance 1, with no d x d matrix.

With F the features of some columns, (F * g) F' holds S = sum(g f f') for any two of them, f and f'.
That is one float32 product for a tile of pairs. A pair's score is the sum of S^2 / max(V, n) over
its features, where V = sum(w f^2 f'^2), with w = (g^2 + 2) / 3 as in Bernstein's inequality, keeps
a few rare rows from passing for evidence. As S^2 / n bounds the score, V is needed only for pairs
that might be among the best. Those are worked out anew in float64, from their table of bins, so
the result depends neither on the tiles nor on the threads.
"""

import numpy as np

from libc.math cimport copysign, log
from libc.stdint cimport uint8_t
from libc.string cimport memset
from scipy.linalg.cython_blas cimport sgemm

from fasthsic._native.arena cimport Arena, Scratch, no_scratch, take_doubles
from fasthsic._native.lanes cimport take_floats
from fasthsic._native.pairs.binning cimport CODES, BINS
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport LANES, lane_sum, load, splat, store, vec, vector_max

cdef enum:
    STRIP = 512  # rows of a tile's features at a time, which then stay in the cache
    WIDEST_TILE = 768  # features: making them then takes a twentieth of the time of their product
    NARROWEST_TILE = 32
    MOMENTS = 3  # of a cell of a table: its rows, and their sums of g and of g^2
    TABLE_SIZE = CODES * CODES * MOMENTS

cdef double PRODUCT_NS = 0.025  # of one multiply-add in a tile
cdef double TABLE_ROW_NS = 2
cdef double LONGEST_TASK_NS = 200e6  # Ctrl-C is seen only between tasks
cdef double TASKS_A_THREAD = 4  # so that threads finish together
cdef double SLACK = 1.001  # far above the error of a score in float32
cdef double LEAST_SCORE = 1e-3  # under which that error would be relatively large; all these tie


cdef struct Side:
    const uint8_t* codes  # (columns, n)
    const float* features  # (starts[columns], CODES): each feature's value at each code
    const Py_ssize_t* starts  # (columns + 1,): where each column's features start
    const Py_ssize_t* tiles  # where each tile's columns start, and their end

cdef struct Pair:
    double depth, first, second

cdef struct Job:
    Py_ssize_t n, widest, count
    Side left, right
    bint is_triangle  # whether the sides are the same columns
    const Py_ssize_t* tasks  # (tasks, 2): a tile of each side
    const double* target
    const float* rounded_target
    Pair* heaps  # in and out: (threads, count), each with its weakest pair first

cdef struct Buffers:
    float* left  # (widest, STRIP), and the next
    float* right
    float* sums  # (widest, widest)
    float* squares  # (widest,)
    double* table  # (TABLE_SIZE,)


cdef void carve(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t widest = (<const Job*>job).widest
    (<Buffers*>out)[0] = Buffers(
        take_floats(arena, widest * STRIP), take_floats(arena, widest * STRIP),
        take_floats(arena, widest * widest), take_floats(arena, widest),
        take_doubles(arena, TABLE_SIZE))


cdef void tabulate(const uint8_t* first, const uint8_t* second, const double* target, Py_ssize_t n,
                   double* table) noexcept nogil:
    cdef Py_ssize_t i
    cdef double* cell
    cdef double g
    memset(table, 0, TABLE_SIZE * sizeof(double))
    for i in range(n):
        cell, g = table + (first[i] * CODES + second[i]) * MOMENTS, target[i]
        cell[0] += 1
        cell[1] += g
        cell[2] += g * g


cdef void take_out_means(double* table, Py_ssize_t across, Py_ssize_t along) noexcept nogil:
    """From the sums of g, its mean at each bin of the column whose cells are `across` apart."""
    cdef Py_ssize_t own, other
    cdef double rows, total
    cdef double* cells
    for own in range(BINS):
        cells, rows, total = table + own * across, 0, 0
        for other in range(BINS):
            rows += cells[other * along]
            total += cells[other * along + 1]
        total /= max(rows, 1.0)
        for other in range(BINS):
            cells[other * along + 1] -= total * cells[other * along]


cdef inline void combine_rows(const double* factors, const double* rows,
                              double* out) noexcept nogil:
    """out (BINS,) = factors (BINS,) @ rows (BINS, BINS)."""
    cdef Py_ssize_t row, k
    cdef vec total
    for k from 0 <= k < BINS by LANES:
        total = splat(0)
        for row in range(BINS):
            total += load(rows + row * BINS + k) * factors[row]
        store(out + k, total)


cdef double table_score(const Job* job, Py_ssize_t a, Py_ssize_t b,
                        const double* table) noexcept nogil:
    """With F and G the features of a and b at their bins, S = F T G' for the table T of sums of g.
    V is the same with their squares, and the table of sums of w.
    """
    cdef double[BINS * BINS] sums, weights, features, squares  # the last two are G'
    cdef double[BINS] own, own_squares, by_bin, totals, variances
    cdef double score = 0, f
    cdef const double* cell
    cdef Py_ssize_t count = job.right.starts[b + 1] - job.right.starts[b], j, k, row
    for row in range(BINS):
        for k in range(BINS):
            cell = table + (row * CODES + k) * MOMENTS
            sums[row * BINS + k], weights[row * BINS + k] = cell[1], cell[2] + 2 * cell[0]
            features[row * BINS + k] = squares[row * BINS + k] = 0
        for k in range(count):
            f = job.right.features[(job.right.starts[b] + k) * CODES + row]
            features[row * BINS + k], squares[row * BINS + k] = f, f * f
    for j in range(job.left.starts[a], job.left.starts[a + 1]):
        for k in range(BINS):
            own[k] = job.left.features[j * CODES + k]
            own_squares[k] = own[k] * own[k] / 3
        combine_rows(own, sums, by_bin)
        combine_rows(by_bin, features, totals)
        combine_rows(own_squares, weights, by_bin)
        combine_rows(by_bin, squares, variances)
        for k from 0 <= k < BINS by LANES:
            score += lane_sum(load(totals + k) * load(totals + k)
                              / vector_max(load(variances + k), splat(job.n)))
    return score


cdef inline double depth_of(double score, double degrees) noexcept nogil:
    """Chernoff's exponent for a chi-square, with its sign: about -log p, at any degrees."""
    score = max(score, LEAST_SCORE)
    return copysign(score - degrees - degrees * log(score / degrees), score - degrees) / 2


cdef inline bint beats(Pair a, Pair b) noexcept nogil:
    if a.depth != b.depth:
        return a.depth > b.depth
    return a.first < b.first or (a.first == b.first and a.second < b.second)


cdef void replace_weakest(Pair* heap, Py_ssize_t count, Pair pair) noexcept nogil:
    cdef Py_ssize_t place = 0, child = 1
    while child < count:
        if child + 1 < count and beats(heap[child], heap[child + 1]):
            child += 1
        if not beats(pair, heap[child]):
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = pair


cdef void write_features(const Side* side, Py_ssize_t tile, Py_ssize_t n, Py_ssize_t top,
                         Py_ssize_t rows, const float* weights, float* out) noexcept nogil:
    """A tile's features on some rows from `top` on, as (features, STRIP), times any weights."""
    cdef Py_ssize_t column, k, i
    cdef const uint8_t* codes
    cdef const float* feature
    for column in range(side.tiles[tile], side.tiles[tile + 1]):
        codes = side.codes + column * n + top
        for k in range(side.starts[column], side.starts[column + 1]):
            feature = side.features + k * CODES
            for i in range(rows):
                out[i] = feature[codes[i]]
            if weights:
                for i in range(rows):
                    out[i] *= weights[top + i]
            out += STRIP


cdef inline int features_in(const Side* side, Py_ssize_t tile) noexcept nogil:
    return <int>(side.starts[side.tiles[tile + 1]] - side.starts[side.tiles[tile]])


cdef void multiply(const Job* job, Py_ssize_t left, Py_ssize_t right,
                   const Buffers* buffers) noexcept nogil:
    """Fill `sums` with S for two tiles, as (left features, right features)."""
    cdef int height = features_in(&job.left, left), width = features_in(&job.right, right)
    cdef int rows, stride = STRIP
    cdef float one = 1, kept = 0
    cdef Py_ssize_t top
    for top from 0 <= top < job.n by STRIP:
        rows = <int>min(job.n - top, <Py_ssize_t>STRIP)
        write_features(&job.left, left, job.n, top, rows, job.rounded_target, buffers.left)
        write_features(&job.right, right, job.n, top, rows, NULL, buffers.right)
        sgemm(b"T", b"N", &width, &height, &rows, &one, buffers.right, &stride, buffers.left,
              &stride, &kept, buffers.sums, &width)
        kept = 1


cdef void search_tile(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Buffers* buffers = <const Buffers*>scratch
    cdef Py_ssize_t left = job.tasks[2 * task], right = job.tasks[2 * task + 1]
    cdef Py_ssize_t width = features_in(&job.right, right), a, b, own, k, _
    cdef Py_ssize_t first = job.right.tiles[right], stop = job.right.tiles[right + 1]
    cdef const Py_ssize_t* starts = job.right.starts
    cdef const float* sums = buffers.sums
    cdef float* squares = buffers.squares
    cdef Pair* heap = job.heaps + thread * job.count
    cdef double bound, degrees, scale = SLACK / job.n
    cdef Pair pair
    multiply(job, left, right, buffers)
    for a in range(job.left.tiles[left], job.left.tiles[left + 1]):
        own = job.left.starts[a + 1] - job.left.starts[a]
        memset(squares, 0, width * sizeof(float))
        for _ in range(own):
            for k in range(width):
                squares[k] += sums[k] * sums[k]
            sums += width
        for b in range(max(first, a + 1) if job.is_triangle else first, stop):
            bound, degrees = 0, own * (starts[b + 1] - starts[b])
            for k in range(starts[b] - starts[first], starts[b + 1] - starts[first]):
                bound += squares[k]
            bound *= scale
            # A positive depth is under half of the score's excess, which saves most logarithms.
            if heap.depth > 0 and bound - degrees < 2 * heap.depth:
                continue
            if not beats(Pair(depth_of(bound, degrees), a, b), heap[0]):
                continue
            tabulate(job.left.codes + a * job.n, job.right.codes + b * job.n, job.target, job.n,
                     buffers.table)
            # The lesser of the scores with and without the separate effects counts, since the
            # product of two linked columns is nearly a function of either.
            pair = Pair(depth_of(table_score(job, a, b, buffers.table), degrees), a, b)
            if not beats(pair, heap[0]):
                continue
            take_out_means(buffers.table, CODES * MOMENTS, MOMENTS)
            take_out_means(buffers.table, MOMENTS, CODES * MOMENTS)
            pair.depth = min(pair.depth, depth_of(table_score(job, a, b, buffers.table), degrees))
            if beats(pair, heap[0]):
                replace_weakest(heap, job.count, pair)


cdef Side side_of(bins, const Py_ssize_t[::1] tiles) except *:
    cdef const uint8_t[:, ::1] codes = bins.codes
    cdef const float[:, ::1] features = bins.features
    cdef const Py_ssize_t[::1] starts = bins.starts
    return Side(&codes[0, 0], &features[0, 0], &starts[0], &tiles[0])


def tiles_of(starts, Py_ssize_t width):
    """Runs of columns whose first features lie within about `width`, as even as they can be."""
    total = starts[len(starts) - 1]
    return np.unique(np.searchsorted(starts, np.linspace(0, total, 2 + (total - 1) // width)))


def deepest_pairs(left, right, const double[::1] target, Py_ssize_t count, double least_depth):
    """Rows of (depth, left column, right column), among which are the `count` deepest pairs.

    Each side has `codes`, `features` and `starts` as in `Side`, and no column without a feature. If
    they are one object, each pair counts once. Pairs under `least_depth` are left out, and of equal
    ones the later.
    """
    cdef Py_ssize_t n = target.shape[0]
    if left.codes.shape[1] != n or right.codes.shape[1] != n:
        raise ValueError(f"the columns must have the target's {n} rows")
    if not (count and len(left.codes) and len(right.codes)):
        return np.empty((0, 3))
    area = min(LONGEST_TASK_NS / (PRODUCT_NS * n),
               len(left.features) * len(right.features) / (TASKS_A_THREAD * max_threads()))
    cdef Py_ssize_t width = int(np.clip(area ** 0.5, NARROWEST_TILE, WIDEST_TILE))
    left_tiles, right_tiles = tiles_of(left.starts, width), tiles_of(right.starts, width)
    wanted = np.ones((len(left_tiles) - 1, len(right_tiles) - 1), bool)
    cdef const Py_ssize_t[:, ::1] tasks = np.ascontiguousarray(
        np.argwhere(np.triu(wanted) if left is right else wanted))
    cdef const float[::1] rounded = np.asarray(target, np.float32)
    found = np.tile([least_depth, np.inf, np.inf], (max_threads() * count, 1))
    cdef double[:, ::1] heaps = found
    cdef Job job = Job(n, width + BINS, count, side_of(left, left_tiles),
                       side_of(right, right_tiles), left is right, &tasks[0, 0], &target[0],
                       &rounded[0], <Pair*>&heaps[0, 0])
    run_tasks(search_tile, &job, tasks.shape[0], PRODUCT_NS * n * width * width,
              Scratch(sizeof(Buffers), carve, &job))
    return found[found[:, 1] < np.inf]


cdef struct Tabulation:
    Py_ssize_t n
    const uint8_t* codes
    const Py_ssize_t* pairs
    const double* target
    double* tables  # out


cdef void tabulate_one(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef const Tabulation* job = <const Tabulation*>data
    tabulate(job.codes + job.pairs[2 * index] * job.n, job.codes + job.pairs[2 * index + 1] * job.n,
             job.target, job.n, job.tables + index * TABLE_SIZE)


def pair_tables(const uint8_t[:, ::1] codes, const Py_ssize_t[:, ::1] pairs,
                const double[::1] target):
    """For some pairs of rows of `codes`, (3, pairs, BINS, BINS): how many rows have each two
    bins, and their sums of the target and of its square.
    """
    tables = np.empty((pairs.shape[0], CODES, CODES, MOMENTS))
    cdef Tabulation job = Tabulation(target.shape[0], &codes[0, 0], &pairs[0, 0], &target[0],
                                     <double*><size_t>tables.ctypes.data)
    run_tasks(tabulate_one, &job, pairs.shape[0], TABLE_ROW_NS * job.n, no_scratch())
    return np.ascontiguousarray(np.moveaxis(tables[:, :BINS, :BINS], 3, 0))
