"""Tables in text, as spreadsheets, R and pandas save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from fasthsic._input.columns import NUMBER
from fasthsic._input.integers import EXACT_LIMIT
from fasthsic._system.extras import require

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_TITLE_ROWS = 50  # more than any preamble, and soon searched if the target is misnamed
SPARE_COLUMNS = 2  # beyond the header's: for R's row names, and after a final delimiter
OWN_MISSING_MARKS = ["?", "."]  # beside pandas': those of Weka, and of SAS and Stata
LOGICAL = {"false": 0.0, "true": 1.0}
# What pandas and readr call a nameless column, when a file has been read and saved again.
NAMELESS = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
ROWS_TO_FIND_THE_MARK = 5  # past these, a decimal mark is found by a slower way
NO_MARK = "\a"  # as pandas' decimal mark, it leaves every number with a real one as text
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s]\d{3})+([.,]\d+)?")
WHOLE = re.compile(r"[-+]?\d+")
LEAST_ROWS_TO_SEE_COUNTING = 8  # whole numbers rise by chance in 1 of 8! orders
TOTALS_TOLERANCE = 0.01  # a sheet adds up its numbers before it rounds them


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    line: int
    decimal_mark: str


def _are_numbers(cells: np.ndarray) -> np.ndarray:
    return np.array([bool(NUMBER.fullmatch(cell)) for cell in cells], bool)


def _decimal_mark(rows: Iterable[list[str]], delimiter: str) -> str:
    """The first that cannot mark thousands. Without one, a point is trusted only in commas."""
    for row in rows:
        for cell in map(str.strip, row[1:]):  # the first may be a row's name
            marks = set(cell) & {".", ","}
            if marks and NUMBER.fullmatch(cell) and not THOUSANDS.fullmatch(cell):
                return marks.pop()
    return "." if delimiter == "," else NO_MARK


def _missing_marks(cells: Iterable[str]) -> set[str]:
    """Those of the cells that pandas would read as missing."""
    pandas, texts, column = require("pandas", "pandas"), list(cells), io.StringIO()
    csv.writer(column, quoting=csv.QUOTE_ALL).writerows(zip(["cell", *texts]))
    column.seek(0)
    read = pandas.read_csv(column, dtype=str, na_values=OWN_MISSING_MARKS, skip_blank_lines=False)
    return set(compress(texts, read["cell"].isna()))


def _counts_rows(column: np.ndarray, is_first: bool) -> bool:
    """Whether these are 1, 2, 3... or, in the first column, what sorting or filtering leaves."""
    steps = np.diff(column)
    if not is_first:
        return bool((steps == 1).all())
    shuffled = (np.diff(np.sort(column)) == 1).all()
    return bool((column % 1 == 0).all() and (shuffled or (steps > 0).all()))


class Sheet:
    """A table in text. pandas parses it, and this class checks that it has only one meaning."""

    def __init__(self, path: Path, outputs: Sequence[str], row_names: str | bool) -> None:
        self.path, self.outputs, self.row_names = path, outputs, row_names
        self.delimiter, self.header, self.header_line, self.mark = self._find_header()
        self.lines = np.empty(0, np.intp)  # of the rows that are not blank
        self.filled = np.empty((0, 0), bool)  # (columns, those rows): the cells that are not
        self.missing: set[str] = set()  # the marks for a missing value that occur
        # For each of "." and ",": a cell with it that cannot mark thousands, and one that could.
        self.decimal: dict[str, str] = {}
        self.doubtful: dict[str, str] = {}
        self.point_beside_whole: str | None = None  # a doubtful point, in semicolons or tabs

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{self.path}: {problem}")

    def _refuse_cell(self, row: int, column: int, cell: str, remedy: str = "") -> NoReturn:
        found = "a missing value" if cell in self.missing else "not a finite number"
        where = f"line {self.lines[row]}, column {self.header[column]!r}"
        self._refuse(f"{cell!r} in {where}, is {found}{remedy}")

    def _find_header(self) -> _Header:
        """The first row that names the outputs, under any delimiter."""
        widest: list[str] = []
        for delimiter in ",;\t":
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                # Not pandas, whose rows must not outgrow the first: that may be a title.
                rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
                try:
                    for line, row in enumerate(islice(rows, MOST_TITLE_ROWS), 1):
                        names = [cell.strip() for cell in row]
                        if len(names) > len(self.outputs) and set(self.outputs) <= set(names):
                            mark = _decimal_mark(islice(rows, ROWS_TO_FIND_THE_MARK), delimiter)
                            return _Header(delimiter, names, line, mark)
                        widest = max(widest, names, key=len)
                except csv.Error:  # under the wrong delimiter a wide row is one overlong cell
                    continue
        absent = [name for name in self.outputs if name not in widest]
        if not absent:
            self._refuse("there are no features beside the outputs")
        self._refuse(
            f"no column is named {absent[0]!r}; the header starts {[n[:30] for n in widest[:6]]}. "
            "Name the target with output_list=[...]"
        )

    def _parse(self, as_text: Collection[int] = ()) -> "DataFrame":
        """The rows below the header, with room for row names and for a final delimiter."""
        pandas = require("pandas", "pandas")
        width = len(self.header) + SPARE_COLUMNS
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                frame = pandas.read_csv(
                    file,
                    sep=self.delimiter,
                    skiprows=self.header_line,
                    names=range(width),
                    decimal=self.mark,
                    dtype=dict.fromkeys(as_text, object) or None,
                    skipinitialspace=True,
                    skip_blank_lines=False,  # so that rows keep their lines
                    keep_default_na=False,
                    na_values=[""],
                    low_memory=False,  # or a column's type may change half-way down
                )
        except pandas.errors.ParserError as error:
            self._refuse(f"a row has too many cells, or a quote is left open ({error})")
        # Of a first row that is too long, pandas makes the first cells an index.
        if not frame.index.equals(pandas.RangeIndex(len(frame))):
            self._refuse(f"line {self.header_line + 1} has more cells than the header")
        return frame

    def _read_columns(self) -> list[np.ndarray]:
        """Each column as numbers if pandas finds only those, and else as stripped text."""
        frame = self._parse()
        columns = [series.to_numpy() for _, series in frame.items()]
        large = [
            k for k, c in enumerate(columns) if c.dtype == float and (abs(c) >= EXACT_LIMIT).any()
        ]
        if large:  # these may be integers that have been rounded
            frame = self._parse(as_text=large)
            columns = [series.to_numpy() for _, series in frame.items()]
        empty = frame.isna().to_numpy()
        for k, column in enumerate(columns):
            if column.dtype.kind not in "iuf":
                columns[k] = np.array([str(cell).strip() for cell in column], object)
                columns[k][empty[:, k]] = ""
        self.missing = _missing_marks({""}.union(*(c for c in columns if c.dtype == object)))
        self.filled = np.array([c != "" if c.dtype == object else c == c for c in columns])
        rows = np.flatnonzero(self.filled.any(axis=0))
        if not len(rows):
            self._refuse("there are no rows below the header")
        self.lines, self.filled = rows + self.header_line + 1, self.filled[:, rows]
        return [column[rows] for column in columns]

    def _fit_header(self, first_column: np.ndarray) -> None:
        """Drop empty cells at the header's end, and add the one that R omits above row names."""
        while not self.header[-1]:
            self.header.pop()
        self.header = ["" if NAMELESS.fullmatch(name) else name for name in self.header]
        widths = len(self.filled) - self.filled[::-1].argmax(axis=0)
        if widths[0] == len(self.header) + 1 and self.header[0]:
            if len(set(first_column)) < len(first_column):
                self._refuse(f"line {self.lines[0]} has one cell more than the header")
            self.header.insert(0, "")
        if (long := widths > len(self.header)).any():
            self._refuse(
                f"line {self.lines[long.argmax()]} has {widths[long.argmax()]} cells, but there "
                f"are {len(self.header)} columns"
            )
        for name in self.outputs:
            if self.header.count(name) > 1:
                self._refuse(f"{self.header.count(name)} columns are named {name!r}")
        if isinstance(self.row_names, str) and self.row_names not in self.header:
            self._refuse(f"row_names is {self.row_names!r}, but no column has that name")

    def _is_row_names(self, column: int, cells: np.ndarray, start: int) -> bool:
        """`start` is the first column with a name."""
        name = self.header[column]
        if not name and column > start and self.filled[column].any():
            self._refuse(f"column {column + 1} has values but no name in the header")
        if name in self.outputs:
            return False
        return name in ("", self.row_names) or (
            self.row_names is True
            and column == start
            and cells.dtype == object
            and len(set(cells)) == len(cells)
            and not _are_numbers(cells).any()
        )

    def _typed(self, column: int, cells: np.ndarray) -> np.ndarray:
        """A column as numbers if it mostly holds those, and else as labels."""
        if cells.dtype != object:
            if not (filled := self.filled[column]).all():
                self._refuse_cell(int(filled.argmin()), column, "")
            return cells
        distinct = set(cells)
        if distinct & self.missing:
            row = [cell in self.missing for cell in cells].index(True)
            self._refuse_cell(row, column, cells[row])
        if all(cell.lower() in LOGICAL for cell in distinct):
            return np.array([LOGICAL[cell.lower()] for cell in cells])
        is_number = _are_numbers(cells)
        grouped = [int(k) for k in np.flatnonzero(~is_number) if GROUPED.fullmatch(cells[k])]
        if 2 * (is_number.sum() + len(grouped)) <= len(cells):
            return cells
        if grouped:
            self._refuse_cell(
                grouped[0], column, cells[grouped[0]], "; save it with no thousands separator"
            )
        if is_number.all():
            if all(map(WHOLE.fullmatch, distinct)):
                whole = [int(cell) for cell in cells]
                return np.array(whole, object if max(map(abs, whole)) >= 2**63 else np.int64)
            self._note_marks(cells)
            numbers = np.array([float(cell.replace(",", ".")) for cell in cells])
            if (is_number := np.isfinite(numbers)).all():
                return numbers
        self._refuse_cell(int(is_number.argmin()), column, cells[is_number.argmin()])

    def _note_marks(self, cells: np.ndarray) -> None:
        for mark in {".", ","} - self.decimal.keys():
            rows = [row for row, cell in enumerate(cells) if mark in cell]
            if sure := [row for row in rows if not THOUSANDS.fullmatch(cells[row])]:
                self.decimal[mark] = f"{cells[sure[0]]!r} in line {self.lines[sure[0]]}"
            elif rows:
                where = f"{cells[rows[0]]!r} in line {self.lines[rows[0]]}"
                self.doubtful.setdefault(mark, where)
                if mark == "." and self.delimiter != "," and len(rows) < len(cells):
                    self.point_beside_whole = self.point_beside_whole or where

    def _refuse_doubtful_marks(self, has_parsed_decimals: bool) -> None:
        if has_parsed_decimals:
            self.decimal.setdefault(self.mark, "other numbers")
        seen = self.doubtful | self.decimal
        point = seen.get(".")
        if "," in seen and (point or "," not in self.decimal):
            doubt = f"the comma of {seen[',']}" + (
                f", beside the point of {point}," if point else ""
            )
        elif self.point_beside_whole and "." not in self.decimal:
            doubt = f"the point of {self.point_beside_whole}, beside whole numbers,"
        else:
            return
        self._refuse(
            f"{doubt} could mark decimals or thousands; save numbers with one decimal mark and no "
            "thousands separator"
        )

    def _refuse_row_numbers(self, features: dict[int, np.ndarray]) -> None:
        if self.row_names is False or len(self.lines) < LEAST_ROWS_TO_SEE_COUNTING:
            return
        for column, values in features.items():
            is_first = not any(islice(self.header, column))
            if values.dtype != object and _counts_rows(values.astype(float), is_first):
                name = self.header[column]
                self._refuse(
                    f"column {name!r} seems to number the rows; pass row_names={name!r} to leave "
                    "it out, or row_names=False if it is a feature"
                )

    def _refuse_totals(self, columns: list[np.ndarray]) -> None:
        """A first or last row that, in most columns of numbers, is the sum of the other rows."""
        numbers = np.array([column for column in columns if column.dtype != object], float)
        if len(numbers) < 2 or len(self.lines) < LEAST_ROWS_TO_SEE_COUNTING:
            return
        for row, others in ((-1, numbers[:, :-1]), (0, numbers[:, 1:])):
            is_sum = np.isclose(numbers[:, row], others.sum(axis=1), TOTALS_TOLERANCE, 0)
            telling = np.count_nonzero(others, axis=1) > 1
            if (is_sum & telling).sum() > max(1, telling.sum() / 2):
                self._refuse(
                    f"line {self.lines[row]} could be a sample or a row of totals, since it holds "
                    "the sums of the other rows; save the file without totals"
                )

    def _refuse_misspelt_classes(self, labels: np.ndarray) -> None:
        spellings: dict[str, str] = {}
        for line, label in zip(self.lines, map(str, labels), strict=True):
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if (earlier := spellings.setdefault(key, label)) != label:
                self._refuse(
                    f"the class {label!a} in line {line} is also spelt {earlier!a}; spell one "
                    "class one way, and give two classes more distinct names"
                )

    def read(self) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """The features and the outputs, each with a sample to a column; and the features' names."""
        columns = self._read_columns()
        self._fit_header(columns[0])
        start = next(column for column, name in enumerate(self.header) if name)
        features = {
            column: self._typed(column, cells)
            for column, cells in enumerate(columns[: len(self.header)])
            if not self._is_row_names(column, cells, start)
        }
        parsed = (columns[column] for column in features if columns[column].dtype == float)
        self._refuse_doubtful_marks(any((numbers % 1).any() for numbers in parsed))
        self._refuse_totals(list(features.values()))
        outputs = [features.pop(self.header.index(name)) for name in self.outputs]
        for output in outputs:
            if output.dtype == object:
                self._refuse_misspelt_classes(output)
        if not features:
            self._refuse("there are no features beside the outputs")
        self._refuse_row_numbers(features)
        names = [self.header[column] for column in features]
        return _stacked(list(features.values())), _stacked(outputs), names


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    """As the rows of one array: of floats, unless there is text or an integer that they round."""
    are_floats = all(
        column.dtype == float
        or (column.dtype != object and np.abs(column.astype(float)).max() < EXACT_LIMIT)
        for column in columns
    )
    return np.array(columns, float if are_floats else object)
