"""The schedule that visits each pair of rows once, a tile at a time."""

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.tiles.gram cimport TILE_SIZE, tile_count


cdef void carve_two_tiles(const void* job, Arena* arena, void* out) noexcept nogil:
    (<TwoTiles*>out)[0] = TwoTiles(take_doubles(arena, TILE_SIZE), take_doubles(arena, TILE_SIZE))


cdef Scratch two_tiles() noexcept nogil:
    return Scratch(sizeof(TwoTiles), carve_two_tiles, NULL)


cdef struct Round:
    Visit visit
    void* job
    Py_ssize_t side, offset


cdef void visit_one(void* data, Py_ssize_t first, int thread, void* scratch) noexcept nogil:
    cdef Round* current = <Round*>data
    current.visit(current.job, first, (first + current.offset) % current.side, thread, scratch)


cdef int visit_tiles(Visit visit, void* job, Py_ssize_t n, double pair_ns,
                     Scratch scratch) except -1:
    """Visit each tile or its mirror image, once: round k has the tiles (i, i + k), cyclically."""
    cdef Py_ssize_t side = tile_count(n), offset
    cdef Round current = Round(visit, job, side, 0)
    for offset in range(side // 2 + 1):
        current.offset = offset
        # Half way round, the later tiles mirror the earlier ones.
        run_tasks(visit_one, &current, offset if 2 * offset == side else side, TILE_SIZE * pair_ns,
                  scratch)
    return 0
