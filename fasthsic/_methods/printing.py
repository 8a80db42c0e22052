"""How results name their columns, and print as tables in a terminal and in a notebook."""

import html
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

MOST_TESTS = 10  # rows of a printed list of tests
MOST_FEATURES = 30  # rows of a printed selection
LEAST_LOG = -700  # of a p-value that float64 still holds


def column_name(labels: Sequence[Hashable] | None, column: int) -> Hashable:
    return f"x{column}" if labels is None else labels[column]


def formatted(numbers: np.ndarray, form: str) -> list[str]:
    return [format(number, form) for number in numbers.tolist()]


def pvalue_text(log_pvalue: float) -> str:
    """Also where the p-value itself underflows."""
    if log_pvalue < LEAST_LOG:
        return f"1e{log_pvalue / math.log(10):.0f}"
    return f"{math.exp(log_pvalue):.2g}"


def visible(value: object) -> str:
    """Its text, with an escape for each character that a terminal would obey or hide."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def rest_of(count: int, shown: int) -> list[str]:
    """The note under a table that was cut short."""
    return [f"... and {count - shown:,} more; to_frame() lists them all."] if count > shown else []


class Summary(NamedTuple):
    """A table under a title. The `text` columns are set to the left, and others to the right."""

    title: str
    columns: Mapping[str, Sequence[object]]
    text: Collection[str] = ()
    notes: Sequence[str] = ()

    def _rows(self) -> list[list[str]]:
        """The headings and then the cells; or nothing, if there are no cells."""
        cells = [list(map(visible, row)) for row in zip(*self.columns.values(), strict=True)]
        return [list(self.columns), *cells] if cells else []

    def as_text(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if heading in self.text else cell.rjust(width)
                for heading, cell, width in zip(self.columns, row, widths, strict=True)
            ).rstrip()
            for row in rows
        ]
        return "\n".join([self.title, *lines, *map(visible, self.notes)])

    def as_html(self) -> str:
        sides = ["left" if heading in self.text else "right" for heading in self.columns]
        rows = []
        for number, row in enumerate(self._rows()):
            tag = "td" if number else "th"
            cells = [
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            ]
            rows.append(f"<tr>{''.join(cells)}</tr>")
        notes = "".join(f"<p>{html.escape(visible(note))}</p>" for note in self.notes)
        # The classes keep a notebook from reading a name with dollars as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"<table>{''.join(rows)}</table>{notes}</div>"
        )


class Printed:
    """A result that prints as its summary."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()
