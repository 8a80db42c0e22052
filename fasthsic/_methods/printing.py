"""How results name their columns, and print as tables."""

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np


def column_name(labels: Sequence[Hashable] | None, column: int) -> Hashable:
    return f"x{column}" if labels is None else labels[column]


def formatted(numbers: np.ndarray, form: str) -> list[str]:
    return [format(number, form) for number in numbers.tolist()]


def visible(value: object) -> str:
    """Its text, with an escape for each character that a terminal would obey or hide."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def table(title: str, columns: Mapping[str, Sequence[object]], text: Collection[str]) -> str:
    """The `text` columns go to the left and the others to the right. Without rows, the title alone.

    Spaces before a heading give its column a least width.
    """
    cells = []
    for heading, values in columns.items():
        texts, align = [heading, *map(visible, values)], str.ljust if heading in text else str.rjust
        width = max(map(len, texts))
        cells.append([align(cell, width) for cell in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*cells, strict=True)]
    return "\n".join([title, *lines]) if len(lines) > 1 else title
