"""A screen that warns where its hits come from a code for missing cells that nobody declared."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._gram.scales import robust_scale
from fasthsic._input.opening import unchecked_source
from fasthsic._input.refusals import quoted
from fasthsic._input.sources import Source
from fasthsic._methods.selection.significance import Screen, Significance
from fasthsic._system.callers import outside_level
from fasthsic._system.extras import progress_bar

LEVEL = 0.05  # of a hit, after Bonferroni's correction
MOST_EXAMINED = 8  # of the strongest hits: in each chunk, and then in all
LEAST_REPEATS = 5  # fewer equal values in a heavy tail of counts may be chance


class Suspect(NamedTuple):
    place: int  # among the columns that were asked for
    code: float
    values: np.ndarray  # with NaN for the code


def _repeated_wild_value(values: np.ndarray) -> float | None:
    """The commonest, other than 0: a count that is often 0 and else large is ordinary."""
    if (wild := robust_scale(values[:, None]).wild) is None:
        return None
    codes, counts = np.unique(values[wild[:, 0] & (values != 0)], return_counts=True)
    return float(codes[counts.argmax()]) if counts.max(initial=0) >= LEAST_REPEATS else None


@dataclass
class _Examining:
    """A screen that looks at its strongest hits while their chunk is in hand."""

    screen: Screen
    log_level: float

    def __call__(self, chunk: Chunk, columns: np.ndarray) -> tuple[Significance, list[Suspect]]:
        found, suspects = self.screen(chunk, columns), []
        least = np.where(found.sigma[0] > 0, found.log_pvalue.min(axis=0), 0)  # of numbers
        hits = np.flatnonzero(least < self.log_level)
        for k in hits[np.argsort(least[hits], kind="stable")[:MOST_EXAMINED]].tolist():
            values = chunk.column(columns[k])
            if (code := _repeated_wild_value(values)) is not None:
                suspects.append(Suspect(k, code, np.where(values == code, np.nan, values)))
        return found, suspects


def run_examining(
    screen_of: Callable[[Source], Screen], source: Source, progress: bool
) -> Significance:
    """As `Screen.run`. A code decides a hit if, without its rows, over half of log p is gone and
    the column is a hit no more.
    """
    log_level = math.log(LEVEL / source.d)
    with progress_bar(progress, source.d, "feature") as advance:
        examine = _Examining(screen_of(source), log_level)
        parts, lists = zip(*source.map(examine, np.arange(source.d), advance=advance), strict=True)
    found = Significance._make(np.hstack(field) for field in zip(*parts, strict=True))
    source.refuse_any(np.isnan(found.statistic[0]))
    starts = np.cumsum([0, *(part.n.shape[1] for part in parts[:-1])]).tolist()
    suspects = [
        suspect._replace(place=start + suspect.place)
        for start, some in zip(starts, lists, strict=True)
        for suspect in some
    ]
    suspects.sort(key=lambda suspect: found.log_pvalue[:, suspect.place].min())
    if not (suspects := suspects[:MOST_EXAMINED]):
        return found
    mended = unchecked_source(np.array([suspect.values for suspect in suspects]).T)
    mended.set_options(mended.options._replace(nan_policy="omit"))
    before = found.log_pvalue[:, [suspect.place for suspect in suspects]]
    after = screen_of(mended).run(mended).log_pvalue
    decided = (before < log_level) & (after > np.maximum(log_level, before / 2))
    for k, target in np.argwhere(decided.T)[:1].tolist():
        place, code, _ = suspects[k]
        warnings.warn(
            f"{source.name} has {code:.10g} repeatedly, far from its other values, and hits depend "
            f"on it: column {quoted(source.label(place))} has p = "
            f"{math.exp(before[target, k]):.2g} with those rows, and "
            f"{math.exp(after[target, k]):.2g} without. If it marks a missing cell, pass "
            f'missing_value={code:.10g} with nan_policy="omit", or with "keep" if a gap is '
            "evidence",
            stacklevel=outside_level(),
        )
    return found
