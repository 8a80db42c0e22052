"""Arguments whose rows are paired: the checks between them, and the rows that they all have."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from fasthsic._input.options import check_choice
from fasthsic._input.refusals import Ambiguity, Fault, refuse_faults, refuse_gaps
from fasthsic._input.sources import Source
from fasthsic._input.tables import (
    Reading,
    Table,
    check_same_length,
    plain_tables,
    read_argument,
)

if TYPE_CHECKING:
    from pandas import Index

NAN_POLICIES = ("raise", "omit")
WITH_KEEP = (*NAN_POLICIES, "keep")  # a missing cell of a source is a value of its own


def read_tables(
    arguments: Mapping[str, object],
    least_rows: int = 2,
    nan_policy: str | None = None,
    *,
    labels: Collection[str] = (),
    kernels: Collection[str] = (),
    sources: Sequence[Source] = (),
    keep_float32: bool = False,
    policies: Sequence[str] = NAN_POLICIES,
) -> tuple[list[Table], np.ndarray | None]:
    """Read a call's paired arguments, refusing all that is ambiguous in one message.

    Parameters
    ----------
    arguments : mapping
        Each argument, under the name that messages give it.
    least_rows : int
        How many rows there must be, also after any are left out.
    nan_policy : {"raise", "omit"}, optional
        None, for a function without this option, raises and does not advise it.
    labels : collection of str
        The arguments that are known to be labels. All their columns become class codes.
    kernels : collection of str
        The arguments that are precomputed kernels. They lose the columns of the rows that they
        lose, and a sample is missing from one if its diagonal entry is.
    sources : sequence of Source
        Those of the same call, from `unchecked_source`. Under "omit" they lose the rows that the
        tables lose, and their `allows_missing` is set: their own missing cells cost no row.
    keep_float32 : bool
        Let arrays of float32, or of fewer bits, be float32 and not float64.
    policies : sequence of str
        Those that the function takes. For the tables, "keep" is "omit".

    Returns
    -------
    tables : list of Table
        In the order of `arguments`.
    kept : ndarray or None
        The rows that are left, in rising order; None if all are.
    """
    if nan_policy is not None and nan_policy != "raise":
        check_choice(nan_policy, "nan_policy", policies)
    if not labels and not sources and (plain := plain_tables(arguments, least_rows, keep_float32)):
        return plain, None
    readings, tables, lengths, is_plain = [], [], {}, not sources
    for source in sources:
        lengths[source.name] = source.n
    for name, values in arguments.items():
        reading = read_argument(values, name, least_rows, name in labels, keep_float32)
        table = reading.table
        if name in kernels and table.offsets is not None:
            table = reading.table = Table(name, table.numbers + table.offsets, table.codes)
        readings.append(reading)
        tables.append(table)
        lengths[name] = len(table.numbers)
        is_plain = is_plain and reading.index is None and not reading.faults and not reading.gaps
    check_same_length(**lengths)
    if is_plain:
        return tables, None
    parts: list[Source | Reading] = [*sources, *readings]
    indexes = {n: p.index for n, p in zip(lengths, parts, strict=True) if p.index is not None}
    refuse_faults([*(fault for part in parts for fault in part.faults), *misordered(indexes)])
    for source in sources:
        source.set_options(source.options._replace(nan_policy=nan_policy))
    if not (gaps := [reading.gaps for reading in readings if reading.gaps]):
        return tables, None
    if nan_policy in (None, "raise"):
        refuse_gaps(gaps, can_omit=nan_policy is not None)
    kept = _complete_rows(tables, kernels)
    if len(kept) < least_rows:
        raise ValueError(
            f"only {len(kept)} of {len(tables[0]):,} rows have no missing cell in "
            f"{' or '.join(gap.name for gap in gaps)}, and at least {least_rows} are needed"
        )
    for source in sources:
        source.set_options(source.options._replace(rows=kept))
    return [take_rows(table, kept, _is_kernel(table, kernels)) for table in tables], kept


def misordered(indexes: Mapping[str, "Index"]) -> list[Fault]:
    """The pairs that pandas would align one way, and their positions another."""
    return [
        Fault(Ambiguity.INDEX_ORDER, f"{first} and {second}")
        for (first, a), (second, b) in combinations(indexes.items(), 2)
        if not a.equals(b)
        and a.nlevels == b.nlevels
        and a.is_unique
        and b.is_unique
        and (order := a.get_indexer(b)).min() >= 0
        and (np.diff(order) < 0).any()  # `equals` also tells dtypes apart
    ]


def _is_kernel(table: Table, kernels: Collection[str]) -> bool:
    """One that is not square is left for the builder of kernels to refuse."""
    return table.name in kernels and table.numbers.shape[1] == len(table)


def _complete_rows(tables: Sequence[Table], kernels: Collection[str]) -> np.ndarray:
    complete, grams = np.ones(len(tables[0]), bool), []
    for table in tables:
        if _is_kernel(table, kernels):
            grams.append(table.numbers)
            complete &= ~np.isnan(table.numbers.diagonal())
        else:
            complete &= ~np.isnan(table.numbers).any(axis=1) & (table.codes >= 0).all(axis=1)
    for gram in grams:  # an entry that is missing between two samples that remain costs both
        missing = np.isnan(gram) & complete & complete[:, None]
        complete &= ~(missing.any(axis=0) | missing.any(axis=1))
    return np.flatnonzero(complete)


def take_rows(table: Table, rows: np.ndarray, is_kernel: bool = False) -> Table:
    numbers = table.numbers[np.ix_(rows, rows) if is_kernel else rows]
    taken = Table.of(table.name, numbers, (column[rows] for column in table.codes.T))
    return replace(taken, offsets=table.offsets)
