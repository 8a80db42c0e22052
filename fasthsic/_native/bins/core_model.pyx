"""A null model's arrays, as the structs of null_model.pxd."""

import numpy as np

from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena, Scratch
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.gaps cimport Observed, carve_observed, moments_without
from fasthsic._native.bins.matrices cimport padded
from fasthsic._native.bins.null_model cimport (
    LINE, NullModel, Partition, Span, Symmetric, Target, TargetKernel,
)
from fasthsic._native.nulls.summary cimport from_python
from fasthsic._native.reading.chunks cimport Chunk
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport round_up


cdef void carve(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef const Target* target = <const Target*>job
    cdef Py_ssize_t rank = 0, k
    for k in range(target.count):
        rank = max(rank, target.kernels[k].rank)
    carve_observed(arena, rank, target.classes.count, <Observed*>out)


cdef object with_padding(matrix):
    result = np.zeros((len(matrix), padded(matrix.shape[1])))
    result[:, : matrix.shape[1]] = matrix
    return result


cdef class CoreModel:
    """Of a `_columns.null_model.NullModel`. Only with `for_gaps` may a column have any."""

    def __init__(self, model, bint for_gaps):
        cdef Py_ssize_t n = len(model.groups.codes), rank = len(model.basis), start = rank, k
        cdef Py_ssize_t width = rank + sum([len(t.basis) + len(t.columns) for t in model.targets])
        width = round_up(width, LINE)
        # A row starts on a cache line, and a vector may be read from its last column on.
        memory = np.zeros(n * width + 2 * LINE, np.float32)
        array = memory[-memory.ctypes.data // 4 % LINE :][: n * width].reshape(n, width)
        array[:, :rank] = model.basis.T
        self.for_gaps, self.owners = for_gaps, [memory]
        cdef Target* targets = <Target*>self.keep(np.zeros(len(model.targets) * sizeof(Target)),
                                                  np.uint8)
        self.view = NullModel(n, width, <const float*><size_t>array.ctypes.data, NULL,
                              self.partition(model.groups), rank, rank, targets,
                              len(model.targets))
        for k, target in enumerate(model.targets):
            targets[k].basis = Span(rank + len(target.basis), rank, start)
            self.view.most_rank = max(self.view.most_rank, targets[k].basis.count)
            array[:, start : start + len(target.basis)] = target.basis.T
            start += len(target.basis)
            array[:, start : start + len(target.columns)] = target.columns.T
            self.fill_target(target, array, start, targets + k)
            start += len(target.columns)
        self.view.totals = self.doubles(array.sum(axis=0, dtype=np.float64))

    cdef void* keep(self, array, dtype) except? NULL:
        self.owners.append(np.ascontiguousarray(array, dtype))
        return <void*><size_t>self.owners[len(self.owners) - 1].ctypes.data

    cdef const double* doubles(self, array) except? NULL:
        if array is None:
            return NULL
        return <const double*>self.keep(array, np.float64)

    cdef Partition partition(self, groups) except *:
        if groups is None:
            return Partition(0, NULL, NULL)
        return Partition(len(groups.counts), <const int32_t*>self.keep(groups.codes, np.int32),
                         self.doubles(groups.counts))

    cdef Symmetric symmetric(self, matrix) except *:
        from scipy.sparse import triu

        upper = triu(matrix, 1, "csr")
        return Symmetric(self.doubles(matrix.diagonal()),
                         <const int32_t*>self.keep(upper.indptr, np.int32),
                         <const int32_t*>self.keep(upper.indices, np.int32),
                         self.doubles(upper.data))

    cdef int fill_target(self, target, array, Py_ssize_t start, Target* out) except -1:
        cdef TargetKernel* kernels = <TargetKernel*>self.keep(
            np.zeros(len(target.kernels) * sizeof(TargetKernel)), np.uint8)
        cdef Py_ssize_t k
        out.start, out.stop = start, start + len(target.columns)
        out.kernels, out.count = kernels, len(target.kernels)
        out.classes, out.trend = self.partition(target.classes), self.doubles(target.trend)
        if target.class_sums is not None:
            out.class_sums = self.doubles(with_padding(target.class_sums))
        for k, kernel in enumerate(target.kernels):
            kernels[k].start, kernels[k].rank, kernels[k].trace = start, kernel.rank, kernel.trace
            kernels[k].summary, kernels[k].weights = from_python(kernel.summary), kernel.weights
            kernels[k].weight_alone = kernel.weight_alone
            kernels[k].diagonal_excess = self.doubles(kernel.diagonal_excess)
            kernels[k].pair_squares = self.doubles(kernel.pair_squares)
            if not kernel.rank:
                kernels[k].between = self.symmetric(kernel.between)
            elif self.for_gaps:
                columns = array[:, start : start + kernel.rank + 1].astype(np.float64)
                kernels[k].gram = self.doubles(with_padding(columns.T @ columns))
            start += kernel.rank + 1
        out.strata, out.strata_start = target.strata, start
        if not self.for_gaps:
            return 0
        cdef Workspace space = allocate(Scratch(sizeof(Observed), carve, out), 1)
        cdef Bins no_gaps
        no_gaps.n = no_gaps.observed = self.view.n
        for k in range(out.count):
            kernels[k].moments = moments_without(&no_gaps, &self.view, out, kernels + k, NULL,
                                                 <Observed*>space.of(0))
        return 0

    cdef int check(self, Chunk chunk) except -1:
        if chunk.n != self.view.n:
            raise ValueError(f"the targets have {self.view.n:,} rows, not {chunk.n:,}")
        if chunk.matrix.conventions.allows_missing and not self.for_gaps:
            raise ValueError("these columns may have gaps, for which the model was not made")
        return 0
