"""Errors that say at once all that is ambiguous in a call's arguments, or all that is missing."""

from collections.abc import Hashable, Sequence
from enum import Enum
from typing import NamedTuple, NoReturn

import numpy as np

NAN = "NaN (a missing value)"
MASKED = "a masked (missing) value"


class AmbiguousInputError(ValueError, TypeError):
    """Input that could be read in more than one way."""


class Ambiguity(Enum):
    """What was found, and its remedy."""

    MARKED_NUMBERS = (
        "numbers are mixed with text",
        "Replace each mark by a number or NaN, as pandas.to_numeric(column, errors='coerce') does; "
        "if these are class labels, give them a categorical dtype.",
    )
    UNIQUE_TEXT = (
        "most rows have a text of their own",
        "Leave out an ID, and convert numbers or dates that were read as text; if these are class "
        "labels, give them a categorical dtype.",
    )
    DATES = (
        "there are dates or times",
        "Convert them to what you mean: numbers, such as the days since a start, or class labels, "
        "such as the weekday.",
    )
    SURVIVAL = (
        "there is a survival record",
        "HSIC would also report whatever the censoring depends on. Screens and selection allow for "
        "that where y is a record of just an event and its time, with task='auto' or 'survival'.",
    )
    INDEX_ORDER = (
        "the same index labels come in different orders",
        "To pair rows by label, align them first, as y.loc[X.index] does; to pair them by "
        "position, pass .to_numpy().",
    )


class Fault(NamedTuple):
    ambiguity: Ambiguity
    where: str  # the argument or column, and any evidence
    example: int | None = None  # the class code of a cell to point to


class Gaps(NamedTuple):
    """The missing cells of one argument."""

    name: str
    cells: int
    first: str  # from `entry`


def quoted(label: Hashable) -> str:
    return repr(str(label)) if isinstance(label, str) else str(label)


def entry(name: str, found: str, row: int, label: Hashable) -> str:
    return f"{name} has {found} at row {row}, column {quoted(label)}"


def first_cell(mask: np.ndarray) -> tuple[int, int]:
    """The row and column of the first True of a matrix."""
    row, column = np.unravel_index(mask.argmax(), mask.shape)
    return int(row), int(column)


def refuse_faults(faults: Sequence[Fault]) -> None:
    paragraphs = []
    for ambiguity in dict.fromkeys(fault.ambiguity for fault in faults):
        found, remedy = ambiguity.value
        where = "; ".join(fault.where for fault in faults if fault.ambiguity is ambiguity)
        paragraphs.append(f"{found} in {where}. {remedy}")
    if paragraphs:
        raise AmbiguousInputError("\n".join(paragraphs))


def refuse_gaps(gaps: Sequence[Gaps], can_omit: bool) -> NoReturn:
    """`can_omit` says whether the function that was called takes `nan_policy`."""
    counts = " and ".join(f"{gap.cells:,} of {gap.name}" for gap in gaps)
    omit = ', or pass nan_policy="omit"' if can_omit else ""
    raise ValueError(
        f"{gaps[0].first}. Missing cells: {counts}. Drop those rows or fill them in{omit}"
    )
