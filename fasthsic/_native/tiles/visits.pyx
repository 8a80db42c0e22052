"""The schedule that visits each pair of rows once, a tile at a time."""

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.tiles.points cimport TILE_ROOM, TILE_SIZE, tile_count


cdef void carve_two_tiles(const void* job, Arena* arena, void* out) noexcept nogil:
    (<TwoTiles*>out)[0] = TwoTiles(take_doubles(arena, TILE_ROOM), take_doubles(arena, TILE_ROOM))


cdef Scratch two_tiles() noexcept nogil:
    return Scratch(sizeof(TwoTiles), carve_two_tiles, NULL)


cdef struct Visits:
    Visit visit
    void* job
    Round some


cdef void visit_one(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef Visits* visits = <Visits*>data
    cdef Round some = visits.some
    cdef Py_ssize_t first = some.start + index
    visits.visit(visits.job, first, (first + some.offset) % some.side, thread, scratch)


cdef int visit_round(Visit visit, void* job, Round some, double pair_ns, Scratch scratch) except -1:
    cdef Visits visits = Visits(visit, job, some)
    return run_tasks(visit_one, &visits, some.stop - some.start, TILE_SIZE * pair_ns, scratch)


cdef int visit_tiles(Visit visit, void* job, Py_ssize_t n, double pair_ns,
                     Scratch scratch) except -1:
    """Visit each tile or its mirror image, once."""
    cdef Py_ssize_t offset
    for offset in range(tile_count(n) // 2 + 1):
        visit_round(visit, job, whole_round(tile_count(n), offset), pair_ns, scratch)
    return 0
