"""The warning that X's code for a missing cell is also in an argument where it is a value."""

import warnings
from collections.abc import Mapping

from fasthsic._input.chunks import is_code
from fasthsic._input.refusals import quoted
from fasthsic._input.stacking import frame_of
from fasthsic._input.tables import Table
from fasthsic._system.callers import outside_level


def warn_of_code(code: float | None, arguments: Mapping[str, object]) -> None:
    """For the user's own `missing_value`, and arguments that were accepted. 0 is too ordinary."""
    if not code:
        return
    for name, values in arguments.items():
        if isinstance(values, Table):  # read already, by a method that has warned
            continue
        frame = frame_of(values, name)
        for k in range(frame.shape[1]):
            if count := int(is_code(frame.cells(k), code).sum()):
                label = k if frame.labels is None else frame.labels[k]
                warnings.warn(
                    f"missing_value={code} is for X alone, but {count:,} cells in column "
                    f"{quoted(label)} of {name} have it too, and count as values. If they are "
                    "missing, replace them by NaN",
                    stacklevel=outside_level(),
                )
                break
