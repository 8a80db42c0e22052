"""Small neural nets, trained by Adam (Kingma and Ba 2015) in float32 on consecutive batches.

A layer's weights are a matrix (inputs, WIDTH), and the output's are one more row. Input 0 of every
layer is the constant 1, so a matrix's first row holds its biases. With s = a / sqrt(1 + a^2), a
unit is the sigmoid s, or the smooth rectifier a (1 + s) / 2.
"""

import numpy as np

from libc.math cimport sqrtf
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch
from fasthsic._native.lanes cimport float_vec, load_floats, store_floats, take_floats, zero_floats
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES

cpdef enum:
    BATCH = 32  # rows: smaller batches gain no more a row, and cost more updates
    WIDTH = 16  # units in a layer: the floats of the widest vector. Twice as many fit no better
    INPUTS_AT_ONCE = 8  # the rows of a product that are held in registers; inputs are padded to it

cdef enum:
    LAYER = BATCH * WIDTH

cdef struct Training:
    const float* rows  # (n + BATCH, inputs): the last BATCH repeat the first
    const float* targets  # (nets, n + BATCH)
    const float* first_weights  # (size,)
    const float* rectifiers  # (layers, WIDTH): 1 for a rectifier, 0 for a sigmoid
    const float* rates  # (steps,)
    const float* penalties  # (steps,)
    float* fitted  # out: (nets, n + BATCH)
    Py_ssize_t n, inputs, layers, size, steps

cdef struct Net:
    float* weights  # (size,)
    float* gradient  # (size,)
    float* mean  # (size,): Adam's running mean of the gradient
    float* square  # (size,): and of its square
    float* units  # (layers, BATCH, WIDTH)
    float* slopes  # the same: each unit's own, and on the way back those of the loss


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Training* job = <const Training*>data
    (<Net*>out)[0] = Net(take_floats(arena, job.size), take_floats(arena, job.size),
                         take_floats(arena, job.size), take_floats(arena, job.size),
                         take_floats(arena, job.layers * LAYER),
                         take_floats(arena, job.layers * LAYER))


cdef inline void multiply(const float* left, Py_ssize_t row_step, Py_ssize_t inner_step,
                          const float* right, Py_ssize_t rows, Py_ssize_t inner,
                          float* out) noexcept nogil:
    """out (rows, WIDTH) = left (rows, inner) right (inner, WIDTH). BLAS takes longer to start."""
    cdef float_vec[INPUTS_AT_ONCE] sums
    cdef float_vec entries
    cdef Py_ssize_t i, j, k, u
    for i from 0 <= i < rows by INPUTS_AT_ONCE:
        for j from 0 <= j < WIDTH by 2 * LANES:
            for u in range(INPUTS_AT_ONCE):
                sums[u] = zero_floats()
            for k in range(inner):
                entries = load_floats(right + k * WIDTH + j)
                for u in range(INPUTS_AT_ONCE):
                    sums[u] += entries * left[(i + u) * row_step + k * inner_step]
            for u in range(INPUTS_AT_ONCE):
                store_floats(out + (i + u) * WIDTH + j, sums[u])


cdef inline void activate(float* units, float* slopes, const float* rectifiers) noexcept nogil:
    cdef float one = 1, half = 0.5  # Cython's own literals are doubles
    cdef float[WIDTH] rectifies  # a copy that the compiler knows to be apart from the others
    cdef float a, root, sigmoid, slope, gate
    cdef Py_ssize_t b, j
    memcpy(rectifies, rectifiers, sizeof(rectifies))
    for b in range(BATCH):
        for j in range(WIDTH):
            a = units[b * WIDTH + j]
            root = one / sqrtf(one + a * a)
            sigmoid, slope, gate = a * root, root * root * root, half + half * a * root
            units[b * WIDTH + j] = sigmoid + rectifies[j] * (a * gate - sigmoid)
            slopes[b * WIDTH + j] = slope + rectifies[j] * (gate + half * a * slope - slope)
    for b in range(BATCH):
        units[b * WIDTH], slopes[b * WIDTH] = 1, 0


cdef void forward(const Training* job, Net* net, const float* rows, float* outputs) noexcept nogil:
    cdef Py_ssize_t count = job.inputs, layer, b, j
    cdef const float* weights = net.weights
    cdef float total
    for layer in range(job.layers):
        multiply(rows, count, 1, weights, BATCH, count, net.units + layer * LAYER)
        activate(net.units + layer * LAYER, net.slopes + layer * LAYER,
                 job.rectifiers + layer * WIDTH)
        weights += count * WIDTH
        rows, count = net.units + layer * LAYER, WIDTH
    for b in range(BATCH):
        total = 0
        for j in range(WIDTH):
            total += rows[b * WIDTH + j] * weights[j]
        outputs[b] = total


cdef void backward(const Training* job, Net* net, const float* rows,
                   const float* errors) noexcept nogil:
    """The gradient of half the errors' sum of squares."""
    cdef Py_ssize_t start = job.size - WIDTH, layer, count, b, j, k
    cdef const float* below = net.units + (job.layers - 1) * LAYER
    cdef float[LAYER] passed  # the slopes of the loss in a layer's outputs
    cdef float[WIDTH * WIDTH] transposed
    cdef float[WIDTH] sums
    cdef float* slopes
    memset(sums, 0, sizeof(sums))
    for b in range(BATCH):
        for j in range(WIDTH):
            sums[j] += errors[b] * below[b * WIDTH + j]
            passed[b * WIDTH + j] = errors[b] * net.weights[start + j]
    memcpy(net.gradient + start, sums, sizeof(sums))
    for layer in range(job.layers - 1, -1, -1):
        slopes = net.slopes + layer * LAYER
        for j in range(LAYER):
            slopes[j] *= passed[j]
        below = below - LAYER if layer else rows
        count = WIDTH if layer else job.inputs
        start -= count * WIDTH
        multiply(below, 1, count, slopes, count, BATCH, net.gradient + start)
        if layer:
            for k in range(WIDTH):
                for j in range(WIDTH):
                    transposed[j * WIDTH + k] = net.weights[start + k * WIDTH + j]
            multiply(slopes, WIDTH, 1, transposed, BATCH, WIDTH, passed)


cdef void update(Net* net, Py_ssize_t start, Py_ssize_t count, float rate,
                 float penalty) noexcept nogil:
    """Adam's step for `count` rows of weights: a layer's, or the output's one.

    Each weight but a bias costs `penalty` log(knee^2 + w^2) / 2, which prunes small weights and
    leaves large ones alone. A unit's step grows with its length, so that an edge sharpens by a
    factor and not by a sum.
    """
    cdef float one = 1, squared_knee = 0.09, growth = 0.2 if count > 1 else 0, tiny = 1e-12
    cdef float fast = 0.1, slow = 0.01  # how soon the two means forget: short runs need short ones
    cdef float* weights = net.weights + start
    cdef float* gradient = net.gradient + start
    cdef float* mean = net.mean + start
    cdef float* square = net.square + start
    cdef float[WIDTH] lengths
    cdef Py_ssize_t biases = 1 if count > 1 else 0, i, j
    memset(lengths, 0, sizeof(lengths))
    for i in range(biases, count):
        for j in range(WIDTH):
            lengths[j] += weights[i * WIDTH + j] * weights[i * WIDTH + j]
    for j in range(WIDTH):
        lengths[j] = rate * (one + growth * sqrtf(lengths[j]))
    for i in range(biases * WIDTH, count * WIDTH):
        gradient[i] += penalty * weights[i] / (squared_knee + weights[i] * weights[i])
    for i in range(count * WIDTH):
        mean[i] += fast * (gradient[i] - mean[i])
        square[i] += slow * (gradient[i] * gradient[i] - square[i])
        gradient[i] = mean[i] / sqrtf(square[i] + tiny)
    for i in range(count):
        for j in range(WIDTH):
            weights[i * WIDTH + j] -= lengths[j] * gradient[i * WIDTH + j]


cdef void train(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef const Training* job = <const Training*>data
    cdef Net* net = <Net*>scratch
    cdef const float* target = job.targets + index * (job.n + BATCH)
    cdef float[BATCH] errors
    cdef float noise = 1, squares, rate, penalty  # `noise` is the last 20 or so batches' mean error
    cdef Py_ssize_t step, first, start, b
    memcpy(net.weights, job.first_weights, job.size * sizeof(float))
    memset(net.mean, 0, job.size * sizeof(float))
    memset(net.square, 0, job.size * sizeof(float))
    for step in range(job.steps):
        first, squares = step * BATCH % job.n, 0
        forward(job, net, job.rows + first * job.inputs, errors)
        for b in range(BATCH):
            errors[b] -= target[first + b]
            squares += errors[b] * errors[b]
        noise += (squares / BATCH - noise) / 20
        backward(job, net, job.rows + first * job.inputs, errors)
        rate, penalty = job.rates[step], job.penalties[step] * noise * BATCH / job.n
        update(net, 0, job.inputs, rate, penalty)
        for start from job.inputs * WIDTH <= start < job.size by WIDTH * WIDTH:
            update(net, start, min((job.size - start) // WIDTH, WIDTH), rate, penalty)
    for first from 0 <= first < job.n by BATCH:
        forward(job, net, job.rows + first * job.inputs,
                job.fitted + index * (job.n + BATCH) + first)


def trained_outputs(const float[:, ::1] rows, const float[:, ::1] targets,
                    const float[::1] first_weights, const float[:, ::1] rectifiers,
                    const float[::1] rates, const float[::1] penalties):
    """Train one net for each target, and return their outputs (nets, n).

    The fields of `Training` have the shapes. Penalties are in units of the mean squared error.
    """
    cdef Py_ssize_t n = rows.shape[0] - BATCH
    result = np.empty((targets.shape[0], n + BATCH), np.float32)
    cdef float[:, ::1] fitted = result
    cdef Training job = Training(&rows[0, 0], &targets[0, 0], &first_weights[0],
                                 &rectifiers[0, 0], &rates[0], &penalties[0], &fitted[0, 0], n,
                                 rows.shape[1], rectifiers.shape[0], first_weights.shape[0],
                                 rates.shape[0])
    run_tasks(train, &job, targets.shape[0], 5.0 * job.steps * job.size,
              Scratch(sizeof(Net), carve, &job))
    return result[:, :n]
