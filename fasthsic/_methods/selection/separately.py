"""The targets of a screen that takes each column of y, or each class against the rest, alone."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fasthsic._columns.targets import TASKS, Target, make_target
from fasthsic._input.codes import warn_of_code
from fasthsic._input.frame_source import FrameSource
from fasthsic._input.opening import unchecked_source
from fasthsic._input.options import check_choice
from fasthsic._input.paired import read_tables, take_rows
from fasthsic._input.refusals import quoted
from fasthsic._input.sources import Source
from fasthsic._input.tables import Table
from fasthsic._methods.selection.arguments import Options, given
from fasthsic._system.memory import require_memory

# Targets are held so many at a time, and X is read once for each such batch.
TARGETS_BYTES = 1 << 30
BYTES_A_ROW = 1200  # of one quantity with its ladder: some 50 features, thrice over


class Batch(NamedTuple):
    """Targets that have the same rows, to which the source has just been set."""

    numbers: list[int]  # their places among all targets
    targets: list[Target]
    tasks: list[str]
    covariates: Table | None
    groups: Table | None


@contextmanager
def naming_target(names: list[Hashable] | None, number: int) -> Iterator[None]:
    """If there are several targets, a refusal says which is meant."""
    try:
        yield
    except ValueError as error:
        if names is None:
            raise
        raise ValueError(f"for the target {quoted(names[number])}: {error}") from None


def _class_labels(y: Source, rows: np.ndarray) -> list[Hashable]:
    """What the user wrote in some rows of a single column."""
    if not isinstance(y, FrameSource):
        values = y.fetch(np.zeros(1, np.intp)).column(0)[rows]
        return (values.astype(y.data.dtype) if abs(values).max() < 2**53 else values).tolist()
    cells = y.frame.cells(0)
    items = cells.present if cells.categories is None else cells.categories[cells.present]
    return items[rows if cells.missing is None else np.cumsum(~cells.missing)[rows] - 1].tolist()


class Separately:
    """The arguments of such a screen. A target loses only the rows in which it is itself missing.

    Attributes
    ----------
    source : X.
    names : of the targets: the labels of y's columns or of its classes, or else their numbers.
    """

    def __init__(
        self,
        X: object,
        y: object,
        covariates: object,
        groups: object,
        least_rows: int,
        options: Options,
    ) -> None:
        task, categorical, nan_policy, missing_value, sigma_y, policies = options
        self.source = unchecked_source(X, "X", categorical, least_rows, missing_value)
        if check_choice(task, "task", TASKS) == "survival":
            raise ValueError("separately=True cannot go with task='survival', which has one target")
        traits = unchecked_source(y, "y", task == "classification", least_rows)
        arguments = given(covariates=covariates, groups=groups)
        tables, kept = read_tables(
            arguments,
            least_rows,
            nan_policy,
            labels=["groups"],
            sources=[self.source, traits],
            policies=policies,
        )
        self._tables = dict(zip(arguments, tables, strict=True))
        self._rows = np.arange(traits.n) if kept is None else kept
        self._task, self._sigma, self._least_rows = task, sigma_y, least_rows
        require_memory(8.0 * traits.n * traits.d, "y")
        chunk = traits.fetch(np.arange(traits.d))
        self._columns = [chunk.column(k) for k in range(traits.d)]
        for k, column in enumerate(self._columns):
            if np.isinf(column).any() or (np.isnan(column).any() and not traits.allows_missing):
                traits.refuse(k)
        warn_of_code(missing_value, given(y=y, covariates=covariates))
        self._are_labels = traits.categorical.tolist()
        self.names = [traits.label(k) for k in range(traits.d)]
        if traits.d == 1 and (whole := self._target(0)[0]).kernel == "delta":
            column = self._columns[0]
            seen = np.flatnonzero(~np.isnan(column))
            firsts = seen[np.unique(whole.values, return_index=True)[1]]
            traits.set_options(traits.options._replace(rows=None))
            self.names = _class_labels(traits, self._rows[firsts])
            self._columns = [
                np.where(np.isnan(column), np.nan, column == column[k]) for k in firsts
            ]
            self._are_labels = [True] * len(firsts)

    def _target(self, number: int) -> tuple[Target, str]:
        values, is_labels = self._columns[number], self._are_labels[number]
        values = values[~np.isnan(values), None]
        with naming_target(self.names, number):
            if len(values) < self._least_rows:
                raise ValueError(f"y has {len(values)} values, and needs {self._least_rows}")
            if is_labels:
                table = Table.of("y", values[:, :0], values.T)
                return make_target(table, "classification", self._sigma)
            return make_target(Table.of("y", values), self._task, self._sigma)

    def batches(self) -> Iterator[Batch]:
        alike = defaultdict(list)
        for number, column in enumerate(self._columns):
            alike[np.packbits(np.isnan(column)).tobytes()].append(number)
        for numbers in alike.values():
            seen = np.flatnonzero(~np.isnan(self._columns[numbers[0]]))
            rows = None if len(seen) == self.source.shape[0] else self._rows[seen]
            self.source.set_options(self.source.options._replace(rows=rows))
            tables = {name: take_rows(table, seen) for name, table in self._tables.items()}
            most = max(1, TARGETS_BYTES // (BYTES_A_ROW * max(len(seen), 1)))
            for start in range(0, len(numbers), most):
                some = numbers[start : start + most]
                targets, tasks = zip(*map(self._target, some), strict=True)
                yield Batch(
                    some, list(targets), list(tasks), tables.get("covariates"), tables.get("groups")
                )
