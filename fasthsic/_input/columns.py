"""One column of any type, read as numbers or as classes, or found to be ambiguous."""

import datetime
import re
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Complex, Integral, Real
from typing import NamedTuple

import numpy as np

from fasthsic._input.arrays import check_real, is_masked
from fasthsic._input.integers import shifted
from fasthsic._input.refusals import Ambiguity, Fault, quoted
from fasthsic._system.extras import is_instance

LEAST_ROWS_TO_JUDGE = 20  # in fewer, real classes often occur only once
# Text is numbers with marks if it has more distinct numbers than people have chromosomes, and they
# fill this share of its cells: a third may lie below a limit of detection.
LEAST_DISTINCT_NUMBERS = 24
LEAST_SHARE_OF_NUMBERS = 2 / 3
# Stricter than float(), which also takes "1_1", "nan" and the digits of other scripts.
NUMBER = re.compile(r"\s*[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*")
DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class Cells(NamedTuple):
    """A column as its library holds it."""

    present: np.ndarray  # the cells that the library does not mark as missing
    missing: np.ndarray | None = None  # a mask of all rows
    are_labels: bool = False  # by their dtype
    categories: np.ndarray | None = None  # what `present` indexes, if it holds codes


class Column(NamedTuple):
    values: np.ndarray  # float64 numbers less `offset`, or class codes; NaN where missing
    is_classes: bool
    offset: int = 0
    fault: Fault | None = None


def class_codes(values: np.ndarray) -> np.ndarray:
    """0, 1, ... for the distinct values of a 1-D array, in sorted order."""
    ordered = np.sort(values)
    rises = ordered[1:][ordered[1:] != ordered[:-1]]
    if len(rises) < 256:  # then searching is quicker than sorting with indices
        return rises.searchsorted(values, "right")
    return np.unique(values, return_inverse=True)[1]


def array_cells(column: np.ndarray) -> Cells:
    if is_masked(column):
        return Cells(column.compressed(), np.ma.getmaskarray(column))
    return Cells(column)


def read_cells(cells: Cells, name: str, label: Hashable, as_labels: bool = False) -> Column:
    """Column `label` of the argument `name`. What is known to be labels is never ambiguous."""
    where = f"column {quoted(label)} of {name}"
    column = _read(cells.present, where, as_labels or cells.are_labels)
    if cells.missing is not None and cells.missing.any():
        column = column._replace(values=_with_gaps(column.values, cells.missing))
    if (fault := column.fault) and fault.example is not None:
        row = (column.values == fault.example).argmax()
        column = column._replace(fault=fault._replace(where=f"{fault.where}, from row {row}"))
    return column


def _with_gaps(present: np.ndarray, missing: np.ndarray) -> np.ndarray:
    values = np.full(len(missing), np.nan)
    values[~missing] = present
    return values


def _classes(values: np.ndarray, missing: np.ndarray, fault: Fault | None = None) -> Column:
    return Column(_with_gaps(class_codes(values[~missing]), missing), True, 0, fault)


def _read(values: np.ndarray, where: str, as_labels: bool) -> Column:
    kind = values.dtype.kind
    if kind in "OT":
        return _read_objects(values.tolist(), where, as_labels)
    if kind in "US":
        codes = class_codes(values)
        distinct = np.empty(codes.max(initial=-1) + 1, values.dtype)
        distinct[codes] = values
        fault = None if as_labels else _judge_text(distinct.tolist(), codes, where)
        return Column(codes.astype(np.float64), True, 0, fault)
    if kind in "mM":
        return _classes(values, np.isnat(values), None if as_labels else _dates(where))
    if _is_survival_record(values):
        fault = Fault(Ambiguity.SURVIVAL, f"{where} (the fields {values.dtype.names})")
        return Column(np.zeros(len(values)), False, 0, fault)
    check_real(values.dtype, where)
    return _numbers(*(shifted(values) if kind in "iu" else (values.astype(float), 0)), as_labels)


def _numbers(numbers: np.ndarray, offset: int, as_labels: bool) -> Column:
    if as_labels and not np.isinf(numbers).any():  # infinity stays, for the caller to refuse
        return _classes(numbers, np.isnan(numbers))
    return Column(numbers, False, offset)


def _dates(where: str) -> Fault:
    return Fault(Ambiguity.DATES, where)


def _is_survival_record(values: np.ndarray) -> bool:
    """An event's flag and its time, with or without a time of entry, as in scikit-survival."""
    fields = [values[field] for field in values.dtype.names or ()]
    return (
        len(fields) in (2, 3)
        and all(field.dtype.kind in "biuf" for field in fields)
        and any(np.isin(field, (0, 1)).all() for field in fields)
    )


def times_and_events(values: object) -> np.ndarray | None:
    """(n, 2), if it is the record of an event's flag and its time, in either order."""
    if not isinstance(values, np.ndarray) or len(values.dtype.names or ()) != 2:
        return None
    if values.ndim != 1 or not _is_survival_record(values):
        return None
    fields = (values[field] for field in values.dtype.names or ())
    ordered = sorted(fields, key=lambda own: (own.dtype == bool, bool(np.isin(own, (0, 1)).all())))
    return np.column_stack(ordered).astype(np.float64)


def _is_date(item: object) -> bool:
    return (
        isinstance(item, DATES)
        or is_instance(item, "pandas", "Period")
        or is_instance(item, "cftime", "datetime")
    )


def _read_objects(items: list[object], where: str, as_labels: bool) -> Column:
    try:
        distinct = list(dict.fromkeys(items))
    except TypeError as error:
        raise TypeError(f"{where} must hold numbers or class labels: {error}") from error
    # Of None, NaN, NaT and pandas.NA, only the first equals itself.
    distinct = [item for item in distinct if item is not None and str(item == item) == "True"]

    def spread(values: Sequence[float]) -> np.ndarray:
        value_of = dict(zip(distinct, values, strict=True))
        return np.array([value_of.get(item, np.nan) for item in items], np.float64)

    samples = {type(item): item for item in distinct}.values()  # one of each type
    has_dates = any(map(_is_date, samples))
    if not has_dates and all(isinstance(item, Complex | Decimal | np.bool_) for item in samples):
        if not all(isinstance(item, Real | Decimal | np.bool_) for item in samples):
            check_real(np.dtype(complex), where)
        numbers, offset = _as_floats(distinct, where)
        return _numbers(spread(numbers.tolist()), offset, as_labels)
    distinct.sort(key=str)
    codes = spread(range(len(distinct)))
    if as_labels or has_dates:
        return Column(codes, True, 0, None if as_labels else _dates(where))
    return Column(codes, True, 0, _judge_text(distinct, codes[codes >= 0].astype(np.intp), where))


def _as_floats(numbers: list[object], where: str) -> tuple[np.ndarray, int]:
    whole = [int(number) for number in numbers if isinstance(number, Integral)]
    try:
        if len(whole) == len(numbers):
            return shifted(np.array(whole, object))
        return np.array(numbers, np.float64), 0
    except OverflowError as error:
        raise ValueError(f"the range of {where} overflows float64") from error


def _is_number(item: object) -> bool:
    if isinstance(item, bytes):
        item = item.decode("latin-1")
    return bool(NUMBER.fullmatch(item)) if isinstance(item, str) else isinstance(item, Real)


def _judge_text(distinct: list[object], codes: np.ndarray, where: str) -> Fault | None:
    """Why a column, given as its distinct items and a code for each cell, is not class labels."""
    counts, enough = np.bincount(codes), len(codes) >= LEAST_ROWS_TO_JUDGE
    is_number = np.array([_is_number(item) for item in distinct], bool)
    many_numbers = is_number.sum() >= LEAST_DISTINCT_NUMBERS and counts[
        is_number
    ].sum() >= LEAST_SHARE_OF_NUMBERS * len(codes)
    if any(isinstance(item, float | np.floating) for item in distinct):
        many_numbers = True  # a float is no label
        is_number = np.array([isinstance(item, Real) for item in distinct])
    if many_numbers and not is_number.all():
        marks = codes[~is_number[codes]]
        shown = ", ".join(repr(distinct[code]) for code in list(dict.fromkeys(marks.tolist()))[:3])
        return Fault(Ambiguity.MARKED_NUMBERS, f"{where} ({shown})", int(marks[0]))
    if enough and 2 * np.count_nonzero(counts == 1) > len(codes):
        return Fault(Ambiguity.UNIQUE_TEXT, f"{where} (such as {distinct[codes[0]]!r})")
    return None
