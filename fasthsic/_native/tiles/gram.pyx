"""The object that stands for a Gram matrix: its rows, and what it keeps of them between tiles."""

import numpy as np

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport CACHE_LINE, no_scratch, one_buffer
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks
from fasthsic._native.simd cimport dot, round_up
from fasthsic._native.tiles.centre cimport central_point, centred_norms
from fasthsic._native.tiles.filling cimport fill_cache, kernel_tile
from fasthsic._native.tiles.kinds cimport LINEAR, is_radial, kinds_by_name, radial_scale
from fasthsic._native.tiles.points cimport (
    TILE, TILE_ROOM, TILE_SIZE, Points, diagonal_entry, entry, entry_ns, tile_count, tile_rows,
    visit_count,
)
from fasthsic._native.tiles.products cimport pack_tile, tile_panel_bytes

cdef dict KINDS = kinds_by_name()
cdef dict NAMES = {kind: name for name, kind in KINDS.items()}
KERNELS = tuple(KINDS)
RADIAL_KERNELS = tuple([name for name, kind in KINDS.items() if is_radial(kind)])

cpdef enum:
    # Subtraction takes two operations a column and a product one, but then the expansion takes a
    # pass of its own. Up to here a tile's packed columns, 1 KB each, about fit the first cache.
    MOST_DIRECT_COLUMNS = 40

cdef enum:
    CACHE_BYTES = 48 << 20  # up to 3,456 rows: a fixed cost, where all the tiles would be quadratic
    ROOM_BYTES = 1 << 30  # a larger packed copy is not worth the fifth of the time that it saves
    FEW_TILES = 3  # along a side: up to here, threads share the columns of each
    SHIFT_PAIRS = 24  # their mean is off by a fifth of the entries' spread, so no digit is lost

# Rows are multiplied in float32 only if their greatest square is within this factor of 1, so that
# neither it nor a gradient's terms come near the ends of that range.
cdef double SINGLE_RANGE = 1e15


cdef Workspace pack_by_column(const double[:, ::1] rows):
    """(n, d) rows as (tile_count, d, TILE), padded with zeros."""
    cdef Py_ssize_t n = rows.shape[0], d = rows.shape[1], first, i, k
    cdef Workspace workspace = allocate(one_buffer(round_up(n, TILE) * d), 1)
    cdef double* packed = <double*>workspace.of(0)
    memset(packed + n // TILE * TILE * d, 0,
           (tile_count(n) - n // TILE) * TILE * d * sizeof(double))  # the last tile, if not whole
    for first from 0 <= first < n by TILE:
        for k in range(d):
            for i in range(min(<Py_ssize_t>TILE, n - first)):
                packed[first * d + k * TILE + i] = rows[first + i, k]
    return workspace


cdef void* take_room(Gram gram, size_t size) except NULL:
    """Bytes that last as long as the Gram. NumPy's allocator asks for large pages."""
    cdef unsigned char[::1] memory = np.empty(size + CACHE_LINE, np.uint8)
    gram.storage.append(memory)
    gram.room -= size
    return &memory[CACHE_LINE - <uintptr_t>&memory[0] % CACHE_LINE]


cdef prepare_products(Gram gram, centre):
    cdef Points* points = &gram.points
    cdef double greatest = 0
    cdef Py_ssize_t i
    if centre is None:
        centre = np.zeros(points.d) if points.kind == LINEAR else central_point(points)
    cdef const double[::1] centre_view = centre
    points.centre = &centre_view[0]
    norms = centred_norms(points)
    cdef const double[::1] norm_view = norms
    gram.centre, gram.norms, points.norms = centre, norms[:points.n], &norm_view[0]
    for i in range(points.n):
        greatest = max(greatest, points.norms[i])
    points.single = (points.float_rows != NULL and points.d > MOST_DIRECT_COLUMNS
                     and 1 / SINGLE_RANGE < greatest < SINGLE_RANGE)


cdef class Gram:
    """The Gram matrix of `rows` under one of KERNELS, never formed.

    The last `label_count` columns are class codes, and at least one column is not. A linear kernel
    is that of the rows less `centre`. Rows may be float32 for a linear kernel, or past
    MOST_DIRECT_COLUMNS if there are no labels.

    Attributes
    ----------
    norms : the squares of the rows less `centre`, where tiles come from products; else None.
    room : how many more bytes `keep_distances` and `prepare_tiles` may take.
    """

    def __init__(self, str name, rows, table=None, centre=None, Py_ssize_t label_count=0,
                 double mismatch=0):
        if name not in KINDS:
            raise ValueError(f"no kernel is named {name!r}")
        cdef int kind = KINDS[name]
        numbers = rows[:, :-label_count].copy() if label_count else rows
        cdef Points* points = &self.points
        cdef const double[:, ::1] row_view, table_view
        cdef const float[:, ::1] float_view
        cdef Workspace packed
        self.rows, self.table, self.storage, self.room = rows, table, [numbers], ROOM_BYTES
        points.kind, (points.n, points.d) = kind, numbers.shape
        cdef bint multiplied = kind == LINEAR or points.d > MOST_DIRECT_COLUMNS
        if multiplied and numbers.itemsize == sizeof(float):
            float_view = numbers
            points.float_rows = &float_view[0, 0]
        else:
            row_view = numbers
            points.rows = &row_view[0, 0]
        if table is not None:
            table_view = table
            points.table, points.table_stride = &table_view[0, 0], table_view.shape[1]
        if multiplied:
            prepare_products(self, centre)
        else:
            packed = pack_by_column(row_view)
            points.packed = <double*>packed.of(0)
            self.storage.append(packed)
        if label_count:
            packed = pack_by_column(rows[:, points.d:].copy())
            points.labels = <double*>packed.of(0)
            points.label_count, points.mismatch = label_count, mismatch
            self.storage.append(packed)

    @property
    def shift(self):
        """The constant subtracted from every entry: the mean of a few off-diagonal ones."""
        return self.points.shift

    @property
    def entry_ns(self):
        """About how long one core takes over an entry."""
        return entry_ns(&self.points)

    @property
    def single(self):
        """Whether its rows are multiplied in float32."""
        return self.points.single

    @property
    def label_count(self):
        return self.points.label_count

    @property
    def mismatch(self):
        """What each label that differs adds to a squared distance."""
        return self.points.mismatch

    @property
    def keeps_distances(self):
        return self.points.cache != NULL

    cpdef set_bandwidth(self, double sigma):
        """Fix sigma, which only radial kernels read, and choose the shift."""
        cdef Points* points = &self.points
        cdef Py_ssize_t n = points.n, pair, i, gap
        cdef double total = 0
        if points.kind == LINEAR:
            return
        if is_radial(points.kind):
            points.scale = radial_scale(points.kind, sigma)
        for pair in range(SHIFT_PAIRS):  # 7 is coprime to their number, so each gap comes once
            i = pair * n // SHIFT_PAIRS
            gap = 1 + (pair * 7 % SHIFT_PAIRS) * (n - 1) // SHIFT_PAIRS
            total += entry(points, i, i + gap if i + gap < n else i + gap - n)
        points.shift = total / SHIFT_PAIRS

    cpdef keep_distances(self):
        """Keep distance tiles for later passes, where they are dear and fit the budget.

        With its median, `hsic` of 2,000 x 500 is 1.5 times as fast for it.
        """
        cdef Py_ssize_t visits = visit_count(self.points.n)
        cdef size_t size = visits * TILE_SIZE * sizeof(double)
        if self.points.d <= MOST_DIRECT_COLUMNS or self.points.cache:
            return
        if size <= min(<double>CACHE_BYTES, self.room):
            self.points.cached = <char*>memset(take_room(self, visits), 0, visits)
            self.points.cache = <double*>take_room(self, size)
            if tile_count(self.points.n) <= FEW_TILES:
                fill_cache(&self.points)

    cpdef prepare_tiles(self):
        """Do once what the products of all the tiles share, if it fits the budget.

        Packing the rows once makes `cka` of wide layers 1.2 times as fast.
        """
        if self.points.norms == NULL or self.points.panels:
            return
        cdef Py_ssize_t side = tile_count(self.points.n)
        cdef size_t size = side * tile_panel_bytes(&self.points)
        cdef Packing job
        if side <= FEW_TILES:
            self.keep_distances()
        elif size <= self.room:
            job = Packing(&self.points, <char*>take_room(self, size))
            run_tasks(pack_one, &job, side, 0.5 * TILE * self.points.d, no_scratch())
            self.points.panels = job.panels

    def take(self, indices):
        """The same kernel, with the same shift, on the given rows."""
        return self.on(self.rows[indices])

    def on(self, rows):
        """The same kernel, with the same shift, on other values of its columns."""
        cdef Gram part = Gram(NAMES[self.points.kind], rows, self.table, self.centre,
                              self.points.label_count, self.points.mismatch)
        part.points.scale, part.points.shift = self.points.scale, self.points.shift
        part.points.single = self.points.single
        return part

    cdef Gram view(self):
        cdef Gram other = Gram.__new__(Gram)
        other.points, other.storage, other.room = self.points, self.storage, self.room
        other.rows, other.table, other.centre = self.rows, self.table, self.centre
        other.norms = self.norms
        return other

    def with_bandwidth(self, double sigma):
        """The same rows, which are not copied, under another sigma."""
        cdef Gram other = self.view()
        other.set_bandwidth(sigma)
        return other

    def in_double(self):
        """The same kernel with products in float64. The rows are not copied."""
        if not self.points.single:
            return self
        cdef Gram other = self.view()
        other.points.single, other.points.panels, other.points.cache = False, NULL, NULL
        other.storage = self.storage[:1]  # with no labels, that is all that it needs
        return other

    def diagonal(self):
        """K[i, i] - shift."""
        result = np.empty(self.points.n)
        cdef double[::1] out = result
        cdef Py_ssize_t i
        for i in range(self.points.n):
            out[i] = diagonal_entry(&self.points, i)
        return result

    def against(self, Gram other):
        """K - shift between these rows and those of `other`, both taken from one Gram."""
        result = np.empty((self.points.n, other.points.n))
        cdef double[:, ::1] out = result
        cdef Rectangle job = Rectangle(&self.points, &other.points, &out[0, 0])
        run_tasks(copy_tile, &job, tile_count(self.points.n) * tile_count(other.points.n),
                  tile_rows(self.points.n, 0) * TILE * entry_ns(&self.points),
                  one_buffer(TILE_ROOM))
        return result


def gaussian_if_ordinary(const double[:, ::1] rows):
    """A Gaussian Gram with no bandwidth; None for rows that are constant, extreme or not finite."""
    cdef Py_ssize_t d = rows.shape[1], size = rows.shape[0] * d, i
    cdef const double* values = &rows[0, 0]
    if 1e-100 < dot(values, values, size) < 1e100:  # squares and their quotients stay in range
        for i in range(d, size):
            if values[i] != values[i - d]:
                return Gram("gaussian", rows.base)
    return None


cdef struct Packing:
    const Points* points
    char* panels  # out


cdef void pack_one(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef Packing* job = <Packing*>data
    pack_tile(job.points, index, job.panels + index * tile_panel_bytes(job.points))


cdef struct Rectangle:
    const Points* a
    const Points* b
    double* out


cdef void copy_tile(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Rectangle* job = <Rectangle*>data
    cdef Py_ssize_t first = index // tile_count(job.b.n), second = index % tile_count(job.b.n), i
    kernel_tile(job.a, first, job.b, second, tile)
    for i in range(tile_rows(job.a.n, first)):
        memcpy(job.out + (first * TILE + i) * job.b.n + second * TILE, tile + i * TILE,
               tile_rows(job.b.n, second) * sizeof(double))
