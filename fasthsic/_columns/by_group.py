"""A design of independent groups as arrays, and its meeting with columns in `_native/bins`.

`_native/bins/by_group.pyx` says what is done with each. Arrays have one variable to a row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from fasthsic._columns.null_model import NullModel, Partition
from fasthsic._native.bins.by_group import GroupModel
from fasthsic._native.reading.chunks import Chunk


class Subspace(Protocol):
    @property
    def groups(self) -> Partition: ...
    @property
    def basis(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class GroupDesign:
    """Some targets and their covariates, ready for chunks of columns wherever they lie.

    Attributes
    ----------
    within_groups : the groups, and the covariates' basis Q, centred in each. It has no targets.
    between_groups : the covariates' model with a row for each group.
    shifts : (rank, groups), what the centring took from Q.
    starts : (targets + 1,), of each target's features.
    between_counts : (targets,), how many of its first features are compared between groups.
    means : (features, groups).
    within : (features, n), centred in each group; or (0, n) if none varies in enough groups.
    within_squares, within_basis : each group's sums of its squares, and of its products with Q.
    """

    within_groups: NullModel
    between_groups: Subspace
    shifts: np.ndarray
    starts: np.ndarray
    between_counts: np.ndarray
    means: np.ndarray
    within: np.ndarray
    within_squares: np.ndarray
    within_basis: np.ndarray

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _core(self) -> GroupModel:
        return GroupModel(self)

    def __call__(self, chunk: Chunk, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._core.regress_columns(chunk, columns)
