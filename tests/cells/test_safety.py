"""The column engine's objects refuse what they cannot read, and keep alive what they point to."""

import tracemalloc

import numpy as np
import pytest

from fasthsic._native import runtime
from fasthsic._native.blocks.products import Blocks
from fasthsic._native.cells.products import Targets
from fasthsic._native.reading.chunks import Chunk
from fasthsic._native.reading.stopping import Stopping

FLAGS = np.zeros(2, bool)


def sparse_chunk(starts, rows):
    return Chunk(np.arange(1.0, 5), FLAGS, 5, np.array(starts, np.int64), np.array(rows, np.int32))


@pytest.mark.parametrize("starts", [[0, 2], [0, 3, 2], [-1, 2, 4], [0, 2, 5], [0, 9, 4], []])
def test_a_bad_index_pointer_is_refused(starts):
    with pytest.raises(ValueError, match="index pointer"):
        sparse_chunk(starts, [0, 1, 2, 3])


@pytest.mark.parametrize("rows", [[-1, 2], [0, 5], [5, 0], [2, -1], [2**31 - 1] * 2])
def test_rows_outside_the_matrix_are_refused(rows):
    chunk = sparse_chunk([0, 2, 4], [4, 0, *rows])
    np.testing.assert_array_equal(chunk.column(0), [2, 0, 0, 0, 1])
    with pytest.raises(ValueError, match="outside its 5 rows"):
        chunk.column(1)


def test_shapes_that_disagree_are_refused():
    chunk, targets, both = Chunk(np.eye(6, 2), FLAGS), Targets(), np.arange(2)
    with pytest.raises(ValueError, match="shape"):
        Chunk(np.eye(6, 1), FLAGS)
    for column in (-1, 2):
        with pytest.raises(IndexError, match="no column"):
            chunk.column(column)
        with pytest.raises(IndexError, match="no column"):
            chunk.take(np.array([column]))
    targets.append(np.arange(6, dtype=np.int32) % 2)
    with pytest.raises(ValueError, match="1 depths for 2 columns"):
        targets.compare(chunk, both, 0, 0, Stopping(np.zeros(1, np.intp)))
    with pytest.raises(ValueError, match="6 rows, not 7"):
        targets.compare(Chunk(np.eye(7, 2), FLAGS), both, 0)
    with pytest.raises(ValueError, match="8 rows, not 6"):
        Blocks([np.arange(8).reshape(2, 4)]).target(np.eye(6, 1), False, False)


@pytest.mark.parametrize(("count", "size"), [(2, 200), (500, 4)])
def test_blocks_know_a_threads_scratch_beforehand(count, size):
    n = count * size
    bound = Blocks.thread_bytes([(count, size)], n)
    X = np.random.default_rng(1).normal(size=(n, 2))
    blocks, chunk = Blocks([np.arange(n).reshape(count, size)]), Chunk(X, FLAGS)
    target = blocks.target(X, False, False)
    before = runtime.swap_thread_limit(1)
    tracemalloc.start()
    try:
        blocks.compare(chunk, np.arange(2), [target])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        runtime.swap_thread_limit(before)
    assert target.nbytes < peak <= bound < peak + (5 << 20)
