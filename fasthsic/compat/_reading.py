"""pyHSICLasso's data files, as spreadsheets, R and MATLAB save them."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TextIO

import numpy as np

MATLAB_NAMES = (("X", "Y"), ("X_in", "Y_in"), ("x", "y"), ("x_in", "y_in"))
MOST_TITLE_ROWS = 50
MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL"}
LOGICAL = {"false": 0.0, "true": 1.0}
# What pandas and readr call a nameless column, when a file has been read and saved again.
NAMELESS = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+")
THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
LEAST_ROWS_TO_SEE_COUNTING = 8


class Data(NamedTuple):
    """Samples are columns here, as in pyHSICLasso."""

    X: Any  # (features, samples)
    Y: np.ndarray  # (outputs, samples)
    names: list[str] | None


def read_file(path: Path, outputs: Sequence[str], row_names: str | bool) -> Data:
    suffix = path.suffix.lower()
    if suffix == ".mat":
        return _read_matlab(path)
    if suffix not in (".csv", ".tsv"):
        raise TypeError(f"{path} must be a .csv, .tsv or .mat file")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _Sheet(path, file, outputs, row_names).read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' ({error})") from error
    except csv.Error as error:
        raise ValueError(f"{path} is not valid CSV; is a quote left open? ({error})") from error


def _read_matlab(path: Path) -> Data:
    from scipy.io import loadmat

    with path.open("rb") as file:
        contents = loadmat(file)
    for x_name, y_name in MATLAB_NAMES:
        if x_name in contents and y_name in contents:
            X, Y = contents[x_name], np.atleast_2d(contents[y_name])
            if Y.shape[1] != X.shape[1]:  # one of the two, or both, has a sample to a row
                Y = Y if Y.shape[1] == X.shape[0] else Y.T
                X = X if Y.shape[1] == X.shape[1] else X.T
            return Data(X, Y, None)
    found = ", ".join(name for name in contents if not name.startswith("__"))
    wanted = ", ".join(" and ".join(pair) for pair in MATLAB_NAMES)
    raise KeyError(f"{path} holds {found or 'nothing'}; it needs one of the pairs {wanted}")


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _counts_rows(column: np.ndarray, is_first: bool) -> bool:
    """Whether these are 1, 2, 3... or, in the first column, what sorting or filtering leaves."""
    steps = np.diff(column)
    if not is_first:
        return bool((steps == 1).all())
    shuffled = (np.diff(np.sort(column)) == 1).all()
    return bool((column % 1 == 0).all() and (shuffled or (steps > 0).all()))


class _Sheet:
    """A table in text, read a row at a time so that its cells are never all held as strings."""

    def __init__(
        self, path: Path, file: TextIO, outputs: Sequence[str], row_names: str | bool
    ) -> None:
        self.path, self.outputs, self.row_names = path, outputs, row_names
        self.header, self.rows = self._find_header(file)
        self.lines: list[int] = []
        self.point: str | None = None  # where a number first had a point, and a comma
        self.comma: str | None = None
        self.comma_is_decimal = False

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{self.path}: {problem}")

    def _refuse_cell(self, line: int, column: int, cell: str) -> NoReturn:
        found = "a missing value" if cell.strip() in MISSING else "not a finite number"
        self._refuse(f"{cell!r} in line {line}, column {self.header[column]!r}, is {found}")

    def _find_header(self, file: TextIO) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
        """The header is the first row that names the outputs, and it decides the delimiter."""
        widest: list[str] = []
        for delimiter in ",;\t":
            file.seek(0)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            rows = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
            try:
                for _, row in islice(rows, MOST_TITLE_ROWS):
                    names = [cell.strip() for cell in row]
                    if len(names) > len(self.outputs) and set(self.outputs) <= set(names):
                        return names, rows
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

    def _fit_header(self, first: list[str]) -> None:
        """Drop empty cells at the header's end, and add the one that R omits above row names."""
        while not self.header[-1]:
            self.header.pop()
        self.header = ["" if NAMELESS.fullmatch(name) else name for name in self.header]
        filled = max(column for column, cell in enumerate(first) if cell.strip()) + 1
        self.lacks_corner = filled == len(self.header) + 1 and bool(self.header[0])
        if self.lacks_corner:
            self.header.insert(0, "")
        for name in self.outputs:
            if self.header.count(name) > 1:
                self._refuse(f"{self.header.count(name)} columns are named {name!r}")
        if isinstance(self.row_names, str) and self.row_names not in self.header:
            self._refuse(f"row_names is {self.row_names!r}, but no column has that name")

    def _numbers(self, line: int, cells: list[str], columns: Sequence[int]) -> np.ndarray:
        """Some cells of one line, with either decimal mark."""
        joined, plain = " ".join(cells), cells
        if "." in joined and not self.point:
            self.point = next(f"{cell!r} in line {line}" for cell in cells if "." in cell)
        if "," in joined:
            plain = [cell.replace(",", ".") for cell in cells]
            if not self.comma_is_decimal:
                marked = [cell for cell in cells if "," in cell]
                self.comma = self.comma or f"{marked[0]!r} in line {line}"
                self.comma_is_decimal = not all(map(THOUSANDS.fullmatch, marked))
        try:
            values = np.fromiter(map(float, plain), float, len(plain))
        except ValueError:
            values = np.array([_number(cell) for cell in cells], float)
        if not (finite := np.isfinite(values)).all():
            self._refuse_cell(line, columns[finite.argmin()], cells[finite.argmin()])
        return values

    def _typed(self, column: int, cells: list[str]) -> np.ndarray:
        """A column that was kept as text, as numbers if it holds any and else as labels."""
        for line, cell in zip(self.lines, cells, strict=True):
            if cell in MISSING:
                self._refuse_cell(line, column, cell)
        distinct = set(cells)
        if all(cell.lower() in LOGICAL for cell in distinct):
            return np.array([LOGICAL[cell.lower()] for cell in cells])
        if 2 * sum(_number(cell) is not None for cell in cells) <= len(cells):
            return np.array(cells, object)
        rows = zip(self.lines, cells, strict=True)
        return np.concatenate([self._numbers(line, [cell], [column]) for line, cell in rows])

    def _read_rows(self) -> tuple[list[int], np.ndarray, dict[int, list[str]]]:
        """The columns that start with a number, their (samples, columns) values, and the rest."""
        first = next(self.rows, None)
        if first is None:
            self._refuse("there are no rows below the header")
        self._fit_header(first[1])
        width, apart = len(self.header), {"", self.row_names, *self.outputs}
        texts: dict[int, list[str]] = {
            column: []
            for column, (name, cell) in enumerate(zip(self.header, first[1], strict=False))
            if name in apart or _number(cell) is None
        }
        numeric, values = [column for column in range(width) if column not in texts], []
        for line, row in chain([first], self.rows):
            if len(row) < width or any(map(str.strip, row[width:])):
                self._refuse(f"line {line} has {len(row)} cells, but there are {width} columns")
            del row[width:]
            for column in reversed(texts):
                texts[column].append(row.pop(column).strip())
            self.lines.append(line)
            values.append(self._numbers(line, row, numeric))
        return numeric, np.array(values), texts

    def _drop_row_names(self, texts: dict[int, list[str]]) -> None:
        start = next(column for column, name in enumerate(self.header) if name)
        for column, cells in list(texts.items()):
            name, all_differ = self.header[column], len(set(cells)) == len(cells)
            if self.lacks_corner and not column and not all_differ:
                self._refuse(f"line {self.lines[0]} has one cell more than the header")
            if not name and column > start and any(cells):
                self._refuse(f"column {column + 1} has values but no name in the header")
            names_rows = (
                self.row_names is True
                and column == start
                and name not in self.outputs
                and all_differ
                and all(_number(cell) is None for cell in cells)
            )
            if not name or name == self.row_names or names_rows:
                del texts[column]

    def _refuse_row_numbers(self, numeric: list[int], values: np.ndarray) -> None:
        if self.row_names is False or len(values) < LEAST_ROWS_TO_SEE_COUNTING or not numeric:
            return
        for place in {0, *np.flatnonzero(values[-1] - values[0] == len(values) - 1).tolist()}:
            if _counts_rows(values[:, place], not any(self.header[: numeric[place]])):
                name = self.header[numeric[place]]
                self._refuse(
                    f"column {name!r} seems to number the rows; pass row_names={name!r} to leave "
                    "it out, or row_names=False if it is a feature"
                )

    def _refuse_misspelt_classes(self, labels: list[str]) -> None:
        spellings: dict[str, str] = {}
        for line, label in zip(self.lines, labels, strict=True):
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if (earlier := spellings.setdefault(key, label)) != label:
                self._refuse(
                    f"the class {label!a} in line {line} is also spelt {earlier!a}; spell one "
                    "class one way, and give two classes more distinct names"
                )

    def read(self) -> Data:
        numeric, values, texts = self._read_rows()
        self._drop_row_names(texts)
        self._refuse_row_numbers(numeric, values)
        typed = {column: self._typed(column, cells) for column, cells in texts.items()}
        if self.comma and (self.point or not self.comma_is_decimal):
            beside = f", beside {self.point}," if self.point else ""
            self._refuse(
                f"the comma of {self.comma}{beside} could mark decimals or thousands; save numbers "
                "with one decimal mark and no thousands separator"
            )
        outputs = [typed.pop(self.header.index(name)) for name in self.outputs]
        for output in outputs:
            if output.dtype == object:
                self._refuse_misspelt_classes(output.tolist())
        features = sorted([*numeric, *typed])
        if not features:
            self._refuse("there are no features beside the outputs")
        X = values.T
        if typed:
            columns = dict(zip(numeric, X, strict=True)) | typed
            X = np.array([columns[column] for column in features])
        return Data(X, np.array(outputs), [self.header[column] for column in features])
