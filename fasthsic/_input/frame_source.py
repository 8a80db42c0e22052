"""The columns of a data frame, a chunk at a time."""

import numpy as np

from fasthsic._input.arrays import check_memory
from fasthsic._input.chunks import native_dtype, read_recoded
from fasthsic._input.columns import Column
from fasthsic._input.frames import Frame
from fasthsic._input.integers import large_columns
from fasthsic._input.sources import CHUNK_BYTES, Chunk, Source


class FrameSource(Source):
    """A data frame, or an array of text or objects: each column has a type of its own."""

    def __init__(self, frame: Frame, name: str) -> None:
        super().__init__(frame.data, name)
        self.frame, self.labels, self.index = frame, frame.labels, frame.index
        self._codes: dict[int, np.ndarray] = {}  # of labels, which are slow to read on every pass

    def find_categories(self, declared: np.ndarray) -> None:
        self.categorical |= declared
        for position in np.flatnonzero(~self.frame.plain).tolist():
            column = self._column(position)
            self.categorical[position] |= column.is_classes
            self.faults += [column.fault] if column.fault else []

    def check_memory(self) -> None:
        for array in self.frame.views():
            check_memory(array, self.name)

    @property
    def column_bytes(self) -> float:
        return 8 * self.shape[0]

    def _column(self, position: int) -> Column:
        cells, label = self.frame.cells(position), self.label(position)
        is_label = bool(self.categorical[position])
        return read_recoded(cells, self.name, label, is_label, self.options.missing_value)

    def _values(self, position: int) -> np.ndarray:
        if position in self._codes:
            return self._codes[position]
        column = self._column(position)
        if column.is_classes and len(self._codes) * self.column_bytes < CHUNK_BYTES:
            self._codes[position] = column.values
        return column.values

    def _chunk(self, columns: slice | np.ndarray) -> Chunk:
        plain, categorical = self.frame.plain[columns], self.categorical[columns]
        positions = np.arange(self.d)[columns]
        if plain.all():
            numbers = self.frame.numbers(columns)
        else:
            numbers = np.zeros((self.shape[0], len(plain)), order="F")
            if plain.any():
                numbers[:, plain] = self.frame.numbers(positions[plain])
        # Large integers that stand beside floats have just been rounded, and are read again.
        singly = ~plain | large_columns(numbers, categorical & plain)
        if plain.all() and singly.any():
            numbers = numbers.astype(np.float64)
        for k in np.flatnonzero(singly):
            numbers[:, k] = self._values(int(positions[k]))
        numbers = numbers if self.options.rows is None else numbers[self.options.rows]
        return self.options.chunk(native_dtype(numbers), categorical)

    def read(self, span: slice) -> Chunk:
        return self._chunk(span)

    def fetch(self, columns: np.ndarray) -> Chunk:
        return self._chunk(columns)
